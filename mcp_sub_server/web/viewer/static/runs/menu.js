// The run menu: the server's live runs, and the traces of a file that was opened.

import { call } from "../api.js";
import { byId, oneAtATime, reporting, setOptions } from "../dom.js";
import { cases } from "../references.js";
import { dateAndTime, plain } from "../text.js";
import { showNews } from "./status.js";

export class RunMenu {
  /** The chosen entry. It has `saved` if it is from a file, and `hasControls` if it is a run. */
  current = null;
  #live = [];
  #saved = [];
  // False where there is one live trace and no run, as in the tap.
  #hasRuns = true;
  #needsToken = false;
  #onChoose;

  constructor(onChoose) {
    this.#onChoose = onChoose;
  }

  async start({ trace, saved, clients_need_token }) {
    this.#needsToken = clients_need_token;
    if (trace) {
      this.#hasRuns = false;
      this.#live = [{ key: "only" }];
      this.setOnlyTrace(trace);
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

  /** A tap that is started again on the same port may stand before another server. */
  setOnlyTrace({ id, label, url }) {
    const download = `/viewer/api/runs/${id}/trace`;
    Object.assign(this.#live[0], { id, url, label: plain(label), download });
    this.#list();
    byId("run").title = plain(label);
  }

  async refresh() {
    if (!this.#hasRuns) return;
    const { runs } = await call("GET", "/api/runs");
    this.#live = runs.map((run) => ({ ...entryOf(run), needsToken: this.#needsToken }));
    this.#list();
  }

  async chooseLive(id) {
    await this.refresh();
    const found = this.#live.find((run) => run.id === id);
    this.#choose(found ?? this.#live.find((run) => run.id === "default"));
    if (!found) showNews(`There is no run ${plain(id)}: ${await whyGone(id)}.`);
  }

  openSaved({ name, traces, warnings }) {
    // A tap adds a run to its file at each start, and the last is the one that people look for.
    const newestFirst = traces.toSorted((a, b) => b.began - a.began);
    this.#saved = newestFirst.map((saved, index) => ({
      key: `saved ${index}`,
      label: plain(traces.length > 1 ? `${runName(saved)} · ${name}` : name),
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
    showNews(`The run ${label} was deleted.`);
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

async function whyGone(id) {
  const error = await call("GET", `/api/runs/${encodeURIComponent(id)}`).catch((error) => error);
  return error.message?.endsWith("deleted") ? "it was deleted" : "it may have expired";
}

function runName({ id, upstream, began }) {
  return [began && dateAndTime(began), upstream ?? id].filter(Boolean).join(" · ");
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
