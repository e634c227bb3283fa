// An adapter for the official TypeScript SDK 2.x.
import * as sdk from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { CAPABILITIES, elicit, INFO, ROOTS, SAMPLED, serve, stdioServer, Unsupported } from "./commands.mjs";
import { providerFor } from "./oauth.mjs";

/** @param {import("./commands.mjs").Json} command */
function makeTransport(command) {
  if (command.transport === "stdio") return new StdioClientTransport(stdioServer(command));
  if (command.transport !== "streamable-http" && command.transport !== "http+sse") throw new Unsupported();
  const Transport = command.transport === "http+sse" ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
  const provider = providerFor(command);
  const authProvider = Object.assign(provider, {
    saveDiscoveryState: provider.saver("discovery"),
    discoveryState: () => provider.saved.discovery,
  });
  const transport = new Transport(new URL(command.url), { authProvider });
  authProvider.finish = (callback) => {
    authProvider.checkState(callback);
    return transport.finishAuth(callback);
  };
  return transport;
}

await serve({
  name: "@modelcontextprotocol/client",
  signedIn: (error) => error instanceof sdk.UnauthorizedError,
  details: (error) => (error instanceof sdk.ProtocolError ? { code: error.code } : {}),
  async connect(command, emit, warn) {
    // Without "auto", the SDK speaks only the legacy revisions.
    const client = new sdk.Client(INFO, { capabilities: CAPABILITIES, versionNegotiation: { mode: "auto" } });
    client.setRequestHandler("elicitation/create", elicit);
    client.setRequestHandler("sampling/createMessage", () => SAMPLED);
    client.setRequestHandler("roots/list", () => ROOTS);
    client.fallbackNotificationHandler = async ({ method, params = {} }) => emit("notification", { method, params });
    client.onerror = (error) => {
      // The SDK asks its user to do this on a repeated 401, since the issuer may have changed.
      if (error instanceof sdk.SdkError && error.code === sdk.SdkErrorCode.ClientHttpAuthentication)
        providerFor(command).invalidateCredentials("discovery");
      warn(error);
    };
    await client.connect(makeTransport(command));
    client.onclose = () => {
      warn("the connection was closed");
      emit("ended", {});
    };
    return {
      close() {
        client.onclose = undefined;
        return client.close();
      },
      async subscribe(uris, lists) {
        if (client.getProtocolEra() === "modern") {
          const wanted = Object.fromEntries(lists.map((name) => [`${name}ListChanged`, true]));
          const { closed } = await client.listen({ resourceSubscriptions: uris, ...wanted });
          closed.then((how) => how === "local" || emit("ended", {}));
        } else {
          for (const uri of uris) await client.subscribeResource({ uri });
        }
      },
      methods: {
        "tools/list": client.listTools.bind(client), // The SDK follows the cursors of each list.
        async "tools/call"(params, options) {
          if (params.task) throw new Unsupported(); // Tasks are in another package.
          return client.callTool(params, options);
        },
        "resources/list": client.listResources.bind(client),
        "resources/templates/list": client.listResourceTemplates.bind(client),
        "resources/read": client.readResource.bind(client),
        "resources/subscribe": client.subscribeResource.bind(client),
        "resources/unsubscribe": client.unsubscribeResource.bind(client),
        "prompts/list": client.listPrompts.bind(client),
        "prompts/get": client.getPrompt.bind(client),
        "completion/complete": client.complete.bind(client),
        "logging/setLevel": ({ level }, options) => client.setLoggingLevel(level, options),
        ping: (_, options) => client.ping(options),
      },
    };
  },
});
