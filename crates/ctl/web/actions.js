// The buttons that change a Fleet. Each asks first.

import { keyOf, messageOf, request } from "./api.js";
import { byId, clock, element, fill } from "./dom.js";

/** @type {Record<string, [verb: string, consequence: string]>} */
const WORDS = {
  scale: ["Scale", "Only unused servers are removed, so no match ends."],
  allocate: ["Allocate from", "One Ready server turns Allocated, and stays so until its game ends."],
  pause: ["Pause", "The rollout stays where it is, and a new build waits. Scaling goes on."],
  resume: ["Resume", "The rollout goes on."],
  undo: ["Undo the rollout of", "No match ends."],
};

const dialog = /** @type {HTMLDialogElement} */ (byId("confirmation"));
const replicas = /** @type {HTMLInputElement} */ (byId("replicas"));
const buttons = ["scale", "allocate", "pause", "undo"].map((id) => /** @type {HTMLButtonElement} */ (byId(id)));

/** @type {Map<string, string[]>} By Fleet, the buttons that the user has no right to use. */
const forbidden = new Map();

/** @param {() => Fleet | undefined} chosenFleet */
export function offerActions(chosenFleet) {
  byId("cancel").addEventListener("click", () => dialog.close());
  for (const button of buttons) {
    button.addEventListener("click", () => {
      const fleet = chosenFleet();
      if (fleet) ask(button.id === "pause" && fleet.isPaused ? "resume" : button.id, fleet);
    });
  }
}

/** @param {Named | undefined} fleet */
export async function loadRights(fleet) {
  if (fleet && !forbidden.has(keyOf(fleet))) forbidden.set(keyOf(fleet), await request("forbidden", fleet));
}

/**
 * Nobody should decide on numbers that are out of date, or be offered what would be refused.
 * @param {Named | undefined} fleet
 * @param {boolean} isFresh
 */
export function allowActions(fleet, isFresh) {
  const refused = forbidden.get(keyOf(fleet));
  for (const button of buttons) {
    const isForbidden = refused?.includes(button.id);
    button.disabled = !isFresh || isForbidden !== false;
    button.title = isForbidden ? "Your role does not allow this" : "";
  }
  byId("read-only").hidden = refused?.length !== buttons.length;
  if (!isFresh) dialog.close();
}

/** @type {(action: string, fleet: Fleet) => void} */
function ask(action, fleet) {
  const [verb, consequence] = WORDS[action];
  const isScaling = action === "scale";
  const notes = [
    isScaling && fleet.autoscalers.length > 0 ? " The autoscaler will set it again." : "",
    action === "undo" ? ` The unused servers go back to revision ${fleet.undoRevision}.` : "",
  ];
  fill(byId("question"), `${verb} ${fleet.name}?`);
  fill(byId("consequence"), consequence, ...notes);
  fill(byId("where"), `In namespace ${fleet.namespace} of ${byId("target").dataset.title}.`);
  fill(byId("confirm"), verb.split(" ")[0]);
  byId("replicas-field").hidden = !isScaling;
  replicas.value = String(fleet.counts.desired);
  byId("form").onsubmit = (event) => {
    event.preventDefault();
    dialog.close();
    request("action", fleet, { action, replicas: replicas.value, revision: String(fleet.undoRevision) }).then(
      (outcome) => tell("good", outcome),
      (error) => tell("bad", messageOf(error)),
    );
  };
  dialog.showModal();
  if (isScaling) replicas.select();
}

/** @type {(tone: Standing["tone"], text: string) => void} */
function tell(tone, text) {
  byId("outcome").className = tone;
  fill(byId("outcome"), element("time", "", clock(Date.now() / 1000)), text);
}
