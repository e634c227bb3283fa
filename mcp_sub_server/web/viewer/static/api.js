// Requests to our own server, with the token that the page was opened with.

// People paste a token into the address as it is, so a "+" there is no space.
const token = new URLSearchParams(location.search.replaceAll("+", "%2B")).get("token");
// The feed answers within 2 s, even when nothing has happened.
const LATE_MS = 6000;

export async function request(verb, path, { body, type, signal } = {}) {
  const headers = {};
  if (token && /^[ -~]+$/.test(token)) headers.Authorization = `Bearer ${token}`;
  // A header cannot hold any other token.
  else if (token) path += `${path.includes("?") ? "&" : "?"}${new URLSearchParams({ token })}`;
  if (type) headers["Content-Type"] = type;
  const response = await fetch(path, { method: verb, headers, body, signal }).catch(() => {
    throw new Error("The server is not answering.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  const message = answer?.error?.message ?? `HTTP ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function call(verb, path, value) {
  const options = value && { body: JSON.stringify(value), type: "application/json" };
  return (await request(verb, path, options)).json();
}

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** A hidden tab holds no connection: a browser allows only six to a host. */
export async function whenVisible() {
  while (document.hidden) {
    await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
  }
}

export const statusAfter = (error) => (error.status === 401 ? "needs a token" : "offline");

/** Hands each reading of a run to `take` until `signal` aborts, or the run is gone. */
export async function follow(runId, { signal, position, take, report }) {
  let after = null;
  while (!signal.aborted) {
    if (document.hidden) after = null; // the server may restart meanwhile, unnoticed
    await whenVisible();
    const late = setTimeout(() => signal.aborted || report("not answering"), LATE_MS);
    try {
      const query = after === null ? "" : `?after=${after}`;
      const response = await request("GET", `/viewer/api/runs/${runId}/feed${query}`, { signal });
      const reading = response.status === 204 ? null : await response.json();
      clearTimeout(late);
      if (signal.aborted) return;
      report("live");
      if (!reading) continue;
      take(reading);
      after = position();
      // The longer the new records take to analyse, the less often we ask: there are clients to serve.
      await pause(Math.min(Math.max(50, reading.seconds * 3000), 800));
    } catch (error) {
      clearTimeout(late);
      if (signal.aborted) return;
      if (error.status === 404) return report("ended", error.message);
      report(statusAfter(error), error.status && error.message);
      after = null; // it may come back as a new process, with a new trace
      await pause(1000);
    }
  }
}
