// The menu that narrows the list to one client, and that client's subscription checklist.

import { byId, el, redraw, setOptions } from "../dom.js";
import { recordLinks } from "../references.js";
import { plain, withCode } from "../text.js";

let chosen = null;

const keyOf = (client) => `${client.first} ${client.id}`;
const nameOf = ({ name, revision, first }) =>
  plain([name || "unnamed", revision, `#${first}`].filter(Boolean).join(" · "));

/** `reading.clients` has the newest first. */
export function showClients(reading, run, sequence) {
  const clients = reading?.clients ?? [];
  // A client's first record changes once a full trace drops it.
  const covers = (it) => it.id === chosen.id && (it.until ?? Infinity) > chosen.first;
  chosen = (chosen && clients.findLast(covers)) ?? null;

  const menu = byId("client");
  byId("clients").hidden = !clients.length;
  setOptions(menu, [["", "All clients"], ...clients.map((it) => [keyOf(it), nameOf(it)])]);
  const value = chosen ? keyOf(chosen) : "";
  if (menu.value !== value) menu.value = value;
  menu.onchange = () => {
    chosen = clients[menu.selectedIndex - 1] ?? null;
    showClients(reading, run, sequence);
    sequence.filterChanged();
  };
  sequence.client = chosen;

  // A live run says what it serves. For a file, the server has gone by its records.
  const { settings } = run;
  const applies = settings ? settings.scenario === "review" && !settings.case : reading?.is_review;
  showChecklist(applies && (chosen ?? reading)?.checklist);
}

function showChecklist(checklist) {
  byId("checklist").hidden = !checklist;
  if (!checklist) return;
  const { client, level, steps, unmeasured, only_tools } = checklist;
  byId("level").textContent = only_tools ? "" : `level ${level} of ${steps.length}`;
  byId("checklist-of").textContent = client ? `For ${nameOf(client)}` : "";
  redraw(byId("steps"), checklist, () => !only_tools && steps.map((step) => stepItem(step, level)));
  byId("only-tools").hidden = !only_tools;
  byId("unmeasured").hidden = only_tools || !unmeasured;
}

function stepItem(step, level) {
  const explained = level > 0 || step.level === 1;
  return el(
    step.reached ? "li.reached" : "li",
    el("span.tick", step.reached ? "✓" : step.level),
    el(
      "div",
      el("div.name", step.name),
      explained && el("div.evidence", withCode(step.evidence), recordLinks(step.records)),
    ),
  );
}
