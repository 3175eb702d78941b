//! The ways to ask for a server.

use std::time::Duration;

use anyhow::{Context, ensure};
use kube::Api;
use regatta_allocator_service::Connection;
use regatta_api::{
    GameServerAllocation,
    allocation::{AllocationState, GameServerAllocationStatus},
};
use regatta_tls::{self as tls, Pair};
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;

use crate::fleet::COUNTER;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// An allocator service.
pub struct Grpc {
    address: String,
    tls: TlsConnector,
}

impl Grpc {
    /// `address` is `HOST:PORT`, and `authority` the PEM of whoever signed the service's certificate.
    pub async fn check(address: &str, authority: &[u8], identity: Option<&Pair>) -> anyhow::Result<Self> {
        let service = Self { address: address.into(), tls: tls::connector(identity, tls::certificates_in(authority))? };
        service.connect().await?;
        Ok(service)
    }

    /// Each phase has a connection of its own, since the service closes an idle one.
    async fn connect(&self) -> anyhow::Result<Connection> {
        let Self { address, tls } = self;
        let connected = async { tokio::time::timeout(CALL_TIMEOUT, Connection::open(address, tls.clone())).await? };
        connected.await.with_context(|| format!("cannot connect to the allocator service at {address}"))
    }
}

pub(crate) enum Route {
    Api(kube::Client),
    Grpc(Connection),
}

impl Route {
    /// To the service if there is one, and otherwise to the Kubernetes API.
    pub(crate) async fn open(client: &kube::Client, service: Option<&Grpc>) -> anyhow::Result<Self> {
        Ok(match service {
            Some(service) => Self::Grpc(service.connect().await?),
            None => Self::Api(client.clone()),
        })
    }

    /// Takes a Ready server that has `labels`, gives it the labels `marks`, and names it.
    pub(crate) async fn allocate(&self, namespace: &str, labels: &Value, marks: &Value) -> anyhow::Result<String> {
        let selectors = json!([{"matchLabels": labels}]);
        let metadata = json!({"labels": marks});
        match self {
            Self::Api(client) => Ok(post(client, namespace, json!({"selectors": selectors, "metadata": metadata}))
                .await?
                .game_server_name),
            Self::Grpc(connection) => {
                let message = json!({"namespace": namespace, "gameServerSelectors": selectors, "metadata": metadata});
                let reply = connection.clone().allocate(serde_json::from_value(message)?, CALL_TIMEOUT).await?;
                Ok(reply.into_inner().game_server_name)
            }
        }
    }
}

/// Takes a seat on an Allocated server that has `labels`, and gives that server and the seat's number.
pub(crate) async fn join(client: &kube::Client, namespace: &str, labels: &Value) -> anyhow::Result<(String, i64)> {
    let spec = json!({
        "selectors": [{"matchLabels": labels, "gameServerState": "Allocated", "counters": {COUNTER: {"minAvailable": 1}}}],
        "counters": {COUNTER: {"action": "Increment", "amount": 1}},
    });
    let answer = post(client, namespace, spec).await?;
    let seat = answer.counters.get(COUNTER).context("the answer has no counters")?.count;
    Ok((answer.game_server_name, seat))
}

async fn post(client: &kube::Client, namespace: &str, spec: Value) -> anyhow::Result<GameServerAllocationStatus> {
    let allocation = GameServerAllocation::new("", serde_json::from_value(spec)?);
    let answer = Api::namespaced(client.clone(), namespace).create(&Default::default(), &allocation).await?;
    let status = answer.status.context("the answer has no status")?;
    ensure!(status.state == AllocationState::Allocated, "{:?}", status.state);
    Ok(status)
}
