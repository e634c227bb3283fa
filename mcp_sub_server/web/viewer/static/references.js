// Pointers to a rule, a fault case, a client or another record, as both side panels show them.

import { button, el } from "./dom.js";
import { plain, visible } from "./text.js";

/** From the server, by id. A trace supplies only ids, so it cannot choose where a link leads. */
export const rules = new Map();
export const cases = new Map();

/** The link leads to the text of `revision`, if that has the rule, and else to the newest. */
export function ruleNote(id, revision) {
  const rule = rules.get(id);
  if (!rule) return el("p.rule", visible(id));
  const link = Object.assign(el("a", `${id} ↗`), {
    href: Object.hasOwn(rule.links, revision) ? rule.links[revision] : rule.link,
    target: "_blank",
    rel: "noreferrer",
  });
  return el("p.rule", link, " ", rule.text);
}

/** `terms` has its class and rule as they were in this trace, since they can differ by revision. */
export function caseNote(id, revision, terms) {
  const found = cases.get(id);
  const { class: kind, rule } = terms ?? found ?? {};
  return [
    el("p", el("b.mono", visible(id)), " ", kind && el("span.chip", visible(kind))),
    found && el("p", found.description),
    rule && ruleNote(rule, revision ?? found?.revisions.at(-1)),
  ];
}

export function recordLink(n) {
  return button(".link", `#${n}`, () =>
    dispatchEvent(new CustomEvent("select-record", { detail: n })),
  );
}

export const recordLinks = (numbers) => numbers.map((n) => [" ", recordLink(n)]);

/** One step of a checklist. With no `evidence`, it cites no records either. */
export function stepItem({ name, records }, number, isReached, evidence) {
  const cited = evidence && el("div.evidence", evidence, recordLinks(records));
  return el(
    isReached ? "li.reached" : "li",
    el("span.tick", isReached ? "✓" : number),
    el("div", el("div.name", name), cited),
  );
}

export const nameOf = ({ name, revision, id }) =>
  plain([name || "unnamed", revision, `#${id}`].filter(Boolean).join(" · "));

/** Why the page concludes nothing, or less than it might. */
export function doubtAbout({ ambiguous_at, is_incomplete }) {
  if (ambiguous_at)
    return el(
      "p.card.plain.doubt",
      "The wire does not show whether this client or another like it sent ",
      recordLink(ambiguous_at),
      ", so the page draws no conclusion. Run one at a time, or give each a name of its own.",
    );
  const incomplete = "Some of its messages may not be here, so a missing step may have happened.";
  return is_incomplete && el("p.evidence.doubt", incomplete);
}
