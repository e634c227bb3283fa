// One row of the sequence: an arrow between client and server, or a note.

import { el } from "../dom.js";
import { duration, visible } from "../text.js";

export function drawRow(trace, row, lanes, namesClient) {
  const direction = { client: "from-client", server: "from-server" }[row.from] ?? "note";
  const took = trace.took(row);
  const status = trace.heads.get(row.n)?.status;
  const element = el(
    `div.row.columns.${direction}.is-${row.type}`,
    el("span.number", row.n),
    el("span.time", row.line ?? (row.time - trace.rows[0].time).toFixed(3)),
    el("span.arrow", el("span.label", label(trace, row, namesClient))),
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

function label(trace, row, namesClient) {
  return [
    ["client", "server"].includes(row.from) && el("span.for-readers", `${row.from}: `),
    el("span.title", visible(row.title)),
    chipsOf(trace, row, namesClient).map(([look, text]) => el(`span.chip.${look}`, visible(text))),
    row.gist && el("span.gist", visible(row.gist)),
  ];
}

/** Each is a class and a text. The filter searches them too. */
export function chipsOf(trace, row, namesClient) {
  const { clients } = trace;
  const isNamed = row.possible_clients || (namesClient && clients.newestFirst.length > 1);
  const severity = trace.severity(row);
  const head = trace.heads.get(row.n);
  const isUnchecked = row.checks?.some((check) => check.status === "not checked");
  return [
    isNamed && clients.get(row.client) && ["client", clients.nameFor(row)],
    row.id && ["id", `id ${row.id}`],
    row.subscription && ["tie", `for #${row.subscription}`],
    row.injected && ["fault", "injected"],
    head?.status >= 400 && ["bad", `${head.status}${head.by_tap ? " from the tap" : ""}`],
    severity && (severity === "error" ? ["bad", "invalid"] : ["warn", "warning"]),
    isUnchecked && row.title !== "not checked" && ["plain", "not checked"],
    trace.hasNote(row) && ["plain", "note"],
  ].filter(Boolean);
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
