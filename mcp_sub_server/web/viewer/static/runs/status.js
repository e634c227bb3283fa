// Whether the page is in touch with its trace, what to do if not, and which buttons can work.

import { byId, el, fill, redraw } from "../dom.js";
import { recordLink } from "../references.js";
import { clock, visible } from "../text.js";

const NOTICES = {
  offline: "offline",
  "not answering": "not-answering",
  ended: "ended",
  "needs a token": "needs-token",
};
// A tapped server that has sent nothing for this long after a request is called silent.
const SILENT_SECONDS = 5;

let shown = { status: "connecting" };
let server = null;

/**
 * `status` is "connecting", "live", "saved" or a key of NOTICES. There is no `run` at first.
 * `answer` is the server's error, if it gave one.
 */
export function showStatus(status, run, answer) {
  shown = { status, run, answer };
  draw();
}

/** What the traffic shows of a tapped server. Null for any other trace. */
export function showServer(state) {
  server = state;
  draw();
}

/** The word for the header, and the notice, if something is wrong with a tapped server. */
export function serverTrouble() {
  if (!server?.state) return null;
  const { state, time, reason, how, code } = server;
  const at = clock(time);
  if (state === "exited")
    return { word: "exited", isFine: code === 0, title: `The server ${how}`, text: `at ${at}.` };
  if (state === "down")
    return {
      word: "server down",
      title: `The server has been down since ${at}:`,
      text: `${reason}.`,
    };
  if (state === "broke off")
    return { word: "broken off", title: "The server broke off an answer", text: `at ${at}.` };
  const isLate = shown.status === "saved" || Date.now() / 1000 - time >= SILENT_SECONDS;
  const text = `since the request at ${at}.`;
  return isLate ? { word: "server silent", title: "The server has sent nothing", text } : null;
}

function draw() {
  const { run, answer } = shown;
  const trouble = serverTrouble();
  // A stdio tap ends with its server, so its page has nothing to reconnect to.
  const hasExited = trouble?.word === "exited" && shown.status === "offline";
  const status = hasExited ? "exited" : shown.status;
  showWord(status === "live" && trouble ? trouble.word : status, trouble);
  for (const [name, id] of Object.entries(NOTICES)) byId(id).hidden = name !== status;
  byId("no-answer").hidden = Boolean(answer);
  byId("bad-answer").hidden = !answer;
  redraw(byId("bad-answer-text"), answer, () => answer && visible(answer));
  const wasDeleted = status === "ended" && answer?.endsWith("deleted");
  byId("deleted").hidden = !wasDeleted;
  byId("expired").hidden = wasDeleted;
  showTrouble(trouble);

  const live = status === "live" || status === "connecting";
  const reachable = live || status === "saved" || status === "ended";
  byId("controls").disabled = !live;
  byId("new-run").disabled = byId("open").disabled = !reachable;
  byId("download").hidden = !run || status === "saved";
  byId("delete-run").hidden = !(live && run?.hasControls && run.id !== "default");
  byId("endpoint").hidden = byId("empty-advice").hidden = !(live && run?.url);
  byId("client-token").hidden = !(live && run?.needsToken);
  byId("first-play").hidden = byId("empty-play").hidden = !(live && run?.hasControls);
  byId("run").hidden = byId("main").hidden = !run;
}

function showWord(word, trouble) {
  // The tap asks its server nothing, so it cannot call it live.
  const isOfTap = word === "live" && server;
  const heard = server?.last_heard && `server last heard at ${clock(server.last_heard)}`;
  const text = isOfTap ? ["recording", heard].filter(Boolean).join(" · ") : word;
  const isBroken = word in NOTICES || (word === trouble?.word && !trouble.isFine);
  const element = byId("status");
  if (element.textContent !== text) element.textContent = text;
  element.className = isBroken ? "broken" : text === "live" ? "live" : "";
}

function showTrouble(trouble) {
  const notice = byId("server-trouble");
  notice.hidden = !trouble;
  notice.className = trouble?.isFine ? "notice plain" : "notice bad";
  redraw(
    notice,
    [trouble, server?.record],
    () =>
      trouble &&
      el("p", el("b", trouble.title), " ", visible(trouble.text), " ", recordLink(server.record)),
  );
}

/** What the reader of a file had to leave out. */
export function showWarnings(warnings) {
  byId("warnings").hidden = !warnings.length;
  fill(
    byId("warnings"),
    warnings.map((text) => el("p", "Warning: ", visible(text))),
  );
}

/** Something that happened to the page. It stays until it is dismissed, or `text` is null. */
export function showNews(text) {
  byId("news").hidden = !text;
  fill(byId("news-text"), text);
}

byId("news-dismiss").onclick = () => showNews(null);

// A form that is really sent would need form-action in the page's policy.
byId("token-form").onsubmit = (event) => {
  event.preventDefault();
  location.search = `token=${encodeURIComponent(byId("token").value.trim())}`;
};
byId("token-refused").hidden = !new URLSearchParams(location.search).has("token");
