//! The SDK's stable calls, over REST and WebSocket.

use futures::StreamExt;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState};
use regatta_apiserver::wait::{eventually, until};
use serde_json::json;

use crate::{
    daemon::Daemon,
    game::{Game, conformance},
};

#[tokio::test]
async fn a_game_goes_through_its_life_over_rest() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let sdk = Game::of_new_server(&world, json!({"counters": {"rooms": {"capacity": 4}}})).await;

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
    let sdk = Game::of_new_server(&world, json!({})).await;
    for (request, body, expected) in [
        ("POST /health", "", (400, 3)),
        ("POST /ready", "{", (400, 3)),
        ("PUT /metadata/label", r#"{"key": "map", "value": "two words"}"#, (400, 3)),
        ("POST /ready", "[]", (400, 3)),
        ("POST /reserve", r#"{"seconds": "soon"}"#, (400, 3)),
        ("PATCH /v1beta1/counters/rooms", r#"{"countDiff": 1.5}"#, (400, 3)),
        ("PATCH /v1beta1/lists/players", r#"{"values": [1]}"#, (400, 3)),
        ("PATCH /v1beta1/lists/players", r#"{"size": 1}"#, (400, 3)),
        ("GET /v1beta1/lists/%FF", "", (400, 3)),
        ("GET /v1beta1/lists/players:addValue", "", (501, 12)),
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
    let sdk = Game::of_new_server(&world, json!({})).await;
    sdk.ok("POST /allocate", "").await;
    until("the SDK shows it", async || sdk.call("GET /gameserver", "").await.1["status"]["state"] == "Allocated").await;
    let dropped = (sdk.watch().await, sdk.watch().await);
    let mut watch = sdk.watch().await;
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
async fn a_websocket_shows_the_present_and_then_each_change_while_others_come_and_go() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let sdk = Game::of_new_server(&world, json!({})).await;
    sdk.ok("POST /allocate", "").await;
    until("the SDK shows it", async || sdk.state().await == "Allocated").await;
    let dropped = sdk.socket().await;
    let mut closed = sdk.socket().await;
    let mut kept = sdk.socket().await;
    assert_eq!(kept.next_server().await["status"]["state"], "Allocated");

    drop(dropped);
    closed.assert_answers_ping_and_goodbye().await;
    // Too long for a frame with a 16-bit length.
    let note = "x".repeat(70_000);
    world.patch::<GameServer>("solo", json!({"metadata": {"annotations": {"note": note}}})).await;

    while kept.next_server().await["object_meta"]["annotations"]["note"] != note {}
}

#[tokio::test]
async fn the_conformance_calls_pass_over_rest() {
    let (_daemon, world) = Daemon::started(&[]).await;
    conformance::over_rest(&Game::of_new_server(&world, conformance::spec()).await).await;
    world.gone::<GameServer>("solo").await;
}
