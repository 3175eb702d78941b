// What stays in sight in every view: what needs the operator, and whether the page can be believed.

import { address, href } from "../address.js";
import { about } from "../api.js";
import { capitalized, moment, number } from "../format.js";
import { poll } from "../polling.js";
import { h } from "../vendor/preact.js";
import { dismissOutcome, outcome } from "./actions.js";
import { time } from "./widgets.js";

const VIEWS = [["", "Fleets"], ["servers", "Servers"], ["capacity", "Capacity"]];

/** @type {(overview: Overview) => {count: number | null, text: string, tone: Tone, link: string}[]} */
function needs({ attention: { degraded, lost, waiting } }) {
  const lostText = `${lost === null ? "?" : number(lost)} lost`;
  return [
    { count: degraded, text: `${number(degraded)} degraded`, tone: "bad", link: href("") },
    { count: lost, text: lostText, tone: "bad", link: href("servers", { show: "lost" }) },
    { count: waiting, text: `${number(waiting)} waiting`, tone: "busy", link: href("") },
  ];
}

/** @type {(overview: Overview | undefined, trouble: string | null) => string} */
export function tabTitle(overview, trouble) {
  const counts = overview ? needs(overview).filter(({ count }) => count).map(({ text }) => text) : [];
  if (overview?.storageFailure) counts.unshift("Cannot store");
  const news = trouble ? "Stale" : counts.join(", ");
  return news ? `${news} · Regatta` : "Regatta";
}

/** @param {{installation?: Installation, trouble: string | null, freshAt?: number, onSkip: () => void}} props */
export function Banner({ installation, trouble, freshAt, onSkip }) {
  const [connection, tone] = trouble ? ["Stale", "bad"] : installation ? ["Live", "good"] : ["Connecting", "plain"];
  const current = address.path.startsWith("fleets/") ? "" : address.path;
  const views = VIEWS.map(([path, name]) =>
    h("a", { href: href(path), "aria-current": path === current && "page" }, name),
  );
  return h("header", null,
    h("div", { class: "top" },
      h("button", { class: "skip", onClick: onSkip }, "Skip to content"),
      h("strong", { class: "brand" }, "Regatta"),
      h("nav", { class: "views", "aria-label": "Views" }, views),
      installation && h(Needs, { installation }),
      installation && h(Target, { installation }),
      h("span", { class: `badge connection ${tone}`, role: "status", "aria-label": "Connection" }, connection),
    ),
    trouble && h("p", { class: "trouble", role: "alert", "aria-label": "Connection problem" },
      freshAt && h("strong", null, `This is how things stood at ${moment(freshAt)}. `),
      capitalized(trouble),
    ),
    !trouble && installation?.storageFailure && h("p", { class: "trouble", role: "alert" },
      h("strong", null, "The database can store no allocation or change. "),
      capitalized(installation.storageFailure),
    ),
    h("div", { class: outcome ? `outcome ${outcome.tone}` : "" },
      h("p", { role: "status", "aria-label": "Outcome" },
        outcome && [time(outcome.at), outcome.text, " ", outcome.link && h("a", { href: outcome.link }, "Show it")],
      ),
      outcome && h("button", { onClick: dismissOutcome }, "Dismiss"),
    ),
  );
}

/** @param {{installation: Installation}} props */
function Needs({ installation }) {
  const links = needs(installation).map(({ count, text, tone, link }) =>
    // The link may be to the view that is open already.
    h("a", { class: count ? `need ${tone}` : "need calm", href: link, onClick: () => scrollTo(0, 0) }, text),
  );
  return h("nav", { class: installation.isStale ? "needs stale" : "needs", "aria-label": "Needs you" }, links);
}

/** @param {{installation: Installation}} props */
function Target({ installation: { target, namespace, fleets } }) {
  const rights = fleets.length > 0 ? poll("rights", about(fleets[0]), { keepsLast: true }).data : undefined;
  const text = `${namespace === null ? "All namespaces" : `Namespace ${namespace}`} · ${target}`;
  return h("span", { class: "target" },
    h("span", { class: "muted", title: text }, text),
    rights?.length === 0 && h("span", { class: "badge plain" }, "Read-only"),
  );
}
