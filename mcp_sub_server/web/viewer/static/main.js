// Choosing what to look at, a live run or a saved one, and keeping the panels in step with it.

import { call, follow, request, whenVisible } from "./api.js";
import { driveRun, refreshControls } from "./controls.js";
import { copyAsCurl, showDetail } from "./detail.js";
import { byId, copy, el, reporting, setOptions, toast } from "./dom.js";
import { offerNewRuns } from "./new-run.js";
import { cases, rules } from "./references.js";
import { Sequence } from "./sequence.js";
import { showCase, showSummary } from "./summary.js";
import { plain } from "./text.js";
import { Trace } from "./trace.js";

const REFRESH_MS = 2000;
const MAX_FILE_MIB = 64; // as in saved.py
// At twice what the server keeps, the page starts again from what the server has.
const MAX_ROWS = 40_000;
const MAX_CHARACTERS = 32 * 2 ** 20;

// Each is an entry of the run menu.
let liveRuns = [];
let savedRuns = [];
let current = null;
// The one live trace of a site that has no runs, such as the tap's.
let onlyTrace = null;

let trace = new Trace();
let watching = new AbortController();
const sequence = new Sequence(() => showDetail(trace, sequence.selected));

function showStatus(status, reason = "") {
  const element = byId("status");
  if (element.textContent !== status) element.textContent = element.className = status;
  element.title = reason;
}

function take(reading) {
  if (reading.whole) trace = new Trace();
  trace.add(reading.rows);
  if (reading.whole) sequence.show(trace, { following: !current.reading, keepSelection: true });
  else sequence.refresh();
  byId("empty").hidden = trace.rows.length > 0;
  showDetail(trace, sequence.selected);
  showCase(reading.trial ?? (current.case && { case: current.case }));
  const isReview = !current.case && (current.reading || current.scenario === "review");
  showSummary({ ...reading, checklists: isReview ? reading.checklists : [] });
}

function choose(run) {
  watching.abort();
  watching = new AbortController();
  current = run;
  const live = run.reading ? null : run;
  byId("run").value = run.key;
  byId("run").title = run.label;
  byId("download").hidden = !live;
  byId("endpoint").hidden = byId("empty-advice").hidden = !run.url;
  byId("first-play").hidden = byId("empty-play").hidden = Boolean(onlyTrace);
  byId("endpoint").textContent = byId("empty-url").textContent = run.url ?? "";
  history.replaceState(
    null,
    "",
    live && !onlyTrace && run.id !== "default" ? `#${run.id}` : location.pathname + location.search,
  );
  sequence.show((trace = new Trace()), { following: true });
  showDetail(trace, null);
  driveRun(onlyTrace ? null : live);
  showCase(run.case && { case: run.case });
  if (!live) {
    showStatus("saved");
    take({ ...run.reading, whole: true });
    return;
  }
  const position = () =>
    trace.rows.length > MAX_ROWS || trace.size > MAX_CHARACTERS ? null : trace.last;
  follow(run.id, { signal: watching.signal, position, take, report: showStatus });
  refreshControls().catch(() => {});
}

function listRuns() {
  const runs = [...savedRuns, ...liveRuns];
  // One that has expired stays for as long as it is looked at.
  if (current && !runs.some((run) => run.key === current.key)) runs.push(current);
  setOptions(
    byId("run"),
    runs.map((run) => [run.key, run.label]),
  );
  byId("run").onchange = () => choose(runs[byId("run").selectedIndex]);
}

async function refreshRuns() {
  if (onlyTrace) return;
  liveRuns = (await call("GET", "/api/runs")).runs.map(({ id, url, settings }) => {
    const found = cases.get(settings.case);
    const applies = (name) => found?.revisions.includes(name) ?? true;
    const onlyOverSse = found && !found.transports.includes("streamable-http");
    return {
      ...settings,
      key: id,
      id,
      url: onlyOverSse ? url.replace(/mcp$/, "sse") : url,
      label: plain(`${id.slice(0, 8)} · ${settings.case ?? settings.scenario}`),
      revisions: settings.revisions.filter(applies),
    };
  });
  listRuns();
}

async function chooseLive(id) {
  if (onlyTrace) return choose(onlyTrace);
  await refreshRuns();
  const found = liveRuns.find((run) => run.id === id);
  if (!found) toast(`There is no run ${plain(id)}: it may have expired.`, true);
  choose(found ?? liveRuns.find((run) => run.id === "default"));
}

function openSaved({ name, runs }) {
  savedRuns = runs.map((reading, index) => ({
    key: `saved ${index}`,
    label: plain(`${reading.id} · ${name}`),
    reading,
  }));
  current = savedRuns[0];
  listRuns();
  choose(current);
}

byId("open").onclick = () => byId("file").click();
byId("file").onchange = reporting(async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  try {
    if (file.size > MAX_FILE_MIB * 2 ** 20)
      throw new Error(`it is larger than the limit of ${MAX_FILE_MIB} MiB`);
    toast(`Reading ${plain(file.name)}`);
    const response = await request("POST", "/viewer/api/read", {
      body: file,
      type: "application/jsonl",
    });
    openSaved({ name: file.name, runs: await response.json() });
    toast(`Opened ${plain(file.name)}`);
  } catch (error) {
    throw new Error(plain(`Cannot read ${file.name}: ${error.message}`));
  } finally {
    target.value = ""; // so that the same file can be chosen again
  }
});

byId("download").onclick = reporting(async () => {
  const { id } = current;
  const response = await request("GET", `${onlyTrace ? "/viewer" : ""}/api/runs/${id}/trace?format=jsonl`);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(el("a"), { href, download: `trace-${id}.jsonl` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});

byId("endpoint").onclick = reporting(() => copy(current.url));
addEventListener("select-record", ({ detail }) => {
  sequence.select(detail);
  byId("scroller").focus();
});
addEventListener(
  "hashchange",
  reporting(() => chooseLive(location.hash.slice(1) || "default")),
);
addEventListener(
  "keydown",
  reporting(async (event) => {
    if (
      event.ctrlKey ||
      event.metaKey ||
      event.altKey ||
      event.target.closest("[type=search], select, dialog")
    )
      return;
    if (event.key === "/") {
      event.preventDefault();
      byId("filter").select();
    } else if (event.key === "c") {
      await copyAsCurl(trace, sequence.selected);
    } else if (!sequence.selected && ["ArrowDown", "ArrowUp", "j", "k"].includes(event.key)) {
      sequence.enter(event); // the empty detail panel offers these, wherever the focus is
    }
  }),
);

await reporting(async () => {
  const start = await call("GET", "/viewer/api/start");
  for (const [id, rule] of Object.entries(start.rules)) rules.set(id, rule);
  for (const found of start.cases) cases.set(found.id, found);
  if (start.trace) {
    onlyTrace = { ...start.trace, key: start.trace.id, label: plain(start.trace.label) };
    liveRuns = [onlyTrace];
    listRuns();
  } else {
    offerNewRuns(start.scenarios, chooseLive);
  }
  byId("new-run").hidden = Boolean(onlyTrace);
  const wanted = location.hash.slice(1);
  if (start.saved) openSaved(start.saved);
  if (wanted || !start.saved) await chooseLive(wanted || "default");
})();

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  await whenVisible();
  // The feed reports an outage, so a failure here needs no word of its own.
  await Promise.allSettled([refreshRuns(), refreshControls()]);
}
