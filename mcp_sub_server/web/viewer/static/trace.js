// One run's rows, as the server described them, with the links that point forwards in time.

import { Clients } from "./clients.js";

// As in sequence.css.
const MAX_LANES = 5;
const LANE_COLOURS = 3;

export class Trace {
  rows = [];
  clients = new Clients();
  /** What the server last said of the whole trace. Null until it has answered. */
  summary = null;
  /** Each legacy session has a review of its own, as in the default run. */
  hasSessionReviews = false;
  /** The record that opened a long-lived stream -> its lane. */
  lanes = new Map();
  /** A request's record -> the row that answered it, and -> the head of its HTTP response. */
  replies = new Map();
  heads = new Map();
  /** Characters held, so that a page left open does not grow for ever. */
  size = 0;
  /** The records that a verdict or a finding cites, which only the text filter may hide. */
  cited = [];
  /** The revision of the newest message. */
  revision = null;
  /** The class and the rule of its fault case, if it has one. */
  terms = null;
  /** The ids of the legacy sessions that are over. */
  endedSessions = new Set();
  #indexes = new Map();
  #columns = [];

  row(n) {
    return this.rows[this.#indexes.get(n)];
  }

  /** The rows from the record `n` on. */
  rowsFrom(n) {
    return this.rows.slice(this.rows.findLastIndex((row) => row.n < n) + 1);
  }

  /**
   * Takes the rows and the clients that have changed, and what holds for the whole trace.
   * Returns the number of the first record that a filter may now treat differently.
   */
  take({ rows, clients, ...summary }) {
    const hadSessionReviews = this.hasSessionReviews;
    this.#add(rows);
    const isRenamed = this.clients.take(clients);
    const [before, now] = [new Set(this.cited), new Set(summary.cited)];
    const recited = [...before, ...now].filter((n) => before.has(n) !== now.has(n));
    const { cited, revision, terms } = summary;
    Object.assign(this, { summary, cited, revision, terms });
    if (isRenamed || hadSessionReviews !== this.hasSessionReviews) return 0;
    // A request's row shows the status of its response.
    const changed = rows.map((row) => (row.status && row.request) || row.n);
    return [...recited, ...changed].reduce((a, b) => Math.min(a, b), Infinity);
  }

  /** A row that is already here is replaced. */
  #add(rows) {
    for (const row of rows) {
      const { n, time, text, base64 } = Object.assign(row, { n: row.record.n }).record;
      row.time = time;
      if (row.lane && row.ends) row.minor = false;
      if (!this.#indexes.has(n)) {
        if (n < this.rows.at(-1)?.n) continue; // it is from before this page's first row
        this.#indexes.set(n, this.rows.length);
        this.size += (text ?? base64 ?? "").length;
      }
      this.rows[this.#indexes.get(n)] = row;
      for (const asked of row.answers ?? []) this.replies.set(asked, row);
      if (row.status && row.request) this.heads.set(row.request, row);
      if (row.lane) this.#extendLane(row);
      this.hasSessionReviews ||= Boolean(
        row.record.event === "resource/update" && row.record.session,
      );
      if (row.ended_session) this.endedSessions.add(row.ended_session);
    }
  }

  #extendLane(row) {
    if (!this.lanes.has(row.lane)) {
      // Streams beyond the last column share it.
      const free = this.#columns.findIndex((lanes) => lanes.every((lane) => lane.end < row.lane));
      const column = free >= 0 ? free : Math.min(this.#columns.length, MAX_LANES - 1);
      const lane = {
        start: row.lane,
        end: Infinity,
        column,
        colour: this.lanes.size % LANE_COLOURS,
      };
      if (free >= 0) this.#columns[column] = [];
      this.#columns[column] ??= [];
      this.#columns[column].push(lane);
      this.lanes.set(row.lane, lane);
    }
    if (row.ends) this.lanes.get(row.lane).end = row.n;
  }

  /** The lanes that are open anywhere from record `first` to record `last`. */
  lanesBetween(first, last) {
    return [...this.lanes.values()].filter((lane) => lane.start <= last && lane.end >= first);
  }

  laneOf(row) {
    return this.lanes.get(row.lane ?? row.n);
  }

  /** Seconds since the request that a row answers, or for a stream's end since it opened. */
  took(row) {
    const since = this.row(row.answers?.[0] ?? (row.ends ? row.lane : undefined));
    return since?.time && row.time ? row.time - since.time : null;
  }

  /** The numbers of the records that belong with a row. */
  relatives(row) {
    return [...(row.answers ?? []), row.subscription, row.lane, this.replies.get(row.n)?.n];
  }

  /** The row that shows that a request was refused, if it was. */
  refusal(row) {
    const [reply, head] = [this.replies.get(row.n), this.heads.get(row.n)];
    if (reply?.type === "error") return reply;
    return head?.status >= 400 ? head : null;
  }

  /** Whether a whole reading is of this trace. A restarted server uses the same numbers again. */
  isContinuedBy({ rows, last }) {
    const shared = rows.find((row) => row.record.kind !== "gap" && this.row(row.record.n));
    if (shared) return shared.record.time === this.row(shared.record.n).time;
    return last >= (this.summary?.last ?? 0);
  }

  /** A trace file of the records that the page holds. */
  asFile(run) {
    const header = { format: "mcp-sub-server-trace", version: 1 };
    const lines = [header, ...this.rows.map(({ record }) => ({ run, ...record }))];
    return new Blob(lines.map((line) => `${JSON.stringify(line)}\n`));
  }

  /** It breaks no rule, but may explain a failure: a request that got no answer, say. */
  hasNote(row) {
    return row.checks?.some((check) => check.notes);
  }

  /** "error", "warning" or null. */
  severity(row) {
    const problems = (row.checks ?? []).flatMap((check) => check.problems);
    if (problems.some((problem) => problem.severity === "error")) return "error";
    return problems.length ? "warning" : null;
  }
}
