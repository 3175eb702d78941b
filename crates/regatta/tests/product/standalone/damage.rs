use std::{fs, path::Path};

use rustix::process::Signal;
use serde_json::json;

use super::command::failure_of;
use crate::{daemon::Daemon, world::assert_answers};

fn copy_files(from: &Path, to: &Path) {
    // It may not exist.
    _ = fs::remove_dir_all(to);
    fs::create_dir(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

#[tokio::test]
async fn no_loss_of_the_database_ends_a_match_and_the_right_one_takes_it_up_again() {
    let (mut daemon, _) = Daemon::started(&[]).await;
    let api = daemon.path("data/api");
    let witness = daemon.path("data/witness");
    let old = daemon.path("old");
    let right = daemon.path("right");
    daemon.stop(Signal::TERM).await;
    copy_files(&api, &old);
    let world = daemon.start(&[]).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let playing = world.allocate("arena").await;
    daemon.stop(Signal::KILL).await;
    copy_files(&api, &right);

    let cases: [(&dyn Fn(), &str); _] = [
        (&|| fs::write(api.join("state.db"), "").unwrap(), "it is empty"),
        (&|| fs::remove_file(api.join("state.db-wal")).unwrap(), "was committed"),
        (&|| copy_files(&old, &api), "an old copy"),
        (&|| fs::remove_dir_all(&api).unwrap(), "its games still run"),
        (&|| fs::remove_dir_all(&api).and_then(|()| fs::remove_file(&witness)).unwrap(), "its games still run"),
    ];
    for (harm, expected) in cases {
        harm();
        let message = failure_of(daemon.command(&[]));
        assert!(message.contains("state.db") && message.contains(expected), "{message}");
        assert!(message.contains(". Games that run go on running"), "{message}");
        assert_answers(&playing).await;
        copy_files(&right, &api);
    }

    daemon.start(&[]).await.settles("arena", 0, 1).await;
    assert_answers(&playing).await;
}
