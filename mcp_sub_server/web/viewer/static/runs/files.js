// Opening a file or pasted text, and downloading a live trace.

import { request } from "../api.js";
import { byId, el, fill, oneAtATime, reporting, toast } from "../dom.js";
import { plain } from "../text.js";
import { showNews } from "./status.js";

// The name of the open file, which is all of it that outlasts a reload.
const OPEN_FILE = "open file";

/** `shownTrace` gives the rows that the page holds. */
export function offerFiles(menu, maxBytes, shownTrace) {
  async function open(file) {
    if (file.size > maxBytes)
      throw new Error(`it is larger than the limit of ${maxBytes / 2 ** 20} MiB`);
    const upload = { body: file, type: "application/jsonl" };
    const response = await request("POST", "/viewer/api/read", upload);
    menu.openSaved({ name: file.name, ...(await response.json()) });
    sessionStorage.setItem(OPEN_FILE, file.name);
    toast(`Opened ${plain(file.name)}`);
  }

  async function openWithProgress(file) {
    fill(byId("reading-name"), `Reading ${plain(file.name)}, ${(file.size / 1e6).toFixed(1)} MB`);
    byId("reading").hidden = false;
    try {
      await open(file);
    } catch (error) {
      throw new Error(plain(`Cannot read ${file.name}: ${error.message}`));
    } finally {
      byId("reading").hidden = true;
    }
  }

  byId("open").onclick = () => byId("file").click();
  byId("file").onchange = reporting(async ({ target }) => {
    const [file] = target.files;
    target.value = ""; // so that the same file can be chosen again
    if (file) await openWithProgress(file);
  });
  document.onpaste = reporting(async ({ target, clipboardData }) => {
    if (target.closest?.("input:not([type=checkbox]), dialog")) return;
    const text = clipboardData.getData("text/plain");
    const file = clipboardData.files[0] ?? (text && new File([text], "pasted text"));
    if (file) await openWithProgress(file);
  });

  byId("download").onclick = oneAtATime(async () => {
    const { id, download } = menu.current;
    // Once the run or its server has gone, the page has the only copy.
    const fetched = await fetchTrace(download);
    const href = URL.createObjectURL(fetched ?? shownTrace().asFile(id));
    Object.assign(el("a"), { href, download: `trace-${id}.jsonl` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

async function fetchTrace(path) {
  if (!byId("not-answering").hidden) return null;
  return request("GET", path).then(
    (response) => response.blob(),
    () => null,
  );
}

export function tellOfClosedFile() {
  const name = sessionStorage.getItem(OPEN_FILE);
  sessionStorage.removeItem(OPEN_FILE);
  if (name) showNews(`The reload closed ${plain(name)}. Open it again to see it.`);
}
