//! A database that cannot be trusted stops the start, and nothing in its folder changes.

use std::{collections::BTreeMap, ffi::OsString, fs};

use regatta_apiserver::{ApiServer, Storage};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::{
    storage::{config_maps, copy_of, execute, files},
    support::{named, names},
};

const DATABASE: &str = "state.db";
const LOG: &str = "state.db-wal";

type Harm = fn(&TempDir);

fn contents(folder: &TempDir) -> BTreeMap<OsString, Vec<u8>> {
    files(folder.path()).map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
}

fn edit(folder: &TempDir, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(folder.path().join(name)).unwrap();
    change(&mut bytes);
    fs::write(folder.path().join(name), bytes).unwrap();
}

fn remove(folder: &TempDir, name: &str) {
    fs::remove_file(folder.path().join(name)).unwrap();
}

/// Leaves valid JSON, in pages that are as well formed as before.
fn misspell(bytes: &mut [u8], word: &str) {
    let at = bytes.windows(word.len()).position(|window| window == word.as_bytes()).unwrap();
    bytes[at] ^= 1;
}

async fn open(folder: &TempDir) -> Result<ApiServer, String> {
    let before = contents(folder);
    ApiServer::builder().data_dir(folder.path()).start().await.map_err(|error| {
        assert!(contents(folder) == before, "a file changed: {error}");
        assert!(error.to_string().contains(DATABASE), "{error}");
        error.to_string()
    })
}

/// One folder as a stop leaves it, and one as a later crash does, with further commits in its log.
async fn stopped_and_crashed() -> (TempDir, TempDir) {
    let folder = tempdir().unwrap();
    let server = open(&folder).await.unwrap();
    config_maps(&server).create(json!({"metadata": {"name": "a"}, "data": {"map": "harbour"}})).await;
    server.shutdown().await;

    let continued = copy_of(&folder);
    let server = open(&continued).await.unwrap();
    for name in ["b", "c", "d"] {
        config_maps(&server).create(json!({"metadata": {"name": name}, "data": {"map": "lagoon"}})).await;
    }
    (folder, copy_of(&continued))
}

async fn assert_refused(folder: &TempDir, cases: &[(Harm, &str)]) {
    for (number, (harm, expected)) in cases.iter().enumerate() {
        let folder = copy_of(folder);
        harm(&folder);
        let error = open(&folder).await.expect_err(&format!("case {number}"));
        assert!(error.contains(expected), "case {number}: {error}");
    }
}

#[tokio::test]
async fn a_newer_foreign_or_damaged_file_is_refused_by_name() {
    let (stopped, _) = stopped_and_crashed().await;
    let cases: [(Harm, &str); _] = [
        (|folder| execute(folder, "PRAGMA user_version = 3"), "newer release"),
        (|folder| edit(folder, DATABASE, |bytes| bytes.fill(7)), "not a database"),
        (|folder| edit(folder, DATABASE, Vec::clear), "it is empty"),
        (|folder| edit(folder, DATABASE, |bytes| bytes.truncate(1)), "too short"),
        (|folder| edit(folder, DATABASE, |bytes| bytes.truncate(bytes.len() - 4096)), "is damaged"),
        (|folder| edit(folder, DATABASE, |bytes| misspell(bytes, "harbour")), "configmaps default/a does not match"),
        (|folder| execute(folder, "UPDATE objects SET name = 'z' WHERE name = 'a'"), "does not match its checksum"),
        (|folder| execute(folder, "DELETE FROM objects WHERE name = 'a'"), "objects are missing"),
        (|folder| execute(folder, "UPDATE head SET line = replace(line, '0', '1')"), "its head"),
        (|folder| execute(folder, "DROP TABLE head"), "is damaged"),
        (|folder| remove(folder, DATABASE), "is missing"),
        (
            |folder| {
                remove(folder, DATABASE);
                execute(folder, "CREATE TABLE recipes (name TEXT); PRAGMA user_version = 1");
            },
            "another program's",
        ),
        (
            |folder| {
                Storage::new(folder.path()).back_up(&folder.path().join("backup")).unwrap();
                fs::rename(folder.path().join("backup"), folder.path().join(DATABASE)).unwrap();
            },
            "a backup, which has to be restored",
        ),
    ];
    assert_refused(&stopped, &cases).await;
}

