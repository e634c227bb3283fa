// One run's rows, as the server described them, with the links that point forwards in time.

// As in sequence.css.
const MAX_LANES = 5;
const LANE_COLOURS = 3;

export class Trace {
  rows = [];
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
  /** The record after which the page needs rows: its last, unless an earlier one is out of date. */
  upToDateUntil = 0;
  #flagged = {};
  #indexes = new Map();
  #columns = [];
  #laneByWire = new Map();

  row(n) {
    return this.rows[this.#indexes.get(n)];
  }

  /** Takes what the server has made of the trace: its newest rows, and what holds for all. */
  take({ rows, cited, revision, terms, flagged, checked }) {
    this.#add(rows);
    Object.assign(this, { cited, revision, terms });
    // A later record can show that an earlier one broke a rule, or that it did not. But where the
    // server has dropped records, a flag may vanish only because its evidence has.
    const changed = Object.keys(checked.dropped ? flagged : { ...this.#flagged, ...flagged })
      .filter((n) => String(flagged[n]) !== String(this.#flagged[n]))
      .map(Number)
      .filter((n) => n < rows[0]?.n);
    this.#flagged = flagged;
    this.upToDateUntil = changed.length ? changed[0] - 1 : (this.rows.at(-1)?.n ?? 0);
  }

  /** A row that is already here is replaced. */
  #add(rows) {
    for (const row of rows) {
      const { n, time, kind, wire, text, base64 } = Object.assign(row, { n: row.record.n }).record;
      row.time = time;
      // The server forgets a stream's start once its trace is full. We need not.
      if (this.row(n)?.request && !row.request) continue;
      if (["out", "close"].includes(kind)) row.lane ??= this.#laneByWire.get(wire);
      if (row.lane && row.ends) row.minor = false;
      if (row.request && row.lane) this.#laneByWire.set(wire, row.lane);
      if (!this.#indexes.has(n)) {
        this.#indexes.set(n, this.rows.length);
        this.size += (text ?? base64 ?? "").length;
      }
      this.rows[this.#indexes.get(n)] = row;
      for (const asked of row.answers ?? []) this.replies.set(asked, row);
      if (row.status && row.request) this.heads.set(row.request, row);
      if (row.lane) this.#extendLane(row);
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
      (this.#columns[column] ??= []).push(lane);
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
