// A follower on the official TypeScript SDK 1.x: node typescript_sdk_1.mjs URL-OR-PROGRAM
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

// The SDK is the one installed in the current directory, wherever this file is.
const require = createRequire(`${process.cwd()}/`);
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const { ResourceListChangedNotificationSchema, ResourceUpdatedNotificationSchema } = sdk("types");

const LIST = Symbol("the list");
const due = new Set([LIST]); // what to fetch next, in order and without repeats
let stir = () => {};
const note = (key) => (due.add(key), stir());
const exit = (code) => process.stdout.write("", () => process.exit(code));
const giveUp = (error) => (console.error(String(error)), exit(3));

function transport(target) {
  if (!target.includes("://"))
    return new (sdk("client/stdio").StdioClientTransport)({ command: target, env: process.env });
  const url = new URL(target);
  return url.pathname.endsWith("/sse")
    ? new (sdk("client/sse").SSEClientTransport)(url)
    : new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(url);
}

async function listUris(client) {
  const uris = [], cursors = [];
  for (let params; ; ) {
    const { resources, nextCursor: cursor } = await client.listResources(params);
    for (const resource of resources) uris.push(resource.uri);
    if (cursor === undefined) return uris;
    if (cursors.filter((seen) => seen === cursor).length > 2 || cursors.push(cursor) > 1000)
      throw new Error("the list has no end");
    params = { cursor };
  }
}

async function follow(client) {
  const { resources } = client.getServerCapabilities();
  if (!resources) throw new Error("the server offers no resources");
  const last = new Map();
  while (due.size || resources.subscribe) {
    while (!due.size) await new Promise((resolve) => (stir = resolve));
    const [key] = due;
    due.delete(key);
    const fetched = key === LIST ? await listUris(client) : (await client.readResource({ uri: key })).contents;
    if (key === LIST) {
      for (const uri of fetched.filter((uri) => !last.get(LIST)?.includes(uri))) {
        if (resources.subscribe) await client.subscribeResource({ uri });
        due.add(uri);
      }
    } else {
      for (const { uri, text } of fetched.filter((item) => typeof item.text === "string")) {
        console.log(JSON.stringify({ uri, text }));
        if (text.includes("status: reviewed")) return;
      }
    }
    // A flood of updates must not become a flood of reads.
    if (JSON.stringify(last.get(key)) === JSON.stringify(fetched)) await sleep(150);
    last.set(key, fetched);
  }
  throw new Error("the server offers no subscriptions");
}

const client = new (sdk("client/index").Client)({ name: "typescript-sdk-1-follower", version: "1.0.0" });
client.setNotificationHandler(ResourceUpdatedNotificationSchema, ({ params }) => note(params.uri));
client.setNotificationHandler(ResourceListChangedNotificationSchema, () => note(LIST));
// The SDK may yet recover from what it reports here, so it gets a moment to.
client.onerror = (error) => (console.error(`the SDK reports: ${error}`), setTimeout(giveUp, 2000, error));
client.onclose = () => setTimeout(giveUp, 100, "the connection was closed");
try {
  await client.connect(transport(process.argv.at(-1)));
  await follow(client);
  client.onerror = client.onclose = undefined;
  await client.close();
  exit(0);
} catch (error) {
  giveUp(error);
}
