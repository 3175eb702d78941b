//! What a seeded run is too short to meet, or its checker too general to ask.

use std::fs;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerAllocation, GameServerState, allocation::AllocationState, keys};
use regatta_apiserver::wait::until;
use serde_json::json;

use super::{host::Host, machine::quote};
use crate::world::{assert_answers, tell};

#[tokio::test]
#[ignore = "needs root and libfaketime"]
async fn on_a_full_disk_an_allocation_is_refused_by_its_cause_and_takes_nothing() {
    let host = Host::started().await;
    let world = host.world();
    world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;
    let playing = world.allocate("arena").await;
    world.settles("arena", 1, 1).await;

    host.fill_disk().await;

    let refusal = world.post::<GameServerAllocation>("", json!({"spec": {}})).await.unwrap_err();
    assert!(refusal.message.contains("is full"), "{refusal:?}");
    assert_answers(&playing).await;
    host.machine.free_disk();
    world.allocate("arena").await;
    world.settles("arena", 0, 2).await;
}

#[tokio::test]
#[ignore = "needs root, libfaketime and strace"]
async fn a_seat_that_a_game_took_while_a_commit_stalled_goes_to_no_join() {
    let host = Host::started().await;
    let world = host.world();
    let playing = world.ready_server("solo", world.demo_spec(json!({"counters": {"seats": {"capacity": 2}}}))).await;
    tell(&playing, "ALLOCATE").await;
    let stall = "-e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_enter=6s:when=1";
    host.machine.run(&format!("strace -f {stall} -p {} &>/dev/null &", host.pid())).await;
    let threads = || fs::read_dir(host.machine.proc().join(format!("{}/task", host.pid()))).unwrap().flatten();
    let is_untraced = |status: String| status.contains("TracerPid:\t0");
    until("strace has every thread", async || {
        !threads().any(|thread| fs::read_to_string(thread.path().join("status")).is_ok_and(is_untraced))
    })
    .await;

    assert!(tell(&playing, "COUNT seats 1; COUNT seats 1").await.contains("heard"));

    let with_room = json!({"gameServerState": "Allocated", "counters": {"seats": {"minAvailable": 1}}});
    assert_eq!(world.request(json!({"selectors": [with_room]})).await.state, AllocationState::UnAllocated);
}

#[tokio::test]
#[ignore = "needs root and libfaketime"]
async fn what_games_do_on_a_full_disk_is_stored_once_there_is_room() {
    let host = Host::started().await;
    let world = host.world();
    let crashing = world.ready_server("crashing", world.demo_spec(json!({}))).await;
    let playing = world.ready_server("playing", world.demo_spec(json!({}))).await;
    let pod = world.get::<Pod>("crashing").await.uid().unwrap();
    let draft = host.machine.file(&format!("node/pods/{pod}/report.draft"));
    tell(&playing, "RESERVE 0").await;
    host.fill_disk().await;

    tell(&playing, "ALLOCATE").await;
    tell(&crashing, "CRASH").await;
    until("the supervisor has met the full disk", async || draft.exists()).await;
    host.machine.free_disk();

    world.reaches("playing", GameServerState::Allocated).await;
    let cause = world.event::<GameServer>("crashing", "Unhealthy").await;
    assert!(cause.contains("exited with code 1"), "{cause}");
}

#[tokio::test]
#[ignore = "needs root and libfaketime"]
async fn a_start_on_a_full_disk_waits_for_room_and_ends_no_match() {
    let host = Host::started().await;
    let world = host.world();
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let playing = world.allocate("arena").await;
    host.fill_disk().await;
    host.stop("KILL").await;
    host.machine.fill_disk().await;

    let operator = async {
        until("the daemon says why it waits", async || host.output().contains("the start waits for room")).await;
        assert_answers(&playing).await;
        host.machine.free_disk();
    };
    tokio::join!(host.start(), operator).0.unwrap();

    assert_eq!(world.settles("arena", 0, 1).await[0].name_any(), playing.name_any());
    assert_answers(&playing).await;
}

#[tokio::test]
#[ignore = "needs root and libfaketime"]
async fn an_id_outlasts_a_jump_of_the_clock_and_a_restart() {
    let host = Host::started().await;
    let world = host.world();
    world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;
    let request = json!({"metadata": {"annotations": {keys::REQUEST_ID: "match-7"}}});
    let first = world.request(request.clone()).await.game_server_name;

    for offset in [24 * 3600, 3600 - Timestamp::now().as_second(), 0] {
        host.machine.set_clock(offset);
        // Stale ids are dropped by the next write to their server.
        world.request(json!({"selectors": [{"gameServerState": "Allocated"}]})).await;
        host.stop("KILL").await;
        host.start().await.unwrap();
        world.request(json!({"selectors": [{"gameServerState": "Allocated"}]})).await;

        assert_eq!(world.request(request.clone()).await.game_server_name, first);
    }
}

#[tokio::test]
#[ignore = "needs root, libfaketime and openssl"]
async fn the_apis_certificate_holds_in_1970_and_in_a_hundred_years() {
    let host = Host::started().await;
    let clock = host.machine.clock_variables();
    let authority = quote(host.machine.disk.join("api/ca.crt"));
    let handshake = format!("openssl s_client -verify_return_error -CAfile {authority} 127.0.0.1:{}", host.api_port());

    for offset in [3600 - Timestamp::now().as_second(), 100 * 365 * 24 * 3600] {
        host.machine.set_clock(offset);
        let report = host.machine.run(&format!("{clock} {handshake} </dev/null")).await;
        assert!(report.contains("Verification: OK"), "{report}");
    }
}
