// A follower on the official TypeScript SDK 1.x: node typescript_sdk_1.mjs URL-OR-PROGRAM
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";

// The SDK is the one installed in the current directory, wherever this file is.
const sdk = (path) => createRequire(`${process.cwd()}/`)(`@modelcontextprotocol/sdk/${path}.js`);
const library = "@modelcontextprotocol/sdk";
const folders = createRequire(`${process.cwd()}/`).resolve.paths(library);
const manifest = folders.map((folder) => `${folder}/${library}/package.json`).find(existsSync);
const version = manifest && JSON.parse(readFileSync(manifest, "utf8")).version;
console.log(JSON.stringify({ library, version, runtime: `Node.js ${process.versions.node}` }));

const target = process.argv.at(-1);
const transport = !target.includes("://")
  ? new (sdk("client/stdio").StdioClientTransport)({ command: target, env: process.env })
  : target.endsWith("/sse")
    ? new (sdk("client/sse").SSEClientTransport)(new URL(target))
    : new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(target));

const due = new Set(); // what to read next, in order and without repeats
let wake = () => {};
const exit = (code) => process.stdout.write("", () => process.exit(code));
const giveUp = (error) => (console.error(String(error)), exit(3));

async function listUris(params, pagesLeft = 8) {
  const { resources, nextCursor: cursor } = await client.listResources(params);
  const uris = resources.map(({ uri }) => uri);
  if (cursor === undefined) return uris;
  if (!pagesLeft) throw new Error("the list has no end");
  return [...uris, ...(await listUris({ cursor }, pagesLeft - 1))];
}

async function follow() {
  for (const uri of await listUris()) await client.subscribeResource({ uri }), due.add(uri);
  for (;;) {
    while (!due.size) await new Promise((resolve) => (wake = resolve));
    const [next] = due;
    due.delete(next);
    for (const { uri, text } of (await client.readResource({ uri: next })).contents) {
      if (typeof text !== "string") continue;
      console.log(JSON.stringify({ uri, text }));
      if (text.includes("status: reviewed")) return;
    }
  }
}

const client = new (sdk("client/index").Client)({ name: "typescript-sdk-1-follower", version: "1.0.0" });
const { ResourceUpdatedNotificationSchema } = sdk("types");
client.setNotificationHandler(ResourceUpdatedNotificationSchema, ({ params }) => (due.add(params.uri), wake()));
// The SDK may yet recover from what it reports here, so this is no reason to give up.
client.onerror = (error) => console.log(JSON.stringify({ warning: String(error) }));
client.onclose = () => setTimeout(giveUp, 100, "the connection was closed");
setInterval(() => {}, 1e6); // or Node would exit with 13 when the SDK has nothing left to wait on
try {
  await client.connect(transport);
  await follow();
  client.onerror = client.onclose = undefined;
  await client.close();
  exit(0);
} catch (error) {
  giveUp(error);
}
