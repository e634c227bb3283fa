import io.modelcontextprotocol.json.McpJsonMapperSupplier;
import io.modelcontextprotocol.server.McpServer;
import io.modelcontextprotocol.server.transport.HttpServletSseServerTransportProvider;
import io.modelcontextprotocol.server.transport.HttpServletStatelessServerTransport;
import io.modelcontextprotocol.server.transport.HttpServletStreamableServerTransportProvider;
import io.modelcontextprotocol.server.transport.StdioServerTransportProvider;
import io.modelcontextprotocol.spec.McpSchema.CallToolResult;
import io.modelcontextprotocol.spec.McpSchema.Tool;
import java.util.ServiceLoader;

/** A server on the Java SDK. Usage: Server SETUP PORT */
public final class Server {
  private static final CallToolResult HELLO =
      CallToolResult.builder().addTextContent("hello").build();

  public static void main(String[] arguments) throws Exception {
    // The SDK's own getter for the default mapper has moved between releases.
    var json = ServiceLoader.load(McpJsonMapperSupplier.class).findFirst().orElseThrow().get();
    var tool = Tool.builder().name("hello").inputSchema(json, "{\"type\":\"object\"}").build();
    switch (arguments[0]) {
      case "stdio" -> build(McpServer.sync(new StdioServerTransportProvider(json)), tool);
      case "sse" -> {
        var transport =
            HttpServletSseServerTransportProvider.builder().messageEndpoint("/mcp/message").build();
        build(McpServer.sync(transport), tool);
        Container.serve(transport, arguments[1]);
      }
      case "stateless" -> {
        var transport = HttpServletStatelessServerTransport.builder().build();
        McpServer.sync(transport)
            .serverInfo("survey", "1.0.0")
            .toolCall(tool, (context, request) -> HELLO)
            .build();
        Container.serve(transport, arguments[1]);
      }
      default -> {
        var transport = HttpServletStreamableServerTransportProvider.builder().build();
        build(McpServer.sync(transport), tool);
        Container.serve(transport, arguments[1]);
      }
    }
  }

  private static void build(McpServer.SyncSpecification<?> server, Tool tool) {
    server.serverInfo("survey", "1.0.0").toolCall(tool, (exchange, request) -> HELLO).build();
  }
}
