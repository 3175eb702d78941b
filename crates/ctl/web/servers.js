// The servers by node, and the events and log of the chosen one.

import { keyOf, messageOf, repeat, request } from "./api.js";
import { badge, bar, byId, element, eventLine, fill, number, showCause } from "./dom.js";
import { ListBox } from "./listbox.js";

const DETAIL_PAUSE_MS = 3_000;

export class Servers {
  /** @type {Server[]} */
  #all = [];
  /** @type {Named | undefined} */
  #fleet;
  #filter = /** @type {HTMLInputElement} */ (byId("filter"));
  /** @type {ListBox<Server>} */
  #list;

  constructor() {
    const askForDetail = repeat(DETAIL_PAUSE_MS, () => this.#loadDetail());
    this.#list = new ListBox(byId("servers"), {
      rowHeight: 28,
      cells,
      onChoice: () => {
        for (const id of ["events", "log"]) fill(byId(id));
        this.#drawPanel();
        askForDetail();
      },
    });
    this.#filter.addEventListener("input", () => this.#draw());
    document.addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
      event.preventDefault();
      this.#filter.focus();
    });
  }

  get isEmpty() {
    return this.#all.length === 0;
  }

  /** @param {Server[]} servers by node */
  show(servers) {
    this.#all = servers;
    this.#draw();
  }

  /** @param {Named | undefined} fleet */
  narrowTo(fleet) {
    this.#fleet = fleet;
    this.#draw();
  }

  /** A filter searches every Fleet, since a player's report names only a server or an address. */
  #draw() {
    const words = this.#filter.value.toLowerCase().split(" ").filter(Boolean);
    const fleet = words.length > 0 ? undefined : this.#fleet;
    const shown = this.#all.filter((server) => {
      if (fleet) return server.fleet === fleet.name && server.namespace === fleet.namespace;
      const text = [server.name, server.standing.word, server.node, server.address].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const nodes = Map.groupBy(shown, (server) => server.node);
    this.#list.show([...nodes].flatMap(([node, servers]) => [`${node || "No node"} · ${number(servers.length)}`, ...servers]));
    fill(byId("server-count"), `${number(shown.length)} ${fleet ? `in ${fleet.name}, ` : ""}of ${number(this.#all.length)}`);
    this.#drawPanel();
  }

  #drawPanel() {
    const server = this.#list.chosen;
    fill(byId("server-name"), server?.name ?? "No server");
    showCause(byId("server-cause"), server?.standing);
  }

  async #loadDetail() {
    const server = this.#list.chosen;
    if (!server) return;
    const [events, text] = await Promise.all([
      request("events", server).then(
        (events) => events.map(eventLine),
        (error) => [element("li", "bad", messageOf(error))],
      ),
      request("log", server).catch(messageOf),
    ]);
    if (keyOf(server) !== keyOf(this.#list.chosen)) return;
    fill(byId("events"), ...events);
    const log = byId("log");
    const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 2;
    fill(log, text);
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }
}

/** @type {(server: Server) => HTMLElement[]} */
function cells({ name, standing, address, seats }) {
  const gauges = seats.flatMap(([kind, used, capacity]) => [bar([["allocated", used]], capacity), `${used}/${capacity} ${kind}`]);
  return [element("span", "mono", name), badge(standing), element("span", "mono", address), element("span", "seats", ...gauges)];
}
