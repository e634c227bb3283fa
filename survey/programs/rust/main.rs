//! A server on the Rust SDK. Usage: server SETUP PORT

use rmcp::handler::server::router::tool::ToolRouter;
use rmcp::model::{InitializeResult, ServerCapabilities};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService, stdio};
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};

#[derive(Clone)]
struct Survey {
    tool_router: ToolRouter<Self>,
}

#[tool_router]
impl Survey {
    fn new() -> Self {
        Self {
            tool_router: Self::tool_router(),
        }
    }

    #[tool(description = "Say hello.")]
    fn hello(&self) -> String {
        "hello".into()
    }
}

#[tool_handler(router = self.tool_router)]
impl ServerHandler for Survey {
    fn get_info(&self) -> InitializeResult {
        let mut info = InitializeResult::default();
        info.capabilities = ServerCapabilities::builder().enable_tools().build();
        info
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let (setup, address) = (&arguments[1], format!("127.0.0.1:{}", arguments[2]));

    if setup == "stdio" {
        Survey::new().serve(stdio()).await?.waiting().await?;
        return Ok(());
    }
    #[cfg(feature = "sse")]
    if setup == "sse" {
        let server = rmcp::transport::SseServer::serve(address.parse()?).await?;
        server.with_service(Survey::new).cancelled().await;
        return Ok(());
    }

    let mut config = StreamableHttpServerConfig::default();
    if setup == "stateless" {
        #[cfg(feature = "before-3")]
        let sessions = &mut config.stateful_mode;
        #[cfg(not(feature = "before-3"))]
        let sessions = &mut config.legacy_session_mode;
        *sessions = false;
    }
    let sessions = LocalSessionManager::default().into();
    let service = StreamableHttpService::new(|| Ok(Survey::new()), sessions, config);
    let router = axum::Router::new().nest_service("/mcp", service);
    axum::serve(tokio::net::TcpListener::bind(address).await?, router).await?;
    Ok(())
}
