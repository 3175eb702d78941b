use std::{fs, path::Path, process::Command};

use kube::ResourceExt;
use regatta_api::{Fleet, GameServer};
use rustix::process::Signal;
use serde_json::json;

use super::command::failure_of;
use crate::{
    daemon::{BINARY, Daemon},
    terminal::Terminal,
    world::assert_answers,
};

fn regatta(verb: &str, file: &Path, daemon: &Daemon) -> Command {
    let mut command = Command::new(BINARY);
    command.arg(verb).arg(file).arg("--data-dir").arg(daemon.path("data"));
    command
}

fn output_of(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn a_restore_to_another_folder_hands_out_no_old_server_and_leaves_the_matches_alone() {
    let (mut first, world) = Daemon::started(&[]).await;
    let old = world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await.remove(0);
    world.dev_server("by-hand", json!({"kind": "dev"})).await;
    let file = first.path("backup");
    output_of(regatta("backup", &file, &first));
    assert!(failure_of(regatta("backup", &file, &first)).contains("already exists"));
    let playing = world.allocate("arena").await;
    let fleet: Fleet = world.get("arena").await;
    first.stop(Signal::KILL).await;

    let mut second = Daemon::new();
    assert!(output_of(regatta("restore", &file, &second)).ends_with("anew:\n  GameServer default/by-hand\n"));
    let world = second.start(&[]).await;

    let new = world.settles("arena", 1, 0).await.remove(0);
    assert_ne!(new.name_any(), old.name_any());
    assert_eq!(world.list::<GameServer>().await.len(), 1);
    let restored: Fleet = world.get("arena").await;
    assert_eq!((restored.uid(), restored.spec), (fleet.uid(), fleet.spec));
    assert_answers(&playing).await;
}

#[tokio::test]
async fn a_restore_in_place_waits_for_the_games_to_end_and_keeps_the_credentials() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let file = daemon.path("backup");
    let kubeconfig = daemon.kubeconfig();
    let token = || fs::read_to_string(&kubeconfig).unwrap().split_once("token:").unwrap().1.to_owned();
    let old_token = token();
    output_of(regatta("backup", &file, &daemon));
    let playing = world.allocate("arena").await;

    assert!(failure_of(regatta("restore", &file, &daemon)).contains("another `regatta up`"));
    daemon.stop(Signal::KILL).await;
    assert!(failure_of(regatta("restore", &file, &daemon)).contains("games still run"));
    assert_answers(&playing).await;
    Terminal::new().ok(&format!("down --now --data-dir {}", daemon.path("data").display())).await;
    for name in ["state.db", "state.db-wal"] {
        assert!(failure_of(regatta("restore", &file, &daemon)).contains(&format!("{name}: it already exists")));
        fs::rename(daemon.path("data/api").join(name), daemon.path(name)).unwrap();
    }
    output_of(regatta("restore", &file, &daemon));

    let world = daemon.start(&[]).await;
    assert_ne!(world.settles("arena", 1, 0).await[0].name_any(), playing.name_any());
    assert_eq!(token(), old_token);
}
