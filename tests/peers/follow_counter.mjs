// Follows the counter with the official TypeScript client, and prints each message that it got:
// node follow_counter.mjs auto|legacy URL...
import { Client, SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [mode, ...urls] = process.argv.slice(2);
const uri = "counter://value";

for (const url of urls) {
  const client = new Client({ name: "follower", version: "1" }, { versionNegotiation: { mode } });
  const Transport = url.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;
  // An update that is sent before the GET stream is open would be lost.
  const { promise: streaming, resolve: opened } = Promise.withResolvers();
  const watchedFetch = async (target, options) => {
    const response = await fetch(target, options);
    if ((options?.method ?? "GET") === "GET") opened();
    return response;
  };
  await client.connect(new Transport(new URL(url), { fetch: watchedFetch }));
  const seen = [client.getProtocolEra(), await client.callTool({ name: "reset" })];
  const updated = new Promise((resolve) => client.setNotificationHandler("notifications/resources/updated", resolve));
  if (client.getProtocolEra() === "modern") await client.listen({ resourceSubscriptions: [uri] });
  else seen.push(await streaming.then(() => client.subscribeResource({ uri })));
  seen.push(await client.readResource({ uri }), await client.callTool({ name: "bump" }), await updated);
  seen.push(await client.readResource({ uri }));
  console.log(JSON.stringify(seen));
  await client.close();
}
