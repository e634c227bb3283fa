// A follower on the official TypeScript SDK 2.x: node typescript_sdk_2.mjs URL-OR-PROGRAM
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

// The SDK is the one installed in the current directory, wherever this file is.
const sdk = (path = "") => createRequire(`${process.cwd()}/`)(`@modelcontextprotocol/client${path}`);
const library = "@modelcontextprotocol/client";
const folders = createRequire(`${process.cwd()}/`).resolve.paths(library);
const manifest = folders.map((folder) => `${folder}/${library}/package.json`).find(existsSync);
const version = manifest && JSON.parse(readFileSync(manifest, "utf8")).version;
console.log(JSON.stringify({ library, version, runtime: `Node.js ${process.versions.node}` }));

const target = process.argv.at(-1);
const transport = target.includes("://")
  ? new (target.endsWith("/sse") ? sdk().SSEClientTransport : sdk().StreamableHTTPClientTransport)(new URL(target))
  : new (sdk("/stdio").StdioClientTransport)({ command: target, env: process.env });

const due = new Map(); // what to read next, and with which cache mode
const pauses = [150, 300, 600, 1000];
let wake = () => {};
let finished = false;
const note = (uri, cacheMode) => (due.set(uri, due.get(uri) ?? cacheMode), wake());
const exit = (code) => process.stdout.write("", () => process.exit(code));
const giveUp = (error) => (console.error(String(error)), exit(3));

async function subscribe(uris) {
  if (client.getProtocolEra() === "modern") {
    const { closed } = await client.listen({ resourceSubscriptions: uris });
    const again = () => (pauses.length ? sleep(pauses.shift()).then(() => finished || subscribe(uris)) : giveUp("the subscription keeps ending"));
    closed.then((how) => how === "local" || again()).catch(giveUp);
  } else for (const uri of uris) await client.subscribeResource({ uri });
  for (const uri of uris) note(uri, "refresh"); // after a gap, the cache may be stale
}

async function follow() {
  await subscribe((await client.listResources()).resources.map(({ uri }) => uri)); // all pages
  for (;;) {
    while (!due.size) await new Promise((resolve) => (wake = resolve));
    const [[next, cacheMode]] = due;
    due.delete(next);
    for (const { uri, text } of (await client.readResource({ uri: next }, { cacheMode })).contents) {
      if (typeof text !== "string") continue;
      console.log(JSON.stringify({ uri, text }));
      if (text.includes("status: reviewed")) return;
    }
  }
}

const info = { name: "typescript-sdk-2-follower", version: "1.0.0" };
const client = new (sdk().Client)(info, { versionNegotiation: { mode: "auto" } });
client.setNotificationHandler("notifications/resources/updated", ({ params }) => note(params.uri, "use"));
// The SDK may yet recover from what it reports here, so this is no reason to give up.
client.onerror = (error) => console.log(JSON.stringify({ warning: String(error) }));
setInterval(() => {}, 1e6); // or Node would exit with 13 when the SDK has nothing left to wait on
try {
  await client.connect(transport);
  client.onclose = () => setTimeout(giveUp, 100, "the connection was closed");
  await follow();
  finished = true;
  client.onerror = client.onclose = undefined;
  await client.close();
  exit(0);
} catch (error) {
  giveUp(error);
}
