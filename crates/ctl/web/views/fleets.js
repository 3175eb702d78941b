// The first screen: what needs the operator, and every Fleet.

import { href } from "../address.js";
import { keyOf } from "../api.js";
import { counted, number, sum } from "../format.js";
import { STATES, bar, card, code, fleetBadges, fleetLink, muted, notice, numberCell, table } from "../parts/widgets.js";
import { poll } from "../polling.js";
import { Fragment, h } from "../vendor/preact.js";

/** More would push the Fleets off the screen. */
const MAX_CONCERNS = 5;
/** @type {[title: string, className?: string][]} */
const COLUMNS = [
  ["Fleet"],
  ["Status"],
  ["Servers", "wide"],
  ["Ready", "number"],
  ["Allocated", "number"],
  ["Desired", "number wide"],
  ["Current build", "wide runs"],
];

/** @param {{installation: Installation}} props */
export function FleetsView({ installation }) {
  const { fleets, hidden, attention } = installation;
  const reasons = Object.values(hidden);
  return h(Fragment, null,
    h("div", { class: "heading" }, h("h1", { tabIndex: -1 }, "Fleets"), fleets.length > 0 && muted(totals(fleets))),
    (fleets.length > 0 || attention.lostElsewhere > 0) && h(Concerns, { installation }),
    reasons.length > 0 && card("Not shown", reasons.map((reason) => notice(reason))),
    fleets.length > 0 ? h(FleetTable, { installation }) : !hidden.fleets && h(NoFleet, null),
  );
}

/** @type {(fleets: Fleet[]) => string} */
function totals(fleets) {
  /** @type {(state: State) => string} */
  const total = (state) => number(sum(fleets.map(({ counts }) => counts[state])));
  return `${counted(fleets.length, "Fleet")}, with ${total("ready")} Ready and ${total("allocated")} Allocated`;
}

/** @param {{installation: Installation}} props */
function Concerns({ installation }) {
  const { lostElsewhere } = installation.attention;
  /** @type {Child[]} */
  const items = installation.fleets.filter(({ concerns }) => concerns.length > 0).map((fleet) =>
    h("li", { key: keyOf(fleet), class: fleet.concerns[0][0] },
      h("div", { class: "heading" }, fleetLink(fleet, installation), fleetBadges(fleet)),
      fleet.concerns.map(([, text]) => h("p", null, text)),
    ),
  );
  if (lostElsewhere > 0) {
    const link = h("a", { href: href("servers", { show: "lost" }) }, `${number(lostElsewhere)} lost in the last hour`);
    items.push(h("li", { key: "", class: "bad" }, "Matches of servers with no Fleet: ", link));
  }
  if (items.length === 0 && installation.storageFailure) return null;
  const isBlind = Object.keys(installation.hidden).some((kind) => kind !== "nodes");
  const more = items.splice(MAX_CONCERNS);
  return h("section", { class: "card concerns", "aria-label": "What needs you" },
    items.length > 0
      ? [h("h2", null, "What needs you"), h("ul", null, items)]
      : h("p", { class: "all-well good" }, isBlind ? "Nothing needs you, of what you may see." : "Nothing needs you."),
    more.length > 0 && h("details", null, h("summary", null, `${number(more.length)} more`), h("ul", null, more)),
  );
}

/** @param {{installation: Installation}} props */
function FleetTable({ installation }) {
  const rows = installation.fleets.map((fleet) => {
    const { counts } = fleet;
    const whole = Math.max(counts.desired, sum(STATES.map((state) => counts[state])));
    return h("tr", { key: keyOf(fleet) },
      h("th", { scope: "row" }, fleetLink(fleet, installation)),
      h("td", null, fleetBadges(fleet)),
      h("td", { class: "wide" }, bar(STATES.map((state) => [state, counts[state]]), whole)),
      numberCell(counts.ready),
      numberCell(counts.allocated),
      numberCell(counts.desired, "wide"),
      h("td", { class: "wide runs" }, h("code", { title: fleet.build }, fleet.build)),
    );
  });
  return h("div", { class: "card" }, table("Fleets", COLUMNS, rows));
}

function NoFleet() {
  return h("div", { class: "card empty" },
    h("h2", null, "No Fleet yet"),
    poll("hints").data?.map((hint) => h("p", null, hint)),
    muted("Start one with ", code("regatta run -- ./my-game"), " or ", code("regatta apply -f fleet.yaml"), "."),
  );
}
