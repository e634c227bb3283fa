import io.modelcontextprotocol.client.McpAsyncClient;
import io.modelcontextprotocol.client.McpClient;
import io.modelcontextprotocol.client.transport.HttpClientSseClientTransport;
import io.modelcontextprotocol.client.transport.HttpClientStreamableHttpTransport;
import io.modelcontextprotocol.client.transport.StdioClientTransport;
import io.modelcontextprotocol.json.McpJsonDefaults;
import io.modelcontextprotocol.spec.McpClientTransport;
import io.modelcontextprotocol.spec.McpSchema;
import io.modelcontextprotocol.spec.McpSchema.CreateMessageResult;
import io.modelcontextprotocol.spec.McpSchema.ElicitResult;
import java.util.List;
import java.util.Map;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.node.ObjectNode;

/** The SDK's client for the legacy revisions. */
@SuppressWarnings("deprecation") // A legacy server leaves no choice.
final class LegacyConnection extends Connection {
  private final McpAsyncClient client;

  LegacyConnection(JsonNode connect) {
    super(connect);
    var capabilities =
        McpSchema.ClientCapabilities.builder().roots(false).sampling().elicitation(true, true);
    var sampled = CreateMessageResult.builder(McpSchema.Role.ASSISTANT, "sampled", "adapter");
    client =
        McpClient.async(transport(connect))
            .clientInfo(McpSchema.Implementation.builder("adapter", "1.0.0").build())
            .capabilities(capabilities.build())
            .roots(McpSchema.Root.builder("file:///project").build())
            .sampling(request -> Mono.just(sampled.build()))
            .elicitation(form -> accept(defaults(form.requestedSchema())))
            .urlElicitation(request -> accept(null))
            // The SDK fetches what has changed, and hands that over in place of the notification.
            .toolsChangeConsumer(tools -> notification("tools/list_changed", Map.of()))
            .promptsChangeConsumer(prompts -> notification("prompts/list_changed", Map.of()))
            .resourcesChangeConsumer(resources -> notification("resources/list_changed", Map.of()))
            .resourcesUpdateConsumer(this::updated)
            .loggingConsumer(params -> notification("message", params))
            .elicitationCompleteConsumer(params -> notification("elicitation/complete", params))
            .progressConsumer(
                params -> emit("progress", Map.of("id", params.progressToken(), "params", params)))
            .build();
  }

  private static McpClientTransport transport(JsonNode connect) {
    var url = connect.path("url").asString();
    return switch (connect.path("transport").asString()) {
      case "streamable-http" ->
          HttpClientStreamableHttpTransport.builder(url).endpoint(url).build();
      case "http+sse" -> HttpClientSseClientTransport.builder(url).sseEndpoint(url).build();
      case "stdio" -> new StdioClientTransport(stdioServer(connect), McpJsonDefaults.getMapper());
      default -> throw new Unsupported();
    };
  }

  private static Mono<ElicitResult> accept(Map<String, Object> content) {
    return Mono.just(new ElicitResult(ElicitResult.Action.ACCEPT, content));
  }

  private Mono<Void> updated(List<McpSchema.ResourceContents> contents) {
    var uri = contents.stream().findFirst().map(McpSchema.ResourceContents::uri);
    var params = Map.of("uri", uri.orElse(""));
    var method = "notifications/resources/updated";
    return emit("notification", Map.of("method", method, "params", params, "contents", contents));
  }

  @Override
  Mono<Void> start() {
    return client.initialize().doOnError(error -> client.close()).then();
  }

  @Override
  Mono<?> request(JsonNode command) {
    var params = ((ObjectNode) command).withObjectProperty("params");
    if (params.has("task")) {
      throw new Unsupported();
    }
    if (command.path("progress").asBoolean()) { // The SDK leaves the token to its caller.
      params.withObjectProperty("_meta").set("progressToken", command.get("id"));
    }
    Mono<?> call = call(command.path("method").asString(), params);
    // The SDK's own timeout is one for the whole client.
    var limit = timeout(command);
    return limit.isPresent() ? call.timeout(limit.get()) : call;
  }

  private Mono<?> call(String method, JsonNode params) {
    return switch (method) {
      case "tools/list" -> client.listTools(); // The SDK follows the cursors of each list.
      case "tools/call" ->
          client.callTool(JSON.treeToValue(params, McpSchema.CallToolRequest.class));
      case "resources/list" -> client.listResources();
      case "resources/templates/list" -> client.listResourceTemplates();
      case "resources/read" ->
          client.readResource(JSON.treeToValue(params, McpSchema.ReadResourceRequest.class));
      case "resources/subscribe" ->
          client.subscribeResource(JSON.treeToValue(params, McpSchema.SubscribeRequest.class));
      case "resources/unsubscribe" ->
          client.unsubscribeResource(JSON.treeToValue(params, McpSchema.UnsubscribeRequest.class));
      case "prompts/list" -> client.listPrompts();
      case "prompts/get" ->
          client.getPrompt(JSON.treeToValue(params, McpSchema.GetPromptRequest.class));
      case "completion/complete" ->
          client.completeCompletion(JSON.treeToValue(params, McpSchema.CompleteRequest.class));
      case "logging/setLevel" ->
          client.setLoggingLevel(
              JSON.treeToValue(params.get("level"), McpSchema.LoggingLevel.class));
      case "ping" -> client.ping();
      default -> throw new Unsupported();
    };
  }

  @Override
  Mono<Void> subscribe(List<String> uris, List<String> lists) {
    return Flux.fromIterable(uris)
        .concatMap(uri -> client.subscribeResource(McpSchema.SubscribeRequest.builder(uri).build()))
        .then();
  }

  @Override
  Mono<Void> close() {
    return client.closeGracefully();
  }
}
