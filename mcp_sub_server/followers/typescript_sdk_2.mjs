// A follower on the official TypeScript SDK 2.x: node typescript_sdk_2.mjs URL-OR-PROGRAM
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

// The SDK is the one installed in the current directory, wherever this file is.
const require = createRequire(`${process.cwd()}/`);
const { Client, SSEClientTransport, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const LIST = Symbol("the list"), ENDED = Symbol("the end of the listen");
const due = new Set([LIST]); // what to do next, in order and without repeats
let stir = () => {}, subscription;
const note = (key) => (due.add(key), stir());
const exit = (code) => process.stdout.write("", () => process.exit(code));
const giveUp = (error) => (console.error(String(error)), exit(3));

function transport(target) {
  if (!target.includes("://")) return new StdioClientTransport({ command: target, env: process.env });
  const url = new URL(target);
  return url.pathname.endsWith("/sse") ? new SSEClientTransport(url) : new StreamableHTTPClientTransport(url);
}

// Returns whether updates can be expected.
async function subscribe(client, uris, added) {
  if (client.getProtocolEra() !== "modern") {
    if (!client.getServerCapabilities().resources.subscribe) return false;
    for (const uri of added) await client.subscribeResource({ uri });
    return true;
  }
  const previous = subscription;
  subscription = await client.listen({ resourcesListChanged: true, resourceSubscriptions: uris });
  subscription.closed.then((how) => how === "local" || note(ENDED));
  await previous?.close();
  return !uris.length || subscription.honoredFilter.resourceSubscriptions?.length > 0;
}

async function follow(client) {
  if (!client.getServerCapabilities()?.resources) throw new Error("the server offers no resources");
  const last = new Map(), pauses = [150, 200, 300];
  for (let isSubscribed = true; due.size || isSubscribed; ) {
    while (!due.size) await new Promise((resolve) => (stir = resolve));
    const [key] = due;
    due.delete(key);
    let fetched;
    if (key === ENDED) {
      if (!pauses.length) throw new Error("the subscription keeps ending");
      await sleep(pauses.shift());
      last.clear();
      due.add(LIST);
      continue;
    } else if (key === LIST) {
      const { resources } = await client.listResources(undefined, { cacheMode: "refresh" }); // all pages
      fetched = resources.map(({ uri }) => uri);
      const added = fetched.filter((uri) => !last.get(LIST)?.includes(uri));
      if (added.length || !last.has(LIST)) isSubscribed = await subscribe(client, fetched, added);
      for (const uri of added) due.add(uri);
    } else {
      // After a gap the cache may be stale. After an update, the SDK has emptied it.
      const cacheMode = last.has(key) ? "use" : "refresh";
      fetched = (await client.readResource({ uri: key }, { cacheMode })).contents;
      for (const { uri, text } of fetched.filter((item) => typeof item.text === "string")) {
        console.log(JSON.stringify({ uri, text }));
        if (text.includes("status: reviewed")) return;
      }
    }
    // A flood of updates must not become a flood of reads.
    if (JSON.stringify(last.get(key)) === JSON.stringify(fetched)) await sleep(150);
    last.set(key, fetched);
  }
  throw new Error("the server honours no subscription");
}

const client = new Client(
  { name: "typescript-sdk-2-follower", version: "1.0.0" },
  { versionNegotiation: { mode: "auto" } },
);
client.setNotificationHandler("notifications/resources/updated", ({ params }) => note(params.uri));
client.setNotificationHandler("notifications/resources/list_changed", () => note(LIST));
// The SDK may yet recover from what it reports here, so it gets a moment to.
client.onerror = (error) => (console.error(`the SDK reports: ${error}`), setTimeout(giveUp, 2000, error));
try {
  await client.connect(transport(process.argv.at(-1)));
  client.onclose = () => setTimeout(giveUp, 100, "the connection was closed");
  await follow(client);
  client.onerror = client.onclose = undefined;
  await client.close();
  exit(0);
} catch (error) {
  giveUp(error);
}
