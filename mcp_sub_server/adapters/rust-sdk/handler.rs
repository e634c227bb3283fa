//! Answers the server's requests, and reports its notifications.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rmcp::model::*;
use rmcp::service::{NotificationContext, RequestContext, RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{ClientHandler, RoleClient};
use serde::Serialize;
use serde_json::{Map, Value, from_value, json};

use crate::commands::emit;

type Asked = RequestContext<RoleClient>;
type Told = NotificationContext<RoleClient>;

const KEPT_TOKENS: usize = 1000;

pub struct Handler {
    pub name: String,
    pub tokens: ProgressTokens,
}

impl Handler {
    fn notify(&self, method: &str, params: impl Serialize) {
        let members = json!({"method": format!("notifications/{method}"), "params": params});
        emit(&self.name, "notification", members);
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let declared = json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}});
        let capabilities = from_value(declared).expect("valid capabilities");
        ClientConfig::new(capabilities, Implementation::new("adapter", "1.0.0"))
    }

    async fn create_elicitation(
        &self,
        params: ElicitRequestParams,
        _: Asked,
    ) -> Result<ElicitResult, ErrorData> {
        let accepted = ElicitResult::new(ElicitationAction::Accept);
        let Value::Object(fields) = json!(params)["requestedSchema"]["properties"].clone() else {
            return Ok(accepted);
        };
        let defaults: Map<_, _> = fields
            .into_iter()
            .filter_map(|(name, field)| Some((name, field.get("default")?.clone())))
            .collect();
        Ok(accepted.with_content(defaults.into()))
    }

    async fn create_message(
        &self,
        _: CreateMessageRequestParams,
        _: Asked,
    ) -> Result<CreateMessageResult, ErrorData> {
        let message = SamplingMessage::assistant_text("sampled");
        Ok(CreateMessageResult::new(message, "adapter".into()))
    }

    async fn list_roots(&self, _: Asked) -> Result<ListRootsResult, ErrorData> {
        Ok(ListRootsResult::new(vec![Root::new("file:///project")]))
    }

    async fn on_progress(&self, params: ProgressNotificationParam, _: Told) {
        if let Some(id) = self.tokens.command_of(&params.progress_token) {
            emit(&self.name, "progress", json!({"id": id, "params": params}));
        }
    }

    async fn on_logging_message(&self, params: LoggingMessageNotificationParam, _: Told) {
        self.notify("message", params);
    }

    async fn on_resource_updated(&self, params: ResourceUpdatedNotificationParam, _: Told) {
        self.notify("resources/updated", params);
    }

    async fn on_resource_list_changed(&self, _: Told) {
        self.notify("resources/list_changed", Map::new());
    }

    async fn on_tool_list_changed(&self, _: Told) {
        self.notify("tools/list_changed", Map::new());
    }

    async fn on_prompt_list_changed(&self, _: Told) {
        self.notify("prompts/list_changed", Map::new());
    }

    async fn on_custom_notification(&self, notification: CustomNotification, _: Told) {
        emit(&self.name, "notification", json!(notification));
    }
}

/// Which command each progress token belongs to.
///
/// `call_tool` sends a token of the SDK's own in place of the caller's, and does not return it.
/// The transport is given both, so the pair is read there. No message is changed.
#[derive(Clone, Default)]
pub struct ProgressTokens(Arc<Mutex<VecDeque<(ProgressToken, ProgressToken)>>>);

impl ProgressTokens {
    pub fn mark(params: &mut CallToolRequestParams, command: i64) {
        let token = ProgressToken(NumberOrString::Number(command));
        params
            .meta
            .get_or_insert_default()
            .set_progress_token(token);
    }

    pub fn watch<T>(&self, transport: T) -> Watched<T> {
        Watched(transport, self.clone())
    }

    fn note(&self, request: &ClientRequest) {
        if let ClientRequest::CallToolRequest(call) = request
            && let Some(command) = call
                .params
                .meta
                .as_ref()
                .and_then(|meta| meta.get_progress_token())
            && let Some(sent) = request.get_meta().get_progress_token()
        {
            let mut pairs = self.0.lock().unwrap();
            pairs.push_front((sent, command));
            pairs.truncate(KEPT_TOKENS);
        }
    }

    fn command_of(&self, token: &ProgressToken) -> Option<ProgressToken> {
        let pairs = self.0.lock().unwrap();
        let (_, command) = pairs.iter().find(|(sent, _)| sent == token)?;
        Some(command.clone())
    }
}

pub struct Watched<T>(T, ProgressTokens);

impl<T: Transport<RoleClient>> Transport<RoleClient> for Watched<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(sent) = &message {
            self.1.note(&sent.request);
        }
        self.0.send(message)
    }

    fn receive(&mut self) -> impl Future<Output = Option<RxJsonRpcMessage<RoleClient>>> + Send {
        self.0.receive()
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.0.close()
    }
}
