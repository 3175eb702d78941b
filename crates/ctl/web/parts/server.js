// All that is known of one server, live or ended.

import { href } from "../address.js";
import { about, keyOf } from "../api.js";
import { moment, titleOf } from "../format.js";
import { poll } from "../polling.js";
import { h } from "../vendor/preact.js";
import { Actions } from "./actions.js";
import { Log } from "./log.js";
import { Events, badge, code, fleetBadges, fleetLink, gauge, muted, notice, standingBadge } from "./widgets.js";

/** @type {Record<Server["players"][number]["state"], Tone>} */
const SEAT_TONES = { Admitted: "good", Held: "busy", Dropped: "busy", Added: "plain" };

/** @type {(row: ServerRow) => Child} */
export const serverBadges = ({ standing, hasLostMatch }) =>
  h("span", { class: "badges" }, standingBadge(standing), hasLostMatch && badge("Match lost", "bad"));

/** @param {{installation: Installation, named: Named, uid?: string}} props */
export function ServerPanel({ installation, named, uid }) {
  const params = { ...about(named), uid };
  const { data: server, error } = poll("server", params);
  return h("section", { id: "server", class: "card server", "aria-label": "Server", tabIndex: -1 },
    h("div", { class: "heading" }, h("h2", null, titleOf(named, installation)), server && serverBadges(server.row)),
    !installation.isStale && notice(error),
    server && h(Details, { installation, server, params }),
  );
}

/** @param {{installation: Installation, server: Server, params: Params}} props */
function Details({ installation, server, params }) {
  const { row, ports, seats, players, labels } = server;
  const fleet = installation.fleets.find((fleet) => keyOf(fleet) === keyOf({ ...row, name: server.fleet }));
  const log = poll("log", params);
  return h("div", null,
    notice(row.standing.message, row.standing.tone),
    notice(server.nodeLeaving && `Its node is leaving: ${server.nodeLeaving}`, "busy"),
    fleet && h("div", { class: "heading" },
      h("span", null, "Fleet ", fleetLink(fleet, installation)),
      fleetBadges(fleet),
      h(Actions, { installation, fleet }),
    ),
    h(Facts, { server }),

    h("h3", null, "Log"),
    h(Log, { text: log.data?.text ?? "" }),
    notice(installation.isStale ? "The log cannot be followed until the connection is back." : log.error),
    log.data?.text === "" && muted("The game has printed nothing."),
    log.data?.isCut && muted("For earlier lines, run ", code(`regatta logs -n ${row.namespace} ${row.name}`)),

    list("Ports", ports.map(({ name, endpoint }) => [code(endpoint), h("span", { class: "muted" }, ` ${name}`)])),
    list("Counters and lists", seats.map(counterOrList)),
    list("Players", players.map(player)),
    list("Labels", labels.map((label) => searchLink(label.join("="), row))),
    h("h3", null, "Events"),
    h(Events, { name: "Events", kind: "GameServer", subject: row }),
  );
}

/** @param {{server: Server}} props */
function Facts({ server: { row, revision, createdAt } }) {
  const usage = row.endedAt === null ? poll("usage", about(row)).data : undefined;
  const facts = [
    ["Node", row.node],
    ["CPU", usage?.cpu],
    ["Memory", usage?.memory],
    ["Revision", revision],
    ["Created", createdAt && moment(createdAt)],
    ["Ended", row.endedAt && moment(row.endedAt)],
  ];
  const known = facts.filter(([, value]) => value);
  return h("dl", { class: "facts" },
    known.map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))),
  );
}

/** @type {(q: string, selected: ServerId) => Child} */
const searchLink = (q, selected) =>
  h("a", { href: href("servers", { q, server: keyOf(selected), uid: selected.uid }) }, code(q));

/** @type {(seats: Server["seats"][number]) => Child} */
const counterOrList = ({ name, used, capacity, values }) => [gauge(name, used, capacity), muted(values.join(", "))];

/** @type {(player: Server["players"][number]) => Child} */
const player = ({ name, state, expiresAt }) => [
  h("bdi", null, name),
  " ",
  badge(state, SEAT_TONES[state]),
  expiresAt && h("span", { class: "muted" }, `until ${moment(Date.parse(expiresAt) / 1000)}`),
];

/** @type {(title: string, items: Child[]) => Child} */
const list = (title, items) =>
  items.length > 0 && h("div", null,
    h("h3", null, title),
    h("ul", { "aria-label": title }, items.map((item) => h("li", null, item))),
  );
