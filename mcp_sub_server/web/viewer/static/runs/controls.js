// The buttons that drive a live run.

import { call } from "../api.js";
import { byId, oneAtATime, reporting, setOptions, toast } from "../dom.js";
import { plain } from "../text.js";
import { offerTools } from "./tools.js";

let run = null;

const control = (action, body) => call("POST", `/api/runs/${run.id}/${action}`, body);

/** `next` is null for a trace that is no run of this server. */
export function driveRun(next) {
  run = next;
  byId("gave-up").hidden = true;
  byId("controls").hidden = !run;
  // A caller has no subscription to publish to.
  byId("publishing").hidden = Boolean(run?.settings.case) && run.settings.workload !== "subscribe";
  setOptions(byId("revision"), []);
  offerTools(run?.id, []);
}

export async function refreshControls() {
  const asked = run;
  const state = asked && (await call("GET", `/viewer/api/runs/${asked.id}/state`));
  if (asked && asked === run) showState(state);
}

function showState({ uris, revisions, player, scenario_tools }) {
  offerTools(run?.id, scenario_tools);
  setOptions(byId("revision"), revisions);
  setOptions(
    byId("uri"),
    uris.map((uri) => [uri, plain(uri)]),
  );
  byId("publish").disabled = !uris.length;
  byId("stop").disabled = !player?.playing;
  const why = plain(player?.error ?? "");
  byId("gave-up").hidden = !why;
  if (byId("gave-up-why").textContent !== why) byId("gave-up-why").textContent = why;
}

byId("play").onclick = byId("first-play").onclick = oneAtATime(async () => {
  byId("play").focus(); // the other button is about to be hidden
  const revision = byId("revision").value || undefined; // the list may not have come yet
  showState(await call("POST", `/viewer/api/runs/${run.id}/player`, { revision }));
});

byId("stop").onclick = reporting(async () => {
  byId("play").focus(); // this button is about to be disabled
  showState(await call("DELETE", `/viewer/api/runs/${run.id}/player`));
});

byId("reset").onclick = oneAtATime(async () => {
  await control("reset");
  toast("The run is back at its start. Its trace is kept.");
});

byId("publish").onclick = reporting(async () => {
  await control("publish", { method: "notifications/resources/updated", uri: byId("uri").value });
  toast("Published to whoever is subscribed");
});

for (const button of document.querySelectorAll("[data-ending]")) {
  button.onclick = oneAtATime(async () => {
    await control("end-streams", { how: button.dataset.ending });
    toast("Ended any open stream");
  });
}

byId("expire").onclick = oneAtATime(async () => {
  const { expired } = await control("expire-sessions");
  toast(
    expired ? `Sessions expired: ${expired}` : "There is no session: only the legacy era has them",
  );
});
