// Pointers to a rule, a fault case or another record, as both side panels show them.

import { button, el } from "./dom.js";
import { visible } from "./text.js";

/** From the server, by id. A trace supplies only ids, so it cannot choose where a link leads. */
export const rules = new Map();
export const cases = new Map();

export function ruleNote(id) {
  const rule = rules.get(id);
  if (!rule) return el("p.rule", visible(id));
  const link = Object.assign(el("a", `${id} ↗`), {
    href: rule.link,
    target: "_blank",
    rel: "noreferrer",
  });
  return el("p.rule", link, " ", rule.text);
}

export function caseNote(id) {
  const found = cases.get(id);
  const look = { legal: "good", illegal: "bad" }[found?.class] ?? "warn";
  return [
    el("p", el("b.mono", visible(id)), " ", found && el(`span.chip.${look}`, found.class)),
    found && [el("p", found.description), ruleNote(found.rule)],
  ];
}

export function recordLink(n) {
  return button(".link", `#${n}`, () =>
    dispatchEvent(new CustomEvent("select-record", { detail: n })),
  );
}
