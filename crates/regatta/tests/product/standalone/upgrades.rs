//! What the first release stored, every later one must open whole.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::PathBuf};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use regatta_apiserver::{ApiServer, Storage};
use serde_json::{Value, json};

use crate::{
    daemon::{BINARY, Daemon},
    terminal::Terminal,
};

const TEMPLATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/format-1-templates");

fn sample(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/samples/format-1", name].iter().collect()
}

fn read(name: &str) -> Value {
    serde_json::from_slice(&fs::read(sample(name)).unwrap()).unwrap()
}

fn with_the_sample_folder() -> Daemon {
    let daemon = Daemon::new();
    fs::create_dir_all(daemon.path("data/api")).unwrap();
    for name in ["data/api/state.db", "data/api/state.db-wal", "data/witness"] {
        fs::copy(sample(name), daemon.path(name)).unwrap();
    }
    daemon
}

/// With no controllers, which would move the objects on.
async fn assert_serves_every_object(storage: Storage) {
    let server = ApiServer::builder().storage(storage).start().await.unwrap();
    let objects: BTreeMap<String, Value> = serde_json::from_value(read("objects.json")).unwrap();
    assert!(objects.len() > 10);
    for (path, object) in objects {
        let request = http::Request::get(&path).body(Vec::new()).unwrap();
        assert_eq!(server.client().request::<Value>(request).await.unwrap(), object, "{path}");
    }
}

#[tokio::test]
async fn a_folder_of_format_1_has_every_object_as_it_was() {
    let daemon = with_the_sample_folder();
    assert_serves_every_object(Storage::new(daemon.path("data/api")).head_file(daemon.path("data/witness"))).await;
}

#[tokio::test]
async fn a_backup_of_format_1_has_every_object_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::new(folder.path());
    storage.restore(&sample("backup"), |_| true).unwrap();
    assert_serves_every_object(storage).await;
}

#[tokio::test]
async fn a_folder_of_format_1_keeps_its_allocation_and_its_fleets_do_not_roll() {
    let mut daemon = with_the_sample_folder();
    let world = daemon.start(&[]).await;

    let allocation = read("allocation.json");
    let retried = world.request(allocation["spec"].clone()).await;
    assert_eq!(retried.game_server_name, allocation["status"]["gameServerName"]);
    assert_eq!(retried.counters["players"].count, 1);
    world.reaches(&retried.game_server_name, GameServerState::Allocated).await;

    // The games are lost, as after a reboot, and the same sets replace them.
    world.patch::<Fleet>("arena", json!({"spec": {"replicas": 2}})).await;
    let mut servers = world.settles("arena", 2, 0).await;
    servers.extend(world.settles("lobby", 1, 1).await);
    let objects = read("objects.json");
    for server in servers {
        let set = &server.metadata.owner_references.unwrap()[0].name;
        assert!(objects.get(format!("/apis/agones.dev/v1/namespaces/default/gameserversets/{set}")).is_some(), "{set}");
    }
}

#[tokio::test]
async fn templates_of_format_1_go_on_as_they_ran_until_they_are_enforced() {
    let mut daemon = Daemon::new();
    let mut old_sets = Vec::new();
    let note_set = |object: &Value| {
        old_sets.extend((object["kind"] == "GameServerSet").then(|| object["metadata"]["name"].clone()));
        true
    };
    Storage::new(daemon.path("data/api")).restore(format!("{TEMPLATES}/backup").as_ref(), note_set).unwrap();
    symlink(BINARY, daemon.path("regatta")).unwrap();
    let world = daemon.start(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");

    let lobby = world.get::<GameServer>("lobby").await;
    assert_eq!(json!(lobby.spec.template)["metadata"]["annotations"], json!({keys::IGNORED_FIELDS: "game.resources"}));
    assert_eq!(world.get::<Pod>("relay").await.annotations()[keys::LOCAL_IMAGES], "localhost:1/studio/relay:1");

    // The games are lost, as after a reboot, so the new release has to start them.
    let servers = world.settles("arena", 2, 0).await;
    assert!(world.logs(&servers[0].name_any(), "game").await.starts_with("[]\n"));
    let applied = terminal.run(&format!("apply -f {TEMPLATES}/arena.yaml")).await;
    applied.assert(0, &["fleet/arena unchanged", "game.volumeMounts", "rollout enforce arena"]);
    terminal
        .run("run --name duel --image localhost:1/studio/duel:1 -- ./regatta demo-game")
        .await
        .assert(0, &["unchanged"]);
    assert!(world.list::<GameServerSet>().await.iter().all(|set| old_sets.contains(&set.name_any().into())));
    terminal
        .run("doctor arena")
        .await
        .assert(0, &["not in localhost:1/studio/arena:2", "volumeMounts", "rollout enforce arena"]);

    terminal.run("rollout undo arena").await.assert(0, &["arena:1"]);
    terminal.ok("rollout status arena").await;

    // The label was all that the manifest had beside the annotations.
    let manifest = fs::read_to_string(format!("{TEMPLATES}/arena.yaml")).unwrap();
    terminal.write(
        "local.yaml",
        manifest.replace("localhost:1/studio/arena:2", "local").replace("labels:\n            tier: gold", ""),
    );
    terminal.ok("apply -f local.yaml").await;
    terminal.ok("rollout status arena").await;

    terminal.run("rollout enforce arena").await.assert(0, &["configured"]);
    terminal.run("rollout status arena").await.assert(3, &["is degraded"]);
}
