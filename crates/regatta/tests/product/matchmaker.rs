//! A client of the allocator service, over gRPC and REST.

use std::{fs, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use regatta_allocator_service::proto::{
    AllocationRequest, AllocationResponse, allocation_service_client::AllocationServiceClient,
};
use regatta_api::{GameServerAllocation, GameServerAllocationPolicy, keys};
use regatta_apiserver::wait::until;
use regatta_tls::{self as tls, Pair};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tonic::{Code, Status, body::Body};
use tower::{BoxError, util::BoxCloneService};

use crate::{
    daemon::Daemon,
    world::{World, merged},
};

pub(crate) type Channel = BoxCloneService<Request<Body>, Response<Incoming>, hyper::Error>;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// A certificate for 127.0.0.1 that is its own authority, and that rustls alone would refuse.
pub(crate) fn sha1_authority() -> Pair {
    Pair {
        certificate: include_bytes!("../certificates/sha1.crt").into(),
        key: include_bytes!("../certificates/sha1.key").into(),
    }
}

/// A request in the namespace `default`, with `fields` merged in.
pub(crate) fn request(fields: Value) -> AllocationRequest {
    serde_json::from_value(merged(json!({"namespace": "default"}), fields)).unwrap()
}

#[derive(Clone)]
pub(crate) struct Matchmaker {
    /// `IP:PORT`.
    pub(crate) address: String,
    /// The name that it expects in the server's certificate.
    pub(crate) server_name: String,
    /// `None` for plain text.
    pub(crate) server_ca: Option<Vec<u8>>,
    pub(crate) identity: Option<Pair>,
}

impl Matchmaker {
    /// With the address that the daemon prints, and the certificates in its data folder.
    pub(crate) async fn of(daemon: &Daemon) -> Self {
        let line = daemon.printed("The allocator service is at").await;
        let address = line.split_once("://").unwrap().1.split(' ').next().unwrap().into();
        let read = |name| fs::read(daemon.path(&format!("data/allocator/{name}"))).ok();
        let identity = read("client.crt").zip(read("client.key")).map(|(certificate, key)| Pair { certificate, key });
        Self { address, server_name: "127.0.0.1".into(), server_ca: read("ca.crt"), identity }
    }

    async fn connect(&self) -> Result<TokioIo<Box<dyn Stream>>, BoxError> {
        let stream = TcpStream::connect(&self.address).await?;
        let Some(server_ca) = &self.server_ca else { return Ok(TokioIo::new(Box::new(stream))) };
        let connector = tls::connector(self.identity.as_ref(), tls::certificates_in(server_ca))?;
        Ok(TokioIo::new(Box::new(connector.connect(self.server_name.clone().try_into()?, stream).await?)))
    }

    /// One connection, which is never made again.
    pub(crate) async fn channel(&self) -> Result<Channel, BoxError> {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), self.connect().await?).await?;
        tokio::spawn(connection);
        let address = self.address.clone();
        Ok(BoxCloneService::new(tower::service_fn(move |mut request: Request<Body>| {
            *request.uri_mut() = format!("https://{address}{}", request.uri().path()).parse().unwrap();
            sender.send_request(request)
        })))
    }

    pub(crate) async fn grpc(&self, request: AllocationRequest) -> Result<AllocationResponse, Status> {
        let mut client = AllocationServiceClient::new(self.channel().await.map_err(Status::from_error)?);
        Ok(client.allocate(request).await?.into_inner())
    }

    /// Waits for a server until its deadline has passed. The next server must then be free for others.
    pub(crate) async fn assert_leaving_takes_nothing(&self, world: &World) {
        let waiting = json!({"namespace": world.namespace, "metadata": {"annotations": {keys::WAIT: "50s"}}});
        let mut hurried = tonic::Request::new(request(waiting));
        hurried.set_timeout(Duration::from_secs(1));
        let mut client = AllocationServiceClient::new(self.channel().await.unwrap());
        assert_eq!(client.allocate(hurried).await.unwrap_err().code(), Code::DeadlineExceeded);

        world.dev_server("late", json!({})).await;
        assert_eq!(world.request(json!({})).await.game_server_name, "late");
    }

    /// Whether the service lets it in. It allocates nothing.
    pub(crate) async fn is_admitted(&self) -> bool {
        self.send("GET", "/", String::new()).await.is_ok()
    }

    pub(crate) async fn rest(&self, body: impl ToString) -> Response<Value> {
        self.send("POST", "/gameserverallocation", body.to_string()).await.unwrap()
    }

    /// Over HTTP/1.1.
    pub(crate) async fn send(&self, method: &str, path: &str, body: String) -> Result<Response<Value>, BoxError> {
        let (mut sender, connection) = http1::handshake(self.connect().await?).await?;
        tokio::spawn(connection);
        let request = Request::builder().method(method).uri(path).header("host", &self.address);
        let (head, body) = sender.send_request(request.body(Full::<Bytes>::from(body))?).await?.into_parts();
        Ok(Response::from_parts(head, serde_json::from_slice(&body.collect().await?.to_bytes())?))
    }
}

impl World {
    /// Makes a policy that leads to the service that `remote` calls, or else to this namespace.
    pub(crate) async fn policy(&self, name: &str, priority: i32, remote: Option<&Matchmaker>) {
        let mut connection = json!({"clusterName": name, "namespace": self.namespace});
        if let Some(Matchmaker { address, server_ca, identity, .. }) = remote.cloned() {
            let Pair { certificate, key } = identity.unwrap();
            let data = json!({"tls.crt": ByteString(certificate), "tls.key": ByteString(key)});
            self.post::<Secret>("", json!({"metadata": {"name": name}, "data": data})).await.unwrap();
            let access =
                json!({"allocationEndpoints": [address], "secretName": name, "serverCa": server_ca.map(ByteString)});
            connection = merged(connection, access);
        }
        self.policy_with(name, priority, connection).await;
    }

    pub(crate) async fn policy_with(&self, name: &str, priority: i32, connection: Value) {
        let spec = json!({"priority": priority, "weight": 1, "connectionInfo": connection});
        let policy = json!({"metadata": {"name": name, "labels": {"name": name}}, "spec": spec});
        self.post::<GameServerAllocationPolicy>("", policy).await.unwrap();
        let setting = json!({"enabled": true, "policySelector": {"matchLabels": {"name": name}}});
        let trial = json!({"spec": {"multiClusterSetting": setting}});
        until("the policy is in force", async || {
            self.post::<GameServerAllocation>("dryRun=All", trial.clone()).await.is_ok()
        })
        .await;
    }
}
