// The search for live and ended servers, beside the one that is selected. The searching is done in Rust.

import { address, choose, href, parseKey } from "../address.js";
import { keyOf, request } from "../api.js";
import { number, titleOf } from "../format.js";
import { ServerPanel, serverBadges } from "../parts/server.js";
import { choice, gauge, muted, notice, time } from "../parts/widgets.js";
import { poll } from "../polling.js";
import { Component, Fragment, createRef, h } from "../vendor/preact.js";

/** @type {[value: string, label: string][]} */
const SHOWS = [["", "All"], ["live", "Live"], ["ended", "Ended"], ["lost", "Lost"]];
/** @type {Record<string, number | undefined>} How many rows each key moves the selection. */
const MOVES = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };
/** A server may have a thousand. Its panel shows them all. */
const MAX_GAUGES = 8;

/** @type {import("preact").RefObject<HTMLInputElement>} */
const searchBox = createRef();
/** @type {import("preact").RefObject<HTMLDivElement>} */
const listBox = createRef();
let isSearchWanted = false;

/** @type {Found | undefined} The answer to the present address, once it has come. */
let current;
/** Keys may come faster than pages, and are then taken in turn. */
let moves = Promise.resolve();

export function focusSearch() {
  isSearchWanted = !searchBox.current;
  if (searchBox.current) searchBox.current.select();
  else location.hash = href("servers");
  searchBox.current?.focus();
}

/** @extends {Component<{installation: Installation}>} */
export class ServersView extends Component {
  componentDidMount() {
    if (isSearchWanted) focusSearch();
  }

  render() {
    const { installation } = this.props;
    const { q = "", show = "", fleet, server, uid } = address.params;
    const { data: found, error, isLoading } = poll("servers", address.params, { keepsLast: true });
    current = isLoading ? undefined : found;

    return h("div", { class: "servers" },
      h("div", { class: "card finder" },
        h("div", { class: "heading" },
          h("h1", { tabIndex: -1 }, "Servers"),
          h("p", { class: "muted", role: "status", "aria-label": "Matches" },
            found && `${number(found.live)} live, ${number(found.ended)} ended`,
          ),
          choice("Show", SHOWS, show, (chosen) => choose({ show: chosen, page: undefined })),
        ),
        h("input", {
          ref: searchBox,
          type: "search",
          "aria-label": "Search servers",
          placeholder: "Name, label, player or address ( / )",
          autocapitalize: "off",
          spellcheck: false,
          value: q,
          // A player's report names a server or an address, and no Fleet.
          onInput: ({ currentTarget }) => choose({ q: currentTarget.value, fleet: undefined, page: undefined }),
          onKeyDown: onSearchKey,
        }),
        fleet && muted(`Only those of ${titleOf(parseKey(fleet), installation)}. `,
          h("a", { href: href("servers", { q, show, server, uid }) }, "Search all Fleets"),
        ),
        !installation.isStale && notice(error),
        h(List, { installation, found, isLoading }),
        found?.rows.length === 0 && muted("No server is found."),
        notice(installation.hidden.gameservers),
        ["ended", "lost"].includes(show) && notice(installation.hidden.gameserverrecords),
        found && found.pages > 1 && pager(found),
      ),
      server
        ? h(ServerPanel, { key: `${server} ${uid}`, installation, named: parseKey(server), uid })
        : h("div", { class: "card empty wide" }, muted("Select a server to see its log, ports, labels and players.")),
    );
  }
}

/** @extends {Component<{installation: Installation, found?: Found, isLoading: boolean}>} */
class List extends Component {
  /** The address whose selection was last brought into view. */
  #revealed = {};

  componentDidMount() {
    this.componentDidUpdate(null, null, false);
  }

  /** Whether the selection is in view. If the user has scrolled away from it, new rows must not pull it back. */
  getSnapshotBeforeUpdate() {
    const [box, row] = [listBox.current, selectedRow()].map((element) => element?.getBoundingClientRect());
    return Boolean(box && row && row.bottom > box.top && row.top < box.bottom);
  }

