use std::{net::TcpListener, process::Command};

use regatta_api::GameServer;
use rustix::process::Signal;
use serde_json::json;

use crate::daemon::Daemon;

pub(super) fn failure_of(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn the_demo_shows_an_allocation_and_a_real_reply_and_leaves_no_match_to_wait_for() {
    let (mut daemon, world) = Daemon::started(&["--demo"]).await;

    let reply = daemon.printed("the game replied").await;

    let played = reply.strip_suffix(" heard: hello").unwrap().rsplit(' ').next().unwrap();
    daemon.printed(&format!("Allocated {played} at")).await;
    assert!(daemon.printed("export KUBECONFIG=").await.ends_with("data/kubeconfig"));
    world.gone::<GameServer>(played).await;
    world.settles("demo", 3, 0).await;
    assert!(daemon.stop(Signal::INT).await.success());
    assert_eq!(daemon.descendants(), []);
}

#[tokio::test]
async fn a_second_daemon_on_one_folder_is_refused_and_disturbs_nothing() {
    let (daemon, world) = Daemon::started(&[]).await;
    let message = failure_of(daemon.command(&[]));
    assert!(message.contains("another `regatta up`") && message.contains("--data-dir"), "{message}");
    world.ready_server("still-works", world.demo_spec(json!({}))).await;
}

#[test]
fn a_port_in_use_is_named_with_its_flag() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let message = failure_of(Daemon::new().command(&["--api-port", &port]));
    assert!(message.contains(&port) && message.contains("in use") && message.contains("--api-port"), "{message}");
}

#[tokio::test]
async fn the_public_address_reaches_players_and_does_not_move_the_api() {
    let (daemon, world) = Daemon::started(&["--address", "192.0.2.7"]).await;
    let server: GameServer = world.ready_server("solo", world.demo_spec(json!({}))).await;
    assert_eq!(server.status.unwrap().address, "192.0.2.7");
    assert!(daemon.printed("Regatta is up").await.contains("https://127.0.0.1:"));
}

#[tokio::test]
async fn one_answer_names_the_faults_of_both_the_schema_and_the_rules() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let spec = world
        .demo_spec(json!({"health": {"failureThreshold": -1}, "ports": [{"protocol": "SCTP"}, {"name": "no-number"}]}));
    let refusal =
        world.post::<GameServer>("", json!({"metadata": {"name": "Bad_Name"}, "spec": spec})).await.unwrap_err();
    let expected =
        ["metadata.name", "spec.health.failureThreshold", "spec.ports[0].protocol", "spec.ports[1].containerPort"];
    assert_eq!(crate::world::faulty_fields(&refusal), expected);
}
