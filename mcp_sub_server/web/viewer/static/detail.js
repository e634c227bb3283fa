// The panel on the right: all that is known of the selected record.

import { asCurl } from "./curl.js";
import { button, byId, copy, el, fill, reporting } from "./dom.js";
import { indented } from "./json.js";
import { caseNote, recordLink, ruleNote } from "./references.js";
import { bytesOf, counted, duration, visible } from "./text.js";

const MAX_CHARACTERS = 50_000;
const KEYS = [
  ["↑ ↓", "previous and next record"],
  ["Enter", "go to its request or response"],
  ["/", "filter"],
  ["c", "copy as curl"],
];

const UNCHECKED = {
  status: "not checked",
  not_checked_because: "It is a replay, or it completes no message.",
  problems: [],
};

let drawn;

export function showDetail(trace, row) {
  // Redrawing what has not changed would lose the reader's selection and focus.
  const key = JSON.stringify(
    row ? [row.record, row.checks, trace.relatives(row), trace.heads.has(row.n)] : null,
  );
  if (key === drawn) return;
  drawn = key;
  if (!row) {
    const keys = el(
      "dl.keys",
      KEYS.map(([name, meaning]) => [el("dt", el("kbd", name)), el("dd", meaning)]),
    );
    fill(byId("detail"), el("div.hint", el("p", "Select a record to see its exact bytes."), keys));
    return;
  }
  const { record } = row;
  const faultyPaths = (row.checks ?? []).flatMap((check) =>
    check.problems.map((problem) => problem.path),
  );
  const fault = row.type === "fault" ? row : trace.row(row.fault);
  const hasBytes = record.kind === "request" || record.text || record.base64;
  const head = trace.heads.get(
    record.kind === "request" ? row.n : record.kind === "out" && row.request,
  );
  fill(
    byId("detail"),
    heading(trace, row),
    fault &&
      (fault === row || row.injected) &&
      el(
        "section",
        el("h3", "Injected fault", fault !== row && recordLink(fault.n)),
        el("div.card.fault", caseNote(fault.record.case)),
      ),
    row.type === "finding" &&
      el(
        "section",
        el("h3", "Finding"),
        el("div.card.warn", el("p", visible(record.detail)), ruleNote(record.rule)),
      ),
    row.checks && el("section", el("h3", "Schema and rules"), row.checks.map(checkCard)),
    !row.checks && record.step === "frame" && el("section", checkCard(UNCHECKED)),
    row.json?.length > 0 &&
      el(
        "section",
        el("h3", "JSON"),
        row.json.map((text) => indented(text, faultyPaths)),
      ),
    hasBytes
      ? bytesSection("Bytes", record)
      : el("section", el("h3", "Record"), indented(JSON.stringify(record), [])),
    head && head.n !== row.n && bytesSection("Response head", head.record),
  );
}

/** The HTTP request that a row is, or that it came of. */
function requestOf(trace, row) {
  const candidates = [row, trace.row(row.answers?.[0]), trace.row(row.request)];
  return candidates.find((it) => it?.record.kind === "request")?.record;
}

export async function copyAsCurl(trace, row) {
  const request = row && requestOf(trace, row);
  if (!request) throw new Error("Select a record of an HTTP exchange first.");
  if (request.omitted) throw new Error("The trace holds only part of this request's body.");
  await copy(asCurl(request, location.origin));
}

function heading(trace, row) {
  const direction = { client: "Client → server", server: "Server → client" }[row.from];
  const clock = new Date(row.time * 1000).toLocaleTimeString("en-GB", {
    hour: "2-digit",
    minute: "2-digit",
    second: "2-digit",
    fractionalSecondDigits: 3,
  });
  const tie = (words, n) => {
    const other = trace.row(n);
    if (!other) return null;
    const apart = `${duration(Math.abs(row.time - other.time))} ${other.n < row.n ? "earlier" : "later"}`;
    return el("li", `${words} `, recordLink(n), " ", el("span.muted", apart));
  };
  const named = [...(row.answers ?? []), row.subscription];
  return el(
    "section.heading",
    el(
      "div.title-line",
      el("h2.mono", visible(row.title)),
      requestOf(trace, row) &&
        button(
          "",
          "Copy as curl",
          reporting(() => copyAsCurl(trace, row)),
        ),
    ),
    el(
      "p.muted",
      [`#${row.n}`, direction, clock, row.record.wire && `wire ${row.record.wire}`]
        .filter(Boolean)
        .join(" · "),
    ),
    el(
      "ul.ties",
      (row.answers ?? []).slice(0, 10).map((n) => tie("Answers", n)),
      tie("Answered by", trace.replies.get(row.n)?.n),
      tie("For the subscription", row.subscription),
      !row.injected && tie("After the fault", row.fault),
      !named.includes(row.request) &&
        tie(row.lane ? "On the stream opened by" : "In the exchange of", row.request),
    ),
  );
}

function checkCard(check) {
  const look =
    { valid: check.problems.length ? "warn" : "good", invalid: "bad" }[check.status] ?? "plain";
  const revision =
    check.revision && `${check.revision}${check.revision_assumed ? ", assumed" : ""}`;
  return el(
    `div.card.${look}`,
    el(
      "p",
      el("b.verdict", check.status),
      " ",
      check.definition && el("code", check.definition),
      " ",
      el("span.muted", revision),
    ),
    check.not_checked_because && el("p", visible(check.not_checked_because)),
    check.problems.map((problem) =>
      el(
        "div.problem",
        el("p", el("code.path", visible(problem.path))),
        el(
          "p",
          "expected ",
          el("code", visible(problem.expected)),
          ", got ",
          el("code", visible(problem.got)),
        ),
        ruleNote(problem.rule),
      ),
    ),
  );
}

function bytesSection(title, record) {
  // The head's spelling is not recorded, only its parts: each is exact, and they are in order.
  const head =
    record.kind !== "request"
      ? ""
      : [
          `${record.verb} ${record.target} HTTP/${record.http}`,
          ...record.headers.map(([name, value]) => `${name}: ${value}`),
          "\r\n",
        ].join("\r\n");
  const body = record.text ?? bytesOf(record);
  const size = record.text ? new Blob([record.text]).size : body.length;
  const block = el("pre.bytes", el("span.head", visible(head, { bytes: true, lines: true })));
  let shown = 0;
  const more = button("", "Show more", () => {
    let end = shown + MAX_CHARACTERS;
    if (body.codePointAt(end - 1) > 0xffff) end += 1; // not between the halves of a character
    block.append(el("span", visible(body.slice(shown, end), { bytes: !record.text, lines: true })));
    shown = end;
    more.hidden = shown >= body.length;
  });
  more.click();
  return el(
    "section",
    el("h3", title, el("span.count", counted(size, "byte"), head && " of body")),
    block,
    more,
    record.omitted && el("p.muted", `${record.omitted} more bytes were too many to keep.`),
  );
}
