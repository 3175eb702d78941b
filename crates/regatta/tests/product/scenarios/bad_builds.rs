//! Builds that start well, and die later.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{
    Fleet, GameServer, GameServerRecord, GameServerSet, GameServerState, build::BuildPhase, fleet::FleetStatus, keys,
};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    fleets::{build, has_rolled_to, play_match, start_match},
    world, world_with_terminal,
};
use crate::{
    cluster,
    daemon::Daemon,
    terminal::Terminal,
    world::{World, assert_answers, merged, tell},
};

const CRASH_IN_MATCH: &str = "--crash-in-match=300ms";
const CRASH_AFTER_READY: &str = "--crash-after-ready=3s";
const MATCH_INTERVAL: Duration = Duration::from_secs(2);
const CRASH: &str = "Error: the demo game was told";
/// A build is trusted once a server has been Ready for 10 s, and a busy node may take that long to report a crash.
const NEARLY_TRUSTED: SignedDuration = SignedDuration::from_secs(7);
const MAX_ROLLOUTS: usize = 3;

/// Gives the name of the server.
pub(crate) async fn crash_a_match(world: &World) -> String {
    world.ready_fleet("arena", 1, world.demo_spec_with_flag(CRASH_IN_MATCH)).await;
    let server = start_match(world, None).await.game_server_name;
    world.gone::<GameServer>(&server).await;
    server
}

/// The cause of the crash, and the last line of its stack trace.
pub(crate) async fn assert_log_shows_crash(terminal: &Terminal, server: &str) {
    terminal.run(&format!("logs {server}")).await.assert(0, &[CRASH, "world.js:60:9"]);
}

fn bad_build(world: &World, name: &str, flag: &str) -> Value {
    merged(build(name), json!({"spec": {"template": {"spec": world.demo_spec_with_flag(flag)}}}))
}

async fn create_fleet(world: &World, name: &str, replicas: usize) {
    let fleet = json!({"spec": {"replicas": replicas, "template": {"spec": world.demo_spec(json!({}))}}});
    world.create::<Fleet>("arena", merged(fleet, build(name))["spec"].take()).await;
    world.settles("arena", replicas, 0).await;
}

async fn status(world: &World) -> FleetStatus {
    world.get::<Fleet>("arena").await.status.unwrap()
}

async fn servers_of(world: &World, build: &str) -> Vec<GameServer> {
    let mut servers = world.list::<GameServer>().await;
    servers.retain(|server| server.labels()["build"] == build);
    servers
}

/// Starts a match, and gives its build and its server once the Fleet has counted its end. So each request comes after
/// all earlier losses, however slow the machine is.
async fn next_match(world: &World) -> (String, String) {
    let played = async || status(world).await.builds.iter().map(|build| build.total.played).sum::<i64>();
    let played_before = played().await;
    let answer = start_match(world, None).await;
    let (build, server) = (answer.metadata.unwrap().labels["build"].clone(), answer.game_server_name);
    if build != "bad" {
        tell(&world.get(&server).await, "EXIT").await;
    }
    until("the match is counted", async || played().await > played_before).await;
    world.gone::<GameServer>(&server).await;
    if status(world).await.fallback.is_some() {
        until("the allocator has heard of the fallback", async || {
            let offered = world.dry_run(&json!({})).await.metadata.unwrap_or_default();
            offered.labels.get("build").is_none_or(|build| build != "bad")
        })
        .await;
    }
    (build, server)
}

#[tokio::test]
async fn a_build_that_crashes_every_match_gets_none_after_its_third_loss() {
    let (mut guard, world, terminal) = world_with_terminal().await;
    create_fleet(&world, "oldest", 4).await;
    let oldest_match = world.allocate("arena").await;
    world.patch::<Fleet>("arena", build("good")).await;
    play_match(&world, "good").await;
    has_rolled_to(&world, "good", 3, 1).await;

    let template = world.patch::<Fleet>("arena", bad_build(&world, "bad", CRASH_IN_MATCH)).await.spec.template;
    // A reservation is the one use that this build survives.
    let reserved = eventually("a server of the bad build is Ready", async || {
        servers_of(&world, "bad").await.into_iter().find(|server| server.state() == GameServerState::Ready)
    })
    .await;
    tell(&reserved, "RESERVE 0").await;
    until("the good build's set is gone", async || {
        let sets = world.list::<GameServerSet>().await;
        sets.iter().all(|set| json!(set.spec.template)["metadata"]["labels"]["build"] != "good")
    })
    .await;

    let mut matches = Vec::new();
    for _ in 0..6 {
        matches.push(next_match(&world).await);
    }

    let (builds, servers): (Vec<_>, Vec<_>) = matches.into_iter().unzip();
    assert_eq!(builds, ["bad", "bad", "bad", "good", "good", "good"]);
    let evidence = world.condition::<Fleet>("arena", "Degraded", "LosingMatches").await;
    for part in ["New matches go to revision 2", "lost 3 of 3 matches", &servers[2], "exited with code 1"] {
        assert!(evidence.contains(part), "{part:?} is not in {evidence:?}");
    }
    // On a cluster, that line is quoted only if the kubelet sends the log within half a second.
    let is_any_quoted = world.list::<GameServerRecord>().await.iter().any(|record| record.spec.cause.contains(CRASH));
    assert!(evidence.contains(CRASH) || (cluster::is_named() && is_any_quoted), "{evidence}");
    world.condition::<Fleet>("arena", "Progressing", "FallenBack").await;
    assert_eq!(world.get::<Fleet>("arena").await.spec.template, template);
    assert_answers(&oldest_match).await;
    assert_answers(&reserved).await;
    assert_eq!(start_match(&world, Some("bad")).await.metadata.unwrap().labels["build"], "bad");

    // A cluster's replicas serve other tests too, so `cluster::ended` restarts those.
    if let Some(daemon) = guard.downcast_mut::<Daemon>() {
        daemon.stop(Signal::KILL).await;
        assert_eq!(next_match(&daemon.start(&[]).await).await.0, "good");
    }
    assert_log_shows_crash(&terminal, &servers[0]).await;
}

