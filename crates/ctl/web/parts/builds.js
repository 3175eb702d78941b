// A Fleet's builds, how their matches went, and the way back to each.

import { about } from "../api.js";
import { moment, number } from "../format.js";
import { poll } from "../polling.js";
import { h } from "../vendor/preact.js";
import { ActionButton } from "./actions.js";
import { badge, bar, card, muted, notice, table } from "./widgets.js";

/** @type {Record<Build["states"][number], Tone>} */
const TONES = { current: "plain", serving: "good", canary: "busy", failed: "bad" };

/** @param {{installation: Installation, fleet: Fleet}} props */
export function Builds({ installation, fleet }) {
  const { data, error } = poll("builds", about(fleet));
  const rows = data?.builds.map((build) => {
    // The fallback above the table may have said it already.
    const failure = build.failure && data.fallback?.endsWith(build.failure) ? null : build.failure;
    return h(Row, { key: build.revision, installation, fleet, build: { ...build, failure } });
  });
  return card("Builds",
    notice(error ?? data?.note),
    notice(installation.hidden.gameserversets),
    notice(data?.fallback, "busy"),
    rows && table("Builds", [["Revision"], ["Runs"], ["Servers"], ["Matches"]], rows),
  );
}

/** @param {{installation: Installation, fleet: Fleet, build: Build}} props */
function Row({ installation, fleet, build }) {
  const { revision, states, share, runs, changes, changeCause, createdAt, failure } = build;
  const badges = states.map((state) => badge(state === "canary" && share ? `canary ${share}%` : state, TONES[state]));
  const history = [createdAt && moment(createdAt), changes && `changed ${changes}`, changeCause].filter(Boolean);
  const label = ["Go back", h("span", { class: "unseen" }, ` to revision ${revision}`)];
  return h("tr", null,
    h("th", { scope: "row" }, `Revision ${revision}`),
    h("td", null,
      h("p", { class: "badges" }, badges, h("code", null, runs)),
      muted(history.join(" · ")),
      failure && h("p", { class: "failure" }, failure),
    ),
    h("td", null, installation.hidden.gameserversets ? muted("Unknown") : servers(build)),
    h("td", null,
      matches(build),
      !states.includes("current") && h(ActionButton, { installation, fleet, action: "undo", revision, label }),
    ),
  );
}

/** @type {(build: Build) => Child} */
function servers({ ready, allocated }) {
  if (ready + allocated === 0) return muted("None");
  return [h("p", null, `${number(ready)} Ready `), h("p", null, `${number(allocated)} Allocated`)];
}

/** @type {(build: Build) => Child} */
function matches({ played, lost }) {
  if (played === 0) return muted("None ended");
  const picture = bar([["ready", played - lost], ["lost", lost]], played);
  return [h("p", null, `${number(lost)} of ${number(played)} lost`), picture];
}
