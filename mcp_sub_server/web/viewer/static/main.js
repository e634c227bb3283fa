// Starts the page, and keeps its panels in step with the chosen trace, live or saved.

import { call, follow, statusAfter, whenVisible } from "./api.js";
import { byId, copy, reporting } from "./dom.js";
import { copyAsCurl, showDetail } from "./panels/detail.js";
import { showSummary } from "./panels/summary.js";
import { cases, rules } from "./references.js";
import { driveRun, refreshControls } from "./runs/controls.js";
import { offerFiles, tellOfClosedFile } from "./runs/files.js";
import { RunMenu } from "./runs/menu.js";
import { offerNewRuns } from "./runs/new-run.js";
import { showNews, showServer, showStatus, showWarnings } from "./runs/status.js";
import { Sequence } from "./sequence/sequence.js";
import { Trace } from "./trace.js";

const REFRESH_MS = 2000;
// At twice what the server keeps, the page starts again from what the server has.
const MAX_ROWS = 40_000;
const MAX_CHARACTERS = 32 * 2 ** 20;

let trace = new Trace();
let watching = new AbortController();
const sequence = new Sequence(() => showDetail(trace, sequence.selected, menu.current));
const menu = new RunMenu(watch);

/** Shows an entry of the run menu, in place of the one before. */
function watch(run) {
  watching.abort();
  watching = new AbortController();
  showUrl(run);
  byId("empty").hidden = true;
  byId("time-heading").textContent = run.saved?.rows[0]?.line ? "line" : "seconds";
  trace = new Trace();
  sequence.show(trace, { following: !run.saved });
  showDetail(trace, null, run);
  showServer(null);
  showNews(null);
  showSummary(trace, run, sequence);
  showWarnings(run.warnings ?? []);
  driveRun(run.hasControls ? run : null);
  if (run.saved) {
    showStatus("saved", run);
    take(run.saved);
    return;
  }
  showStatus("connecting", run);
  const position = () =>
    trace.rows.length > MAX_ROWS || trace.size > MAX_CHARACTERS ? null : trace.summary.last;
  const report = (status, answer) => {
    showStatus(status, run, answer);
    showSummary(trace, run, sequence); // time alone can show that a server is silent
  };
  follow(run.id, { signal: watching.signal, position, take, report });
  refreshControls().catch(() => {}); // the feed reports an outage
}

function showUrl({ url }) {
  byId("endpoint").textContent = byId("empty-url").textContent = url ?? "";
}

/** The server sends all that it has after an outage, and may be a new process by then. */
function startAgain(reading) {
  if (!trace.isContinuedBy(reading)) {
    showNews("The server was started again. This is its new trace, and the earlier one is gone.");
    sequence.clientId = null;
  }
  if (reading.source) {
    menu.setOnlyTrace(reading.source);
    showUrl(reading.source);
  }
  trace = new Trace();
}

function take(reading) {
  if (reading.whole) startAgain(reading);
  const { id, settings } = menu.current;
  trace.hasSessionReviews ||= id === "default" && settings?.scenario === "review" && !settings.case;
  const changedFrom = trace.take(reading);
  for (const finding of reading.findings)
    finding.injected = trace.row(finding.records[0])?.injected;
  showServer(menu.current.hasControls ? null : reading.server);
  showSummary(trace, menu.current, sequence);
  sequence.update(trace, changedFrom);
  byId("empty").hidden = trace.rows.length > 0;
  // The reference client has ended, so Stop is of no more use.
  if (reading.rows.at(-1)?.record.kind === "exit") refreshControls().catch(() => {});
  showDetail(trace, sequence.selected, menu.current);
}

async function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("input:not([type=checkbox]), select, dialog")) return;
  if (event.key === "/") {
    event.preventDefault();
    byId("filter").select();
  } else if (event.key === "c") {
    await copyAsCurl(trace, sequence.selected, menu.current);
  } else if (!sequence.selected && ["ArrowDown", "ArrowUp", "j", "k"].includes(event.key)) {
    sequence.enter(event); // the empty detail panel offers these, wherever the focus is
  }
}

/** False if the server cannot be asked just now. */
async function start() {
  let site;
  try {
    site = await call("GET", "/viewer/api/start");
  } catch (error) {
    showStatus(statusAfter(error), null, error.status && error.message);
    return false;
  }
  for (const [id, rule] of Object.entries(site.rules)) rules.set(id, rule);
  for (const found of site.cases) cases.set(found.id, found);
  if (!site.trace) offerNewRuns(site, menu);
  offerFiles(menu, site.max_file_bytes, () => trace);
  await reporting(() => menu.start(site))();
  tellOfClosedFile();
  return true;
}

byId("endpoint").onclick = reporting(() => copy(menu.current.url));
byId("client").onchange = ({ target }) => {
  sequence.clientId = Number(target.value) || null;
  showSummary(trace, menu.current, sequence);
  sequence.filterChanged();
};
addEventListener("keydown", reporting(onKey));
addEventListener("select-record", ({ detail }) => {
  sequence.select(detail);
  byId("scroller").focus();
});

let started = await start();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  await whenVisible();
  started ||= await start();
  // The feed reports an outage, so a failure here needs no message of its own.
  if (started) await Promise.allSettled([menu.refresh(), refreshControls()]);
}
