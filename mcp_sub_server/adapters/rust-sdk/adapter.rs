//! An adapter for the official Rust SDK, which has no HTTP+SSE transport.
#![allow(deprecated)] // A legacy server leaves no choice.

mod commands;
mod handler;
mod oauth;

use std::sync::{Arc, Mutex};

use anyhow::{Error, Result, bail};
use rmcp::RoleClient;
use rmcp::model::{CallToolRequestParams, ProtocolVersion, SubscribeRequestParams};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt};
use rmcp::service::{RunningService, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess, Transport};
use serde_json::{Value, from_value, json, to_value};

use commands::{Command, Unsupported, emit};
use handler::{Handler, ProgressTokens};
use oauth::SignIn;

type Client = RunningService<RoleClient, Handler>;

struct Connection {
    connect: Command,
    sign_in: SignIn,
    client: Mutex<Option<Arc<Client>>>,
}

async fn start(name: &str, transport: impl Transport<RoleClient> + 'static) -> Result<Client> {
    // Without `Auto`, the SDK speaks only the legacy revisions.
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    let handler = Handler {
        name: name.to_owned(),
        tokens: ProgressTokens::default(),
    };
    let transport = handler.tokens.watch(transport);
    Ok(handler.serve_with_lifecycle(transport, lifecycle).await?)
}

impl Connection {
    async fn open(connect: &Command) -> Result<Self> {
        let connection = Self {
            connect: connect.clone(),
            sign_in: SignIn::default(),
            client: Mutex::default(),
        };
        if let Err(error) = connection.start_client().await {
            connection.authorize(error).await?;
        }
        Ok(connection)
    }

    async fn start_client(&self) -> Result<()> {
        let name = &self.connect.client;
        let config = StreamableHttpClientTransportConfig::with_uri(self.connect.url.as_str());
        let client = match (self.connect.transport.as_str(), self.sign_in.http_client()) {
            ("streamable-http", None) => {
                start(name, StreamableHttpClientTransport::from_config(config)).await?
            }
            ("streamable-http", Some(http)) => {
                start(
                    name,
                    StreamableHttpClientTransport::with_client(http, config),
                )
                .await?
            }
            ("stdio", _) => {
                let server = tokio::process::Command::new(&self.connect.command);
                start(name, TokioChildProcess::new(server)?).await?
            }
            _ => bail!(Unsupported),
        };
        *self.client.lock().unwrap() = Some(Arc::new(client));
        Ok(())
    }

    fn client(&self) -> Result<Arc<Client>> {
        let client = self.client.lock().unwrap().clone();
        Ok(client.ok_or(ServiceError::TransportClosed)?)
    }

    /// The SDK fails a call that needs a sign-in, and has it made again. Other errors pass through.
    async fn authorize(&self, error: Error) -> Result<()> {
        let at_start = error
            .downcast_ref()
            .and_then(ClientInitializeError::auth_challenge);
        let later = error.downcast_ref().and_then(ServiceError::auth_challenge);
        let Some(challenge) = at_start.or(later) else {
            return Err(error);
        };
        let is_first = self.sign_in.http_client().is_none();
        self.sign_in.answer(&self.connect, challenge).await?;
        if is_first {
            self.start_client().await?; // A transport takes its credentials only when it is made.
        }
        Ok(())
    }

    async fn request(&self, command: &Command) -> Result<Value> {
        match self.call(command).await {
            Ok(result) => Ok(result),
            Err(error) => {
                self.authorize(error).await?;
                self.call(command).await
            }
        }
    }

    async fn call(&self, command: &Command) -> Result<Value> {
        let (client, params) = (self.client()?, command.params.clone());
        Ok(match command.method.as_str() {
            "tools/list" => json!({"tools": client.list_all_tools().await?}),
            "tools/call" if params.get("task").is_none() => {
                let mut params: CallToolRequestParams = from_value(params)?;
                if command.progress {
                    ProgressTokens::mark(&mut params, command.id);
                }
                to_value(client.call_tool(params).await?)?
            }
            "resources/list" => json!({"resources": client.list_all_resources().await?}),
            "resources/templates/list" => {
                json!({"resourceTemplates": client.list_all_resource_templates().await?})
            }
            "resources/read" => to_value(client.read_resource(from_value(params)?).await?)?,
            "resources/subscribe" => to_value(client.subscribe(from_value(params)?).await?)?,
            "resources/unsubscribe" => to_value(client.unsubscribe(from_value(params)?).await?)?,
            "prompts/list" => json!({"prompts": client.list_all_prompts().await?}),
            "prompts/get" => to_value(client.get_prompt(from_value(params)?).await?)?,
            "completion/complete" => to_value(client.complete(from_value(params)?).await?)?,
            "logging/setLevel" => to_value(client.set_level(from_value(params)?).await?)?,
            _ => bail!(Unsupported),
        })
    }

    async fn subscribe(&self, Command { uris, lists, .. }: &Command) -> Result<()> {
        let client = self.client()?;
        let revision = client.peer_info().map(|info| info.protocol_version.clone());
        if revision < Some(ProtocolVersion::NO_INITIALIZE) {
            for uri in uris {
                client.subscribe(SubscribeRequestParams::new(uri)).await?;
            }
            return Ok(());
        }
        let mut filter = json!({"resourceSubscriptions": uris});
        for list in lists {
            filter[format!("{list}ListChanged")] = true.into();
        }
        let mut subscription = client.listen(from_value(filter)?).await?;
        let name = self.connect.client.clone();
        tokio::spawn(async move {
            loop {
                match subscription.next().await {
                    Ok(Some(notification)) => emit(&name, "notification", json!(notification)),
                    Ok(None) => break,
                    Err(error) => break emit(&name, "warning", json!({"text": error.to_string()})),
                }
            }
            emit(&name, "ended", json!({}));
        });
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        let client = self.client.lock().unwrap().take();
        match client.map(Arc::try_unwrap) {
            Some(Ok(client)) => drop(client.cancel().await?),
            Some(Err(in_use)) => in_use.cancellation_token().cancel(), // Calls are under way.
            None => {}
        }
        Ok(())
    }
}

fn error_code(error: &Error) -> Option<i32> {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ServiceError::McpError(data)), _)
        | (_, Some(ClientInitializeError::JsonRpcError(data))) => Some(data.code.0),
        _ => None,
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let sdk = rmcp::model::Implementation::from_build_env(); // The SDK's own name and version.
    commands::serve(&sdk.name, &sdk.version).await
}
