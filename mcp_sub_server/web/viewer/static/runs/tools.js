// The dialog that calls one of the scenario's tools, with a box for each argument.

import { call } from "../api.js";
import { byId, el, fill, oneAtATime, setOptions, toast } from "../dom.js";
import { plain } from "../text.js";

let runId = null;
let tools = [];

export function offerTools(id, offered) {
  [runId, tools] = [id, offered];
  byId("call-tool").hidden = !tools.length;
}

const chosen = () => tools.find((tool) => tool.name === byId("tool").value);
const propertiesOf = (tool) => Object.entries(tool?.schema.properties ?? {});

function showArguments() {
  const tool = chosen();
  fill(byId("tool-error"));
  fill(
    byId("tool-arguments"),
    el("p.muted", tool?.description),
    propertiesOf(tool).map(([name, { type }]) => {
      const placeholder = type === "string" ? "" : `${type ?? "any value"}, as JSON`;
      return el("label", name, Object.assign(el("input"), { type: "text", name, placeholder }));
    }),
  );
}

/** An empty box is left out. */
function typedArguments() {
  const boxes = byId("tool-arguments").querySelectorAll("input");
  const entries = propertiesOf(chosen()).map(([name, { type }], index) => {
    const { value } = boxes[index];
    try {
      return value && [name, type === "string" ? value : JSON.parse(value)];
    } catch {
      throw new Error(`${name} is not JSON`);
    }
  });
  return Object.fromEntries(entries.filter(Boolean));
}

byId("call-tool").onclick = () => {
  setOptions(
    byId("tool"),
    tools.map(({ name }) => name),
  );
  showArguments();
  byId("tool-dialog").showModal();
};
byId("tool").onchange = showArguments;
byId("tool-cancel").onclick = () => byId("tool-dialog").close();
byId("tool-arguments").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  byId("tool-call").click();
};
byId("tool-call").onclick = oneAtATime(async () => {
  try {
    const body = { name: byId("tool").value, arguments: typedArguments() };
    const { content, isError } = await call("POST", `/viewer/api/runs/${runId}/tool`, body);
    const text = plain(content.map((block) => block.text ?? `[${block.type}]`).join(" "));
    if (isError) throw new Error(text);
    byId("tool-dialog").close();
    toast(text.slice(0, 200));
  } catch (error) {
    fill(byId("tool-error"), error.message);
  }
});
