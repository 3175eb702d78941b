// Polls the overview, hands it to the parts of the page, and says when it is out of date.

import { allowActions, loadRights, offerActions } from "./actions.js";
import { messageOf, repeat, request } from "./api.js";
import { byId, clock, fill } from "./dom.js";
import { Fleets } from "./fleets.js";
import { Servers } from "./servers.js";

const PAUSE_MS = 1_000;
/** Longer than a heartbeat that is slow but arrives. */
const STALE_AFTER_SECONDS = 8;

let serverChanges = -1;
/** @type {number | undefined} In seconds since 1970. */
let freshAt;

const servers = new Servers();
const fleets = new Fleets(() => {
  servers.narrowTo(fleets.chosen);
  refreshNow();
});
const refreshNow = repeat(PAUSE_MS, () => refresh().catch((error) => showFreshness(messageOf(error))));
offerActions(() => fleets.chosen);
showSections(false, false);

async function refresh() {
  const askedFor = fleets.chosen;
  const overview = await request("overview", askedFor);
  byId("target").dataset.title = overview.target;
  fill(byId("target"), `${overview.target} · ${overview.namespace ? `namespace ${overview.namespace}` : "all namespaces"}`);
  if (overview.age === null) return;

  if (overview.serverChanges !== serverChanges) {
    servers.show(await request("servers"));
    serverChanges = overview.serverChanges;
  }
  // Before the Fleet is first shown, so that its buttons are right from the start.
  if (!overview.trouble) await loadRights(askedFor ?? overview.fleets[0]);
  fleets.show(overview, askedFor);
  byId("empty").hidden = overview.fleets.length > 0;
  showSections(overview.fleets.length > 0, overview.fleets.length > 0 || !servers.isEmpty);
  freshAt = Date.now() / 1000 - overview.age;
  showFreshness(overview.trouble ?? (overview.age > STALE_AFTER_SECONDS ? "Catching up with the API" : null));
}

/** @type {(withFleets: boolean, withServers: boolean) => void} */
function showSections(withFleets, withServers) {
  for (const section of document.querySelectorAll(".with-fleets")) section.toggleAttribute("hidden", !withFleets);
  for (const section of document.querySelectorAll(".with-servers")) section.toggleAttribute("hidden", !withServers);
}

/** @param {string | null} trouble */
function showFreshness(trouble) {
  const isFresh = trouble === null;
  document.body.classList.toggle("is-stale", !isFresh);
  byId("freshness").className = `badge ${isFresh ? "good" : "bad"}`;
  fill(byId("freshness"), isFresh ? "Live" : "Stale");
  // Written once, so that a screen reader is not interrupted each second.
  if (byId("stale").dataset.trouble !== (trouble ?? "")) {
    byId("stale").dataset.trouble = trouble ?? "";
    fill(byId("stale"), freshAt ? `This is how things stood at ${clock(freshAt)}: ` : "", trouble ?? "");
  }
  byId("stale").hidden = isFresh;
  allowActions(fleets.chosen, isFresh);
}