struct Rollout {
    /// Of each match.
    builds: Vec<String>,
    /// From the first crash until the pool was full.
    refill: Duration,
    /// Whether a dead game passed for Ready so long that its build may have been trusted.
    was_reported_late: bool,
}

fn is_nearly_trusted(server: &GameServer) -> bool {
    let ready_for = || Timestamp::now().duration_since(server.annotations()[keys::READY_AT].parse().unwrap());
    server.state() == GameServerState::Ready && ready_for() > NEARLY_TRUSTED
}

/// Rolls out a build that dies 3 s after Ready, and keeps asking for matches until the Fleet has fallen back and
/// is full.
async fn roll_out_short_lived(world: &World, name: &str, gets_a_match: bool) -> Rollout {
    let fleet = world.patch::<Fleet>("arena", bad_build(world, name, CRASH_AFTER_READY)).await;
    if gets_a_match {
        start_match(world, Some(name)).await;
    }
    let (mut builds, mut last_match, mut first_crash) = (Vec::new(), Instant::now(), None);
    let mut was_reported_late = false;
    until("the Fleet has fallen back, and is full", async || {
        let status = status(world).await;
        if status.observed_generation != fleet.metadata.generation {
            return false;
        }
        let newest = status.builds.last().unwrap();
        if newest.total.lost + newest.total.early_crashes > 0 {
            first_crash.get_or_insert_with(Instant::now);
        }
        was_reported_late |= servers_of(world, name).await.iter().any(is_nearly_trusted);
        let mut good = servers_of(world, "good").await;
        // A Pod may take its whole grace period to go, and is replaced meanwhile.
        good.retain(|server| !server.is_leaving());
        // The matchmaker lets each of its servers be replaced, or a slow node would never be full.
        let is_calm = good.iter().all(|server| server.state() == GameServerState::Ready);
        let is_full = is_calm && Some(good.len() as i32) == fleet.spec.replicas;
        if status.fallback.is_some() && is_full {
            return true;
        }
        // An untrusted build does get the request that finds no other server.
        let may_ask = if newest.phase < BuildPhase::Trusted { is_full } else { is_calm };
        if may_ask && last_match.elapsed() >= MATCH_INTERVAL {
            last_match = Instant::now();
            let answer = start_match(world, None).await;
            let build = answer.metadata.unwrap().labels["build"].clone();
            if build == "good" {
                tell(&world.get(&answer.game_server_name).await, "EXIT").await;
            }
            builds.push(build);
        }
        false
    })
    .await;
    let refill = first_crash.unwrap().elapsed();
    println!("{name}: the pool was full of the good build {refill:.1?} after the first crash; matches: {builds:?}");
    Rollout { builds, refill, was_reported_late }
}

#[tokio::test]
async fn a_build_that_dies_3_s_after_ready_leaves_the_pool_full_of_the_good_one() {
    let (_guard, world) = world().await;
    create_fleet(&world, "good", 4).await;

    let mut builds = Vec::new();
    for number in 1..=MAX_ROLLOUTS {
        let rollout = roll_out_short_lived(&world, &format!("untrusted-{number}"), false).await;
        builds = rollout.builds;
        if !rollout.was_reported_late || builds.iter().all(|build| build == "good") {
            break;
        }
    }

    assert!(!builds.is_empty() && builds.iter().all(|build| build == "good"), "{builds:?}");
    let evidence = world.condition::<Fleet>("arena", "Degraded", "CrashLoop").await;
    assert!(evidence.contains("just after Ready") && evidence.contains("exited with code 1"), "{evidence}");

    // With a match, it is trusted, and replaces the good servers before it dies.
    roll_out_short_lived(&world, "trusted", true).await;

    assert_eq!(status(&world).await.serving_revision, Some(1));
}

#[tokio::test]
#[ignore = "measures time, so it needs an idle machine"]
async fn the_pool_is_full_again_within_10_s_of_the_first_crash() {
    for (name, gets_a_match) in [("untrusted", false), ("trusted", true)] {
        let (_guard, world) = world().await;
        create_fleet(&world, "good", 8).await;
        let Rollout { refill, .. } = roll_out_short_lived(&world, name, gets_a_match).await;
        assert!(refill < Duration::from_secs(10), "{name}: {refill:?}");
    }
}
