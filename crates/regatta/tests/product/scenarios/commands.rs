use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerState, allocation::AllocationState, keys};
use regatta_apiserver::wait::eventually;
use serde_json::{Value, json};

use super::world_with_terminal;
use crate::{
    cluster,
    daemon::BINARY,
    terminal::Terminal,
    world::{World, assert_answers, tell},
};

fn write_fleet(terminal: &Terminal, world: &World, replicas: usize, extra_arguments: &[&str]) {
    let mut spec = world.demo_spec(json!({"counters": {"players": {"capacity": 8}}}));
    let arguments = spec["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap();
    arguments.extend(extra_arguments.iter().map(|word| json!(word)));
    let spec = json!({"replicas": replicas, "template": {"spec": spec}});
    let fleet = json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "metadata": {"name": "arena"}, "spec": spec});
    terminal.write("fleet.json", format!("{fleet:#}"));
}

fn columns(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[tokio::test]
async fn a_fleet_is_applied_allocated_scaled_and_deleted() {
    let (_guard, world, terminal) = world_with_terminal().await;
    write_fleet(&terminal, &world, 1, &[]);
    terminal.run("apply -f fleet.json").await.assert(0, &["Using context", &world.namespace, "fleet/arena created"]);
    assert_eq!(terminal.ok("apply -f fleet.json").await, "fleet/arena unchanged\n");
    terminal.ok("rollout status fleet/arena").await;
    let mut watch = terminal.start("get gs -w");
    watch.printed(&["Ready"]).await;

    let address = terminal.ok("allocate --wait arena --request-id match-1").await;

    let server = world.settles("arena", 0, 1).await.remove(0);
    let name = server.name_any();
    let status = server.status.clone().unwrap();
    assert_eq!(address, format!("{}:{}\n", status.address, status.ports[0].port));
    let line = watch.printed(&["Allocated"]).await;
    assert_eq!(columns(&line)[..5], [&name, "Allocated", address.trim(), "players=0/8", "arena"]);
    let again: Value = serde_json::from_str(&terminal.ok("allocate arena --request-id match-1 -o json").await).unwrap();
    assert_eq!(again["status"]["gameServerName"], name);
    terminal.run("allocate arena --wait 1ms").await.assert(3, &["no Ready server", "regatta doctor arena"]);
    terminal.run("doctor").await.assert(3, &["all are in use", "regatta scale arena"]);

    let mut log = terminal.start(&format!("logs -f {name}"));
    let first_line = log.printed(&[""]).await;
    assert_eq!(world.logs(&name, "game").await.lines().next(), Some(&*first_line));
    terminal.run("logs arena").await.assert(0, &[&format!("[{name}] {first_line}")]);

    assert_eq!(terminal.ok("scale arena --replicas 2").await, "fleet/arena scaled from 1 to 2\n");
    world.settles("arena", 1, 1).await;
    assert_eq!(columns(&terminal.ok("get flt --no-headers").await)[..5], ["arena", "2", "2", "1", "1"]);
    terminal.write("saved.yaml", terminal.ok("get fleet/arena -o yaml").await);
    assert_eq!(terminal.ok("apply -f saved.yaml").await, "fleet/arena unchanged\n");

    terminal.run("delete -f fleet.json --now").await.assert(0, &["fleet/arena deleted", "1 server in use"]);
    watch.printed(&[&name, "deleted"]).await;
    terminal.run("delete fleet arena").await.assert(1, &["no Fleet"]);
    terminal.ok("delete fleet arena --ignore-not-found").await;
}

#[tokio::test]
async fn delete_closes_a_fleet_and_waits_for_its_match_unless_an_apply_calls_that_off() {
    let (_guard, world, terminal) = world_with_terminal().await;
    write_fleet(&terminal, &world, 2, &[]);
    terminal.ok("apply -f fleet.json").await;
    world.settles("arena", 2, 0).await;
    let playing = world.allocate("arena").await;
    world.settles("arena", 1, 1).await;
    let join = json!({"selectors": [{"gameServerState": "Allocated"}, {}]});

    let mut delete = terminal.start("delete -f fleet.json");
    delete.printed(&["closed to allocation", "1 server in use"]).await;
    world.settles("arena", 0, 1).await;
    assert_eq!(world.request(join.clone()).await.state, AllocationState::UnAllocated);
    terminal.run("get fleets").await.assert(0, &["Draining"]);
    terminal.run("doctor arena").await.assert(3, &["closed to allocation", "--now"]);

    let refused = json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "metadata": {"name": "arena"}, "spec": {"replicas": "x"}});
    terminal.write("refused.json", refused.to_string());
    terminal.run("apply -f refused.json").await.assert(1, &["replicas"]);
    assert!(world.get::<Fleet>("arena").await.annotations().contains_key(keys::DELETE_WHEN_DRAINED));

    terminal.run("apply -f fleet.json").await.assert(0, &["called off", "configured"]);
    assert_eq!(delete.ended().await, 1);
    world.settles("arena", 1, 1).await;
    assert_eq!(world.request(join).await.game_server_name, playing.name_any());

    terminal.run("delete fleet arena --wait=false").await.assert(0, &["will be deleted"]);
    world.settles("arena", 0, 1).await;
    assert_answers(&playing).await;
    tell(&playing, "READY").await;
    world.gone::<Fleet>("arena").await;
    assert_eq!(world.list::<GameServer>().await, []);
}

