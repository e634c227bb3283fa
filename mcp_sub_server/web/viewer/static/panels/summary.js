// The panel on the left: the fault case and its verdict, the clients, and the broken rules.

import { byId, el, redraw } from "../dom.js";
import { caseNote, recordLinks, ruleNote } from "../references.js";
import { serverTrouble } from "../runs/status.js";
import { counted, visible, withCode } from "../text.js";
import { showClients } from "./clients.js";

const VERDICT_LOOKS = { pass: "good", tolerated: "warn", fragile: "bad", fail: "bad" };

export function showSummary(trace, run, sequence) {
  const reading = trace.summary; // null until the server has answered
  const caseId = reading?.case ?? run.settings?.case;
  const workload = reading?.terms?.workload ?? run.settings?.workload;
  byId("case").hidden = !caseId;
  redraw(
    byId("case"),
    [caseId, workload, reading?.terms, reading?.verdict, reading?.revision],
    () => [
      caseId &&
        !reading?.verdict?.of_control_run && [
          el("h2", "Fault case", workload && el("span.count", "workload ", visible(workload))),
          el("div.card.fault", caseNote(caseId, reading?.revision, reading?.terms)),
        ],
      reading?.verdict && verdictCard(reading.verdict, reading.revision),
    ],
  );
  const lacksAStep = showClients(trace, run, sequence);
  const trouble = serverTrouble();
  const caveat =
    (trouble && !trouble.isFine && "the server has stopped answering") ||
    (lacksAStep && "a subscription has a step missing");
  byId("finding-count").textContent = reading?.findings.length || "";
  redraw(
    byId("findings"),
    [reading?.findings, reading?.checked, caveat],
    () => reading && findings(reading, caveat),
  );
}

function verdictCard(verdict, revision) {
  return [
    el("h2", "Verdict", verdict.wire_only && el("span.count", "by the wire alone")),
    el(
      `div.card.${VERDICT_LOOKS[verdict.grade] ?? "plain"}`,
      el(
        "p",
        el("b.verdict", visible(verdict.label)),
        verdict.outcome && el("span.chip.outcome", visible(verdict.outcome)),
        recordLinks(verdict.records.slice(0, 4)),
      ),
      el("p", withCode(verdict.reason)),
      verdict.client && el("p.muted", "Client: ", visible(verdict.client)),
      verdict.expected && el("p.muted", "Expected: ", visible(verdict.expected)),
      verdict.rule && ruleNote(verdict.rule, revision),
    ),
  ];
}

/** It says what was looked at, since finding nothing in nothing is no good sign. */
function findings({ findings, checked }, caveat) {
  const { messages, not_checked, refused, dropped } = checked;
  let none = el("p.muted", `No broken rule in ${counted(messages - not_checked, "message")}.`);
  if (messages === not_checked) none = el("p.muted", "No message has been checked.");
  else if (caveat) none = el("p", `The messages keep the rules, but ${caveat}.`);
  return [
    findings.length ? findings.map(findingCard) : !refused && none,
    refused > 0 && el("p", `The server refused ${counted(refused, "request")}. Each row says why.`),
    not_checked > 0 && el("p.muted", `${counted(not_checked, "message")} could not be checked.`),
    dropped && el("p.muted", "Some records were dropped, and what they showed is not here."),
  ];
}

function findingCard(finding) {
  return el(
    finding.level === "MUST" ? "div.card.bad" : "div.card.warn",
    el(
      "p",
      el("b.verdict", visible(finding.level)),
      el("span.side", finding.side ? `by the ${finding.side}` : "sender unknown"),
      finding.injected && [" ", el("span.chip.fault", "injected")],
      finding.count > 1 && ` · ${finding.count} times`,
      recordLinks(finding.records.slice(0, 3)),
    ),
    el("p", visible(finding.detail)),
    ruleNote(finding.rule, finding.revision),
  );
}
