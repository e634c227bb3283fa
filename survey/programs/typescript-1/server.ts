// A server on the TypeScript SDK 1. Usage: server.js [--early] SETUP PORT
//
// This SDK leaves routing to the application, so the answer to an unknown session is whatever its
// docs showed: 400 in the README of the early releases, and 404 in the examples of the last ones.
import { randomUUID } from "node:crypto";
import { parseArgs } from "node:util";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { isInitializeRequest } from "@modelcontextprotocol/sdk/types.js";
import express from "express";

const {
  values: { early },
  positionals: [setup, port],
} = parseArgs({
  options: { early: { type: "boolean" } },
  allowPositionals: true,
});

function newServer(): McpServer {
  const server = new McpServer({ name: "survey", version: "1.0.0" });
  server.registerTool("hello", { description: "Say hello." }, async () => ({
    content: [{ type: "text", text: "hello" }],
  }));
  return server;
}

function failure(code: number, message: string): object {
  return { jsonrpc: "2.0", error: { code, message }, id: null };
}

function withSessions(app: express.Express): void {
  const sessions = new Map<string, StreamableHTTPServerTransport>();
  app.all("/mcp", async (request, response) => {
    const id = request.get("mcp-session-id");
    if (id && sessions.has(id)) {
      await sessions.get(id)?.handleRequest(request, response, request.body);
    } else if (!id && isInitializeRequest(request.body)) {
      const transport: StreamableHTTPServerTransport =
        new StreamableHTTPServerTransport({
          sessionIdGenerator: randomUUID,
          onsessioninitialized: (id) => void sessions.set(id, transport),
        });
      transport.onclose = () => sessions.delete(transport.sessionId ?? "");
      await newServer().connect(transport);
      await transport.handleRequest(request, response, request.body);
    } else if (id && !early) {
      response.status(404).json(failure(-32001, "Session not found"));
    } else if (request.method === "POST") {
      const message = "Bad Request: No valid session ID provided";
      response.status(400).json(failure(-32000, message));
    } else {
      response
        .status(400)
        .send(early ? "Invalid or missing session ID" : "Missing session ID");
    }
  });
}

function stateless(app: express.Express): void {
  app.post("/mcp", async (request, response) => {
    const server = newServer();
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: undefined,
    });
    response.on("close", () => void server.close());
    await server.connect(transport);
    await transport.handleRequest(request, response, request.body);
  });
  app.all("/mcp", (_, response) => {
    const body = JSON.stringify(failure(-32000, "Method not allowed."));
    response.writeHead(405).end(body);
  });
}

function sse(app: express.Express): void {
  const sessions = new Map<string, SSEServerTransport>();
  app.get("/sse", async (_, response) => {
    const transport = new SSEServerTransport("/messages", response);
    sessions.set(transport.sessionId, transport);
    response.on("close", () => sessions.delete(transport.sessionId));
    await newServer().connect(transport);
  });
  app.post("/messages", async (request, response) => {
    const transport = sessions.get(String(request.query.sessionId));
    if (transport) {
      await transport.handlePostMessage(request, response, request.body);
    } else if (early) {
      response.status(400).send("No transport found for sessionId");
    } else {
      response.status(404).send("Session not found");
    }
  });
}

if (setup === "stdio") {
  await newServer().connect(new StdioServerTransport());
} else {
  const app = express().use(express.json());
  const addRoutes = { stateless, sse }[setup] ?? withSessions;
  addRoutes(app);
  app.listen(Number(port), "127.0.0.1");
}
