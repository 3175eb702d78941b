// The list of Fleets, and the panel of the chosen one.

import { keyOf, messageOf, repeat, request } from "./api.js";
import { chart } from "./chart.js";
import { STATES, badge, bar, byId, element, eventLine, fill, number, showCause } from "./dom.js";
import { ListBox } from "./listbox.js";

const DECISIONS_PAUSE_MS = 5_000;

export class Fleets {
  #hasManyNamespaces = false;
  /** @type {ListBox<Fleet>} */
  #list;

  /** @param {() => void} onChoice */
  constructor(onChoice) {
    const askForDecisions = repeat(DECISIONS_PAUSE_MS, () => this.#loadDecisions());
    this.#list = new ListBox(byId("fleets"), {
      rowHeight: 68,
      cells: (fleet) => this.#cells(fleet),
      onChoice: () => {
        for (const id of ["chart", "decisions", "outcome"]) fill(byId(id));
        this.#drawPanel();
        askForDecisions();
        onChoice();
      },
    });
  }

  get chosen() {
    return this.#list.chosen;
  }

  /**
   * @param {Overview} overview
   * @param {Named | undefined} askedFor whose history the overview has
   */
  show(overview, askedFor) {
    this.#hasManyNamespaces = overview.namespace === null;
    this.#list.show(overview.fleets);
    this.#drawPanel();
    if (keyOf(askedFor) === keyOf(this.chosen)) byId("chart").replaceChildren(...chart(overview.history));
  }

  /** @type {(fleet: Fleet) => string} */
  #title(fleet) {
    return this.#hasManyNamespaces ? keyOf(fleet) : fleet.name;
  }

  /** @type {(fleet: Fleet) => HTMLElement[]} */
  #cells(fleet) {
    const { counts } = fleet;
    const total = STATES.reduce((sum, state) => sum + counts[state], 0);
    return [
      element("strong", "", this.#title(fleet)),
      badge(fleet.standing),
      bar(STATES.map((state) => [state, counts[state]]), Math.max(total, counts.desired)),
      element("span", "muted", `${number(counts.ready)} Ready, ${number(counts.allocated)} Allocated`),
    ];
  }

  #drawPanel() {
    const fleet = this.chosen;
    if (!fleet) return;
    fill(byId("fleet-name"), this.#title(fleet));
    fill(byId("fleet-standing"), badge(fleet.standing));
    fill(byId("pause"), fleet.isPaused ? "Resume" : "Pause");
    fill(byId("undo"), `Undo to revision ${fleet.undoRevision}`);
    byId("undo").hidden = fleet.undoRevision === null;
    showCause(byId("fleet-cause"), fleet.standing);
    /** @type {(kind: State | "desired") => HTMLElement} */
    const count = (kind) => element("span", kind, element("strong", "", number(fleet.counts[kind])), ` ${kind}`);
    fill(byId("counts"), ...STATES.map(count), count("desired"));
    fill(byId("generations"), generations(fleet.generations));
    const none = element("p", "muted", "None. The Fleet keeps the size that it is given.");
    fill(byId("autoscalers"), ...(fleet.autoscalers.length > 0 ? fleet.autoscalers.map(autoscaler) : [none]));
  }

  async #loadDecisions() {
    const fleet = this.chosen;
    if (!fleet) return;
    const asked = fleet.autoscalers.map(({ name }) => request("events", { namespace: fleet.namespace, name }));
    const lines = await Promise.all(asked).then(
      (lists) => lists.flat().filter(({ kind }) => kind === "FleetAutoscaler").map(eventLine),
      (error) => [element("li", "bad", messageOf(error))],
    );
    if (keyOf(fleet) === keyOf(this.chosen)) fill(byId("decisions"), ...lines);
  }
}

/** @type {(all: Generation[]) => HTMLElement} */
function generations(all) {
  const titles = ["Revision", "Runs", "Wanted", "Ready", "Allocated", "Lost", "State"].map((title) => element("th", "", title));
  const rows = all.map(({ revision, states, build, standing, desired, ready, allocated, played, lost }) => [
    element("td", "", `${revision ?? "?"}`, element("div", "muted", states.join(", "))),
    element("td", "mono", build),
    ...[desired, ready, allocated].map((count) => element("td", "", number(count))),
    element("td", "", `${number(lost)} of ${number(played)}`),
    element("td", "", badge(standing)),
  ]);
  return element("table", "", ...[titles, ...rows].map((cells) => element("tr", "", ...cells)));
}

/** @type {(autoscaler: Autoscaler) => HTMLElement} */
const autoscaler = ({ name, policy, standing, desired }) =>
  element("p", "", element("strong", "", name), ` (${policy}) wants ${number(desired)} `, badge(standing), ` ${standing.message}`);
