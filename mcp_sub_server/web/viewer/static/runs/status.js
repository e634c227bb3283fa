// Whether the page is in touch with its trace, what to do if not, and which buttons can work.

import { byId, el, fill, redraw } from "../dom.js";
import { visible } from "../text.js";

const NOTICES = { offline: "offline", ended: "ended", "needs a token": "needs-token" };

/**
 * `status` is "connecting", "live", "saved" or a key of NOTICES. There is no `run` at first.
 * `answer` is the server's error, if it gave one.
 */
export function showStatus(status, run, answer) {
  const element = byId("status");
  if (element.textContent !== status) element.textContent = status;
  element.className = status in NOTICES ? "broken" : status;
  for (const [name, id] of Object.entries(NOTICES)) byId(id).hidden = name !== status;
  byId("no-answer").hidden = Boolean(answer);
  byId("bad-answer").hidden = !answer;
  redraw(byId("bad-answer-text"), answer, () => answer && visible(answer));

  const live = status === "live" || status === "connecting";
  const reachable = live || status === "saved" || status === "ended";
  byId("controls").disabled = !live;
  byId("new-run").disabled = byId("open").disabled = !reachable;
  byId("download").hidden = !live;
  byId("delete-run").hidden = !(live && run.hasControls && run.id !== "default");
  byId("endpoint").hidden = byId("empty-advice").hidden = !(live && run.url);
  byId("first-play").hidden = byId("empty-play").hidden = !(live && run.hasControls);
  byId("run").hidden = byId("main").hidden = !run;
}

/** What the reader of a file had to leave out. */
export function showWarnings(warnings) {
  byId("warnings").hidden = !warnings.length;
  fill(
    byId("warnings"),
    warnings.map((text) => el("p", "Warning: ", visible(text))),
  );
}

// A form that is really sent would need form-action in the page's policy.
byId("token-form").onsubmit = (event) => {
  event.preventDefault();
  location.search = new URLSearchParams({ token: byId("token").value.trim() });
};
byId("token-refused").hidden = !new URLSearchParams(location.search).has("token");
