use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use futures::future::join_all;
use regatta_apiserver::{ApiServer, StartError, Storage};
use rusqlite::Connection;
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::support::{DEFINITIONS, Endpoint, connect, definition, named, names, owned, version, widget, with_widgets};

pub(crate) async fn start(folder: &TempDir) -> Result<ApiServer, StartError> {
    with_widgets().data_dir(folder.path()).start().await
}

pub(crate) fn config_maps(server: &ApiServer) -> Endpoint {
    Endpoint::core(&server.client(), "default", "configmaps")
}

pub(crate) fn execute(folder: &TempDir, sql: &str) {
    Connection::open(folder.path().join("state.db")).unwrap().execute_batch(sql).unwrap();
}

pub(crate) fn files(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).unwrap().map(Result::unwrap)
}

/// The folder of an idle server, as `kill -9` would leave it.
pub(crate) fn copy_of(folder: &TempDir) -> TempDir {
    let copy = tempdir().unwrap();
    for file in files(folder.path()) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    copy
}

#[tokio::test]
async fn objects_and_credentials_outlive_a_restart_and_definitions_are_not_rewritten() {
    let folder = tempdir().unwrap();
    let first = start(&folder).await.unwrap();
    let created = Endpoint::custom(&first.client(), "default", "widgets").create(widget("a")).await;
    let definitions = Endpoint::new(&first.client(), DEFINITIONS).get("").await.ok();
    let (kubeconfig, old_url) = (first.kubeconfig(), first.url());
    first.shutdown().await;

    let second = start(&folder).await.unwrap();
    let kubeconfig = kubeconfig.replace(&old_url, &second.url());
    assert_eq!(kubeconfig, second.kubeconfig());
    let client = connect(&kubeconfig).await;
    assert_eq!(Endpoint::custom(&client, "default", "widgets").get("/a").await.ok(), created);
    assert_eq!(Endpoint::new(&client, DEFINITIONS).get("").await.ok()["items"], definitions["items"]);
}

#[tokio::test]
async fn a_changed_definition_is_updated_at_the_next_start() {
    let folder = tempdir().unwrap();
    start(&folder).await.unwrap().shutdown().await;
    let mut changed = definition("Widget");
    changed.spec.versions[0].subresources = None;
    let server = ApiServer::builder().data_dir(folder.path()).crd(changed).start().await.unwrap();
    let widgets = Endpoint::custom(&server.client(), "default", "widgets");
    widgets.create(widget("a")).await;
    assert_eq!(widgets.get("/a/scale").await.code, 404);
}

#[tokio::test]
async fn a_crash_loses_only_events_and_no_version_is_used_twice() {
    let folder = tempdir().unwrap();
    let first = start(&folder).await.unwrap();
    let maps = config_maps(&first);
    join_all((0..50).map(|n| maps.create(named(&n.to_string())))).await;
    let event = Endpoint::core(&first.client(), "default", "events").create(named("a")).await;
    let crashed = copy_of(&folder);

    let second = start(&crashed).await.unwrap();
    let maps = config_maps(&second);
    assert_eq!(names(&maps.get("").await.ok()).len(), 50);
    assert_eq!(Endpoint::core(&second.client(), "default", "events").get("/a").await.code, 404);
    assert!(version(&maps.create(named("b")).await) > version(&event));
    let mut from_before = maps.watch(&format!("resourceVersion={}", version(&event))).await;
    assert_eq!(from_before.expect("ERROR").await["code"], 410);
}

#[tokio::test]
async fn collection_resumes_after_a_restart() {
    let folder = tempdir().unwrap();
    let first = start(&folder).await.unwrap();
    let owner = config_maps(&first).create(named("owner")).await;
    config_maps(&first).create(owned("child", &[&owner])).await;
    first.shutdown().await;
    let (backup, restored) = (folder.path().join("backup"), tempdir().unwrap());
    Storage::new(folder.path()).back_up(&backup).unwrap();
    Storage::new(restored.path()).restore(&backup, |object| *object != owner).unwrap();

    let second = start(&restored).await.unwrap();
    config_maps(&second).until_gone("/child").await;
}

#[tokio::test]
async fn a_failed_commit_is_refused_and_shows_nowhere() {
    let folder = tempdir().unwrap();
    let server = start(&folder).await.unwrap();
    let maps = config_maps(&server);
    let kept = maps.create(named("a")).await;
    let mut watch = maps.watch(&format!("resourceVersion={}", version(&kept))).await;

    execute(&folder, "CREATE TRIGGER full BEFORE INSERT ON objects BEGIN SELECT RAISE(FAIL, 'disk full'); END");
    let refused = maps.patch("/a", json!({"data": {"lost": ""}})).await;
    assert!(refused.code == 500 && refused.message().contains("disk full"), "{refused:?}");
    assert_eq!(maps.get("/a").await.ok(), kept);

    execute(&folder, "DROP TRIGGER full");
    let next = maps.create(named("b")).await;
    assert_eq!(watch.expect("ADDED").await, next);
}

#[tokio::test]
async fn the_folder_is_private_and_serves_one_server_at_a_time() {
    let folder = tempdir().unwrap();
    let _first = start(&folder).await.unwrap();
    assert!(matches!(start(&folder).await, Err(StartError::DataDirInUse { .. })));
    for file in files(folder.path()) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }
}

#[tokio::test]
async fn a_write_whose_caller_leaves_happens_wholly_or_not_at_all() {
    let folder = tempdir().unwrap();
    let first = start(&folder).await.unwrap();
    let maps = config_maps(&first);
    for polls in 0..20 {
        let mut create = std::pin::pin!(maps.create(named(&polls.to_string())));
        for _ in 0..polls {
            if futures::poll!(&mut create).is_ready() {
                break;
            }
            tokio::task::yield_now().await;
        }
    }
    maps.create(named("last")).await;
    let seen = maps.get("").await.ok();
    first.shutdown().await;

    let second = start(&folder).await.unwrap();
    assert_eq!(config_maps(&second).get("").await.ok()["items"], seen["items"]);
}