  /** @type {(props: unknown, state: unknown, wasInView: boolean) => void} */
  componentDidUpdate(_props, _state, wasInView) {
    const [box, row] = [listBox.current, selectedRow()];
    const isNew = this.#revealed !== address;
    if (!this.props.isLoading) this.#revealed = address;
    if (!box) return;
    if (!row) {
      if (isNew) box.scrollTop = 0;
      return;
    }
    const bottom = row.offsetTop + row.offsetHeight;
    const isOutOfView = bottom <= box.scrollTop || row.offsetTop >= box.scrollTop + box.clientHeight;
    if (isNew || (wasInView && isOutOfView)) {
      box.scrollTop = Math.min(row.offsetTop, Math.max(box.scrollTop, bottom - box.clientHeight));
    }
  }

  render() {
    const { installation, found, isLoading } = this.props;
    const selected = found?.rows[placeOfSelection(found)];
    return h("div", {
      ref: listBox,
      role: "listbox",
      tabIndex: 0,
      "aria-label": "Servers",
      "aria-busy": isLoading,
      "aria-activedescendant": selected && `server-${selected.uid}`,
      onKeyDown: onListKey,
    }, found?.rows.map((row) => h(Row, { key: row.uid, installation, row, isSelected: row === selected })));
  }
}

/** @param {{installation: Installation, row: ServerRow, isSelected: boolean}} props */
function Row({ installation, row, isSelected }) {
  const { standing, node, endpoint, otherPorts, seats, endedAt } = row;
  const live = () => h(Fragment, null,
    endpoint && h("code", null, [endpoint, ...otherPorts].join(", "), " "),
    h("span", null, node, " "),
    seats.slice(0, MAX_GAUGES).map(([name, used, capacity]) => gauge(name, used, capacity)),
    seats.length > MAX_GAUGES && h("span", null, `and ${number(seats.length - MAX_GAUGES)} more`),
  );
  // A click, and not a press: a finger that scrolls selects nothing.
  return h("div", { id: `server-${row.uid}`, role: "option", "aria-selected": isSelected, onClick: () => select(row) },
    h("div", { class: "heading" }, h("code", null, titleOf(row, installation), " "), serverBadges(row)),
    h("div", { class: "about" },
      endedAt === null ? live() : h("span", { class: "cause" }, time(endedAt), standing.message),
    ),
  );
}

/** @type {(found: Found) => Child} */
function pager({ page, pages }) {
  /** @type {(label: string, target: number) => Child} */
  const button = (label, target) => {
    const exists = target >= 1 && target <= pages;
    return h("button", { "aria-disabled": !exists, onClick: () => exists && choose({ page: target }) }, label);
  };
  return h("div", { class: "pager" },
    button("Previous page", page - 1),
    muted(`${number(page)} of ${number(pages)}`),
    button("Next page", page + 1),
  );
}

/** @type {() => HTMLElement | null | undefined} */
const selectedRow = () => listBox.current?.querySelector("[aria-selected=true]");

/**
 * The address knows of a new selection first, but may not say which of its namesakes is meant.
 * @type {(found: Found) => number}
 */
function placeOfSelection({ rows, selected }) {
  const { server, uid = selected?.uid } = address.params;
  return rows.findIndex((row) => keyOf(row) === server && row.uid === uid);
}

/** @param {ServerId | null | undefined} server */
function select(server) {
  if (server) choose({ server: keyOf(server), uid: server.uid, page: undefined });
}

/** @param {KeyboardEvent} event */
function onSearchKey(event) {
  if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  listBox.current?.focus();
  move(-Infinity);
}

/** @param {KeyboardEvent} event */
function onListKey(event) {
  const rows = MOVES[event.key];
  if (event.key === "Enter") document.getElementById("server")?.focus();
  if (!rows) return;
  event.preventDefault();
  move(rows);
}

/** @param {number} rows */
function move(rows) {
  const step = async () => {
    const found = current ?? (await request("servers", address.params));
    if (address.path === "servers") select(destination(found, rows));
  };
  // The list's own poll tells of a failure.
  moves = moves.then(step).catch(() => {});
}

/** @type {(found: Found, rows: number) => ServerId | null | undefined} */
function destination(found, rows) {
  if (!Number.isFinite(rows)) return rows < 0 ? found.first : found.last;
  const place = placeOfSelection(found);
  if (place < 0) return found.rows[0];
  return found.rows[place + rows] ?? (rows < 0 ? (found.before ?? found.first) : (found.after ?? found.last));
}
