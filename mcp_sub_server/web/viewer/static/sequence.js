// The scrolling list. Only the rows in sight exist in the page, however long the trace is.

import { byId } from "./dom.js";
import { drawRow } from "./row.js";
import { counted } from "./text.js";
import { Trace } from "./trace.js";

const ROW_HEIGHT = 30; // as in sequence.css
const SPARE_ROWS = 6;

export class Sequence {
  #trace = new Trace();
  #shown = [];
  #elements = new Map();
  #selected = null;
  #following = true;
  #scroller = byId("scroller");
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    const scroller = this.#scroller;
    scroller.onscroll = () => {
      this.#following =
        scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < ROW_HEIGHT / 2;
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
    new ResizeObserver(() => this.#draw()).observe(scroller);
    for (const id of ["filter", "problems", "everything"]) byId(id).oninput = () => this.refresh();
    byId("filter").onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      scroller.focus();
      if (this.#shown.length) this.select(this.#shown[0].n);
    };
    byId("latest").onclick = () => scroller.scrollTo(0, scroller.scrollHeight);
  }

  get selected() {
    return this.#trace.row(this.#selected);
  }

  /** A live trace is shown from its end, and a saved one from its start. */
  show(trace, { following, keepSelection = false }) {
    this.#trace = trace;
    this.#following = following;
    if (!keepSelection) this.#selected = null;
    if (!following) this.#scroller.scrollTop = 0;
    this.refresh();
  }

  refresh() {
    this.#shown = this.#trace.matching({
      text: byId("filter").value,
      problems: byId("problems").checked,
      everything: byId("everything").checked,
    });
    const total = this.#trace.rows.length;
    byId("shown").textContent =
      `${this.#shown.length.toLocaleString("en")} of ${counted(total, "record")}`;
    byId("no-match").hidden = !total || this.#shown.length > 0;
    this.#keepOnly([], 0);
    byId("rows").style.height = `${this.#shown.length * ROW_HEIGHT}px`;
    if (this.#following) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#draw();
  }

  /** Lifts whichever filter hides the record. */
  select(n) {
    const row = this.#trace.row(n);
    if (!row) return;
    if (!this.#shown.includes(row)) {
      byId("filter").value = "";
      byId("problems").checked = false;
      byId("everything").checked ||= row.minor;
      this.refresh();
    }
    this.#selected = n;
    const scroller = this.#scroller;
    const top = this.#shown.indexOf(row) * ROW_HEIGHT;
    const wanted = Math.min(
      top,
      Math.max(scroller.scrollTop, top + ROW_HEIGHT - scroller.clientHeight),
    );
    if (wanted !== scroller.scrollTop) [scroller.scrollTop, this.#following] = [wanted, false];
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

  #draw() {
    const { scrollTop, clientHeight } = this.#scroller;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const rows = this.#shown.slice(
      first,
      Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS,
    );
    this.#keepOnly(rows, first);
    const selected = this.selected;
    const relatives = selected ? this.#trace.relatives(selected) : [];
    for (const [row, element] of this.#elements) {
      const related = relatives.includes(row.n) || (selected && row.subscription === selected.n);
      element.classList.toggle("related", Boolean(related));
      if (element.ariaSelected !== String(row === selected)) element.ariaSelected = row === selected;
    }
    this.#scroller.setAttribute(
      "aria-activedescendant",
      rows.includes(selected) ? `record-${selected.n}` : "",
    );
    byId("latest").hidden = this.#following || this.#shown.length * ROW_HEIGHT <= clientHeight;
  }

  /** Rows that stay in sight are left as they are, so that scrolling costs only the new ones. */
  #keepOnly(rows, first) {
    const [list, wanted] = [byId("rows"), new Set(rows)];
    for (const [row, element] of this.#elements) {
      if (wanted.has(row)) continue;
      element.remove();
      this.#elements.delete(row);
    }
    const lanes = this.#trace.lanesBetween(rows[0]?.n, rows.at(-1)?.n);
    rows.forEach((row, index) => {
      if (this.#elements.has(row)) return;
      const element = drawRow(this.#trace, row, lanes);
      element.ariaPosInSet = first + index + 1;
      element.ariaSetSize = this.#shown.length;
      element.style.top = `${(first + index) * ROW_HEIGHT}px`;
      list.insertBefore(element, list.children[index] ?? null);
      this.#elements.set(row, element);
    });
  }
}