#[tokio::test]
async fn a_paused_fleet_whose_deletion_is_called_off_comes_back_on_its_current_build() {
    let (_guard, world, terminal) = world_with_terminal().await;
    let apply_build = async |build: &str| {
        let template = json!({"metadata": {"labels": {"build": build}}, "spec": world.demo_spec(json!({}))});
        let spec = json!({"replicas": 2, "template": template});
        let fleet =
            json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "metadata": {"name": "arena"}, "spec": spec});
        terminal.write("fleet.json", fleet.to_string());
        terminal.ok("apply -f fleet.json").await;
    };
    apply_build("1").await;
    world.settles("arena", 2, 0).await;
    world.allocate("arena").await;
    apply_build("2").await;
    terminal.ok("rollout status arena").await;
    terminal.ok("rollout pause arena").await;
    terminal.ok("delete fleet arena --wait=false").await;
    world.settles("arena", 0, 1).await;

    apply_build("2").await;

    world.settles("arena", 1, 1).await;
    assert_eq!(world.allocate("arena").await.labels()["build"], "2");
}

#[tokio::test]
async fn delete_waits_for_a_servers_match_and_refuses_what_would_take_it_along() {
    let (_guard, world, terminal) = world_with_terminal().await;
    let server = world.ready_server("solo", world.demo_spec(json!({}))).await;
    tell(&server, "ALLOCATE").await;
    world.reaches("solo", GameServerState::Allocated).await;
    for (kind, name) in [("Pod", "solo"), ("Namespace", &world.namespace)] {
        terminal.write("other.json", json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}).to_string());
        terminal.run("delete -f other.json").await.assert(1, &["could end matches", "--now"]);
    }
    terminal
        .write("gone.json", json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "gone"}}).to_string());
    terminal.run("delete --now -f gone.json").await.assert(1, &[r#"no Namespace "gone" in"#]);

    let mut delete = terminal.start("delete server solo");
    delete.printed(&["closed to allocation"]).await;
    assert_answers(&server).await;
    tell(&server, "EXIT").await;

    assert_eq!(delete.ended().await, 0);
    assert_eq!(world.list::<GameServer>().await, []);
}

#[tokio::test]
async fn a_broken_build_is_explained_and_undone_while_a_match_plays_on() {
    let (_guard, world, terminal) = world_with_terminal().await;
    write_fleet(&terminal, &world, 2, &[]);
    terminal.ok("apply -f fleet.json").await;
    terminal.ok("rollout status arena").await;
    terminal.run("rollout undo arena").await.assert(1, &["no earlier build"]);
    let playing = world.allocate("arena").await;

    terminal.ok("rollout pause arena").await;
    write_fleet(&terminal, &world, 2, &["--no-such-flag"]);
    terminal.run("apply -f fleet.json").await.assert(0, &["configured"]);
    terminal.run("rollout status arena").await.assert(3, &["paused", "regatta rollout resume arena"]);
    terminal.ok("rollout resume arena").await;

    terminal.run("rollout status arena").await.assert(3, &["degraded", "exited with code 2"]);
    terminal.run("doctor arena").await.assert(3, &["exited with code 2", "regatta rollout undo arena"]);
    let history = terminal.ok("rollout history arena").await;
    let rows: Vec<_> = history.lines().skip(1).map(|row| columns(row)[..2].join(" ")).collect();
    assert_eq!(rows, ["1 serving", "2 current,failed"]);
    terminal.run("rollout undo arena --to-revision 7").await.assert(1, &["no revision 7"]);

    terminal.run("rollout undo arena --to-revision 2").await.assert(1, &["regatta rollout restart arena"]);

    terminal.run("rollout undo arena").await.assert(0, &["revision 1"]);
    terminal.ok("rollout status arena").await;
    terminal.run("rollout undo arena").await.assert(1, &["every earlier build", "has failed", "--to-revision"]);
    terminal.run("doctor arena").await.assert(0, &["Nothing is wrong"]);
    assert_eq!(world.get::<GameServer>(&playing.name_any()).await.state(), GameServerState::Allocated);
}

#[tokio::test]
async fn a_canary_that_loses_its_matches_is_explained_and_tried_again() {
    let (_guard, world, terminal) = world_with_terminal().await;
    let play = async || {
        let answer = terminal.ok("allocate arena --wait -o json").await;
        let answer: Value = serde_json::from_str(&answer).unwrap();
        world.get::<GameServer>(answer["status"]["gameServerName"].as_str().unwrap()).await
    };
    write_fleet(&terminal, &world, 2, &[]);
    terminal.ok("apply -f fleet.json").await;
    terminal.ok("rollout status arena").await;
    tell(&play().await, "EXIT").await;
    terminal.run("rollout canary arena --share 100").await.assert(2, &["1 to 99"]);
    terminal.run("rollout canary arena --share 50").await.assert(0, &["no rollout now", "next at 50%"]);

    write_fleet(&terminal, &world, 2, &["--crash-in-match=1h"]);
    terminal.ok("apply -f fleet.json --change-cause 'new netcode'").await;
    let waited = terminal.run("rollout status arena").await;
    waited.assert(0, &["stay Ready", "holds at its canary", "Revision 2 gets 50%"]);
    terminal.run("get fleets").await.assert(0, &["Canary:50%"]);
    terminal.run("rollout promote arena").await.assert(0, &["promoted"]);
    terminal.run("rollout status arena").await.assert(0, &["rolled out"]);

    let mut crashed = Vec::new();
    for _ in 0..3 {
        let server = play().await;
        tell(&server, "CRASH").await;
        world.gone::<GameServer>(&server.name_any()).await;
        crashed.push(server.name_any());
    }
    world.condition::<Fleet>("arena", "Progressing", "FallenBack").await;
    terminal.run("rollout status arena").await.assert(3, &["go to revision 1", "lost 3 of 3"]);
    terminal.run("get fleets").await.assert(0, &["FallenBack"]);
    let first_crash = format!("regatta logs {}", crashed[0]);
    terminal.run("doctor").await.assert(3, &["lost 3 of 3", &first_crash, "undo arena", "restart arena"]);
    let history = terminal.ok("rollout history arena").await;
    let rows: Vec<_> = history.lines().skip(1).map(columns).map(|row| [row[1], row[3], row[4]]).collect();
    assert_eq!(rows, [["serving", "1", "0"], ["current,failed", "3", "3"]]);
    let details = terminal.run("rollout history arena --revision 2").await;
    details.assert(0, &["new netcode", "lost 3 of 3", "game.args: ", "--crash-in-match=1h"]);

    terminal.ok("rollout restart arena").await;
    world.condition::<Fleet>("arena", "Progressing", "AwaitingTrust").await;
    terminal.run("rollout undo arena --to-revision 2").await.assert(0, &["That build failed", "lost 3 of 3"]);
}

#[tokio::test]
async fn a_changed_config_map_is_reported_and_a_restart_outlasts_the_next_apply() {
    let (_guard, world, terminal) = world_with_terminal().await;
    let write = |map: &str, build: &str| {
        let mut game = world.demo_container("game");
        game["envFrom"] = json!([{"configMapRef": {"name": "rules"}}]);
        let spec = world.demo_spec(json!({"template": {"spec": {"containers": [game]}}}));
        let spec = json!({"replicas": 1, "template": {"metadata": {"labels": {"build": build}}, "spec": spec}});
        let rules =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rules"}, "data": {"MAP": map}});
        let fleet =
            json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "metadata": {"name": "arena"}, "spec": spec});
        terminal.write("game.json", format!("{rules}\n{fleet}"));
    };
    let history_ends_with = async |revision: &str| {
        eventually("the history has the build", async || {
            let history = terminal.ok("rollout history arena").await;
            let row = columns(history.lines().last()?);
            (row[0] == revision).then(|| row[row.len() - 2..].join(" "))
        })
        .await
    };
    write("reef", "1");
    terminal.ok("apply -f game.json").await;
    terminal.ok("rollout status arena").await;

    write("dunes", "1");
    terminal.run("apply -f game.json").await.assert(0, &["old values of configmap/rules", "rollout restart arena"]);
    for revision in ["2", "3"] {
        terminal.ok("rollout restart arena --change-cause map").await;
        assert_eq!(history_ends_with(revision).await, "restart map");
    }
    assert_eq!(terminal.ok("apply -f game.json").await, "configmap/rules unchanged\nfleet/arena unchanged\n");

    write("lagoon", "2");
    let applied = terminal.run("apply -f game.json").await;
    assert!(applied.code == 0 && !applied.err.contains("old values"), "{applied:?}");
    assert_eq!(history_ends_with("4").await, "labels -");
}

