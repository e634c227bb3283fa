// An adapter for the official TypeScript SDK 1.x.
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types from "@modelcontextprotocol/sdk/types.js";
import { CAPABILITIES, elicit, INFO, ROOTS, SAMPLED, serve, stdioServer, Unsupported, wholeList } from "./commands.mjs";
import { providerFor } from "./oauth.mjs";

/** @param {import("./commands.mjs").Json} command */
function makeTransport(command) {
  if (command.transport === "stdio") return new StdioClientTransport(stdioServer(command));
  if (command.transport !== "streamable-http" && command.transport !== "http+sse") throw new Unsupported();
  const Transport = command.transport === "http+sse" ? SSEClientTransport : StreamableHTTPClientTransport;
  const authProvider = providerFor(command);
  const transport = new Transport(new URL(command.url), { authProvider });
  authProvider.finish = (callback) => {
    authProvider.checkState(callback);
    return transport.finishAuth(callback.get("code") ?? "");
  };
  return transport;
}

await serve({
  name: "@modelcontextprotocol/sdk",
  signedIn: (error) => error instanceof UnauthorizedError,
  details: (error) => (error instanceof types.McpError ? { code: error.code } : {}),
  async connect(command, emit, warn) {
    const client = new Client(INFO, { capabilities: CAPABILITIES });
    client.setRequestHandler(types.ElicitRequestSchema, elicit);
    client.setRequestHandler(types.CreateMessageRequestSchema, () => SAMPLED);
    client.setRequestHandler(types.ListRootsRequestSchema, () => ROOTS);
    client.fallbackNotificationHandler = async ({ method, params = {} }) => emit("notification", { method, params });
    client.onerror = warn;
    await client.connect(makeTransport(command));
    client.onclose = () => {
      warn("the connection was closed");
      emit("ended", {});
    };
    const { tasks } = client.experimental;
    return {
      close() {
        client.onclose = undefined;
        return client.close();
      },
      async subscribe(uris) {
        for (const uri of uris) await client.subscribeResource({ uri });
      },
      methods: {
        "tools/list": (_, options) => wholeList("tools", (page) => client.listTools(page, options)),
        async "tools/call"({ task, ...params }, options) {
          if (!task) return client.callTool(params, undefined, options);
          // The stream would go on to poll the task, which the bench asks for step by step.
          for await (const step of tasks.callToolStream(params, undefined, { ...options, task })) {
            if (step.type === "error") throw step.error;
            return step.type === "result" ? step.result : { task: step.task };
          }
        },
        "resources/list": (_, options) => wholeList("resources", (page) => client.listResources(page, options)),
        "resources/templates/list": (_, options) =>
          wholeList("resourceTemplates", (page) => client.listResourceTemplates(page, options)),
        "resources/read": client.readResource.bind(client),
        "resources/subscribe": client.subscribeResource.bind(client),
        "resources/unsubscribe": client.unsubscribeResource.bind(client),
        "prompts/list": (_, options) => wholeList("prompts", (page) => client.listPrompts(page, options)),
        "prompts/get": client.getPrompt.bind(client),
        "completion/complete": client.complete.bind(client),
        "logging/setLevel": ({ level }, options) => client.setLoggingLevel(level, options),
        ping: (_, options) => client.ping(options),
        "tasks/list": (_, options) => wholeList("tasks", ({ cursor }) => tasks.listTasks(cursor, options)),
        "tasks/get": ({ taskId }, options) => tasks.getTask(taskId, options),
        "tasks/result": ({ taskId }, options) => tasks.getTaskResult(taskId, types.CallToolResultSchema, options),
        "tasks/cancel": ({ taskId }, options) => tasks.cancelTask(taskId, options),
      },
    };
  },
});
