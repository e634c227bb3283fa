import io.modelcontextprotocol.client.transport.ServerParameters;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import reactor.core.publisher.Mono;
import tools.jackson.core.json.JsonWriteFeature;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/** One client of the library, under the name that the bench gave it. */
abstract class Connection {
  static final JsonMapper JSON =
      JsonMapper.builder().enable(JsonWriteFeature.ESCAPE_NON_ASCII).build();

  private final String name;

  /** The library lacks this operation, method or transport. A message names anything else. */
  static final class Unsupported extends RuntimeException {
    private static final long serialVersionUID = 1;

    Unsupported() {
      this("");
    }

    Unsupported(String what) {
      super(what);
    }
  }

  Connection(JsonNode connect) {
    name = connect.path("client").asString();
  }

  abstract Mono<Void> start();

  abstract Mono<?> request(JsonNode command);

  abstract Mono<Void> subscribe(List<String> uris, List<String> lists);

  abstract Mono<Void> close();

  static void send(Map<String, ?> line) {
    System.out.println(JSON.writeValueAsString(line));
  }

  final Mono<Void> emit(String event, Map<String, ?> members) {
    var line = new HashMap<String, Object>(members);
    line.putAll(Map.of("client", name, "event", event));
    return Mono.fromRunnable(() -> send(line));
  }

  final Mono<Void> notification(String method, Object params) {
    return emit("notification", Map.of("method", "notifications/" + method, "params", params));
  }

  static List<String> texts(JsonNode command, String member) {
    return command.path(member).valueStream().map(JsonNode::asString).toList();
  }

  static Optional<Duration> timeout(JsonNode command) {
    return command
        .optional("timeout")
        .map(seconds -> Duration.ofMillis((long) (seconds.asDouble() * 1000)));
  }

  static ServerParameters stdioServer(JsonNode connect) {
    return ServerParameters.builder(connect.path("command").asString())
        .env(System.getenv())
        .build();
  }

  /** Fills in a form with each field's default. */
  static Map<String, Object> defaults(Map<String, Object> schema) {
    var content = new HashMap<String, Object>();
    if (schema.get("properties") instanceof Map<?, ?> fields) {
      for (var field : fields.entrySet()) {
        if (field.getValue() instanceof Map<?, ?> members && members.containsKey("default")) {
          content.put(field.getKey().toString(), members.get("default"));
        }
      }
    }
    return content;
  }
}
