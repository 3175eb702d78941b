// One Fleet: how it is, why, and what can be done.

import { href } from "../address.js";
import { keyOf } from "../api.js";
import { capitalized, number, titleOf } from "../format.js";
import { Actions } from "../parts/actions.js";
import { Builds } from "../parts/builds.js";
import { Chart } from "../parts/chart.js";
import { Events, STATES, card, fleetBadges, muted, notice, standingBadge } from "../parts/widgets.js";
import { Fragment, h } from "../vendor/preact.js";

const CHART_SECONDS = 900;

/** @param {{installation: Installation, named: Named}} props */
export function FleetView({ installation, named }) {
  const fleet = installation.fleets.find((fleet) => keyOf(fleet) === keyOf(named));
  return h(Fragment, null,
    h("div", { class: "heading" },
      h("h1", { tabIndex: -1 }, titleOf(named, installation)),
      fleet && fleetBadges(fleet),
      fleet && h(Actions, { installation, fleet }),
    ),
    fleet && h(Details, { installation, fleet }),
    !fleet && h("div", { class: "card empty" },
      h("p", null, installation.hidden.fleets ?? `There is no Fleet ${keyOf(named)} here.`),
      h("a", { href: href("servers", { fleet: keyOf(named) }) }, "Look for its servers"),
    ),
  );
}

/** @param {{installation: Installation, fleet: Fleet}} props */
function Details({ installation, fleet }) {
  const { standing, concerns, counts } = fleet;
  const narrowed = { fleet: keyOf(fleet) };
  /** @type {(kind: keyof Counts) => Child} */
  const count = (kind) => h("p", { class: kind }, h("strong", null, number(counts[kind])), ` ${capitalized(kind)} `);
  return h(Fragment, null,
    h("div", { class: "card summary" },
      h("div", { class: "counts" }, STATES.map(count), count("desired")),
      h("p", { class: "links" },
        h("a", { href: href("servers", narrowed) }, "Servers"),
        h("a", { href: href("servers", { ...narrowed, show: "lost" }) }, "Lost matches"),
      ),
      standing.tone === "busy" && notice(standing.message, "busy"),
      concerns.map(([tone, text]) => notice(text, tone)),
    ),
    h("div", { class: "columns" },
      h("div", null,
        h(Builds, { installation, fleet }),
        card("Autoscaler", notice(installation.hidden.fleetautoscalers) || autoscalers(fleet)),
        card("Events", h(Events, { name: "The Fleet's events", kind: "Fleet", subject: fleet })),
      ),
      card("Capacity",
        h(Chart, { fleet, span: CHART_SECONDS }),
        h("a", { href: href("capacity", { ...narrowed, span: 3600 }) }, "Longer history"),
      ),
    ),
  );
}

/** @type {(fleet: Fleet) => Child} */
function autoscalers({ namespace, autoscalers }) {
  if (autoscalers.length === 0) return muted("None. The Fleet keeps the size that it is given.");
  return autoscalers.map(({ name, policy, standing, desired }) =>
    h("div", { key: name },
      h("p", null, h("strong", null, name), ` (${policy}) wants ${number(desired)} `, standingBadge(standing)),
      muted(standing.message),
      h(Events, { name: `The decisions of ${name}`, kind: "FleetAutoscaler", subject: { namespace, name } }),
    ),
  );
}
