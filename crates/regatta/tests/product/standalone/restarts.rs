use std::{fs, process::Command};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, allocation::AllocationState, keys};
use regatta_apiserver::wait::until;
use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::script;
use crate::{
    daemon::{BINARY, Daemon},
    world::{assert_answers, tell},
};

#[tokio::test]
async fn a_stop_ends_the_games_and_their_children_and_the_next_start_refills_the_fleet() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let before =
        world.ready_fleet("arena", 2, script(&format!("sleep 600 & exec '{BINARY}' demo-game"), json!({}))).await;

    assert!(daemon.stop(Signal::INT).await.success());
    assert_eq!(daemon.supervisors(), []);
    assert_eq!(daemon.descendants(), []);

    let world = daemon.start(&[]).await;
    let first_answer = world.request(json!({})).await;
    assert!(before.iter().all(|dead| dead.name_any() != first_answer.game_server_name));
    for dead in before {
        world.gone::<GameServer>(&dead.name_any()).await;
    }
    let allocated = usize::from(first_answer.state == AllocationState::Allocated);
    world.settles("arena", 2 - allocated, allocated).await;
}

#[tokio::test]
async fn a_retry_after_a_crash_gets_the_server_that_its_id_took() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;
    let request = json!({"metadata": {"annotations": {keys::REQUEST_ID: "match-7"}}});
    let first = world.request(request.clone()).await;

    daemon.stop(Signal::KILL).await;
    let world = daemon.start(&[]).await;

    assert_eq!(world.request(request).await, first);
    world.settles("arena", 1, 1).await;
}

#[tokio::test]
async fn a_second_ctrl_c_does_not_wait_for_stubborn_games() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let mut spec = script("trap '' TERM; echo up; sleep 600", json!({}));
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 600.into();
    world.create::<GameServer>("stubborn", spec).await;
    until("the game is up", async || world.logs("stubborn", "game").await == "up\n").await;

    daemon.signal(Signal::INT);
    daemon.printed("Stopping the games").await;

    assert!(daemon.stop(Signal::INT).await.success());
    assert_eq!(daemon.descendants(), []);
}

#[tokio::test]
async fn matches_outlive_the_daemon_and_the_next_one_adopts_them() {
    for (flags, signal) in
        [(&["--keep-games"][..], Signal::INT), (&[], Signal::TERM), (&[], Signal::HUP), (&[], Signal::KILL)]
    {
        let (mut daemon, world) = Daemon::started(flags).await;
        world.ready_fleet("arena", 3, world.demo_spec(json!({}))).await;
        let playing = world.allocate("arena").await;
        let crashing = world.allocate("arena").await;
        let servers = world.settles("arena", 1, 2).await;
        let spare = servers.iter().find(|server| server.state() == GameServerState::Ready).unwrap();
        tell(spare, "RESERVE 0").await;

        daemon.stop(signal).await;
        assert_answers(&playing).await;
        tell(&crashing, "CRASH").await;
        tell(spare, "ALLOCATE").await;
        // On another port, too.
        let world = daemon.start(&[]).await;

        assert!(world.event::<GameServer>(&crashing.name_any(), "Unhealthy").await.contains("exited with code 1"));
        world.reaches(&spare.name_any(), GameServerState::Allocated).await;
        tell(spare, "READY").await;
        world.settles("arena", 2, 1).await;
        assert_answers(&playing).await;
        tell(&playing, "EXIT").await;
        world.settles("arena", 3, 0).await;
    }
}

#[tokio::test]
async fn a_daemon_on_a_copy_of_the_data_folder_ends_no_match_of_the_original() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let playing = world.allocate("arena").await;
    daemon.stop(Signal::TERM).await;
    let mut copy = Daemon::new();
    assert!(Command::new("cp").arg("-a").args([daemon.path("data"), copy.path("data")]).status().unwrap().success());

    copy.start(&[]).await.gone::<GameServer>(&playing.name_any()).await;

    assert_answers(&playing).await;
    let world = daemon.start(&[]).await;
    assert_eq!(world.get::<GameServer>(&playing.name_any()).await.state(), GameServerState::Allocated);
}

#[tokio::test]
async fn a_pod_whose_deletion_ends_while_it_is_adopted_leaves_no_folder() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let mut spec = script("trap '' TERM; echo up; until [ -e done ]; do sleep 0.1; done", json!({}));
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 600.into();
    world.create::<GameServer>("slow", spec).await;
    until("the game is up", async || world.logs("slow", "game").await == "up\n").await;
    world.api::<GameServer>().delete("slow", &Default::default()).await.unwrap();
    until("its Pod is going", async || world.get::<Pod>("slow").await.metadata.deletion_timestamp.is_some()).await;
    daemon.stop(Signal::KILL).await;
    fs::write(daemon.path("done"), "").unwrap();
    until("nothing runs", async || daemon.descendants().is_empty()).await;

    daemon.start(&[]).await;

    until("its folder is gone", async || fs::read_dir(daemon.path("data/node/pods")).unwrap().count() == 0).await;
}

#[tokio::test]
async fn after_a_reboot_no_dead_server_is_handed_out() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let before = world.ready_fleet("arena", 3, world.demo_spec(json!({}))).await;
    daemon.stop(Signal::KILL).await;
    for pid in daemon.supervisors().into_iter().chain(daemon.descendants()) {
        // A child may have gone with its parent.
        _ = kill_process(pid, Signal::KILL);
    }
    until("nothing runs", async || daemon.descendants().is_empty()).await;
    // A power cut can also leave a report empty, or not there at all.
    let reports: Vec<_> = fs::read_dir(daemon.path("data/node/pods"))
        .unwrap()
        .map(|pod| pod.unwrap().path().join("report.json"))
        .collect();
    fs::write(&reports[0], "").unwrap();
    fs::remove_file(&reports[1]).unwrap();

    let world = daemon.start(&[]).await;

    let first_answer = world.request(json!({})).await;
    for dead in before {
        assert_ne!(dead.name_any(), first_answer.game_server_name);
        world.gone::<GameServer>(&dead.name_any()).await;
    }
}
