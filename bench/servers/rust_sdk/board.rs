//! The board on the official Rust SDK: a `ServerHandler`, on axum, in both eras.

use std::sync::{Arc, Mutex};

use axum::serve::ListenerExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ResourceContents,
    ResourceUpdatedNotificationParam, ServerCapabilities, ServerConfig, SubscribeRequestParams,
    SubscriptionFilter,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::net::TcpListener;
use tokio::sync::watch;

const BOARD: &str = "board://sprint";

#[derive(Clone)]
struct Board {
    /// Each task's name, and whether it is done.
    tasks: Arc<Mutex<[(&'static str, bool); 3]>>,
    changes: watch::Sender<()>,
}

impl ServerHandler for Board {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_resources()
            .enable_resources_subscribe()
            .enable_tools()
            .build();
        ServerConfig::new(capabilities).with_server_info(Implementation::new("board", "1"))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let tasks = *self.tasks.lock().unwrap();
        let lines = tasks.map(|(name, done)| format!("[{}] {name}", if done { 'x' } else { ' ' }));
        let contents = ResourceContents::text(lines.join("\n"), request.uri);
        Ok(ReadResourceResult::new(vec![contents]).into())
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let task = arguments.get("task").and_then(|task| task.as_str());
        for (name, done) in self.tasks.lock().unwrap().iter_mut() {
            *done |= task == Some(name);
        }
        self.changes.send_replace(());
        Ok(CallToolResult::success(vec![ContentBlock::text("done")]).into())
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.changes.subscribe();
        loop {
            tokio::select! {
                () = context.cancelled() => return Ok(()),
                _ = changes.changed() => {
                    // The sink refuses a URI that the filter does not name.
                    let _ = context.sink().notify_resource_updated(BOARD).await;
                }
            }
        }
    }

    async fn subscribe(
        &self,
        request: SubscribeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        if request.uri == BOARD {
            let (mut changes, peer) = (self.changes.subscribe(), context.peer);
            tokio::spawn(async move {
                while changes.changed().await.is_ok() {
                    let update = ResourceUpdatedNotificationParam::new(BOARD);
                    if peer.notify_resource_updated(update).await.is_err() {
                        break;
                    }
                }
            });
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let tasks = ["design", "build", "ship"].map(|name| (name, false));
    let board = Board {
        tasks: Arc::new(Mutex::new(tasks)),
        changes: watch::Sender::new(()),
    };
    let service = StreamableHttpService::new(
        move || Ok(board.clone()),
        Arc::new(LocalSessionManager::default()),
        StreamableHttpServerConfig::default(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await
}
