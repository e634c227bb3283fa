import io.modelcontextprotocol.modern.McpException;
import io.modelcontextprotocol.modern.McpSchema;
import io.modelcontextprotocol.modern.McpSchema.ElicitResult;
import io.modelcontextprotocol.modern.client.McpAsyncClient;
import io.modelcontextprotocol.modern.client.McpAsyncClient.CompletionSpec;
import io.modelcontextprotocol.modern.client.McpAsyncClient.ListSpec;
import io.modelcontextprotocol.modern.client.McpAsyncClient.ListToolsSpec;
import io.modelcontextprotocol.modern.client.McpAsyncClient.PromptSpec;
import io.modelcontextprotocol.modern.client.McpAsyncClient.ResourceSpec;
import io.modelcontextprotocol.modern.client.McpAsyncClient.ToolSpec;
import io.modelcontextprotocol.modern.client.McpClient;
import io.modelcontextprotocol.modern.client.SubscriptionEvent;
import io.modelcontextprotocol.modern.client.transport.HttpClientMcpTransport;
import io.modelcontextprotocol.modern.client.transport.McpClientTransport;
import io.modelcontextprotocol.modern.client.transport.StdioMcpClientTransport;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import tools.jackson.databind.JsonNode;

/** The SDK's client for the modern revisions, which has no sampling, roots or logging. */
final class ModernConnection extends Connection {
  private static final int MAX_PAGES = 64; // A server's list may have no end.
  private static final int INVALID_PARAMS = -32602;

  private final McpClientTransport transport;
  private final McpAsyncClient client;
  private final Disposable.Composite subscriptions = Disposables.composite();

  ModernConnection(JsonNode connect) {
    super(connect);
    transport = transport(connect);
    client =
        McpClient.async(transport)
            .clientInfo(McpSchema.Implementation.builder("adapter", "1.0.0").build())
            .formElicitation(
                form -> Mono.just(ElicitResult.accept(defaults(form.requestedSchema()))))
            .urlElicitation(
                request -> Mono.just(new ElicitResult(ElicitResult.Action.ACCEPT, null)))
            .build();
  }

  private static McpClientTransport transport(JsonNode connect) {
    return switch (connect.path("transport").asString()) {
      case "streamable-http" ->
          HttpClientMcpTransport.builder(connect.path("url").asString()).build();
      case "stdio" -> StdioMcpClientTransport.builder(stdioServer(connect)).start();
      default -> throw new Unsupported();
    };
  }

  @Override
  Mono<Void> start() {
    return Mono.empty(); // This client sends nothing until it is asked for something.
  }

  @Override
  Mono<?> request(JsonNode command) {
    var params = command.has("params") ? command.get("params") : JSON.createObjectNode();
    return switch (command.path("method").asString()) {
      case "tools/list" -> timed(command, client.listTools(), ListToolsSpec::callTimeout).list();
      case "tools/call" -> callTool(command, params);
      case "resources/list" -> wholeList(command, "resources", client.resources());
      case "resources/templates/list" ->
          wholeList(command, "resourceTemplates", client.resourceTemplates());
      case "resources/read" ->
          timed(command, client.resource(params.path("uri").asString()), ResourceSpec::callTimeout)
              .read();
      case "prompts/list" -> wholeList(command, "prompts", client.prompts());
      case "prompts/get" -> {
        var asked = JSON.treeToValue(params, McpSchema.GetPromptRequest.class);
        var spec = timed(command, client.prompt(asked.name()), PromptSpec::callTimeout);
        yield (asked.arguments() == null ? spec : spec.arguments(asked.arguments())).get();
      }
      case "completion/complete" -> {
        var asked = JSON.treeToValue(params, McpSchema.CompleteRequest.class);
        var spec =
            client.completion(asked.ref(), asked.argument().name(), asked.argument().value());
        spec = asked.context() == null ? spec : spec.context(asked.context().arguments());
        yield timed(command, spec, CompletionSpec::callTimeout).complete();
      }
      default -> throw new Unsupported();
    };
  }

  private static <S> S timed(JsonNode command, S spec, BiFunction<S, Duration, S> option) {
    return timeout(command).map(limit -> option.apply(spec, limit)).orElse(spec);
  }

