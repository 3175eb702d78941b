//! What the first release stored, every later one must open whole.

use std::{collections::BTreeMap, fs, path::PathBuf};

use regatta_api::{Fleet, GameServerState};
use regatta_apiserver::{ApiServer, Storage};
use serde_json::{Value, json};

use crate::daemon::Daemon;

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
