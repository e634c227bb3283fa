// Which rows the list shows.

/** In `text`, every word must occur, and none that begins with "-". */
export function rowFilter(trace, { text, problems, everything, client }) {
  const words = text
    .toLowerCase()
    .split(/\s+/)
    .filter((word) => word && word !== "-");
  const hasWord = (row, word) =>
    word[0] === "-" ? !searchable(row).includes(word.slice(1)) : searchable(row).includes(word);
  const cited = new Set(trace.cited);
  return (row) =>
    (cited.has(row.n) || (problems ? isProblem(trace, row) : everything || !row.minor)) &&
    (!client || isOfClient(row, client)) &&
    words.every((word) => hasWord(row, word));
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

/** A modern client keeps its id when it is started again, so the request's number decides. */
function isOfClient(row, { id, since, until }) {
  // What belongs to no wire concerns every client: an update, say, or a gap.
  if (!row.client) return !row.record.wire;
  const n = row.request ?? row.n;
  return row.client.id === id && since <= n && n < (until ?? Infinity);
}

function searchable(row) {
  const { text, headers, target, session } = row.record;
  const lines = headers?.map((it) => it.join(": "));
  row.searchable ??= [row.title, row.gist, row.client?.name, target, session, lines, text]
    .flat()
    .join("\n")
    .toLowerCase();
  return row.searchable;
}
