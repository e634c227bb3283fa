// The panel on the left: the run's fault case, the probe checklist and the findings.

import { byId, el, fill, setOptions } from "./dom.js";
import { caseNote, recordLink, ruleNote } from "./references.js";
import { plain, visible } from "./text.js";

const drawn = new Map();

/** Redrawing what has not changed would take the focus from its links. */
function redraw(id, value, draw) {
  const key = JSON.stringify(value);
  if (drawn.get(id) !== key) fill(byId(id), draw());
  drawn.set(id, key);
}

const withCode = (text) =>
  text.split("`").map((part, index) => (index % 2 ? el("code", visible(part)) : visible(part)));
const links = (numbers) => numbers.map((n) => [" ", recordLink(n)]);

export function showSummary({ checklists, findings }) {
  const choice = byId("client");
  const nameOf = ({ client }) =>
    client ? plain(`${client.revision} · ${client.name || "unnamed"}`) : "unnamed client";
  const newest = choice.options[0]?.value;
  setOptions(
    choice,
    checklists.map((it) => [String(it.steps[0].records[0]), nameOf(it)]),
  );
  if (choice.options[0]?.value !== newest) choice.selectedIndex = 0;
  choice.hidden = !checklists.some((checklist) => checklist.level);
  choice.onchange = () => showChecklist(checklists[choice.selectedIndex]);
  choice.onchange();

  byId("finding-count").textContent = findings.length || "";
  redraw("findings", findings, () =>
    findings.length ? findings.map(findingCard) : el("p.muted", "No client has broken a rule."),
  );
}

function showChecklist(checklist) {
  byId("checklist").hidden = !checklist;
  if (!checklist) return;
  byId("level").textContent = `level ${checklist.level} of ${checklist.steps.length}`;
  redraw("steps", checklist, () =>
    checklist.steps.map((step) =>
      el(
        step.reached ? "li.reached" : "li",
        el("span.tick", step.reached ? "✓" : step.level),
        el(
          "div",
          el("div.name", step.name),
          checklist.level > 0 || step.level === 1
            ? el("div.evidence", withCode(step.evidence), links(step.records))
            : null,
        ),
      ),
    ),
  );
}

function findingCard(finding) {
  const look = finding.level === "MUST" ? "bad" : "warn";
  return el(
    `div.card.${look}`,
    el(
      "p",
      el("b.verdict", visible(finding.level)),
      finding.count > 1 && ` ${finding.count} times`,
      links(finding.records.slice(0, 3)),
    ),
    el("p", visible(finding.detail)),
    ruleNote(finding.rule),
  );
}

const VERDICT_LOOKS = { pass: "good", tolerated: "warn", fragile: "bad", fail: "bad" };

/** `trial` is null for a run with no case, and has no verdict before its first request. */
export function showCase(trial) {
  byId("case").hidden = !trial;
  redraw(
    "case",
    trial,
    () =>
      trial && [
        el("h2", "Fault case"),
        el("div.card.fault", caseNote(trial.case)),
        trial.verdict && [
          el("h2", "Verdict"),
          el(
            `div.card.${VERDICT_LOOKS[trial.verdict] ?? "plain"}`,
            el("p", el("b.verdict", visible(trial.verdict)), links(trial.records.slice(0, 4))),
            el("p", visible(trial.reason)),
          ),
        ],
      ],
  );
}
