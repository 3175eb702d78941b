// Requests to the `regatta dashboard` that served this page.

const token = new URLSearchParams(location.search).get("token") ?? "";
const READ_PATIENCE_MS = 8_000;

/**
 * @template {keyof Replies} Route
 * @param {Route} route
 * @param {Named | undefined} [subject]
 * @param {Record<string, string>} [fields]
 * @returns {Promise<Replies[Route]>}
 */
export async function request(route, subject, fields = {}) {
  const named = subject && { namespace: subject.namespace, name: subject.name };
  const query = new URLSearchParams({ token, ...named, ...fields });
  const options = route === "action" ? { method: "POST" } : { signal: AbortSignal.timeout(READ_PATIENCE_MS) };
  const reply = await fetch(`api/${route}?${query}`, options).catch(() => {
    throw new Error("regatta dashboard does not answer. Start it again, and open the address that it prints");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

/**
 * Runs `step` again and again, never twice at once. The result asks for a run at once.
 * @param {number} pauseMs
 * @param {() => Promise<void>} step
 * @returns {() => void}
 */
export function repeat(pauseMs, step) {
  let isAsked = false;
  let wake = () => {};
  queueMicrotask(async () => {
    for (;;) {
      isAsked = false;
      await step().catch(reportError);
      if (isAsked) continue;
      await new Promise((resolve) => {
        wake = () => resolve(null);
        setTimeout(resolve, pauseMs);
      });
    }
  });
  return () => {
    isAsked = true;
    wake();
  };
}

/** @type {(error: unknown) => string} */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @type {(subject: Named | undefined) => string} */
export const keyOf = (subject) => (subject ? `${subject.namespace}/${subject.name}` : "");
