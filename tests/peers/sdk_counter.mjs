// A counter with correct subscriptions on the official TypeScript SDK, in both eras.
// With --http it serves /mcp and /sse on a free port, and prints its base URL. Otherwise: stdio.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { NodeStreamableHTTPServerTransport, toNodeHandler } from "@modelcontextprotocol/node";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { Server, createMcpHandler } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

const uri = "counter://value";
const overHttp = process.argv.includes("--http");
const subscribed = new Set();
let value = 0;

function counter({ era }) {
  const capabilities = { resources: { subscribe: true }, tools: {} };
  const server = new Server({ name: "counter", version: "1" }, { capabilities });
  const tools = ["bump", "reset"].map((name) => ({ name, inputSchema: { type: "object" } }));
  server.setRequestHandler("tools/list", () => ({ tools }));
  server.setRequestHandler("resources/read", () => ({ contents: [{ uri, text: `${value}` }] }));
  server.setRequestHandler("tools/call", async ({ params }) => {
    value = params.name === "bump" ? value + 1 : 0;
    if (overHttp) modern.notify.resourceUpdated(uri);
    else if (era === "modern") await server.sendResourceUpdated({ uri });
    for (const each of subscribed) await each.sendResourceUpdated({ uri });
    return { content: [{ type: "text", text: "done" }] };
  });
  if (era === "legacy") {
    server.setRequestHandler("resources/subscribe", () => (subscribed.add(server), {}));
    server.setRequestHandler("resources/unsubscribe", () => (subscribed.delete(server), {}));
    server.onclose = () => subscribed.delete(server);
  }
  return server;
}

const modern = createMcpHandler(counter, { legacy: "reject" });
const serveModern = toNodeHandler(modern);
const sessions = new Map();

async function connected(transport) {
  await counter({ era: "legacy" }).connect(transport);
  return transport;
}

async function handle(request, response) {
  const url = new URL(request.url, "http://localhost");
  if (url.pathname === "/sse") {
    if (request.method !== "GET") return response.writeHead(405).end();
    const transport = new SSEServerTransport("/post", response);
    sessions.set(transport.sessionId, transport);
    return connected(transport);
  }
  if (url.pathname === "/post") {
    return sessions.get(url.searchParams.get("sessionId")).handlePostMessage(request, response);
  }
  if (request.headers["mcp-method"]) return serveModern(request, response);
  const onsessioninitialized = (id) => sessions.set(id, transport);
  const transport =
    sessions.get(request.headers["mcp-session-id"]) ??
    (await connected(new NodeStreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized })));
  return transport.handleRequest(request, response);
}

if (overHttp) {
  const http = createServer(handle);
  http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}`));
} else serveStdio(counter);
