use std::fs;

use futures::StreamExt;
use serde_json::json;
use tempfile::TempDir;

use super::LocalSdk;
use crate::game::conformance;

#[tokio::test]
async fn rest_and_the_websocket_pass_the_conformance_test() {
    let sdk = LocalSdk::start(&["--test", conformance::ALL_CALLS, "--sdk-name", "plain REST"], &[]);
    conformance::over_rest(&sdk.game().await).await;
    let (code, output) = sdk.stop().await;
    assert!(code == 0 && output.contains("plain REST passed the test"), "{output}");
}

#[tokio::test]
async fn the_test_names_calls_that_are_missing_unexpected_or_made_with_a_guessed_value() {
    let sdk = LocalSdk::start(&["--test=ready,health,setannotation"], &[]);
    let game = sdk.game().await;
    game.ok("POST /ready", "").await;
    game.ok("POST /allocate", "").await;
    game.ok("PUT /metadata/annotation", r#"{"key": "uid", "value": "1234"}"#).await;
    let (code, output) = sdk.stop().await;
    assert_eq!(code, 1);
    assert!(output.contains("health is missing, setannotation is missing, allocate was not expected"), "{output}");
}

#[tokio::test]
async fn the_built_in_server_changes_at_once_and_outlives_a_shutdown() {
    let sdk = LocalSdk::start(&["--local"], &[]);
    let game = sdk.game().await;
    let server = game.server().await;
    assert_eq!((&server["object_meta"]["name"], &server["object_meta"]["uid"]), (&json!("local"), &json!("1234")));
    assert_eq!(server["status"]["ports"], json!([{"name": "default", "port": 7777}]));

    for (call, state) in [("allocate", "Allocated"), ("shutdown", "Shutdown"), ("ready", "Ready")] {
        game.ok(&format!("POST /{call}"), "").await;
        assert_eq!(game.state().await, state);
    }
    let watch = game.watch().await;
    game.ok("POST /reserve", r#"{"seconds": 1}"#).await;
    let states: Vec<_> = watch.map(|mut server| server["status"]["state"].take()).take(3).collect().await;
    assert_eq!(states, ["Ready", "Reserved", "Ready"]);
    assert_eq!(sdk.stop().await.0, 0);
}

#[tokio::test]
async fn a_file_is_served_and_loaded_again_unless_it_is_broken() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("server.yaml");
    let draft = folder.path().join("draft");
    let yaml = "kind: GameServer\nmetadata:\n  name: mine\n  labels:\nstatus:\n  counters:\n    rooms: {count: 3}\n";
    fs::write(&file, yaml).unwrap();
    let sdk = LocalSdk::start(&["--local", "-f", file.to_str().unwrap()], &[]);
    let game = sdk.game().await;
    let mut watch = game.watch().await;
    assert_eq!(watch.next().await.unwrap()["object_meta"]["name"], "mine");

    fs::write(&file, "status: {state: Sleeping}").unwrap();
    sdk.printed("Sleeping").await;
    assert_eq!(game.ask("GET /v1beta1/counters/rooms", json!({})).await["count"], "3");

    // As an editor saves.
    fs::write(&draft, json!({"status": {"state": "Allocated"}}).to_string()).unwrap();
    fs::rename(&draft, &file).unwrap();
    assert_eq!(watch.next().await.unwrap()["status"]["state"], "Allocated");
}
