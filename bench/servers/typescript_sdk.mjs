// The board on the official TypeScript SDK: its low-level server, on node:http, in both eras.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const peer = createRequire(new URL("../../tests/peers/", import.meta.url));
const { Server, createMcpHandler } = peer("@modelcontextprotocol/server");
const { NodeStreamableHTTPServerTransport, toNodeHandler } = peer("@modelcontextprotocol/node");

const BOARD = "board://sprint";
const tasks = { design: false, build: false, ship: false };
const sessions = new Map();
const subscribed = new Set();

function board() {
  const capabilities = { resources: { subscribe: true }, tools: {} };
  const server = new Server({ name: "board", version: "1" }, { capabilities });
  server.setRequestHandler("resources/read", ({ params }) => {
    const lines = Object.entries(tasks).map(([name, done]) => `[${done ? "x" : " "}] ${name}`);
    return { contents: [{ uri: params.uri, mimeType: "text/plain", text: lines.join("\n") }] };
  });
  server.setRequestHandler("tools/call", async ({ params }) => {
    tasks[params.arguments.task] = true;
    modern.notify.resourceUpdated(BOARD);
    for (const other of subscribed) await other.sendResourceUpdated({ uri: BOARD });
    return { content: [{ type: "text", text: "done" }] };
  });
  return server;
}

const modern = createMcpHandler(board, {
  legacy: "reject",
  responseMode: "sse",
  maxSubscriptions: 20000,
});
const serveModern = toNodeHandler(modern);

async function newSession() {
  const transport = new NodeStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  const server = board();
  server.setRequestHandler("resources/subscribe", ({ params }) => {
    if (params.uri === BOARD) subscribed.add(server);
    return {};
  });
  await server.connect(transport);
  return transport;
}

const http = createServer(async (request, response) => {
  if (request.headers["mcp-method"]) return serveModern(request, response);
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await newSession());
  return transport.handleRequest(request, response);
});
http.keepAliveTimeout = 120_000;
http.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }, () => {
  console.log(`http://127.0.0.1:${http.address().port}`);
});
