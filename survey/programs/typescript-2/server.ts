// A server on the TypeScript SDK 2. Usage: server.js SETUP PORT
//
// `stateless` is this SDK's default. Sessions need routing by the application, as its guide shows.
import { randomUUID } from "node:crypto";
import {
  NodeStreamableHTTPServerTransport,
  toNodeHandler,
} from "@modelcontextprotocol/node";
import {
  createMcpHandler,
  isInitializeRequest,
  McpServer,
} from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import express from "express";

const [setup, port] = process.argv.slice(2);
const sessions = new Map<string, NodeStreamableHTTPServerTransport>();

function newServer(): McpServer {
  const server = new McpServer({ name: "survey", version: "1.0.0" });
  server.registerTool("hello", { description: "Say hello." }, async () => ({
    content: [{ type: "text", text: "hello" }],
  }));
  return server;
}

const withSessions: express.Handler = async (request, response) => {
  const id = request.get("mcp-session-id");
  let transport = sessions.get(id ?? "");
  if (!id && isInitializeRequest(request.body)) {
    transport = new NodeStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport!),
    });
    transport.onclose = () => sessions.delete(transport?.sessionId ?? "");
    await newServer().connect(transport);
  }
  if (transport) {
    await transport.handleRequest(request, response, request.body);
    return;
  }
  const error = id
    ? { code: -32001, message: "Session not found" }
    : { code: -32000, message: "Bad Request: Session ID required" };
  response.status(id ? 404 : 400).json({ jsonrpc: "2.0", error, id: null });
};

if (setup === "stdio") {
  serveStdio(newServer);
} else {
  const handler = toNodeHandler(createMcpHandler(newServer));
  const stateless: express.Handler = (request, response) =>
    handler(request, response, request.body);
  express()
    .use(express.json())
    .all("/mcp", setup === "stateless" ? stateless : withSessions)
    .listen(Number(port), "127.0.0.1");
}
