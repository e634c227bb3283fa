// An adapter for the AI SDK's MCP client, which has no progress, notifications, sampling or roots.
import { auth, createMCPClient, ElicitationRequestSchema, MCPClientError, UnauthorizedError } from "@ai-sdk/mcp";
import { Experimental_StdioMCPTransport as StdioTransport } from "@ai-sdk/mcp/mcp-stdio";
import { elicit, serve, stdioServer, Unsupported, wholeList } from "./commands.mjs";
import { checkErrorIssuer, providerFor } from "./oauth.mjs";

/**
 * @param {import("./commands.mjs").Json} command
 * @returns {import("@ai-sdk/mcp").MCPClientConfig["transport"]}
 */
function makeTransport(command) {
  const { transport, url } = command;
  if (transport === "stdio") return new StdioTransport(stdioServer(command));
  if (transport !== "streamable-http" && transport !== "http+sse") throw new Unsupported();
  const provider = providerFor(command);
  const authProvider = Object.assign(provider, {
    saveState: provider.saver("state"),
    storedState: () => provider.saved.state,
    saveAuthorizationServerInformation: provider.saver("server"),
    authorizationServerInformation: () => provider.saved.server,
    isClientInformationDynamicallyRegistered: () => !provider.preregistered,
  });
  provider.finish = (callback, authorizationUrl) => {
    checkErrorIssuer(callback, authorizationUrl);
    return auth(authProvider, {
      serverUrl: url,
      authorizationCode: callback.get("code") ?? "",
      callbackState: callback.get("state") ?? undefined,
      callbackIssuer: callback.get("iss") ?? undefined,
    });
  };
  return { type: transport === "http+sse" ? "sse" : "http", url, authProvider };
}

await serve({
  name: "@ai-sdk/mcp",
  // In the modern era, the library wraps that error in another.
  signedIn: (error) => (MCPClientError.isInstance(error) ? error.cause : error) instanceof UnauthorizedError,
  details(error) {
    if (!MCPClientError.isInstance(error)) return {};
    const expired = error.statusCode === 404 && error.message.includes("The MCP session expired");
    return { code: error.code, session_gone: expired || undefined };
  },
  async connect(command, _emit, warn) {
    const client = await createMCPClient({
      transport: makeTransport(command),
      capabilities: { elicitation: {} },
      onUncaughtError: warn,
    });
    client.onElicitationRequest(ElicitationRequestSchema, elicit);
    return {
      close: () => client.close(),
      methods: {
        "tools/list": (_, options) => wholeList("tools", (params) => client.listTools({ params, options })),
        async "tools/call"(params, options) {
          if (params.task) throw new Unsupported();
          return client.callTool({ ...params, options });
        },
        "resources/list": (_, options) => wholeList("resources", (params) => client.listResources({ params, options })),
        "resources/templates/list": (_, options) => client.listResourceTemplates({ options }), // It takes no cursor.
        "resources/read": ({ uri }, options) => client.readResource({ uri, options }),
        "prompts/list": (_, options) => wholeList("prompts", (params) => client.listPrompts({ params, options })),
        "prompts/get": (params, options) => client.getPrompt({ ...params, options }),
        "completion/complete": (params, options) => client.complete({ ...params, options }),
      },
    };
  },
});
