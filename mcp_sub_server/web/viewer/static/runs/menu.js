// The run menu: the server's live runs, and the traces of a file that was opened.

import { call } from "../api.js";
import { byId, oneAtATime, reporting, setOptions, toast } from "../dom.js";
import { cases } from "../references.js";
import { plain } from "../text.js";

export class RunMenu {
  /** The chosen entry. It has `saved` if it is from a file, and `hasControls` if it is a run. */
  current = null;
  #live = [];
  #saved = [];
  // False where there is one live trace and no run, as in the tap.
  #hasRuns = true;
  #onChoose;

  constructor(onChoose) {
    this.#onChoose = onChoose;
  }

  async start({ trace, saved }) {
    if (trace) {
      this.#hasRuns = false;
      const download = `/viewer/api/runs/${trace.id}/trace`;
      this.#live = [{ ...trace, key: trace.id, label: plain(trace.label), download }];
      this.#choose(this.#live[0]);
      return;
    }
    const wanted = () => location.hash.slice(1);
    addEventListener(
      "hashchange",
      reporting(() => this.chooseLive(wanted() || "default")),
    );
    byId("to-default").onclick = oneAtATime(() => this.chooseLive("default"));
    byId("delete-run").onclick = oneAtATime(() => this.#delete());
    if (saved) this.openSaved(saved);
    if (wanted() || !saved) await this.chooseLive(wanted() || "default");
  }

  async refresh() {
    if (!this.#hasRuns) return;
    this.#live = (await call("GET", "/api/runs")).runs.map(entryOf);
    this.#list();
  }

  async chooseLive(id) {
    await this.refresh();
    const found = this.#live.find((run) => run.id === id);
    if (!found) toast(`There is no run ${plain(id)}: it may have expired.`, true);
    this.#choose(found ?? this.#live.find((run) => run.id === "default"));
  }

  openSaved({ name, traces, warnings }) {
    this.#saved = traces.map((saved, index) => ({
      key: `saved ${index}`,
      label: plain(traces.length > 1 ? `${saved.id} · ${name}` : name),
      saved,
      warnings,
      hasDefaultRun: this.#hasRuns,
    }));
    this.#choose(this.#saved[0]);
  }

  async #delete() {
    const { id, label } = this.current;
    if (!confirm(`Delete the run ${label}, with its trace?`)) return;
    await call("DELETE", `/viewer/api/runs/${id}/player`); // or it would go on trying to reconnect
    await call("DELETE", `/api/runs/${id}`);
    await this.chooseLive("default");
    byId("run").focus();
  }

  #choose(run) {
    this.current = run;
    this.#list();
    byId("run").value = run.key;
    byId("run").title = run.label;
    const hash = run.hasControls && run.id !== "default" ? `#${run.id}` : "";
    history.replaceState(null, "", location.pathname + location.search + hash);
    this.#onChoose(run);
  }

  #list() {
    const runs = [...this.#saved, ...this.#live];
    // One that has ended stays for as long as it is looked at.
    if (this.current && !runs.some((run) => run.key === this.current.key)) runs.push(this.current);
    setOptions(
      byId("run"),
      runs.map((run) => [run.key, run.label]),
    );
    byId("run").onchange = () => this.#choose(runs[byId("run").selectedIndex]);
  }
}

function entryOf({ id, url, settings }) {
  const found = cases.get(settings.case);
  const onlyOverSse = found && !found.transports.includes("streamable-http");
  const serves = settings.case ? `${settings.case} · ${settings.workload}` : settings.scenario;
  return {
    key: id,
    id,
    settings,
    hasControls: true,
    url: onlyOverSse ? url.replace(/mcp$/, "sse") : url,
    download: `/api/runs/${id}/trace?format=jsonl`,
    label: plain(`${id.slice(0, 8)} · ${serves}`),
  };
}
