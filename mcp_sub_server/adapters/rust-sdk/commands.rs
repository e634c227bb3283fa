//! The half of the adapter that knows no library: commands in, replies and events out.
//! Each command is a task. To cancel one or time it out is to drop its future, as Rust has it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::{Connection, error_code};

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Command {
    pub id: i64,
    pub client: String,
    pub op: String,
    pub transport: String,
    pub url: String,
    pub command: String,
    pub issuer: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    pub method: String,
    pub params: Value,
    pub timeout: Option<f64>,
    pub progress: bool,
    pub target: i64,
    pub uris: Vec<String>,
    pub lists: Vec<String>,
}

/// The library lacks this operation, method or transport.
#[derive(Debug)]
pub struct Unsupported;

impl fmt::Display for Unsupported {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("unsupported")
    }
}

pub fn emit(client: &str, event: &str, mut members: Value) {
    members["client"] = client.into();
    members["event"] = event.into();
    println!("{members}");
}

#[derive(Default)]
struct Adapter {
    connections: Mutex<HashMap<String, Arc<Connection>>>,
    running: Mutex<HashMap<i64, oneshot::Sender<()>>>,
}

impl Adapter {
    async fn perform(&self, command: &Command) -> Result<Value> {
        let name = &command.client;
        let found = self.connections.lock().unwrap().get(name).cloned();
        let connection = found.with_context(|| format!("no client {name:?}"));
        match command.op.as_str() {
            "connect" => {
                let opened = Arc::new(Connection::open(command).await?);
                let mut connections = self.connections.lock().unwrap();
                connections.insert(name.clone(), opened);
            }
            "request" => {
                let seconds = command.timeout.map(Duration::from_secs_f64);
                let limit = seconds.unwrap_or(Duration::MAX);
                return timeout(limit, connection?.request(command)).await?;
            }
            "cancel" => drop(self.running.lock().unwrap().remove(&command.target)),
            "subscribe" => connection?.subscribe(command).await?,
            "close" => {
                self.connections.lock().unwrap().remove(name);
                connection?.close().await?;
            }
            _ => return Err(anyhow!(Unsupported)),
        }
        Ok(json!({}))
    }

    async fn answer(self: Arc<Self>, command: Command, cancelled: oneshot::Receiver<()>) {
        let outcome = tokio::select! {
            outcome = self.perform(&command) => outcome,
            _ = cancelled => Err(anyhow!("cancelled")),
        };
        self.running.lock().unwrap().remove(&command.id);
        let mut reply = match outcome {
            Ok(Value::Null) => json!({"result": {}}),
            Ok(result) => json!({"result": result}),
            Err(error) if error.is::<Unsupported>() => json!({"unsupported": true}),
            Err(error) => match error_code(&error) {
                Some(code) => json!({"error": format!("{error:#}"), "code": code}),
                None => json!({"error": format!("{error:#}")}),
            },
        };
        reply["id"] = command.id.into();
        println!("{reply}");
    }
}

pub async fn serve(library: &str, version: &str) -> Result<()> {
    let hello = json!({"adapter": 1, "library": library, "version": version, "runtime": "Rust"});
    println!("{hello}");
    let adapter = Arc::new(Adapter::default());
    let mut lines = BufReader::new(stdin()).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        if let Ok(command) = serde_json::from_slice::<Command>(&line)
            && !command.op.is_empty()
        {
            let (cancel, cancelled) = oneshot::channel();
            adapter.running.lock().unwrap().insert(command.id, cancel);
            tokio::spawn(adapter.clone().answer(command, cancelled));
        }
    }
    Ok(())
}
