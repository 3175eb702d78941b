//! A lean client: requests are encoded before they are timed, and replies are only checked.

use std::{
    fs, str,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full};
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use regatta_allocator_service::proto::AllocationRequest;
use regatta_bench::Timing;
use regatta_tls::{self as tls, Pair};
use serde_json::{Value, json};

use crate::up::Up;

type Transport = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// As in `regatta bench`, each client of the API has an HTTP/1 connection, and those of gRPC share one.
pub(super) struct Client {
    http1: Transport,
    http2: Transport,
    api: String,
    allocator: String,
    authorization: String,
}

impl Client {
    pub(super) fn of(up: &Up) -> Result<Self> {
        let read = |file| fs::read(up.data().join(file)).with_context(|| format!("cannot read {file}"));
        let kubeconfig = String::from_utf8(read("kubeconfig")?)?;
        let token = kubeconfig.lines().find_map(|line| line.trim().strip_prefix("token: ")).context("no token")?;
        let identity = Pair { certificate: read("allocator/client.crt")?, key: read("allocator/client.key")? };
        Ok(Self {
            http1: transport(None, &read("api/ca.crt")?, false)?,
            http2: transport(Some(&identity), &read("allocator/ca.crt")?, true)?,
            api: format!("https://{}", up.api),
            allocator: format!("https://{}", up.allocator),
            authorization: format!("Bearer {token}"),
        })
    }

    /// Opens the connections of so many clients, since a handshake is no part of a request.
    pub(super) async fn connect(&self, clients: usize) -> Result<()> {
        let version = self.to_api(Method::GET, "/version", "application/json", String::new(), Check::Succeeded)?;
        burst(&vec![version; 2 * clients], clients).await?;
        // The request of a health check is as empty as `()`.
        self.grpc(&format!("{}/grpc.health.v1.Health/Check", self.allocator), &())?.send().await.map(drop)
    }

    /// A bare write: a merge patch of one annotation. One that leaves the value as it is stores nothing.
    pub(super) fn write(&self, server: &str, value: usize) -> Result<Call> {
        let path = format!("/apis/agones.dev/v1/namespaces/default/gameservers/{server}");
        let patch = json!({"metadata": {"annotations": {"bench": value.to_string()}}});
        self.to_api(Method::PATCH, &path, "application/merge-patch+json", patch.to_string(), Check::Succeeded)
    }

    pub(super) fn allocation(&self, spec: Value) -> Result<Call> {
        let path = "/apis/allocation.agones.dev/v1/namespaces/default/gameserverallocations";
        let body = json!({"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation", "spec": spec});
        self.to_api(Method::POST, path, "application/json", body.to_string(), Check::Allocated)
    }

    /// `spec` may have `selectors` and `metadata`.
    pub(super) fn grpc_allocation(&self, spec: Value) -> Result<Call> {
        let message =
            json!({"namespace": "default", "gameServerSelectors": spec["selectors"], "metadata": spec["metadata"]});
        let message: AllocationRequest = serde_json::from_value(message)?;
        self.grpc(&format!("{}/allocation.AllocationService/Allocate", self.allocator), &message)
    }

    pub(super) fn grpc(&self, url: &str, message: &impl prost::Message) -> Result<Call> {
        let length = u32::try_from(message.encoded_len())?.to_be_bytes();
        // The first byte says that it is not compressed.
        let body = [&[0][..], &length, &message.encode_to_vec()].concat();
        let request =
            Request::post(url).header(header::CONTENT_TYPE, "application/grpc").header(header::TE, "trailers");
        Ok(Call { transport: self.http2.clone(), request: request.body(body.into())?, check: Check::Grpc })
    }

    pub(super) fn get(&self, url: &str) -> Result<Call> {
        let request = Request::get(url).body(Full::default())?;
        Ok(Call { transport: self.http1.clone(), request, check: Check::Succeeded })
    }

    fn to_api(&self, method: Method, path: &str, content_type: &str, body: String, check: Check) -> Result<Call> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.api));
        let request =
            request.header(header::AUTHORIZATION, &self.authorization).header(header::CONTENT_TYPE, content_type);
        Ok(Call { transport: self.http1.clone(), request: request.body(body.into())?, check })
    }
}

fn transport(identity: Option<&Pair>, authority: &[u8], is_http2: bool) -> Result<Transport> {
    let mut config = tls::client_config(identity, tls::certificates_in(authority))?;
    config.alpn_protocols.extend(is_http2.then(|| b"h2".to_vec()));
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    Ok(legacy::Client::builder(TokioExecutor::new()).http2_only(is_http2).build(HttpsConnector::from((tcp, config))))
}

/// A request that can be sent many times.
#[derive(Clone)]
pub(super) struct Call {
    transport: Transport,
    request: Request<Full<Bytes>>,
    check: Check,
}

#[derive(Clone, Copy)]
enum Check {
    Succeeded,
    Allocated,
    Grpc,
}

impl Call {
    pub(super) async fn send(&self) -> Result<Bytes> {
        let (head, body) = self.transport.request(self.request.clone()).await?.into_parts();
        let body = body.collect().await?;
        if let Check::Grpc = self.check {
            // A refusal has no trailers, and its status is among the headers.
            let fields = body.trailers().unwrap_or(&head.headers);
            ensure!(fields.get("grpc-status").is_some_and(|status| status == "0"), "a call failed: {fields:?}");
        }
        let body = body.to_bytes();
        let is_granted = match self.check {
            Check::Allocated => str::from_utf8(&body)?.contains(r#""state":"Allocated""#),
            Check::Succeeded | Check::Grpc => true,
        };
        ensure!(head.status.is_success() && is_granted, "{}: {}", head.status, String::from_utf8_lossy(&body));
        Ok(body)
    }

    pub(super) async fn time(&self) -> Result<Duration> {
        let began = Instant::now();
        self.send().await?;
        Ok(began.elapsed())
    }
}

/// Each client takes the next call as soon as it has its answer.
pub(super) async fn burst(calls: &[Call], clients: usize) -> Result<Timing> {
    let began = Instant::now();
    let times = stream::iter(calls).map(Call::time).buffer_unordered(clients.max(1)).try_collect().await?;
    Ok(Timing::of(times, began.elapsed()))
}
