// Opening a file, and downloading a live trace.

import { request } from "../api.js";
import { byId, el, oneAtATime, reporting, toast } from "../dom.js";
import { plain } from "../text.js";

export function offerFiles(menu, maxBytes) {
  async function open(file) {
    if (file.size > maxBytes)
      throw new Error(`it is larger than the limit of ${maxBytes / 2 ** 20} MiB`);
    toast(`Reading ${plain(file.name)}`);
    const upload = { body: file, type: "application/jsonl" };
    const response = await request("POST", "/viewer/api/read", upload);
    menu.openSaved({ name: file.name, ...(await response.json()) });
    toast(`Opened ${plain(file.name)}`);
  }

  byId("open").onclick = () => byId("file").click();
  byId("file").onchange = reporting(async ({ target }) => {
    const [file] = target.files;
    try {
      if (file) await open(file);
    } catch (error) {
      throw new Error(plain(`Cannot read ${file.name}: ${error.message}`));
    } finally {
      target.value = ""; // so that the same file can be chosen again
    }
  });

  byId("download").onclick = oneAtATime(async () => {
    const { id, download } = menu.current;
    const href = URL.createObjectURL(await (await request("GET", download)).blob());
    Object.assign(el("a"), { href, download: `trace-${id}.jsonl` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}
