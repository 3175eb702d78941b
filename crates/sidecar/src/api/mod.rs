//! The four calls that a sidecar makes: list and watch its GameServer, patch it, and post an event.

mod connection;
pub mod transport;

use std::time::Duration;

use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use regatta_conventions::flow_control::Backoff;
use regatta_model::GameServerState;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

pub(crate) use self::connection::Connection;
pub use self::connection::{Access, ApiUrl};
use self::transport::{Body, BoxError, Transport};
use crate::server::GameServer;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("the API server answered {code}: {message}")]
    Refused { code: StatusCode, message: String, retry_after: Option<Duration> },
    #[error("cannot reach the API server: {0}")]
    Unreachable(#[from] BoxError),
    #[error("cannot read the API server's answer: {0}")]
    Decode(#[from] serde_json::Error),
}

impl Error {
    /// Whether the request itself is wrong, so that sending it again cannot help.
    pub(crate) fn is_permanent(&self) -> bool {
        // Kubernetes reports an object that is too large for etcd as an internal error.
        let is_too_large = |text: &str| text.contains("request is too large") || text.contains("larger than max");
        matches!(self, Self::Refused { code, message, .. } if matches!(code.as_u16(), 400 | 413 | 422) || is_too_large(message))
    }
}

pub(crate) struct Api {
    transport: Box<dyn Transport>,
    namespace: String,
    name: String,
    retry_requested: watch::Sender<()>,
    /// A new connection works where the last one had fallen silent, so a watch on that one may never hear again.
    pub(crate) connection_replaced: Notify,
}

/// The GameServer, if it exists, and the version to watch from.
pub(crate) struct Listed {
    pub(crate) server: Option<GameServer>,
    pub(crate) version: String,
}

impl Api {
    pub(crate) fn new(namespace: String, name: String, transport: Box<dyn Transport>) -> Self {
        Self {
            namespace,
            name,
            transport,
            retry_requested: watch::Sender::default(),
            connection_replaced: Notify::new(),
        }
    }

    pub(crate) fn retries(&self, max: Duration) -> Retries {
        Retries { max, failures: 0, retry_requested: self.retry_requested.subscribe() }
    }

    /// Cuts every backoff short, once.
    pub(crate) fn retry_now(&self) {
        self.retry_requested.send_replace(());
    }

    pub(crate) fn reconnect(&self) {
        self.transport.reconnect();
    }

    /// A list, because the SDK's role has no `get`.
    pub(crate) async fn list(&self) -> Result<Listed, Error> {
        #[derive(Deserialize)]
        struct List {
            metadata: crate::server::Metadata,
            items: Vec<GameServer>,
        }
        let mut list: List = self.call(Method::GET, &self.selection(), Vec::new()).await?;
        Ok(Listed { server: list.items.pop(), version: list.metadata.resource_version })
    }

    pub(crate) async fn watch(&self, from_version: &str) -> Result<Watch, Error> {
        let path = format!("{}&watch=true&resourceVersion={from_version}", self.selection());
        Ok(Watch { body: within_timeout(self.send(Method::GET, &path, Vec::new())).await?, buffer: Vec::new() })
    }

    pub(crate) async fn patch(&self, patch: &Value) -> Result<GameServer, Error> {
        self.call(Method::PATCH, &format!("{}/{}", self.collection(), self.name), serde_json::to_vec(patch)?).await
    }

    pub(crate) async fn report(&self, server: &GameServer, state: GameServerState) -> Result<(), Error> {
        let (severity, message) = match state {
            GameServerState::Unhealthy => {
                let cause = server.metadata.annotations.get(regatta_model::keys::CAUSE);
                ("Warning", cause.map_or("The game stopped its health pings", String::as_str))
            }
            _ => ("Normal", "The game changed its state through the SDK"),
        };
        let now = format!("{:.0}", regatta_determinism::now());
        let event = json!({
            "metadata": {"generateName": format!("{}.", self.name)},
            "involvedObject": {
                "apiVersion": "agones.dev/v1", "kind": "GameServer",
                "namespace": self.namespace, "name": self.name, "uid": server.metadata.uid,
            },
            "type": severity, "reason": state, "message": message, "source": {"component": "gameserver-sidecar"},
            "count": 1, "firstTimestamp": now, "lastTimestamp": now,
            "apiVersion": "v1", "kind": "Event",
        });
        let path = format!("/api/v1/namespaces/{}/events", self.namespace);
        self.call::<serde::de::IgnoredAny>(Method::POST, &path, serde_json::to_vec(&event)?).await.map(drop)
    }

    fn collection(&self) -> String {
        format!("/apis/agones.dev/v1/namespaces/{}/gameservers", self.namespace)
    }

    fn selection(&self) -> String {
        format!("{}?fieldSelector=metadata.name%3D{}", self.collection(), self.name)
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> Result<T, Error> {
        let answer = within_timeout(async { read_all(self.send(method, path, body).await?).await }).await?;
        Ok(serde_json::from_slice(&answer)?)
    }

    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> Result<Body, Error> {
        let content_type = if method == Method::PATCH { "application/json-patch+json" } else { "application/json" };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, content_type)
            .header(header::USER_AGENT, "regatta-sidecar")
            .body(body.into());
        let (head, body) = self.transport.send(request.map_err(BoxError::from)?).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let status: Value = serde_json::from_slice(&read_all(body).await?).unwrap_or_default();
        let message = status["message"].as_str().unwrap_or_default().to_owned();
        let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Error::Refused { code: head.status, message, retry_after: seconds.map(Duration::from_secs) })
    }
}

pub(crate) struct Watch {
    body: Body,
    buffer: Vec<u8>,
}

impl Watch {
    /// The server after its next change; `None` once the watch has ended or expired.
    pub(crate) async fn next(&mut self) -> Result<Option<GameServer>, Error> {
        #[derive(Deserialize)]
        struct Kind {
            r#type: String,
        }
        #[derive(Deserialize)]
        struct Event {
            object: GameServer,
        }
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                let rest = self.buffer.split_off(end + 1);
                let line = std::mem::replace(&mut self.buffer, rest);
                if serde_json::from_slice::<Kind>(&line)?.r#type == "ERROR" {
                    return Ok(None);
                }
                return Ok(Some(serde_json::from_slice::<Event>(&line)?.object));
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
    }
}

async fn read_all(body: Body) -> Result<bytes::Bytes, Error> {
    Ok(body.collect().await?.to_bytes())
}

async fn within_timeout<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(BoxError::from)?
}

/// Spaces out retries, with jitter, since thousands of sidecars lose the API at the same moment.
pub(crate) struct Retries {
    max: Duration,
    failures: u32,
    retry_requested: watch::Receiver<()>,
}

impl Retries {
    pub(crate) async fn wait(&mut self, after: Option<&Error>) {
        let delay = Backoff { base: Duration::from_millis(50), max: self.max }.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        if let Some(Error::Refused { retry_after: Some(asked), .. }) = after {
            return tokio::time::sleep((*asked).clamp(delay, REQUEST_TIMEOUT)).await;
        }
        let jittered = delay.mul_f32(0.5 + fastrand::f32() / 2.0);
        // Either way it is time to retry.
        _ = tokio::time::timeout(jittered, self.retry_requested.changed()).await;
    }

    /// Makes the next waits as long as they get.
    pub(crate) fn slow_down(&mut self) {
        self.failures = u32::MAX;
    }

    /// Whether this is the first failure in a row. The others are not worth a log line.
    pub(crate) fn is_first_failure(&self) -> bool {
        self.failures == 0
    }
}
