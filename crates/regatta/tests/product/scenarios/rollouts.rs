use std::{collections::BTreeSet, time::Duration};

use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, allocation::AllocationState, keys};
use regatta_apiserver::wait::{eventually, until};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    fleets::{build, has_rolled_to, play_match},
    world,
};
use crate::world::{World, assert_answers, merged};

fn names(servers: &[GameServer], test: impl Fn(&GameServer) -> bool) -> BTreeSet<String> {
    servers.iter().filter(|server| test(server)).map(ResourceExt::name_any).collect()
}

fn is_ready(server: &GameServer) -> bool {
    server.state() == GameServerState::Ready
}

/// The demo game exits with code 2 at a flag that it does not know.
fn crashing_spec(world: &World) -> Value {
    world.demo_spec_with_flag("--no-such-flag")
}

#[tokio::test]
async fn a_build_that_exits_at_once_costs_no_ready_server_and_is_undone() {
    let (_guard, world) = world().await;
    let good = names(&world.ready_fleet("arena", 4, world.demo_spec(json!({}))).await, is_ready);
    let template = world.get::<Fleet>("arena").await.spec.template;

    world.patch::<Fleet>("arena", json!({"spec": {"template": {"spec": crashing_spec(&world)}}})).await;

    let start = Instant::now();
    let mut made = BTreeSet::new();
    let watched = Duration::from_secs(15);
    until("the rollout has run for a while", async || {
        let servers = world.list::<GameServer>().await;
        assert_eq!(names(&servers, is_ready), good);
        made.extend(names(&servers, |server| !good.contains(&server.name_any())));
        start.elapsed() > watched
    })
    .await;
    assert!(made.len() <= 10, "{} servers in {watched:?}", made.len());
    assert!(world.condition::<Fleet>("arena", "Degraded", "CrashLoop").await.contains("exited with code 2"));
    world.condition::<Fleet>("arena", "Available", "EnoughServers").await;

    world.patch::<Fleet>("arena", json!({"metadata": {"annotations": {keys::UNDO: "previous"}}})).await;

    world.condition::<Fleet>("arena", "Progressing", "Complete").await;
    world.condition::<Fleet>("arena", "Degraded", "AsExpected").await;
    assert_eq!(names(&world.settles("arena", 4, 0).await, is_ready), good);
    let fleet = world.get::<Fleet>("arena").await;
    assert_eq!((fleet.annotations().get(keys::UNDO), &fleet.spec.template), (None, &template));
}

#[tokio::test]
async fn a_fleet_that_never_worked_names_the_exit_code_and_recovers_on_a_new_template() {
    let (_guard, world) = world().await;
    world.create::<Fleet>("arena", json!({"replicas": 1, "template": {"spec": crashing_spec(&world)}})).await;
    assert!(world.condition::<Fleet>("arena", "Degraded", "CrashLoop").await.contains("exited with code 2"));
    world.condition::<Fleet>("arena", "Available", "TooFewServers").await;

    world.patch::<Fleet>("arena", json!({"spec": {"template": {"spec": world.demo_spec(json!({}))}}})).await;

    world.settles("arena", 1, 0).await;
    world.condition::<Fleet>("arena", "Degraded", "AsExpected").await;
}

#[tokio::test]
async fn undo_reaches_a_template_whose_set_is_gone_and_names_a_revision_that_is_not_kept() {
    let (_guard, world) = world().await;
    let fleet = json!({"spec": {"replicas": 1, "template": {"spec": world.demo_spec(json!({}))}}});
    world.create::<Fleet>("arena", merged(fleet, build("1"))["spec"].take()).await;
    has_rolled_to(&world, "1", 1, 0).await;
    world.patch::<Fleet>("arena", build("2")).await;
    play_match(&world, "2").await;
    has_rolled_to(&world, "2", 1, 0).await;
    until("the old set is gone", async || world.list::<GameServerSet>().await.len() == 1).await;
    let undo = |to| json!({"metadata": {"annotations": {keys::UNDO: to}}});

    world.patch::<Fleet>("arena", undo("7")).await;
    assert!(world.event::<Fleet>("arena", "UndoFailed").await.contains("the history holds [1, 2]"));
    world.patch::<Fleet>("arena", undo("1")).await;

    has_rolled_to(&world, "1", 1, 0).await;
}

#[tokio::test]
async fn a_rollout_under_steady_allocation_ends_no_match_and_marks_the_overflow() {
    let (_guard, world) = world().await;
    world.ready_fleet("arena", 6, world.demo_spec(json!({}))).await;
    let mut matches = vec![world.allocate("arena").await];

    let overflow = json!({"spec": {"allocationOverflow": {"labels": {"outdated": "yes"}}}});
    world.patch::<Fleet>("arena", merged(build("2"), overflow)).await;
    play_match(&world, "2").await;
    // One match for each new server that the rollout makes, so that they are spread over its course.
    for step in 1..=4 {
        let has_advanced =
            async || names(&world.list().await, |server| server.labels().contains_key("build")).len() >= step.min(2);
        until("the rollout has advanced", has_advanced).await;
        let answer = eventually("a server is allocated", async || {
            Some(world.request(json!({})).await).filter(|answer| answer.state == AllocationState::Allocated)
        });
        matches.push(world.get(&answer.await.game_server_name).await);
    }

    has_rolled_to(&world, "2", 1, 5).await;
    let old_matches = names(&matches, |server| !server.labels().contains_key("build"));
    let is_marked = |server: &GameServer| server.labels().contains_key("outdated");
    until("just the old matches are marked", async || names(&world.list().await, is_marked) == old_matches).await;
    for server in &matches {
        assert_answers(server).await;
    }
}
