// The buttons that change a Fleet, and what becomes of their requests. Each asks first, in the dialog.

import { href } from "../address.js";
import { about, keyOf, messageOf, request } from "../api.js";
import { capitalized, now, titleOf } from "../format.js";
import { poll, refreshPolls } from "../polling.js";
import { redraw } from "../redraw.js";
import { h } from "../vendor/preact.js";

/**
 * It keeps the Fleet and the revision that its button named, whatever the page shows meanwhile.
 * @typedef {object} Attempt
 * @property {Action} action
 * @property {Fleet} fleet
 * @property {number} [revision]
 * @property {string} replicas
 * @property {string} [error]
 */

/** @type {Attempt | undefined} The one in the dialog. */
export let asked;
/** @type {{at: number, tone: Tone, text: string, link?: string | null} | undefined} */
export let outcome;
/** @type {Set<Attempt>} */
export const pending = new Set();

/** @param {{installation: Installation, fleet: Fleet}} props */
export function Actions({ installation, fleet }) {
  const shared = { installation, fleet };
  const revision = fleet.undoRevision;
  const toggle = fleet.isPaused ? "resume" : "pause";
  return h("div", { class: "actions", role: "group", "aria-label": `Actions for ${titleOf(fleet, installation)}` },
    h(ActionButton, { ...shared, action: "scale" }),
    h(ActionButton, { ...shared, action: "allocate" }),
    h(ActionButton, { ...shared, action: toggle }),
    fleet.canaryRevision !== null && h(ActionButton, { ...shared, action: "promote", revision: fleet.canaryRevision }),
    revision !== null &&
      h(ActionButton, { ...shared, action: "undo", revision, label: `Undo to revision ${revision}` }),
  );
}

/**
 * Nobody should be offered what would be refused, or decide on numbers that are out of date.
 * @param {{installation: Installation, fleet: Fleet, action: Action, revision?: number, label?: Child}} props
 */
export function ActionButton({ installation, fleet, action, revision, label = capitalized(action) }) {
  if (!poll("rights", about(fleet)).data?.includes(action)) return null;
  const underWay = [...pending].find(
    (other) => other.action === action && keyOf(other.fleet) === keyOf(fleet) && other.revision === revision,
  );
  const isDisabled = installation.isStale && !underWay;
  const onClick = () => {
    if (!isDisabled) ask(underWay ?? { action, fleet, revision, replicas: String(fleet.counts.desired) });
  };
  // Not `disabled`, which would drop the focus.
  return h("button", { class: underWay ? "pending" : "", "aria-disabled": isDisabled, onClick }, label);
}

/** @param {Attempt | undefined} attempt */
export function ask(attempt) {
  asked = attempt;
  redraw();
}

export function dismissOutcome() {
  outcome = undefined;
  redraw();
}

/** @param {Attempt} attempt */
export async function send(attempt) {
  const { action, fleet, revision, replicas } = attempt;
  pending.add(attempt);
  attempt.error = undefined;
  dismissOutcome();
  try {
    const id = action === "allocate" ? requestId(fleet) : undefined;
    const { message, server } = await request("action", { ...about(fleet), action, revision, replicas, id });
    if (server) sessionStorage.removeItem(keyOf(fleet));
    const link = server && href("servers", { fleet: keyOf(fleet), server: keyOf({ ...fleet, name: server }) });
    // Whoever has closed the dialog is doing something else now, and gets a link instead.
    const isWatched = asked === attempt;
    outcome = { at: now(), tone: "good", text: message, link: isWatched ? undefined : link };
    if (isWatched) asked = undefined;
    if (isWatched && link) location.hash = link;
  } catch (error) {
    attempt.error = messageOf(error);
    const text = `${capitalized(action)} failed for ${keyOf(fleet)}: ${attempt.error}`;
    if (asked !== attempt) outcome = { at: now(), tone: "bad", text };
  }
  pending.delete(attempt);
  refreshPolls();
  redraw();
}

/**
 * A request with no answer may have taken a server. So a Fleet's id stays, even through a reload, until one is shown.
 * @type {(fleet: Named) => string}
 */
function requestId(fleet) {
  const id = sessionStorage.getItem(keyOf(fleet)) ?? crypto.randomUUID();
  sessionStorage.setItem(keyOf(fleet), id);
  return id;
}
