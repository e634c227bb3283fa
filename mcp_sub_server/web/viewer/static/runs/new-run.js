// The dialog that starts a run, with or without a fault case.

import { call } from "../api.js";
import { byId, el, fill, oneAtATime, setOptions } from "../dom.js";
import { caseNote, cases } from "../references.js";
import { counted } from "../text.js";

const WORKLOADS = {
  subscribe: "follows a resource",
  tools: "lists the tools, and calls one repeatedly",
  call: "makes one tool call",
  auth: "signs in, and calls a tool repeatedly",
};

const wordsOf = (text) =>
  text
    .toLowerCase()
    .split(/[^\p{L}\p{N}]+/u)
    .filter(Boolean)
    .join(" ");

/** A term matches from the start of a word, and a class matches only cases of that class. */
function matches(found, term, classes) {
  if (classes.has(term)) return found.class === term;
  const words = wordsOf(`${found.id} ${found.class} ${found.rule} ${found.description}`);
  return ` ${words}`.includes(` ${wordsOf(term)}`);
}

function listCases() {
  const terms = byId("case-filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const workload = byId("workload").value;
  const all = [...cases.values()];
  const classes = new Set(all.map((it) => it.class));
  const found = all
    // A run that is made here is reached over HTTP.
    .filter((it) => it.transports.some((name) => name !== "stdio"))
    .filter((it) => it.workloads.includes(workload))
    .filter((it) => terms.every((term) => matches(it, term, classes)));
  const list = byId("cases");
  // Only a case serves what a caller needs.
  const none = terms.length || workload !== "subscribe" ? [] : [["", "no fault"]];
  setOptions(list, [...none, ...found.map((it) => [it.id, `${it.id} · ${it.class}`])]);
  // One id may begin another, and a description may name a third.
  if (found.some((it) => it.id === terms[0])) list.value = terms[0];
  if (list.selectedIndex < 0) list.selectedIndex = 0;
  byId("case-count").textContent = counted(found.length, "case");
  describeCase();
}

function describeCase() {
  const chosen = cases.get(byId("cases").value);
  const noMatch = byId("cases").selectedIndex < 0;
  byId("run-start").disabled = noMatch;
  byId("scenario").disabled = Boolean(chosen);
  fill(
    byId("case-about"),
    noMatch && el("p.muted", "No case of this workload over HTTP matches."),
    chosen && [
      caseNote(chosen.id),
      el("p.muted", `${chosen.revisions.join(", ")} · ${chosen.transports.join(", ")}`),
    ],
  );
}

/** The arrow keys move through the list while the focus stays in the search box. */
function moveInList(event) {
  const list = byId("cases");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !list.options[list.selectedIndex + step]) return;
  event.preventDefault();
  list.selectedIndex += step;
  describeCase();
}

function startOnEnter(event) {
  if (event.key !== "Enter") return;
  event.preventDefault();
  byId("run-start").click();
}

export function offerNewRuns({ scenarios, workloads }, menu) {
  const dialog = byId("run-dialog");
  async function start(settings) {
    const run = await call("POST", "/api/runs", { settings });
    await menu.chooseLive(run.id);
  }

  setOptions(
    byId("scenario"),
    scenarios.map((name) => [name, name]),
  );
  setOptions(
    byId("workload"),
    workloads.map((name) => [name, `${name}: the client ${WORKLOADS[name]}`]),
  );
  byId("new-run").hidden = false;
  byId("new-run").onclick = () => {
    fill(byId("run-error"));
    listCases();
    dialog.showModal();
    byId("case-filter").select();
  };
  byId("case-filter").oninput = byId("workload").onchange = listCases;
  byId("case-filter").addEventListener("keydown", moveInList);
  for (const id of ["case-filter", "cases"]) byId(id).addEventListener("keydown", startOnEnter);
  byId("cases").onchange = describeCase;
  byId("run-cancel").onclick = () => dialog.close();
  byId("run-start").onclick = oneAtATime(async () => {
    const [chosen, workload, scenario] = ["cases", "workload", "scenario"].map(
      (id) => byId(id).value,
    );
    try {
      await start(chosen ? { case: chosen, workload } : { scenario });
      dialog.close();
    } catch (error) {
      fill(byId("run-error"), error.message);
    }
  });
  byId("run-again").onclick = oneAtATime(() => start(menu.current.settings));
}
