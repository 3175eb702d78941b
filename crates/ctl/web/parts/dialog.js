// Asks before an action, and stays open until its answer has come.

import { about } from "../api.js";
import { titleOf } from "../format.js";
import { poll } from "../polling.js";
import { Component, createRef, h } from "../vendor/preact.js";
import { ask, asked, pending, send } from "./actions.js";
import { muted, notice } from "./widgets.js";

/** @typedef {import("./actions.js").Attempt} Attempt */

/** @type {(attempt: Attempt, name: string) => [question: string, verb: string, consequence: string]} */
function words({ action, fleet, revision }, name) {
  const autoscaled = fleet.autoscalers.length > 0 ? " The autoscaler will set it again." : "";
  /** @type {Record<Action, [string, string, string]>} */
  const all = {
    scale: [`Scale ${name}?`, "Scale", `Only unused servers are removed, so no match ends.${autoscaled}`],
    allocate: [`Allocate from ${name}?`, "Allocate", "One Ready server turns Allocated, until its game ends."],
    pause: [`Pause ${name}?`, "Pause", "The rollout stays where it is, and a new build waits. Scaling goes on."],
    resume: [`Resume ${name}?`, "Resume", "The rollout goes on."],
    promote: [`Promote revision ${revision} of ${name}?`, "Promote", "The canary gets all new matches. No match ends."],
    undo: [`Take ${name} back to revision ${revision}?`, "Go back", "The unused servers are replaced. No match ends."],
  };
  return all[action];
}

/** @extends {Component<{installation: Installation}>} */
export class Dialog extends Component {
  /** @type {import("preact").RefObject<HTMLDialogElement>} */
  #element = createRef();

  /** The element outlives its content, so that the browser gives the focus back to the button that opened it. */
  componentDidUpdate() {
    const dialog = this.#element.current;
    if (!dialog || dialog.open === Boolean(asked)) return;
    if (!asked) return dialog.close();
    dialog.showModal();
    dialog.querySelector("input")?.select();
  }

  render() {
    // The event comes late, perhaps when the dialog is open again.
    const onClose = () => this.#element.current?.open || ask(undefined);
    return h("dialog", { ref: this.#element, "aria-labelledby": "question", onCancel: () => ask(undefined), onClose },
      asked && h(Form, { installation: this.props.installation, attempt: asked }),
    );
  }
}

/** @param {{installation: Installation, attempt: Attempt}} props */
function Form({ installation, attempt }) {
  const { action, fleet, revision, replicas, error } = attempt;
  const [question, verb, consequence] = words(attempt, titleOf(fleet, installation));
  const isPending = pending.has(attempt);
  const restored = action === "undo" && !isPending ? poll("undo", { ...about(fleet), revision }) : undefined;
  const hindrance = installation.isStale ? "This has to wait until the page is live again." : "";
  const progress = isPending ? "Waiting for an answer…" : hindrance;

  /** @param {Event} event */
  const onSubmit = (event) => {
    event.preventDefault();
    if (!pending.has(attempt) && !installation.isStale) send(attempt);
  };
  /** @param {{currentTarget: HTMLInputElement}} event */
  const onInput = ({ currentTarget }) => (attempt.replicas = currentTarget.value);

  return h("form", { onSubmit },
    h("h2", { id: "question" }, question),
    notice(restored?.data ?? restored?.error),
    h("p", null, consequence),
    muted(`In namespace ${fleet.namespace} of ${installation.target}.`),
    action === "scale" && h("label", null, "Servers ",
      h("input", { type: "number", min: 0, step: 1, required: true, readOnly: isPending, value: replicas, onInput }),
    ),
    error && h("div", { role: "alert" }, notice(error, "bad")),
    h("p", { class: isPending ? "pending" : "", role: "status", "aria-label": "Progress" }, progress),
    h("div", { class: "actions" },
      h("button", { type: "button", onClick: () => ask(undefined) }, isPending ? "Close" : "Cancel"),
      h("button", { class: "primary", "aria-disabled": progress !== "" }, verb),
    ),
  );
}
