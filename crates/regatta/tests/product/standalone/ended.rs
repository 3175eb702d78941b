//! What is left of servers that have ended: their records, and their logs.

use std::fs;

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::DeleteParams};
use regatta_api::{Fleet, GameServer, GameServerRecord, GameServerState::Unhealthy, keys};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    script,
    tokens::{client_of, code},
};
use crate::{
    daemon::Daemon,
    terminal::Terminal,
    world::{World, merged, tell},
};

const CRASH: &str = "Error: the demo game was told to crash";

/// Waits until the server has a record, and its Pod's folder is gone.
async fn ended(daemon: &Daemon, world: &World, server: &GameServer) -> GameServerRecord {
    let is_its = |record: &GameServerRecord| server.uid().as_ref() == Some(&record.spec.server_uid);
    let record = eventually("it has a record", async || world.list().await.into_iter().find(is_its)).await;
    let has_folder = || {
        let mut folders = fs::read_dir(daemon.path("data/node/pods")).unwrap().flatten();
        folders.any(|pod| fs::read_to_string(pod.path().join("server-uid")).ok() == server.uid())
    };
    until("its folder is gone", async || !has_folder()).await;
    record
}

/// A server with no Fleet stays, with its Pod, until someone deletes it.
async fn ended_alone(daemon: &Daemon, world: &World, name: &str, spec: Value) -> GameServerRecord {
    let server = world.create::<GameServer>(name, spec).await;
    world.reaches(name, Unhealthy).await;
    until("its game has begun", async || !world.logs(name, "game").await.is_empty()).await;
    world.api::<GameServer>().delete(name, &DeleteParams::default()).await.unwrap();
    world.gone::<GameServer>(name).await;
    ended(daemon, world, &server).await
}

fn names(table: &str) -> Vec<&str> {
    table.lines().filter_map(|row| row.split(' ').next()).collect()
}

#[tokio::test]
async fn a_lost_match_is_listed_and_its_log_outlasts_a_killed_daemon() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    let game = merged(world.demo_container("game"), json!({"args": ["--crash-in-match", "100ms"]}));
    let spec = world.demo_spec(json!({"template": {"spec": {"containers": [game]}}}));
    let crashed = world.ready_fleet("arena", 1, spec).await.remove(0);
    world.ready_fleet("lobby", 1, world.demo_spec(json!({}))).await;
    // It may be gone before it could be read again.
    world.request(json!({"selectors": [{"matchLabels": {keys::FLEET: "arena"}}]})).await;
    let played = world.allocate("lobby").await;
    ended(&daemon, &world, &crashed).await;
    tell(&played, "EXIT").await;
    let record = ended(&daemon, &world, &played).await;
    let (crashed, played) = (crashed.name_any(), played.name_any());
    for name in [&crashed, &played] {
        world.gone::<GameServer>(name).await;
    }

    daemon.stop(Signal::KILL).await;
    let world = daemon.start(&[]).await;

    for (flags, expected) in [
        ("", vec![&crashed, &played]),
        ("--lost --crashed --since 1h --revision 1 --node local", vec![&crashed]),
        ("--reason normal", vec![&played]),
        ("-l agones.dev/fleet=lobby", vec![&played]),
        ("--fleet arena --reason Health", vec![]),
        (&played, vec![&played]),
    ] {
        assert_eq!(
            names(&terminal.ok(&format!("get servers --ended --no-headers {flags}")).await),
            expected,
            "{flags}"
        );
    }
    terminal.run("get servers --ended -A -o wide").await.assert(0, &["default ", " lost ", " played ", CRASH]);
    let json: Value = serde_json::from_str(&terminal.ok(&format!("get gs {crashed} --ended -o json")).await).unwrap();
    assert_eq!(json["spec"]["exitCode"], 1);
    terminal.run(&format!("get server {crashed}")).await.assert(1, &["(ExitCode)", "--ended"]);
    terminal.run("get servers --crashed").await.assert(2, &["--ended"]);

    terminal.run(&format!("logs -f {crashed}")).await.assert(0, &["listening on UDP port", CRASH, "(ExitCode)"]);
    let last = terminal.ok(&format!("logs {crashed} --tail 1 --timestamps")).await;
    assert!(last.lines().count() == 1 && last.contains("Z     at simulate"), "{last}");
    terminal.run(&format!("logs {crashed} -c agones-gameserver-sidecar")).await.assert(0, &["serving the SDK"]);
    terminal.run(&format!("logs {crashed} -c gmae")).await.assert(1, &[r#"no container "gmae", only game"#]);
    terminal.with_new_token("support", "--role view").await.ok(&format!("logs {played}")).await;

    let kept = format!("/api/v1/namespaces/default/pods/{played}/log?container=game&kept={}", record.name_any());
    let matchmaker = client_of(&terminal.with_new_token("lobby", "--role allocate").await).await;
    assert_eq!(code(&matchmaker, "GET", &kept).await, 403);
    assert_eq!(code(&world.client, "GET", &kept).await, 200);
    assert_eq!(code(&world.client, "GET", &kept.replacen(&played, &crashed, 1)).await, 404);

    let folder = daemon.path("data/node/logs").join(record.spec.pod_uid.as_ref().unwrap());
    assert!(folder.exists());
    terminal.ok(&format!("delete record {}", record.name_any())).await;
    until("the log has gone with its record", async || !folder.exists()).await;
    let ran = terminal.run(&format!("logs {played}")).await;
    ran.assert(1, &["expired"]);
    assert!(!ran.err.contains("did you mean"), "{ran:?}");
    terminal.run("logs arnea").await.assert(1, &[r#"did you mean the Fleet "arena"?"#]);

    world.patch::<Fleet>("arena", json!({"spec": {"replicas": 0}})).await;
    world.settles("arena", 0, 0).await;
    terminal.run("logs arena").await.assert(1, &[&format!("`regatta logs {crashed}` shows the latest crash")]);
}

#[tokio::test]
async fn each_way_to_end_leaves_a_log_that_games_cannot_see() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");

    let chatty = "head -c 6000000 /dev/zero | tr '\\0' x; echo; echo 'panic: no room'; exit 2";
    let first = ended_alone(&daemon, &world, "solo", script(chatty, json!({}))).await;
    assert!(first.spec.cause.ends_with("panic: no room"), "{}", first.spec.cause);

    // Its namesake hangs, and speaks once more when it is told to stop.
    let logs = daemon.path("data/node/logs");
    let hung = format!(
        r#"seen=$(exec 2>&1; cat {}/*/*.log | wc -c)
        trap 'echo last words; exit' TERM; echo "$seen"; sleep 600 & wait"#,
        logs.display()
    );
    let health = json!({"disabled": false, "initialDelaySeconds": 1, "periodSeconds": 1, "failureThreshold": 1});
    ended_alone(&daemon, &world, "solo", merged(script(&hung, json!({})), json!({"health": health}))).await;
    let log = terminal.ok("logs solo").await;
    assert!(log.contains("\n0\n") && log.ends_with("last words\n"), "{log}");
    assert_eq!(names(&terminal.ok("get server solo --ended --no-headers").await), ["solo", "solo"]);
    let whole = terminal.ok(&format!("logs record/{}", first.name_any())).await;
    assert_eq!(whole.matches('x').count(), 6_000_000);

    let server = world.ready_server("forced", world.demo_spec(json!({}))).await;
    world.api::<Pod>().delete("forced", &DeleteParams::default().grace_period(0)).await.unwrap();
    ended(&daemon, &world, &server).await;
    terminal.run("logs forced").await.assert(0, &["listening on UDP port"]);
}
