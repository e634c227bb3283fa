// The menu that narrows the list to one client, and that client's checklist in a review.

import { byId, redraw, setOptions } from "../dom.js";
import { doubtAbout, nameOf, stepItem } from "../references.js";
import { withCode } from "../text.js";
import { showSubscriptions } from "./subscriptions.js";

/** Returns whether a subscription that it shows has a step missing. */
export function showClients(trace, run, sequence) {
  const { summary } = trace;
  const clients = trace.clients.newestFirst;
  const chosen = trace.clients.get(sequence.clientId);
  const menu = byId("client");
  byId("clients").hidden = !clients.length;
  setOptions(menu, [["", "All clients"], ...clients.map((each) => [`${each.id}`, nameOf(each)])]);
  if (menu.value !== `${chosen?.id ?? ""}`) menu.value = chosen?.id ?? "";

  // A live run says what it serves. For a file, the server has gone by its records.
  const { settings } = run;
  const isReview = settings ? settings.scenario === "review" && !settings.case : summary?.is_review;
  const hasVerdict = settings?.case || summary?.verdict;
  const shown = chosen ? [chosen] : clients;
  const inReview = isReview && summary && (chosen ?? newestInReview(clients, summary));
  const lacksAStep = showSubscriptions(isReview || hasVerdict ? [] : shown, clients.length);
  byId("checklist").hidden = !(isReview && summary);
  if (byId("checklist").hidden) return lacksAStep;
  showChecklist(inReview, inReview?.checklist ?? summary.blank_checklist);
  // It has subscribed, and has yet to read the new version.
  return Boolean(inReview && !inReview.ambiguous_at && [4, 5].includes(inReview.checklist.level));
}

function newestInReview(clients, { reset_at }) {
  const sinceReset = clients.filter((client) => client.checklist.since > reset_at);
  return sinceReset.find((client) => client.checklist.level) ?? sinceReset[0];
}

function showChecklist(client, checklist) {
  const { level, steps, unmeasured } = checklist;
  const onlyTools = checklist.only_tools && !client.ambiguous_at;
  const hasSteps = !onlyTools && !client?.ambiguous_at;
  const atLeast = client?.is_incomplete && level < steps.length ? "at least " : "";
  byId("level").textContent = hasSteps ? `${atLeast}level ${level} of ${steps.length}` : "";
  byId("checklist-of").textContent = client ? `For ${nameOf(client)}` : "";
  const doubt = [client?.ambiguous_at, client?.is_incomplete];
  redraw(byId("checklist-doubt"), doubt, () => client && doubtAbout(client));
  const isExplained = (step) =>
    step.reached || (!client?.is_incomplete && (level > 0 || step.level === 1));
  const item = (step) =>
    stepItem(step, step.level, step.reached, isExplained(step) && withCode(step.evidence));
  redraw(byId("steps"), [checklist, doubt], () => hasSteps && steps.map(item));
  byId("only-tools").hidden = !onlyTools;
  byId("unmeasured").hidden = !hasSteps || !unmeasured;
}
