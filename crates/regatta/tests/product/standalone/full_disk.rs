//! A limit on the size of the daemon's files stands in for a full disk, since it takes no privilege.

use std::process::Command;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::WatchEvent};
use regatta_api::{GameServer, GameServerAllocation, GameServerState};
use regatta_apiserver::wait::until;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::json;

use crate::{
    daemon::Daemon,
    terminal::Terminal,
    world::{World, assert_answers, tell},
};

/// Enough for the daemon's output, and too little for a commit.
pub(super) const LITTLE: u64 = 8192;

pub(super) fn limit_files(daemon: &Daemon, bytes: Option<u64>) {
    prlimit(Some(daemon.pid()), Resource::Fsize, Rlimit { current: bytes, ..getrlimit(Resource::Fsize) }).unwrap();
}

pub(super) fn make_room(daemon: &Daemon) {
    limit_files(daemon, getrlimit(Resource::Fsize).current);
}

async fn assert_refuses_writes(world: &World) {
    let write = world.post::<ConfigMap>("", json!({"metadata": {"name": "refused"}})).await.unwrap_err();
    assert!(write.code == 507 && write.message.contains("the disk is full"), "{write:?}");
    let allocation = world.post::<GameServerAllocation>("", json!({})).await.unwrap_err();
    assert!(allocation.message.contains("the disk is full"), "{allocation:?}");
}

#[tokio::test]
async fn writes_are_refused_for_good_while_reads_go_on_and_all_resumes_with_room() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 3, world.demo_spec(json!({}))).await;
    let playing = world.allocate("arena").await;
    let ending = world.allocate("arena").await;
    world.settles("arena", 1, 2).await;
    let mut watch = world.api::<ConfigMap>().watch(&Default::default(), "0").await.unwrap().boxed();

    limit_files(&daemon, Some(LITTLE));
    assert_refuses_writes(&world).await;
    daemon.printed("the disk is full").await;
    world.settles("arena", 1, 2).await;
    tell(&ending, "EXIT").await;

    make_room(&daemon);
    world.gone::<GameServer>(&ending.name_any()).await;
    world.settles("arena", 2, 1).await;
    let taken = world.post::<ConfigMap>("", json!({"metadata": {"name": "taken"}})).await.unwrap();
    assert!(matches!(watch.try_next().await, Ok(Some(WatchEvent::Added(first))) if first == taken));

    limit_files(&daemon, Some(LITTLE));
    assert_refuses_writes(&world).await;
    daemon.stop(Signal::KILL).await;
    let world = daemon.start(&[]).await;
    assert_eq!(world.list::<ConfigMap>().await, [taken]);
    world.settles("arena", 2, 1).await;
    assert_answers(&playing).await;
}

#[tokio::test]
async fn doctor_and_status_name_a_full_disk_for_just_as_long_as_it_is_full() {
    let (daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    world.can_allocate(json!({})).await;
    let admin = Terminal::of(daemon.kubeconfig(), "default");
    let viewer = admin.with_new_token("support", "--role view").await;

    limit_files(&daemon, Some(LITTLE));
    assert_refuses_writes(&world).await;
    for (terminal, command) in [(&admin, "doctor"), (&viewer, "doctor arena"), (&viewer, "status")] {
        let ran = terminal.run(command).await;
        ran.assert(3, &["the disk is full", "data/api/state.db"]);
        assert!(!ran.out.contains("Nothing is wrong"), "{ran:#?}");
    }

    make_room(&daemon);
    admin.run("doctor").await.assert(0, &["Nothing is wrong"]);
}

#[tokio::test]
async fn a_start_on_a_full_disk_serves_reads_and_finishes_when_there_is_room() {
    for stop in [Signal::TERM, Signal::KILL] {
        let mut daemon = Daemon::new();
        let port = daemon.ports.end().to_string();
        let flags = ["--keep-games", "--api-port", &port];
        let world = daemon.start(&flags).await;
        world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;
        let playing = world.allocate("arena").await;
        let servers = world.settles("arena", 1, 1).await;
        let crashed = servers.iter().find(|server| server.state() == GameServerState::Ready).unwrap();
        daemon.stop(stop).await;
        tell(crashed, "CRASH").await;
        until("its supervisor is gone", async || daemon.supervisors().len() == 1).await;

        let up = daemon.command(&flags);
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!("ulimit -S -f {} && exec \"$@\"", LITTLE / 512), "sh"]);
        limited.arg(up.get_program()).args(up.get_args()).current_dir(daemon.path(""));
        daemon.spawn(limited);
        daemon.printed("the start waits for room").await;
        let world = daemon.connect().await;
        assert_eq!(world.get::<GameServer>(&playing.name_any()).await.state(), GameServerState::Allocated);
        assert_refuses_writes(&world).await;

        make_room(&daemon);
        daemon.printed("Regatta is up").await;
        let trial = world.post::<GameServerAllocation>("dryRun=All", json!({})).await.unwrap();
        assert_ne!(trial.status.unwrap().game_server_name, crashed.name_any());
        world.gone::<GameServer>(&crashed.name_any()).await;
        world.settles("arena", 1, 1).await;
        assert_answers(&playing).await;
    }
}

#[tokio::test]
async fn a_match_outlasts_a_log_that_cannot_grow() {
    let (daemon, world) = Daemon::started(&[]).await;
    let playing = world.ready_server("chatty", world.demo_spec(json!({}))).await;
    let no_growth = Rlimit { current: Some(1), ..getrlimit(Resource::Fsize) };
    prlimit(Some(daemon.supervisors()[0]), Resource::Fsize, no_growth).unwrap();

    // The game prints each message before it acts, and the supervisor serves its SDK.
    assert_answers(&playing).await;
    tell(&playing, "ALLOCATE").await;

    world.reaches("chatty", GameServerState::Allocated).await;
    assert_answers(&playing).await;
}
