// The scrolling list. Only the rows in sight exist in the page, however long the trace is.

import { byId } from "../dom.js";
import { counted } from "../text.js";
import { Trace } from "../trace.js";
import { rowFilter } from "./filter.js";
import { drawRow } from "./row.js";

const ROW_HEIGHT = 30; // as in sequence.css
const SPARE_ROWS = 6;

export class Sequence {
  /** The id of the client that the list is narrowed to, or null. */
  clientId = null;
  #trace = new Trace();
  #shown = [];
  #elements = new Map();
  #selected = null;
  // The numbers of records that a link led to. They are shown until the filter changes.
  #revealed = new Set();
  // Whether the list scrolls to its end as records arrive.
  #following = true;
  // Where we last scrolled to. A scroll event that finds the list there was not the user's.
  #placedAt = 0;
  #scroller = byId("scroller");
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    const scroller = this.#scroller;
    scroller.onscroll = () => {
      if (scroller.scrollTop !== this.#placedAt) this.#following = this.#atEnd;
      this.#placedAt = scroller.scrollTop;
      this.#draw();
    };
    // Not on click: a live trace may redraw the row between press and release.
    scroller.onpointerdown = (event) => {
      const n = event.target.closest(".row")?.dataset.n;
      if (n) this.select(Number(n));
    };
    scroller.onmousedown = (event) => {
      if (event.target === scroller) return;
      event.preventDefault();
      scroller.focus();
    };
    scroller.onkeydown = (event) => this.#onKey(event);
    new ResizeObserver(() => this.#refresh(Infinity)).observe(scroller);
    for (const id of ["filter", "problems", "everything"])
      byId(id).oninput = () => this.filterChanged();
    byId("filter").onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      scroller.focus();
      if (this.#shown.length) this.select(this.#shown[0].n);
    };
    byId("latest").onclick = () => {
      this.#following = true;
      this.#refresh();
      scroller.focus();
    };
  }

  get selected() {
    return this.#trace.row(this.#selected);
  }

  get #atEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    return scrollHeight - scrollTop - clientHeight < ROW_HEIGHT / 2;
  }

  /** Another trace. A live one is shown from its end, and a saved one from its start. */
  show(trace, { following }) {
    this.#following = following;
    this.clientId = null;
    byId("filter").value = "";
    byId("problems").checked = false;
    this.#scrollTo(0);
    this.update(trace);
  }

  /** The same trace, changed from the record `from` on, or a fresh copy of it. */
  update(trace, from = 0) {
    // A server that was restarted has given the same numbers to other records.
    const [before, now] = [this.selected, trace.row(this.#selected)];
    if (!now || now.time !== before.time) {
      this.#selected = null;
      this.#revealed.clear();
    }
    const isFresh = trace !== this.#trace;
    this.#trace = trace;
    this.#refresh(isFresh ? 0 : from);
  }

  filterChanged() {
    this.#revealed.clear();
    this.#refresh();
    if (!this.#following && this.#shown.includes(this.selected)) this.select(this.#selected);
  }

  /** The record is shown even if the filter hides it, and stays in sight as others arrive. */
  select(n) {
    const row = this.#trace.row(n);
    if (!row) return;
    this.#selected = n;
    this.#following = false;
    if (!this.#shown.includes(row)) {
      this.#revealed.add(n);
      this.#refresh();
    }
    const { scrollTop, clientHeight } = this.#scroller;
    const top = this.#shown.indexOf(row) * ROW_HEIGHT;
    this.#scrollTo(Math.min(top, Math.max(scrollTop, top + ROW_HEIGHT - clientHeight)));
    this.#draw();
    this.#onSelect();
  }

  /** Takes the focus, and the key that was pressed elsewhere. */
  enter(event) {
    this.#scroller.focus();
    this.#onKey(event);
  }

  #onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.#shown.length) return;
    const page = Math.floor(this.#scroller.clientHeight / ROW_HEIGHT) - 1;
    const moves = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      Home: -Infinity,
      End: Infinity,
    };
    const row = this.selected;
    if (event.key in moves) {
      const move = moves[event.key];
      const at = this.#shown.indexOf(row);
      const firstInSight = Math.ceil(this.#scroller.scrollTop / ROW_HEIGHT);
      const wanted = at < 0 && Number.isFinite(move) ? firstInSight : at + move;
      this.select(this.#shown[Math.max(0, Math.min(wanted, this.#shown.length - 1))].n);
    } else if (event.key === "Enter" && row) {
      this.select(this.#trace.relatives(row).find(Boolean));
    } else {
      return;
    }
    event.preventDefault();
  }

  #scrollTo(top) {
    this.#scroller.scrollTop = top;
    this.#placedAt = this.#scroller.scrollTop;
  }

  /** The rows before the record `from` stay as they were filtered. */
  #refresh(from = 0) {
    const passes = rowFilter(this.#trace, {
      text: byId("filter").value,
      problems: byId("problems").checked,
      everything: byId("everything").checked,
      client: this.#trace.clients.get(this.clientId),
    });
    this.#shown.length = this.#shown.findLastIndex((row) => row.n < from) + 1;
    for (const row of this.#trace.rowsFrom(from))
      if (this.#revealed.has(row.n) || passes(row)) this.#shown.push(row);
    const total = this.#trace.rows.length;
    byId("shown").textContent =
      `${this.#shown.length.toLocaleString("en")} of ${counted(total, "record")}`;
    byId("no-match").hidden = !total || this.#shown.length > 0;
    this.#keepOnly([]);
    byId("rows").style.height = `${this.#shown.length * ROW_HEIGHT}px`;
    this.#scrollTo(this.#following ? this.#scroller.scrollHeight : this.#scroller.scrollTop);
    this.#draw();
  }

  #draw() {
    const { scrollTop, clientHeight } = this.#scroller;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS;
    const places = new Set(this.#shown.slice(first, end).map((_, index) => first + index));
    // A screen reader needs the selected row in the page, even when it is out of sight.
    const selected = this.selected;
    const place = this.#shown.indexOf(selected);
    if (place >= 0) places.add(place);
    this.#keepOnly([...places].sort((a, b) => a - b));

    const relatives = selected ? this.#trace.relatives(selected) : [];
    for (const [row, element] of this.#elements) {
      const related = relatives.includes(row.n) || (selected && row.subscription === selected.n);
      element.classList.toggle("related", Boolean(related));
      if (element.ariaSelected !== String(row === selected))
        element.ariaSelected = row === selected;
    }
    this.#scroller.setAttribute("aria-activedescendant", place < 0 ? "" : `record-${selected.n}`);
    byId("latest").hidden = this.#atEnd;
  }

  /** Rows that stay in sight are left as they are, so that scrolling costs only the new ones. */
  #keepOnly(places) {
    const list = byId("rows");
    const rows = places.map((place) => this.#shown[place]);
    const wanted = new Set(rows);
    for (const [row, element] of this.#elements) {
      if (wanted.has(row)) continue;
      element.remove();
      this.#elements.delete(row);
    }
    const lanes = this.#trace.lanesBetween(rows[0]?.n, rows.at(-1)?.n);
    rows.forEach((row, index) => {
      if (this.#elements.has(row)) return;
      const element = drawRow(this.#trace, row, lanes, !this.clientId);
      element.ariaPosInSet = places[index] + 1;
      element.ariaSetSize = this.#shown.length;
      element.style.top = `${places[index] * ROW_HEIGHT}px`;
      list.insertBefore(element, list.children[index] ?? null);
      this.#elements.set(row, element);
    });
  }
}
