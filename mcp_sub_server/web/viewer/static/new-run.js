// The dialog that starts a run, with or without a fault case.

import { call } from "./api.js";
import { byId, el, fill, setOptions } from "./dom.js";
import { caseNote, cases } from "./references.js";

function listCases() {
  const words = byId("case-filter").value.toLowerCase().split(/\s+/);
  // A run that is made here is reached over HTTP.
  const overHttp = [...cases.values()].filter((it) =>
    it.transports.some((name) => name !== "stdio"),
  );
  const found = overHttp.filter((it) =>
    words.every((word) => `${it.id} ${it.class} ${it.description}`.toLowerCase().includes(word)),
  );
  const none = words.join("") ? [] : [["", "no fault"]];
  setOptions(byId("cases"), [...none, ...found.map((it) => [it.id, `${it.id} · ${it.class}`])]);
  if (byId("cases").selectedIndex < 0) byId("cases").selectedIndex = 0;
  describeCase();
}

function describeCase() {
  const chosen = cases.get(byId("cases").value);
  byId("run-start").disabled = byId("cases").selectedIndex < 0;
  byId("scenario").disabled = Boolean(chosen);
  if (byId("cases").selectedIndex < 0) {
    fill(byId("case-about"), el("p.muted", "No case over HTTP matches."));
    return;
  }
  fill(
    byId("case-about"),
    chosen && [
      caseNote(chosen.id),
      el("p.muted", `${chosen.revisions.join(", ")} · ${chosen.transports.join(", ")}`),
    ],
  );
}

export function offerNewRuns(scenarios, onStarted) {
  const dialog = byId("run-dialog");
  setOptions(
    byId("scenario"),
    scenarios.map((name) => [name, name]),
  );
  byId("new-run").onclick = () => {
    fill(byId("run-error"));
    listCases();
    dialog.showModal();
  };
  byId("case-filter").oninput = listCases;
  byId("cases").onchange = describeCase;
  byId("run-cancel").onclick = () => dialog.close();
  byId("run-start").onclick = async () => {
    const chosen = byId("cases").value;
    try {
      const run = await call(
        "POST",
        "/api/runs",
        chosen ? { case: chosen } : { scenario: byId("scenario").value },
      );
      await onStarted(run.id);
      dialog.close();
    } catch (error) {
      fill(byId("run-error"), error.message);
    }
  };
  for (const id of ["case-filter", "cases"]) {
    byId(id).onkeydown = (event) => event.key === "Enter" && byId("run-start").click();
  }
}
