// One row of the sequence: an arrow between client and server, or a note.

import { el } from "../dom.js";
import { duration, visible } from "../text.js";

export function drawRow(trace, row, lanes) {
  const direction = { client: "from-client", server: "from-server" }[row.from] ?? "note";
  const took = trace.took(row);
  const status = trace.heads.get(row.n)?.status;
  const element = el(
    `div.row.columns.${direction}.is-${row.type}`,
    el("span.number", row.n),
    el("span.time", row.line ?? (row.time - trace.rows[0].time).toFixed(3)),
    el("span.arrow", el("span.label", label(trace, row, status))),
    el("span.streams", laneMarks(trace, row, lanes)),
    el("span.took", took === null ? status && ["HTTP ", visible(status)] : duration(took)),
  );
  const lane = trace.laneOf(row);
  if (lane) element.classList.add(`colour-${lane.colour}`, "on-lane");
  element.id = `record-${row.n}`;
  element.dataset.n = row.n;
  element.setAttribute("role", "option");
  return element;
}

function label(trace, row, status) {
  const severity = trace.severity(row);
  return [
    ["client", "server"].includes(row.from) && el("span.for-readers", `${row.from}: `),
    el("span.title", visible(row.title)),
    row.id && el("span.chip.id", "id ", visible(row.id)),
    row.subscription && el("span.chip.tie", `for #${row.subscription}`),
    row.injected && el("span.chip.fault", "injected"),
    status >= 400 && el("span.chip.bad", visible(status)),
    severity &&
      el(
        severity === "error" ? "span.chip.bad" : "span.chip.warn",
        severity === "error" ? "invalid" : "warning",
      ),
    row.checks?.some((it) => it.status === "not checked") &&
      row.title !== "not checked" &&
      el("span.chip", "not checked"),
    trace.hasNote(row) && el("span.chip", "note"),
    row.gist && el("span.gist", visible(row.gist)),
  ];
}

/** For each column, the lane that passes through it here. A row's own lane comes first. */
function laneMarks(trace, row, lanes) {
  const own = trace.laneOf(row);
  const columns = new Map();
  for (const lane of lanes)
    if (lane.start <= row.n && row.n <= lane.end) columns.set(lane.column, lane);
  if (own) columns.set(own.column, own);
  return [...columns.values()].map((lane) => {
    const mark = el(`i.lane.colour-${lane.colour}`);
    mark.classList.toggle("here", lane === own);
    mark.classList.toggle("opens", lane.start === row.n);
    mark.classList.toggle("closes", lane.end === row.n);
    mark.style.setProperty("--column", lane.column);
    return mark;
  });
}
