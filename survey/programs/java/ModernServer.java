import io.modelcontextprotocol.json.McpJsonDefaults;
import io.modelcontextprotocol.modern.McpSchema.CallToolResult;
import io.modelcontextprotocol.modern.McpSchema.Implementation;
import io.modelcontextprotocol.modern.McpSchema.TextContent;
import io.modelcontextprotocol.modern.McpSchema.Tool;
import io.modelcontextprotocol.modern.server.McpRequestContext;
import io.modelcontextprotocol.modern.server.McpServer;
import io.modelcontextprotocol.modern.server.McpSyncResponse;
import io.modelcontextprotocol.modern.server.feature.McpSyncTool;
import io.modelcontextprotocol.modern.server.feature.McpSyncToolRepository;
import io.modelcontextprotocol.modern.server.feature.ToolsFeature;
import io.modelcontextprotocol.modern.server.feature.ToolsPage;
import io.modelcontextprotocol.modern.server.transport.HttpServletMcpTransport;
import io.modelcontextprotocol.modern.server.transport.StdioMcpTransport;
import java.util.List;
import java.util.Map;

/** A server on the Java SDK's separate API for 2026-07-28. Usage: ModernServer SETUP PORT */
public final class ModernServer implements McpSyncToolRepository {
  private static final Tool TOOL = Tool.builder("hello", Map.of("type", "object")).build();
  private static final CallToolResult HELLO =
      CallToolResult.builder().addContent(TextContent.builder("hello").build()).build();

  @Override
  public ToolsPage list(McpRequestContext context, String cursor) {
    return ToolsPage.of(List.of(TOOL));
  }

  @Override
  public McpSyncTool find(McpRequestContext context, String name) {
    return name.equals(TOOL.name())
        ? McpSyncTool.of(TOOL, (callContext, request) -> McpSyncResponse.result(HELLO))
        : null;
  }

  public static void main(String[] arguments) throws Exception {
    var server =
        McpServer.builder()
            .serverInfo(Implementation.builder("survey", "1.0.0").build())
            .feature(ToolsFeature.ofSync(new ModernServer()))
            .build();
    if (arguments[0].equals("stdio")) {
      new StdioMcpTransport(server, McpJsonDefaults.getMapper()).start().block();
    } else {
      Container.serve(HttpServletMcpTransport.builder(server).build(), arguments[1]);
    }
  }
}