#[tokio::test]
async fn a_game_with_no_sdk_is_ready_once_its_port_is_bound() {
    let (_guard, world, terminal) = world_with_terminal().await;
    // `ping` echoes packets, and knows nothing of the SDK.
    let program = match cluster::is_named() {
        true => {
            terminal.run(&format!("run -- {BINARY} ping")).await.assert(1, &["is a cluster", "--image"]);
            format!("--image {} -- /regatta", world.demo_container("game")["image"])
        }
        false => format!("-- {BINARY}"),
    };

    terminal.ok(&format!("run --name echo --replicas 1 --no-sdk {program} ping --port $(PORT)")).await;

    assert_eq!(tell(&world.allocate("echo").await, "hello").await, "hello");
    let template = world.get::<Fleet>("echo").await.spec.template;
    assert_eq!(json!(template)["metadata"]["annotations"][keys::READY_WHEN_BOUND], "true");
}

#[tokio::test]
async fn mistakes_are_named_with_the_nearest_match_or_the_line() {
    let (_guard, world, terminal) = world_with_terminal().await;
    write_fleet(&terminal, &world, 0, &[]);
    terminal.ok("apply -f fleet.json").await;

    for command in ["allocate", "doctor", "get fleet", "delete flt", "logs fleet", "rollout undo", "scale --replicas 1"]
    {
        let ran = terminal.run(&format!("{command} arnea")).await;
        ran.assert(1, &[r#"no Fleet "arnea""#, r#"did you mean "arena"?"#]);
    }
    let text = std::fs::read_to_string(terminal.home().join("fleet.json")).unwrap();
    for (right, wrong) in [(r#""replicas": 0"#, r#""replicas": -1"#), (r#""replicas": 0"#, r#""replcias": 0"#)] {
        let line = text.lines().position(|line| line.contains(right)).unwrap() + 1;
        terminal.write("bad.json", text.replace(right, wrong));
        terminal.run("apply -f bad.json").await.assert(1, &[&format!("bad.json:{line}: ")]);
    }
    terminal.run("scale arena").await.assert(2, &["--replicas"]);
}