#[tokio::test]
async fn commits_that_were_lost_with_the_log_are_missed_and_a_sound_log_is_kept() {
    let (_, crashed) = stopped_and_crashed().await;
    let cases: [(Harm, &str); _] = [
        (|folder| remove(folder, LOG), "was committed"),
        (|folder| edit(folder, LOG, Vec::clear), "was committed"),
        (|folder| edit(folder, LOG, |bytes| bytes[0] ^= 1), "was committed"),
        (|folder| edit(folder, LOG, |bytes| _ = bytes.pop()), "was committed"),
        (|folder| edit(folder, LOG, |bytes| misspell(bytes, "lagoon")), "was committed"),
        (|folder| edit(folder, DATABASE, Vec::clear), "it is empty"),
        (|folder| remove(folder, DATABASE), "only its `-wal` file is left"),
    ];
    assert_refused(&crashed, &cases).await;
}

#[tokio::test]
async fn an_old_copy_or_anothers_database_is_refused_until_the_witness_is_deleted() {
    let ((old, current), (another, _)) = (stopped_and_crashed().await, stopped_and_crashed().await);
    for (source, expected) in [(old, "an old copy"), (another, "not the one that was last used")] {
        let folder = copy_of(&current);
        remove(&folder, LOG);
        fs::copy(source.path().join(DATABASE), folder.path().join(DATABASE)).unwrap();

        let error = open(&folder).await.unwrap_err();
        assert!(error.contains(expected) && error.ends_with("witness"), "{error}");

        remove(&folder, "witness");
        assert_eq!(names(&config_maps(&open(&folder).await.unwrap()).get("").await.ok()), ["a"]);
    }
}

#[tokio::test]
async fn what_a_crash_or_a_power_cut_leaves_is_no_damage() {
    let (stopped, crashed) = stopped_and_crashed().await;
    let earlier = fs::read(stopped.path().join("witness")).unwrap();
    let mishaps: [&dyn Fn(&TempDir); _] = [
        &|folder| edit(folder, LOG, |bytes| bytes.extend([7; 5000])),
        &|folder| edit(folder, "state.db-shm", |bytes| bytes.fill(7)),
        &|folder| edit(folder, "witness", Vec::clear),
        &|folder| edit(folder, "witness", |bytes| bytes[20] ^= 1),
        &|folder| edit(folder, "witness", |bytes| bytes.clone_from(&earlier)),
    ];
    for mishap in mishaps {
        let folder = copy_of(&crashed);
        mishap(&folder);
        assert_eq!(names(&config_maps(&open(&folder).await.unwrap()).get("").await.ok()), ["a", "b", "c", "d"]);
    }
}

#[tokio::test]
async fn a_flipped_bit_anywhere_is_either_refused_or_harmless() {
    let (_, crashed) = stopped_and_crashed().await;
    let objects = async |server: &ApiServer| -> Value { config_maps(server).get("").await.ok()["items"].take() };
    let server = open(&crashed).await.unwrap();
    let sound = objects(&server).await;
    server.shutdown().await;
    // Most of so small a file is unused, and zero.
    let bytes = fs::read(crashed.path().join(DATABASE)).unwrap();
    let used: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (folder, at, bit) = (copy_of(&crashed), used[random.usize(..used.len())], random.u8(..8));
        edit(&folder, DATABASE, |bytes| bytes[at] ^= 1 << bit);
        if let Ok(server) = open(&folder).await {
            assert_eq!(objects(&server).await, sound, "bit {bit} of byte {at}");
            assert_eq!(config_maps(&server).post("", named("e")).await.code, 201, "bit {bit} of byte {at}");
        }
    }
}
