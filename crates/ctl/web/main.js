// Draws the view that the address names, under the banner.

import { address, href, parseKey } from "./address.js";
import { now } from "./format.js";
import { Banner, tabTitle } from "./parts/banner.js";
import { Dialog } from "./parts/dialog.js";
import { poll, stopUnwantedPolls } from "./polling.js";
import { onRedraw } from "./redraw.js";
import { Fragment, h, render } from "./vendor/preact.js";
import { CapacityView } from "./views/capacity.js";
import { FleetView } from "./views/fleet.js";
import { FleetsView } from "./views/fleets.js";
import { ServersView, focusSearch } from "./views/servers.js";

/** Longer than a heartbeat that is slow but arrives. */
const STALE_AFTER_SECONDS = 8;

/** @type {number | undefined} */
let freshAt;
let drawnPath = address.path;

onRedraw(() => {
  const focused = document.activeElement;
  render(h(Page, null), document.body);
  stopUnwantedPolls();

  const isNewView = address.path !== drawnPath;
  drawnPath = address.path;
  if (isNewView) scrollTo(0, 0);
  // The keyboard must never be left with nothing in focus.
  const isFocusLost = focused?.isConnected === false && document.activeElement === document.body;
  if (isNewView || isFocusLost) focusContent();
});

document.addEventListener("keydown", (event) => {
  const isBusy = event.target instanceof Element && event.target.closest("dialog, input[type=search]");
  if (event.key !== "/" || isBusy || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  focusSearch();
});

function Page() {
  const { data: overview, error } = poll("overview");
  const age = overview?.age ?? null;
  const trouble = error ?? overview?.trouble ?? ((age ?? 0) > STALE_AFTER_SECONDS ? "Catching up with the API" : null);
  if (age !== null && !trouble) freshAt = now() - age;
  const installation = overview && age !== null ? { ...overview, isStale: trouble !== null } : undefined;
  document.title = tabTitle(installation, trouble);

  return h(Fragment, null,
    h(Banner, { installation, trouble, freshAt, onSkip: focusContent }),
    h("main", { class: trouble ? "stale" : "" },
      installation ? view(installation) : h("h1", { tabIndex: -1 }, "Connecting…"),
    ),
    installation && h(Dialog, { installation }),
  );
}

/** @type {(installation: Installation) => Child} */
function view(installation) {
  const { path } = address;
  if (path === "") return h(FleetsView, { installation });
  if (path === "servers") return h(ServersView, { installation });
  if (path === "capacity") return h(CapacityView, { installation });
  const fleet = path.match(/^fleets\/(.+)/)?.[1];
  if (fleet) return h(FleetView, { key: fleet, installation, named: parseKey(fleet) });
  return [h("h1", { tabIndex: -1 }, "There is no such view"), h("a", { href: href("") }, "Go to the Fleets")];
}

/** A view's title, unless the view has taken the focus itself. */
function focusContent() {
  if (!document.activeElement?.closest("main")) document.querySelector("h1")?.focus({ preventScroll: true });
}
