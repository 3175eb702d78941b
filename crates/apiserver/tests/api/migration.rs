//! From format 1 to format 2, by a rule that the embedding program gives.

use std::{fs, path::Path};

use regatta_apiserver::{ApiServer, StartError, Storage};
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::{
    storage::{config_maps, copy_of, execute, start},
    support::{named, version},
};

/// A second pass would show.
fn rename_map(object: &mut Value) {
    if let Some(Value::String(map)) = object.pointer_mut("/data/map") {
        map.push_str("-2");
    }
}

fn storage(folder: &TempDir) -> Storage {
    Storage::new(folder.path()).migration(rename_map)
}

async fn migrate(folder: &TempDir) -> Result<ApiServer, StartError> {
    ApiServer::builder().storage(storage(folder)).start().await
}

fn format_of(file: &Path) -> i64 {
    Connection::open(file).unwrap().pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

/// With the ConfigMaps `a` and `b`, which the rule changes, and `plain`.
async fn of_format_1() -> TempDir {
    let folder = tempdir().unwrap();
    let server = start(&folder).await.unwrap();
    for name in ["a", "b"] {
        config_maps(&server).create(json!({"metadata": {"name": name}, "data": {"map": "reef"}})).await;
    }
    config_maps(&server).create(named("plain")).await;
    server.shutdown().await;
    folder
}

async fn maps_of(server: ApiServer) -> [Value; 3] {
    let maps = config_maps(&server);
    let found = [maps.get("/a").await.ok(), maps.get("/b").await.ok(), maps.get("/plain").await.ok()];
    server.shutdown().await;
    found
}

#[tokio::test]
async fn only_a_server_with_the_rule_changes_the_format_and_it_does_so_once() {
    let folder = of_format_1().await;
    let database = storage(&folder).database();
    let [old, _, plain] = maps_of(start(&folder).await.unwrap()).await;
    assert_eq!(format_of(&database), 1);

    let migrated = maps_of(migrate(&folder).await.unwrap()).await;

    assert_eq!(format_of(&database), 2);
    assert_eq!(migrated[0]["data"]["map"], "reef-2");
    assert!(version(&migrated[0]) > version(&old));
    assert_eq!(migrated[2], plain);
    assert_eq!(maps_of(migrate(&folder).await.unwrap()).await, migrated);
    assert_eq!(maps_of(start(&folder).await.unwrap()).await, migrated);
}

#[tokio::test]
async fn a_migration_that_fails_halfway_changes_nothing() {
    let folder = of_format_1().await;
    let before = maps_of(start(&folder).await.unwrap()).await;
    execute(
        &folder,
        "CREATE TRIGGER no BEFORE UPDATE ON objects WHEN new.name = 'b' BEGIN SELECT RAISE(FAIL, 'no'); END",
    );

    migrate(&folder).await.unwrap_err();

    assert_eq!(format_of(&storage(&folder).database()), 1);
    assert_eq!(maps_of(start(&folder).await.unwrap()).await, before);
}

#[tokio::test]
async fn the_versions_of_a_migration_do_not_hide_an_old_copy() {
    let folder = of_format_1().await;
    let old = copy_of(&folder);
    let server = start(&folder).await.unwrap();
    config_maps(&server).create(named("later")).await;
    server.shutdown().await;
    fs::copy(folder.path().join("witness"), old.path().join("witness")).unwrap();

    assert!(matches!(migrate(&old).await, Err(StartError::StaleDatabase { .. })));
}

#[tokio::test]
async fn a_backup_keeps_its_format_so_its_objects_are_migrated_once() {
    let folder = of_format_1().await;
    for format in [1, 2] {
        let restored = tempdir().unwrap();
        let backup = restored.path().join("backup");
        storage(&folder).back_up(&backup).unwrap();
        assert_eq!(format_of(&backup), format);

        storage(&restored).restore(&backup, |_| true).unwrap();

        assert_eq!(maps_of(migrate(&restored).await.unwrap()).await[0]["data"]["map"], "reef-2");
        migrate(&folder).await.unwrap().shutdown().await;
    }
}
