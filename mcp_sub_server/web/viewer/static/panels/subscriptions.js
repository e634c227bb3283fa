// For each URI that a client subscribed to: did it work, and if not, which step is missing first?

import { byId, el, redraw } from "../dom.js";
import { doubtAbout, nameOf, recordLinks, stepItem } from "../references.js";
import { counted, visible } from "../text.js";

const MAX_CLIENTS = 10;
const MAX_READ_URIS = 5;
// Beyond this many in one client, a subscription shows its steps only if one of them has failed.
const MAX_IN_FULL = 3;
const LOOKS = { reached: "good", failed: "bad", missing: "warn", unknown: "plain" };

const firstUnreached = ({ steps }) => steps.find((step) => step.state !== "reached");

/** `total` counts all the trace's clients. Returns whether any subscription has a step missing. */
export function showSubscriptions(clients, total) {
  const users = clients.filter((each) => each.subscriptions.length || each.only_read.length);
  const shown = users.slice(0, MAX_CLIENTS);
  const more = users.length - shown.length;
  const isCertain = clients.every((client) => !client.is_incomplete && !client.ambiguous_at);
  byId("subscriptions").hidden = !users.length && !(clients.length && isCertain);
  redraw(byId("subscription-list"), [shown, more, total > 1], () => [
    shown.map((client) => ofClient(client, total > 1)),
    !users.length && el("p.muted", "No subscription has been asked for."),
    more > 0 && el("p.muted", `Choose a client to see the other ${more}.`),
  ]);
  return users.some(
    (client) => !client.ambiguous_at && client.subscriptions.some((each) => hasGap(client, each)),
  );
}

function hasGap(client, subscription) {
  return ["failed", "missing"].includes(stateOf(client, firstUnreached(subscription)));
}

/** Where records were dropped, a step that none shows may still have happened. */
function stateOf(client, step) {
  if (!step) return "reached";
  return step.state === "missing" && client.is_incomplete ? "unknown" : step.state;
}

function ofClient(client, isNamed) {
  const { subscriptions, only_read, has_more_subscriptions } = client;
  const unlisted = only_read.length - MAX_READ_URIS;
  return [
    isNamed && el("p.evidence", `For ${nameOf(client)}`),
    doubtAbout(client),
    !client.ambiguous_at && [
      subscriptions.map((subscription) => card(client, subscription)),
      has_more_subscriptions &&
        el("p.muted", `Only its first ${counted(subscriptions.length, "URI")} are followed.`),
      only_read.length > 0 &&
        !client.is_incomplete &&
        el(
          "div.card.plain.only-read",
          el("p", "Read, but never subscribed to:"),
          only_read.slice(0, MAX_READ_URIS).map((uri) => el("code", visible(uri))),
          unlisted > 0 && el("p.muted", `and ${unlisted} more`),
        ),
    ],
  ];
}

function card(client, subscription) {
  const first = firstUnreached(subscription);
  const state = stateOf(client, first);
  const inFull = client.subscriptions.length <= MAX_IN_FULL || state === "failed";
  const headline = {
    reached: "It worked",
    failed: `First step that failed: ${first?.name}`,
    missing: `First missing step: ${first?.name}`,
    unknown: `The wire does not show whether ${first?.name}`,
  }[state];
  const isExplained = (step) => step.state !== "missing" || (step === first && state === "missing");
  const item = (step, at) =>
    stepItem(step, at + 1, step.state === "reached", isExplained(step) && visible(step.evidence));
  return el(
    `div.card.subscription.${LOOKS[state]}`,
    el("code", visible(subscription.uri)),
    el("b.verdict", headline),
    inFull
      ? el("ol.steps", subscription.steps.map(item))
      : state === "missing" &&
          el("p.evidence", visible(first.evidence), recordLinks(first.records)),
  );
}
