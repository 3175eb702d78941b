//! The commands that only look: `status`, `describe`, `events`, `diff` and `apply --dry-run`.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerSet};
use regatta_apiserver::wait::{eventually, until};
use serde_json::{Value, json};

use super::world_with_terminal;
use crate::{
    terminal::{Ran, Terminal},
    world::{World, tell},
};

fn write_game(terminal: &Terminal, world: &World, replicas: usize, cpu: &str, password: &str) {
    let mut game = world.demo_container("game");
    game["resources"] = json!({"requests": {"cpu": cpu}});
    let lists = json!({"maps": {"capacity": 4, "values": ["reef"]}});
    let spec = world.demo_spec(json!({"lists": lists, "template": {"spec": {"containers": [game]}}}));
    let spec = json!({"replicas": replicas, "template": {"spec": spec}});
    let fleet = json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "metadata": {"name": "arena"}, "spec": spec});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"login": password}});
    terminal.write("game.json", format!("{secret}\n{fleet}"));
}

/// Events and records are written a moment after what they tell of.
async fn prints(terminal: &Terminal, line: &str, parts: &[&str]) -> String {
    eventually(&format!("`{line}` prints {parts:?}"), async || {
        let Ran { code, out, .. } = terminal.run(line).await;
        (code == 0 && parts.iter().all(|part| out.contains(part))).then_some(out)
    })
    .await
}

#[tokio::test]
async fn a_change_is_previewed_and_a_crash_is_looked_into() {
    let (_guard, world, terminal) = world_with_terminal().await;
    write_game(&terminal, &world, 1, "1m", "first-password");
    terminal.run("apply --dry-run -f game.json").await.assert(0, &["fleet/arena created (dry run)"]);
    assert_eq!(world.list::<Fleet>().await, []);
    terminal.ok("apply -f game.json").await;
    let server = world.settles("arena", 1, 0).await.remove(0);
    let name = server.name_any();
    assert_eq!(terminal.ok("diff -f game.json").await, "");

    let secret = world.get::<Secret>("db").await;
    write_game(&terminal, &world, 1, "2m", "second-password");
    let ran = terminal.run("diff -f game.json").await;
    ran.assert(3, &["cpu: 2m", "login: (hidden) (new)", "# Fleet arena would roll", "in resources", "2 objects"]);
    // The second and the third are how the two begin in base64.
    assert!(["password", "Zmlyc3Qt", "c2Vjb25k"].iter().all(|part| !format!("{ran:?}").contains(part)), "{ran:#?}");
    assert_eq!(world.get::<Secret>("db").await, secret);
    write_game(&terminal, &world, 0, "0.001", "first-password");
    let foretold = ["secret/db unchanged", "fleet/arena configured (dry run)", "would not roll", "from 1 to 0"];
    terminal.run("apply --dry-run -f game.json").await.assert(0, &foretold);
    assert_eq!(world.get::<Fleet>("arena").await.metadata.generation, Some(1));
    write_game(&terminal, &world, 1, "0.001", "first-password");
    terminal.run("apply -f game.json").await.assert(0, &["fleet/arena configured"]);
    terminal.ok("rollout status arena").await;
    assert_eq!(world.list::<GameServerSet>().await.len(), 1);

    let status: Value = serde_json::from_str(&terminal.ok("status -o json").await).unwrap();
    assert_eq!(
        json!([status["state"], status["holds"]["fleets"], status["holds"]["servers"]]),
        json!(["Running", 1, {"Ready": 1}])
    );

    let mut watch = terminal.start("events arena --warnings -w");
    world.can_allocate(json!({})).await;
    world.allocate("arena").await;
    tell(&server, "ADD maps \u{1b}[2J").await;
    let port = server.status.as_ref().unwrap().ports[0].port.to_string();
    prints(&terminal, &format!("describe {name}"), &["Allocated", &port, r"reef, \u{1b}[2J", "Events:"]).await;

    // A request waits for under a minute, which a slow machine may outlast. So each look has a request of its own.
    let queue = async || world.get::<Fleet>("arena").await.status.unwrap().waiting_requests;
    for (line, code, parts) in [
        ("doctor arena", 3, ["The queue for a server holds 1 request", "No autoscaler"]),
        ("describe fleet arena", 0, ["0 Ready, 1 Allocated", "1 request"]),
    ] {
        let waiting = terminal.start("allocate arena --wait=50s");
        until("the Fleet counts the request", async || queue().await == 1).await;
        terminal.run(line).await.assert(code, &parts);
        drop(waiting);
        until("the queue is empty", async || queue().await == 0).await;
    }

    tell(&server, "CRASH").await;
    world.gone::<GameServer>(&name).await;
    until("a request gets the next server", async || terminal.run("allocate arena --wait=50s").await.code == 0).await;
    watch.printed(&["Warning", "Unhealthy", &name]).await;
    prints(&terminal, &format!("describe server {name}"), &["Ended (ExitCode)", "lost", "regatta logs"]).await;
    prints(&terminal, &format!("events {name}"), &["Allocated", "exited with code 1"]).await;
    prints(&terminal, "describe arena", &["Servers that failed", &name, "REVISION"]).await;

    world.autoscale("arena", json!({"type": "Buffer", "buffer": {"bufferSize": 1, "maxReplicas": 2}})).await;
    world.condition::<FleetAutoscaler>("arena", "AbleToScale", "PolicyApplied").await;
    prints(&terminal, "describe autoscaler/arena", &["bufferSize: 1", "AbleToScale", "from 1 to 2"]).await;
    prints(&terminal, "events fleet/arena", &["fleetautoscaler/arena", "gameserverset/arena-", &name]).await;
    for command in ["describe fleet", "events fleet"] {
        terminal.run(&format!("{command} arnea")).await.assert(1, &[r#"did you mean "arena"?"#]);
    }
}