  private Mono<?> callTool(JsonNode command, JsonNode params) {
    if (params.has("task")) {
      throw new Unsupported();
    }
    if (params.path("_meta").has("io.modelcontextprotocol/logLevel")) {
      throw new Unsupported("a log level: the library has no way to ask for one");
    }
    var asked = JSON.treeToValue(params, McpSchema.CallToolRequest.class);
    var spec = timed(command, client.tool(asked.name()), ToolSpec::callTimeout);
    if (asked.arguments() != null) {
      spec = spec.arguments(asked.arguments());
    }
    if (asked.meta() != null) {
      spec = spec.meta(asked.meta());
    }
    if (command.path("progress").asBoolean()) {
      spec =
          spec.progress(
              given -> emit("progress", Map.of("id", command.get("id"), "params", given)));
    }
    return spec.call();
  }

  /** The SDK follows cursors only for tools. */
  private static <R extends McpSchema.CacheableResult> Mono<?> wholeList(
      JsonNode command, String key, ListSpec<R> list) {
    ListSpec<R> spec = timed(command, list, ListSpec::callTimeout);
    return spec.list()
        .<JsonNode>map(JSON::valueToTree)
        .expand(
            page ->
                page.has("nextCursor")
                    ? nextPage(spec, page.get("nextCursor").asString())
                    : Mono.empty())
        .take(MAX_PAGES)
        .collectList()
        .filter(pages -> !pages.get(pages.size() - 1).has("nextCursor"))
        .switchIfEmpty(
            Mono.error(
                new Unsupported("a list with no end: the library leaves paging to its user")))
        .map(
            pages ->
                Map.of(key, pages.stream().flatMap(page -> page.path(key).valueStream()).toList()));
  }

  private static <R extends McpSchema.CacheableResult> Mono<JsonNode> nextPage(
      ListSpec<R> spec, String cursor) {
    return spec.cursor(cursor)
        .list()
        .<JsonNode>map(JSON::valueToTree)
        .onErrorMap(
            error -> error instanceof McpException e && e.error().code() == INVALID_PARAMS,
            error -> new Unsupported("a refused cursor: the library leaves paging to its user"));
  }

  @Override
  Mono<Void> subscribe(List<String> uris, List<String> lists) {
    var spec = client.listen();
    spec = uris.isEmpty() ? spec : spec.resourceUpdates(uris.toArray(String[]::new));
    spec = lists.contains("tools") ? spec.toolsChanged() : spec;
    spec = lists.contains("prompts") ? spec.promptsChanged() : spec;
    spec = lists.contains("resources") ? spec.resourcesChanged() : spec;
    Sinks.Empty<Void> acknowledged = Sinks.empty();
    subscriptions.add(
        spec.events()
            .doOnNext(event -> acknowledged.tryEmitEmpty())
            .doOnComplete(acknowledged::tryEmitEmpty) // It may end with no event at all.
            .concatMap(this::report)
            // An error before the acknowledgment is the reply to the command.
            .onErrorComplete(error -> acknowledged.tryEmitError(error).isFailure())
            .then(emit("ended", Map.of()))
            .onErrorComplete()
            .subscribe());
    return acknowledged.asMono();
  }

  private Mono<Void> report(SubscriptionEvent event) {
    if (event instanceof SubscriptionEvent.ResourceUpdated updated) {
      return notification("resources/updated", Map.of("uri", updated.uri()));
    } else if (event instanceof SubscriptionEvent.ResourcesListChanged) {
      return notification("resources/list_changed", Map.of());
    } else if (event instanceof SubscriptionEvent.ToolsListChanged) {
      return notification("tools/list_changed", Map.of());
    } else if (event instanceof SubscriptionEvent.PromptsListChanged) {
      return notification("prompts/list_changed", Map.of());
    }
    return Mono.empty();
  }

  @Override
  Mono<Void> close() {
    subscriptions.dispose();
    return transport instanceof StdioMcpClientTransport stdio
        ? Mono.fromRunnable(stdio::close)
        : Mono.empty();
  }
}
