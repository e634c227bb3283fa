// The dialog that starts a run, with or without a fault case.

import { call } from "../api.js";
import { byId, el, fill, oneAtATime, setOptions } from "../dom.js";
import { caseNote, cases } from "../references.js";
import { counted, withCode } from "../text.js";

// By name: what the client does, and whether it needs an adapter.
let workloads = {};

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
  const all = [...cases.values()];
  const classes = new Set(all.map((each) => each.class));
  const found = all.filter((each) => terms.every((term) => matches(each, term, classes)));
  const startable = found.filter((each) => !whyNotHere(each));
  const others = found.filter(whyNotHere);
  const list = byId("cases");
  setOptions(list, [
    ...(terms.length ? [] : [["", "no fault"]]),
    ...startable.map((each) => [each.id, `${each.id} · ${each.class}`]),
    ...others.map((each) => [each.id, `${each.id} · only with fuzz`]),
  ]);
  // One id may begin another, and a description may name a third.
  list.selectedIndex = 0;
  if (found.some((each) => each.id === terms[0])) list.value = terms[0];
  byId("case-count").textContent = counted(found.length, "case");
  describeCase();
}

const workloadsHere = (found) => found.workloads.filter((name) => !workloads[name].needs_adapter);

function whyNotHere(found) {
  if (!workloadsHere(found).length) return "This case needs `fuzz --adapter`.";
  const isOnlyForStdio = found.transports.every((name) => name === "stdio");
  return isOnlyForStdio ? "This case is for stdio: use `fuzz`, or `serve --stdio --case`." : "";
}

/** A run has either a scenario, or a case and a workload. The form shows only what will count. */
function describeCase() {
  const chosen = cases.get(byId("cases").value);
  const noMatch = byId("cases").selectedIndex < 0;
  const obstacle = noMatch ? "No case matches." : chosen && whyNotHere(chosen);
  setOptions(byId("workload"), chosen ? workloadsHere(chosen) : []);
  byId("run-start").disabled = Boolean(obstacle);
  byId("scenario-choice").hidden = Boolean(chosen || obstacle);
  byId("workload-choice").hidden = Boolean(!chosen || obstacle);
  const [scenario, workload] = [byId("scenario").value, byId("workload").value];
  const plan = chosen
    ? `Starts \`${chosen.id}\` with the workload ${workload}. The client's task: ${workloads[workload]?.task}`
    : `Starts the scenario ${scenario}, with no fault.`;
  fill(byId("run-plan"), withCode(obstacle || plan));
  fill(
    byId("case-about"),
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

export function offerNewRuns(site, menu) {
  workloads = site.workloads;
  const dialog = byId("run-dialog");
  async function start(settings) {
    const run = await call("POST", "/api/runs", { settings });
    await menu.chooseLive(run.id);
  }

  setOptions(byId("scenario"), site.scenarios);
  byId("new-run").hidden = false;
  byId("new-run").onclick = () => {
    fill(byId("run-error"));
    byId("case-filter").value = "";
    listCases();
    dialog.showModal();
    byId("cases").scrollTop = 0;
    byId("case-filter").focus();
  };
  byId("case-filter").oninput = listCases;
  byId("case-filter").addEventListener("keydown", moveInList);
  for (const id of ["case-filter", "cases"]) byId(id).addEventListener("keydown", startOnEnter);
  for (const id of ["cases", "scenario", "workload"]) byId(id).onchange = describeCase;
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
