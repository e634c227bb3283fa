// The panel on the right: all that is known of the selected record.

import { button, byId, copy, el, redraw, reporting } from "../dom.js";
import { caseNote, recordLink, ruleNote } from "../references.js";
import { bytesOf, counted, duration, visible, withCode } from "../text.js";
import { asCurl } from "./curl.js";
import { indented } from "./json.js";
import { resending } from "./resend.js";

const MAX_CHARACTERS = 50_000;
const KEYS = [
  ["↑ ↓", "previous and next record"],
  ["Enter", "go to its request or response"],
  ["/", "filter"],
  ["c", "copy as curl"],
  ["Ctrl V", "open a log from the clipboard"],
];

const DIRECTIONS = { client: "Client → server", server: "Server → client", tap: "Tap → client" };

const UNCHECKED = {
  status: "not checked",
  not_checked_because: "It is a replay, or it completes no message.",
  problems: [],
};

// The record that the panel shows. Another one is shown from its top.
let shownRecord = null;

/** `run` is the chosen entry of the run menu. */
export function showDetail(trace, row, run) {
  if (row?.n !== shownRecord) byId("detail").scrollTop = 0;
  shownRecord = row?.n;
  if (!row) {
    redraw(byId("detail"), null, hint);
    return;
  }
  const resend = resending(trace, row, run);
  const shown = [row.record, row.checks, trace.relatives(row), trace.heads.has(row.n), resend];
  redraw(byId("detail"), shown, () => [heading(trace, row, resend), sections(trace, row)]);
}

function hint() {
  const keys = KEYS.map(([name, meaning]) => [el("dt", el("kbd", name)), el("dd", meaning)]);
  return el("div.hint", el("p", "Select a record to see its exact bytes."), el("dl.keys", keys));
}

function sections(trace, row) {
  const { record } = row;
  const refusal = trace.refusal(row);
  const cards = row.checks?.map((check) => checkCard(check, refusal));
  const faultyPaths = (row.checks ?? []).flatMap((check) =>
    check.problems.map((problem) => problem.path),
  );
  const fault = row.type === "fault" ? row : trace.row(row.fault);
  const hasBytes = record.kind === "request" || record.text || record.base64;
  const head = trace.heads.get(
    record.kind === "request" ? row.n : record.kind === "out" && row.request,
  );
  return [
    fault &&
      (fault === row || row.injected) &&
      el(
        "section",
        el("h3", "Injected fault", fault !== row && recordLink(fault.n)),
        el("div.card.fault", caseNote(fault.record.case, trace.revision, trace.terms)),
      ),
    row.type === "finding" &&
      el(
        "section",
        el("h3", "Finding"),
        el(
          "div.card.warn",
          el("p", visible(record.detail)),
          ruleNote(record.rule, record.revision),
        ),
      ),
    cards && el("section", el("h3", "Schema and rules"), cards),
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
  ];
}

export async function copyAsCurl(trace, row, run) {
  const resend = row && resending(trace, row, run);
  if (!resend) throw new Error("Select a record of an HTTP exchange first.");
  if (resend.impossible) throw new Error(resend.impossible);
  await copyCommand(resend);
}

async function copyCommand(resend) {
  const { command, variables } = asCurl(resend, location.origin);
  const advice = `Copied. It holds no credential: set ${variables.join(" and ")} before you run it.`;
  await copy(command, variables.length ? advice : "Copied");
}

function heading(trace, row, resend) {
  const direction = DIRECTIONS[row.from];
  const clock = () =>
    new Date(row.time * 1000).toLocaleTimeString("en-GB", {
      hour: "2-digit",
      minute: "2-digit",
      second: "2-digit",
      fractionalSecondDigits: 3,
    });
  const place = row.line
    ? [`line ${row.line}`]
    : [clock(), row.record.wire && `wire ${row.record.wire}`];
  const tie = (words, n) => {
    const other = trace.row(n);
    if (!other) return null;
    const order = other.n < row.n ? "earlier" : "later";
    const apart = !row.line && `${duration(Math.abs(row.time - other.time))} ${order}`;
    return el("li", `${words} `, recordLink(n), " ", el("span.muted", apart));
  };
  const named = [...(row.answers ?? []), row.subscription];
  return el(
    "section.heading",
    el(
      "div.title-line",
      el("h2.mono", visible(row.title)),
      resend?.record &&
        button(
          "",
          "Copy as curl",
          reporting(() => copyCommand(resend)),
        ),
    ),
    el("p.muted", [`#${row.n}`, direction, ...place].filter(Boolean).join(" · ")),
    resend?.impossible && el("p.muted.no-curl", resend.impossible),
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

function lookOf({ status, problems, notes }, refusal) {
  if (status === "invalid") return "bad";
  if (problems.length || refusal) return "warn";
  return status === "valid" && !notes ? "good" : "plain";
}

/** `refusal` is the row that refused the message, if any did. */
function checkCard(check, refusal) {
  const look = lookOf(check, refusal);
  const fate = refusal?.by_tap ? "not delivered" : "refused";
  const revision =
    check.revision && `${check.revision}${check.revision_assumed ? ", assumed" : ""}`;
  return el(
    `div.card.${look}`,
    el(
      "p",
      el("b.verdict", refusal && check.status === "valid" ? fate : check.status),
      " ",
      check.definition && el("code", check.definition),
      " ",
      el("span.muted", revision),
    ),
    refusal &&
      el(
        "p",
        refusal.by_tap ? "The tap answered " : "The server answered ",
        visible([refusal.title, refusal.gist].filter(Boolean).join(": ")),
        " ",
        recordLink(refusal.n),
      ),
    check.not_checked_because && el("p", visible(check.not_checked_because)),
    check.notes?.map((note) => el("p", "Note: ", withCode(note))),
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
        ruleNote(problem.rule, check.revision),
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
