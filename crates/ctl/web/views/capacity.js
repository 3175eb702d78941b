// Whether there are enough servers, and the nodes that hold them.

import { address, choose, href } from "../address.js";
import { keyOf } from "../api.js";
import { titleOf } from "../format.js";
import { Chart } from "../parts/chart.js";
import { bar, card, choice, muted, notice, numberCell, standingBadge, table } from "../parts/widgets.js";
import { poll } from "../polling.js";
import { Fragment, h } from "../vendor/preact.js";

/** @type {[seconds: string, label: string][]} */
const SPANS = [["900", "15 min"], ["3600", "1 h"], ["21600", "6 h"]];

/** @param {{installation: Installation}} props */
export function CapacityView({ installation }) {
  const fleets = installation.fleets.toSorted((one, other) => keyOf(one).localeCompare(keyOf(other)));
  const fleet = fleets.find((fleet) => keyOf(fleet) === address.params.fleet);
  const [span] = SPANS.find(([seconds]) => seconds === address.params.span) ?? SPANS[0];
  /** @param {{currentTarget: HTMLSelectElement}} event */
  const onChange = ({ currentTarget }) => choose({ fleet: currentTarget.value });
  return h(Fragment, null,
    h("div", { class: "heading" },
      h("h1", { tabIndex: -1 }, "Capacity"),
      h("select", { "aria-label": "Fleet", value: fleet ? keyOf(fleet) : "", onChange },
        h("option", { value: "" }, "All Fleets"),
        fleets.map((each) => h("option", { key: keyOf(each), value: keyOf(each) }, titleOf(each, installation))),
      ),
      choice("Time span", SPANS, span, (chosen) => choose({ span: chosen })),
    ),
    h("div", { class: "columns" },
      h("div", { class: "card roomy" }, notice(installation.hidden.fleets) || h(Chart, { fleet, span: Number(span) })),
      h(Nodes, { installation }),
    ),
  );
}

/** @param {{installation: Installation}} props */
function Nodes({ installation: { namespace, hidden } }) {
  const nodes = poll("nodes").data ?? [];
  const fullest = Math.max(0, ...nodes.map(({ servers }) => servers));
  const rows = nodes.map(({ name, standing, servers, ready, reserved, allocated }) => {
    const counts = { allocated, reserved, ready, starting: servers - allocated - reserved - ready };
    return h("tr", { key: name },
      h("th", { scope: "row" },
        h("a", { href: href("servers", { q: name, show: "live" }) }, name),
        bar(Object.entries(counts), fullest),
      ),
      h("td", null, standingBadge(standing), muted(standing.message)),
      numberCell(ready),
      numberCell(allocated),
    );
  });
  return card("Nodes",
    notice(hidden.nodes),
    table("Nodes", [["Node"], ["Status"], ["Ready", "number"], ["Allocated", "number"]], rows),
    namespace !== null && muted(`Only the servers of namespace ${namespace} are counted.`),
  );
}
