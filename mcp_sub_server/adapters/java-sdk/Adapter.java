import io.modelcontextprotocol.client.McpClient;
import io.modelcontextprotocol.modern.McpException;
import io.modelcontextprotocol.spec.McpError;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ConcurrentHashMap;
import reactor.core.Exceptions;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Schedulers;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.JsonNode;

/**
 * An adapter for the official Java SDK, which has no OAuth flow.
 *
 * <p>The SDK has one client for the legacy revisions and one for the modern ones, and neither falls
 * back to the other. The argument {@code --modern} chooses the second. Each command is a Mono, and
 * to cancel one is to cancel the subscription to it.
 */
public final class Adapter {
  private final boolean modern;
  private final Map<String, Connection> connections = new ConcurrentHashMap<>();
  private final Map<Long, Sinks.One<Object>> running = new ConcurrentHashMap<>();

  private Adapter(boolean modern) {
    this.modern = modern;
  }

  /** Answers commands until the end of the input. */
  public static void main(String[] arguments) {
    var adapter = new Adapter(List.of(arguments).contains("--modern"));
    var library = "io.modelcontextprotocol.sdk:mcp";
    var version = McpClient.class.getPackage().getImplementationVersion();
    var runtime = "Java " + Runtime.version();
    Connection.send(
        Map.of("adapter", 1, "library", library, "version", version, "runtime", runtime));
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    input.lines().forEach(adapter::answer);
    System.exit(0);
  }

  private void answer(String line) {
    JsonNode command;
    try {
      command = Connection.JSON.readTree(line);
    } catch (JacksonException notJson) {
      return;
    }
    if (!command.has("op")) {
      return;
    }
    long id = command.path("id").asLong();
    Sinks.One<Object> cancel = Sinks.one();
    running.put(id, cancel);
    Mono.firstWithSignal(
            Mono.defer(() -> perform(command)).subscribeOn(Schedulers.boundedElastic()),
            cancel.asMono())
        .defaultIfEmpty(Map.of())
        .map(result -> Map.of("id", id, "result", Connection.JSON.valueToTree(result)))
        .doFinally(signal -> running.remove(id))
        .subscribe(Connection::send, error -> Connection.send(failure(id, error)));
  }

  private Mono<?> perform(JsonNode command) {
    var name = command.path("client").asString();
    return switch (command.path("op").asString()) {
      case "connect" -> {
        var opened = modern ? new ModernConnection(command) : new LegacyConnection(command);
        yield opened.start().doOnSuccess(done -> connections.put(name, opened));
      }
      case "request" -> find(name).request(command);
      case "cancel" -> {
        var target = running.get(command.path("target").asLong());
        if (target != null) {
          target.tryEmitError(new CancellationException("cancelled"));
        }
        yield Mono.empty();
      }
      case "subscribe" ->
          find(name)
              .subscribe(Connection.texts(command, "uris"), Connection.texts(command, "lists"));
      case "close" -> find(name).close().doFinally(signal -> connections.remove(name));
      default -> throw new Connection.Unsupported();
    };
  }

  private Connection find(String name) {
    var connection = connections.get(name);
    if (connection == null) {
      throw new IllegalArgumentException("no client " + name);
    }
    return connection;
  }

  private static Map<String, ?> failure(long id, Throwable thrown) {
    var error = Exceptions.unwrap(thrown);
    if (error instanceof Connection.Unsupported) {
      return Map.of("id", id, "unsupported", true, "lacks", error.getMessage());
    }
    var text = new StringBuilder(error.toString());
    for (var cause = error; cause != null; cause = cause.getCause()) {
      if (cause != error) {
        text.append(": ").append(cause);
      }
      if (cause instanceof McpError refusal && refusal.getJsonRpcError() != null) {
        return Map.of("id", id, "error", text, "code", refusal.getJsonRpcError().code());
      }
      if (cause instanceof McpException refusal) {
        return Map.of("id", id, "error", text, "code", refusal.error().code());
      }
    }
    return Map.of("id", id, "error", text);
  }
}
