// The review, with the official TypeScript client: node review.mjs URL auto|legacy
import { Client, SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, mode] = process.argv.slice(2);
const uri = "test://review/status";
const client = new Client({ name: "review", version: "1" }, { versionNegotiation: { mode } });
const errors = [];
client.onerror = (error) => errors.push(String(error));
const updated = new Promise((resolve) =>
  client.setNotificationHandler("notifications/resources/updated", ({ params }) => resolve(params.uri)),
);
const read = async () => (await client.readResource({ uri })).contents[0].text;

const Transport = url.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;
await client.connect(new Transport(new URL(url)));
const era = client.getProtocolEra();
const listed = (await client.listResources()).resources.map((resource) => resource.uri);
const before = await read();
await (era === "modern" ? client.listen({ resourceSubscriptions: [uri] }) : client.subscribeResource({ uri }));
const report = { era, listed, before, updated: await updated, after: await read(), errors };
process.stdout.write(JSON.stringify(report));
await client.close();
