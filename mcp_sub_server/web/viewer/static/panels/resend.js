// Whether the HTTP request that a row came of can be sent again, and what must change in it.

const RUN_PREFIX = /^\/r\/[\w-]+(?=\/)/;

/**
 * Null if there is no such request, `{ impossible }` with the reason, or else `{ record, newId }`.
 * `run` is the chosen entry of the run menu.
 */
export function resending(trace, row, run) {
  const candidates = [row, trace.row(row.answers?.[0]), trace.row(row.request)];
  const request = candidates.find((each) => each?.record.kind === "request");
  if (!request) return null;
  const why = whyNot(trace, request, run);
  if (why) return { impossible: `No curl command: ${why}.` };
  const { record } = request;
  // The run of a saved trace is gone, so this server's default run stands in for it.
  const target = run.saved ? record.target.replace(RUN_PREFIX, "") : record.target;
  // A session may use each request id only once (c.id).
  return {
    record: { ...record, target },
    newId: Boolean(request.session) && request.type === "request",
  };
}

function whyNot(trace, request, run) {
  if (request.record.omitted) return "the trace holds only part of this request's body";
  if (run.saved && !(run.hasDefaultRun && run.saved.of_our_server))
    return "the request went to another server";
  if (!request.session) return "";
  if (run.saved || trace.endedSessions.has(request.session)) return "its session is over";
  if (["result", "error"].includes(request.type)) return "a request may be answered only once";
  return request.type === "batch" ? "a session may not use the ids of a batch again" : "";
}
