// Which rows the list shows.

import { chipsOf } from "./row.js";

/** In `text`, every word must occur, and none that begins with "-". */
export function rowFilter(trace, { text, problems, everything, client }) {
  const words = text
    .toLowerCase()
    .split(/\s+/)
    .filter((word) => word && word !== "-");
  const hasWords = (row) => {
    const texts = [searchable(row), changingText(trace, row)];
    const has = (word) => texts.some((text) => text.includes(word));
    return words.every((word) => (word[0] === "-" ? !has(word.slice(1)) : has(word)));
  };
  const cited = new Set(trace.cited);
  return (row) =>
    (cited.has(row.n) || (problems ? isProblem(trace, row) : everything || !row.minor)) &&
    (!client || isOfClient(trace, row, client)) &&
    (!words.length || hasWords(row));
}

function isProblem(trace, row) {
  const broke = row.type === "close" && !["end", "disconnect"].includes(row.record.how);
  return (
    ["finding", "fault", "error", "gap"].includes(row.type) ||
    ["refused", "error"].includes(row.record.event) ||
    row.injected ||
    broke ||
    trace.heads.get(row.n)?.status >= 400 ||
    trace.severity(row) ||
    trace.hasNote(row)
  );
}

function isOfClient(trace, row, client) {
  if (row.client) return trace.clients.get(row.client) === client;
  // Where each legacy session has a review of its own, the shared one does not concern it.
  const isOfSharedReview = ["resource/update", "review/restart"].includes(row.record.event);
  if (isOfSharedReview && trace.hasSessionReviews && client.is_legacy) return false;
  // Whatever else belongs to no wire and no session concerns every client: a gap, say.
  return !row.record.wire && !row.record.session;
}

/** What a later record can change: the row's chips, its status and its client's name. */
function changingText(trace, row) {
  const chips = chipsOf(trace, row, true).map(([, text]) => text);
  const status = trace.heads.get(row.n)?.status;
  const name = trace.clients.get(row.client)?.name;
  return [...chips, status && `HTTP ${status}`, name].join("\n").toLowerCase();
}

function searchable(row) {
  const { text, headers, target, session } = row.record;
  const lines = headers?.map((each) => each.join(": "));
  row.searchable ??= [row.title, row.gist, target, session, lines, text]
    .flat()
    .join("\n")
    .toLowerCase();
  return row.searchable;
}
