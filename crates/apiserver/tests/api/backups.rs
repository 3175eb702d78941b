use std::{fs, os::unix::fs::PermissionsExt};

use regatta_apiserver::{StartError, Storage};
use serde_json::json;
use tempfile::tempdir;

use crate::{
    storage::{config_maps, execute, files, start},
    support::{named, names, version},
};

#[tokio::test]
async fn a_backup_under_writes_holds_one_moment_and_its_restore_reuses_no_version() {
    let (folder, backups) = (tempdir().unwrap(), tempdir().unwrap());
    let server = start(&folder).await.unwrap();
    let maps = config_maps(&server);
    let mut written = 0;
    for round in 0..5 {
        let (storage, file) = (Storage::new(folder.path()), backups.path().join(round.to_string()));
        let (acknowledged, to) = (written, file.clone());
        let backup = tokio::task::spawn_blocking(move || storage.back_up(&to));
        while !backup.is_finished() {
            maps.create(named(&format!("{written:06}"))).await;
            written += 1;
        }
        backup.await.unwrap().unwrap();
        let latest = maps.get("").await.ok();

        let elsewhere = tempdir().unwrap();
        Storage::new(elsewhere.path()).restore(&file, |_| true).unwrap();
        let restored = start(&elsewhere).await.unwrap();
        let found = config_maps(&restored).get("").await.ok();

        let count = names(&found).len();
        assert!(count >= acknowledged);
        assert_eq!(found["items"], json!(latest["items"].as_array().unwrap()[..count]));
        assert!(version(&config_maps(&restored).create(named("next")).await) > version(&latest));
        let mut from_before = config_maps(&restored).watch(&format!("resourceVersion={}", version(&latest))).await;
        assert_eq!(from_before.expect("ERROR").await["code"], 410);
    }
}

#[tokio::test]
async fn a_backup_is_private_replaces_nothing_and_leaves_no_part_behind() {
    let (folder, backups) = (tempdir().unwrap(), tempdir().unwrap());
    let (storage, file) = (Storage::new(folder.path()), backups.path().join("monday"));
    assert!(storage.back_up(&file).unwrap_err().to_string().contains("state.db"));
    start(&folder).await.unwrap().shutdown().await;

    assert_eq!(storage.back_up(&file).unwrap(), 2);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fs::write(&file, "precious").unwrap();
    assert!(storage.back_up(&file).unwrap_err().to_string().contains("monday: File exists"));
    execute(&folder, "UPDATE objects SET version = version + 1");
    assert!(matches!(storage.back_up(&backups.path().join("tuesday")), Err(StartError::DamagedDatabase { .. })));
    assert_eq!(Vec::from_iter(files(backups.path()).map(|file| fs::read(file.path()).unwrap())), [b"precious"]);
}

#[tokio::test]
async fn a_restore_needs_a_sound_backup_and_a_folder_with_no_database() {
    let folder = tempdir().unwrap();
    let (storage, file) = (Storage::new(folder.path()), folder.path().join("backup"));
    let server = start(&folder).await.unwrap();
    config_maps(&server).create(named("a")).await;
    storage.back_up(&file).unwrap();
    config_maps(&server).create(named("b")).await;
    let refusal = |from| storage.restore(from, |_| true).unwrap_err().to_string();

    assert!(refusal(&file).contains("in use"));
    server.shutdown().await;
    assert!(refusal(&file).contains("move it away"));
    let (aside, cut) = (folder.path().join("aside"), folder.path().join("cut"));
    fs::rename(storage.database(), &aside).unwrap();
    assert!(refusal(&aside).contains("not a backup"));
    fs::write(&cut, &fs::read(&file).unwrap()[..8192]).unwrap();
    assert!(refusal(&cut).contains("cut is damaged"));

    storage.restore(&file, |_| true).unwrap();
    assert_eq!(names(&config_maps(&start(&folder).await.unwrap()).get("").await.ok()), ["a"]);
}
