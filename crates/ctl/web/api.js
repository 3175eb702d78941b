// Requests to the `regatta dashboard` that served this page.

const token = new URLSearchParams(location.search).get("token") ?? "";
const READ_TIMEOUT_MS = 8_000;

/**
 * An action has no time limit here, since giving up on it would not take it back.
 * @template {keyof Replies} Route
 * @param {Route} route
 * @param {Params} params
 * @returns {Promise<Replies[Route]>}
 */
export async function request(route, params) {
  const options = route === "action" ? { method: "POST" } : { signal: AbortSignal.timeout(READ_TIMEOUT_MS) };
  const reply = await fetch(`api/${route}?${queryOf({ ...params, token })}`, options).catch(() => {
    throw new Error("regatta dashboard does not answer. Start it again, and open the address that it prints");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

/**
 * Parameters with no value are left out.
 * @type {(params: Params) => string}
 */
export function queryOf(params) {
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== "");
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return query.toString().replaceAll("%2F", "/");
}

/** @type {(error: unknown) => string} */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @type {(subject: Named) => Params} */
export const about = ({ namespace, name }) => ({ namespace, name });

/** @type {(subject: Named) => string} */
export const keyOf = ({ namespace, name }) => `${namespace}/${name}`;
