//! The test as a game: it makes the SDK's calls itself.

pub(crate) mod conformance;

use bytes::Bytes;
use futures::{AsyncBufReadExt, SinkExt, Stream, StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use regatta_api::GameServer;
use regatta_apiserver::wait::eventually;
use regatta_sidecar::proto::{alpha, beta};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_websockets::{ClientBuilder, Message, WebSocketStream};

use crate::{
    standalone::script,
    world::{World, merged},
};

type Channel = Client<HttpConnector, tonic::body::Body>;

pub(crate) struct Game {
    pub(crate) grpc_port: u16,
    pub(crate) rest_port: u16,
}

impl Game {
    /// A spec whose process only says where its SDK is.
    pub(crate) fn spec(changes: Value) -> Value {
        merged(script("echo $AGONES_SDK_GRPC_PORT $AGONES_SDK_HTTP_PORT; sleep 600", json!({})), changes)
    }

    pub(crate) async fn of_new_server(world: &World, changes: Value) -> Self {
        world.create::<GameServer>("solo", Self::spec(changes)).await;
        Self::of(world, "solo").await
    }

    pub(crate) async fn of(world: &World, server: &str) -> Self {
        eventually("the game has its SDK", async || {
            let output = world.logs(server, "game").await;
            let (grpc_port, rest_port) = output.trim().split_once(' ')?;
            Some(Self { grpc_port: grpc_port.parse().ok()?, rest_port: rest_port.parse().ok()? })
        })
        .await
    }

    pub(crate) fn alpha(&self) -> alpha::sdk_client::SdkClient<Channel> {
        alpha::sdk_client::SdkClient::with_origin(channel(), url("http", self.grpc_port, ""))
    }

    pub(crate) fn beta(&self) -> beta::sdk_client::SdkClient<Channel> {
        beta::sdk_client::SdkClient::with_origin(channel(), url("http", self.grpc_port, ""))
    }

    pub(crate) async fn call(&self, request: &str, body: &str) -> (u16, Value) {
        self.try_call(request, body).await.expect("the SDK server does not answer")
    }

    pub(crate) async fn try_call(&self, request: &str, body: &str) -> Option<(u16, Value)> {
        let (head, body) = self.send(request, body).await?.into_parts();
        Some((head.status.as_u16(), serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).unwrap()))
    }

    /// The reply to a call that must succeed.
    pub(crate) async fn ask(&self, request: &str, body: Value) -> Value {
        let (status, reply) = self.call(request, &body.to_string()).await;
        assert_eq!(status, 200, "{request}: {reply}");
        reply
    }

    pub(crate) async fn ok(&self, request: &str, body: &str) {
        assert_eq!(self.call(request, body).await, (200, json!({})), "{request}");
    }

    pub(crate) async fn server(&self) -> Value {
        self.ask("GET /gameserver", json!({})).await
    }

    pub(crate) async fn state(&self) -> Value {
        self.server().await["status"]["state"].take()
    }

    pub(crate) async fn watch(&self) -> impl Stream<Item = Value> + Unpin + use<> {
        let body = self.send("GET /watch/gameserver", "").await.unwrap().into_body().into_data_stream();
        body.map_err(std::io::Error::other).into_async_read().lines().map(|line| result(&line.unwrap()))
    }

    pub(crate) async fn socket(&self) -> Socket {
        let stream = TcpStream::connect(("127.0.0.1", self.rest_port)).await.unwrap();
        let client = ClientBuilder::from_uri(url("ws", self.rest_port, "/watch/gameserver"));
        Socket(client.connect_on(stream).await.unwrap().0)
    }

    async fn send(&self, request: &str, body: &str) -> Option<http::Response<Incoming>> {
        let (method, path) = request.split_once(' ').unwrap();
        let request = http::Request::builder().method(method).uri(url("http", self.rest_port, path));
        let client = Client::builder(TokioExecutor::new()).build_http();
        client.request(request.body(Full::<Bytes>::from(body.to_owned())).unwrap()).await.ok()
    }
}

pub(crate) struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    pub(crate) async fn next_server(&mut self) -> Value {
        result(self.next().await.as_text().unwrap())
    }

    pub(crate) async fn assert_answers_ping_and_goodbye(&mut self) {
        self.0.send(Message::ping("hello")).await.unwrap();
        while !self.next().await.is_pong() {}
        self.0.send(Message::close(None, "")).await.unwrap();
        while !self.next().await.is_close() {}
    }

    async fn next(&mut self) -> Message {
        self.0.next().await.unwrap().unwrap()
    }
}

fn channel() -> Channel {
    Client::builder(TokioExecutor::new()).http2_only(true).build_http()
}

fn url(scheme: &str, port: u16, path: &str) -> http::Uri {
    format!("{scheme}://127.0.0.1:{port}{path}").parse().unwrap()
}

fn result(line: &str) -> Value {
    serde_json::from_str::<Value>(line).unwrap()["result"].take()
}
