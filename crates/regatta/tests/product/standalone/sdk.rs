//! The SDK's REST routes. The test plays the game, whose process only says where its SDK is.

use bytes::Bytes;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState};
use serde_json::{Value, json};

use super::script;
use crate::{
    daemon::Daemon,
    world::{World, eventually, merged, until},
};

struct Rest(u16);

impl Rest {
    async fn of_new_server(world: &World, changes: Value) -> Self {
        world
            .create::<GameServer>("solo", merged(script("echo $AGONES_SDK_HTTP_PORT; sleep 600", json!({})), changes))
            .await;
        Self(eventually("the game has its SDK", async || world.logs("solo", "game").await.trim().parse().ok()).await)
    }

    async fn send(
        &self,
        request: &str,
        body: &str,
    ) -> http::Response<impl BodyExt<Data = Bytes, Error: std::error::Error + Send + Sync> + use<>> {
        let (method, path) = request.split_once(' ').unwrap();
        let request = http::Request::builder().method(method).uri(format!("http://127.0.0.1:{}{path}", self.0));
        let client = Client::builder(TokioExecutor::new()).build_http();
        client.request(request.body(Full::<Bytes>::from(body.to_owned())).unwrap()).await.unwrap()
    }

    async fn call(&self, request: &str, body: &str) -> (u16, Value) {
        let (head, body) = self.send(request, body).await.into_parts();
        (head.status.as_u16(), serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap())
    }

    async fn ok(&self, request: &str, body: &str) {
        assert_eq!(self.call(request, body).await, (200, json!({})), "{request}");
    }

    async fn watch(&self) -> impl futures::Stream<Item = Value> + Unpin + use<> {
        let body = self.send("GET /watch/gameserver", "").await.into_body().into_data_stream();
        let lines = Box::pin(body.map_err(|error| std::io::Error::other(error.to_string()))).into_async_read().lines();
        lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["result"].take())
    }
}

#[tokio::test]
async fn a_game_goes_through_its_life_over_rest() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let sdk = Rest::of_new_server(&world, json!({"counters": {"rooms": {"capacity": 4}}})).await;

    sdk.ok("POST /ready", "").await;
    sdk.ok("POST /health", "{} {}").await;
    let ready = world.reaches("solo", GameServerState::Ready).await;
    let seen = eventually("the SDK shows it", async || {
        Some(sdk.call("GET /gameserver", "").await.1).filter(|seen| seen["status"]["state"] == "Ready")
    })
    .await;
    assert_eq!(
        seen["object_meta"]["creation_timestamp"],
        ready.creation_timestamp().unwrap().0.as_second().to_string()
    );
    assert_eq!(seen["object_meta"]["deletion_timestamp"], "0");
    assert_eq!(
        seen["spec"]["health"],
        json!({"disabled": true, "period_seconds": 0, "failure_threshold": 0, "initial_delay_seconds": 0})
    );
    assert_eq!(seen["status"]["ports"], json!(ready.status.unwrap().ports));
    assert_eq!(seen["status"]["counters"], json!({"rooms": {"count": "0", "capacity": "4"}}));

    sdk.ok("PUT /metadata/annotation", r#"{"key": "note", "value": "any text", "extra": 1}"#).await;
    sdk.ok("POST /reserve", r#"{"seconds": "600"}"#).await;
    assert_eq!(world.reaches("solo", GameServerState::Reserved).await.annotations()["agones.dev/sdk-note"], "any text");
    sdk.ok("POST /allocate", "{}").await;
    assert_eq!(world.reaches("solo", GameServerState::Allocated).await.status.unwrap().reserved_until, None);
    sdk.ok("POST /shutdown", "{}").await;
    world.gone::<GameServer>("solo").await;
}

#[tokio::test]
async fn bad_calls_get_agones_status_codes() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let sdk = Rest::of_new_server(&world, json!({})).await;
    for (request, body, expected) in [
        ("POST /health", "", (400, 3)),
        ("POST /ready", "{", (400, 3)),
        ("PUT /metadata/label", r#"{"key": "map", "value": "two words"}"#, (400, 3)),
        ("GET /ready", "", (501, 12)),
        ("GET /nowhere", "", (404, 5)),
    ] {
        let (status, error) = sdk.call(request, body).await;
        assert_eq!((status, error["code"].as_i64().unwrap()), expected, "{request}: {error}");
    }
}

#[tokio::test]
async fn a_watch_starts_with_the_present_and_never_shows_a_later_write_first() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let sdk = Rest::of_new_server(&world, json!({})).await;
    sdk.ok("POST /allocate", "").await;
    until("the SDK shows it", async || sdk.call("GET /gameserver", "").await.1["status"]["state"] == "Allocated").await;
    let (dropped, mut watch) = ((sdk.watch().await, sdk.watch().await), sdk.watch().await);
    assert_eq!(watch.next().await.unwrap()["status"]["state"], "Allocated");
    drop(dropped);

    for round in 1..=20 {
        for key in ["a", "b"] {
            sdk.ok("PUT /metadata/label", &json!({"key": key, "value": round.to_string()}).to_string()).await;
        }
    }

    let mut b = 0;
    while b < 20 {
        let labels = watch.next().await.unwrap()["object_meta"]["labels"].take();
        let value =
            |key: &str| labels[format!("agones.dev/sdk-{key}")].as_str().map_or(0, |value| value.parse().unwrap());
        b = value("b");
        assert!(value("a") >= b, "{labels}");
    }
}

#[tokio::test]
async fn a_write_that_the_api_refuses_takes_no_other_with_it() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let sdk = Rest::of_new_server(&world, json!({})).await;
    // Each fits alone, but all three do not.
    for key in ["a", "b", "c"] {
        sdk.ok("PUT /metadata/annotation", &json!({"key": key, "value": "x".repeat(100_000)}).to_string()).await;
    }
    sdk.ok("POST /ready", "").await;

    let server = world.reaches("solo", GameServerState::Ready).await;
    assert_eq!(
        ["a", "b", "c"].map(|key| server.annotations().contains_key(&format!("agones.dev/sdk-{key}"))),
        [true, true, false]
    );
}

#[tokio::test]
async fn a_write_waits_out_a_stale_token_and_lands_with_the_new_one() {
    let (daemon, world) = Daemon::started(&[]).await;
    let sdk = Rest::of_new_server(&world, json!({})).await;
    sdk.call("GET /gameserver", "").await;
    let token = daemon.path(&format!("data/node/pods/{}/token", world.get::<Pod>("solo").await.uid().unwrap()));
    let valid = std::fs::read(&token).unwrap();

    std::fs::write(&token, "expired").unwrap();
    sdk.ok("POST /ready", "").await;
    until("the API has refused it", async || world.logs("solo", "agones-gameserver-sidecar").await.contains("401"))
        .await;
    std::fs::write(&token, valid).unwrap();

    world.reaches("solo", GameServerState::Ready).await;
}
