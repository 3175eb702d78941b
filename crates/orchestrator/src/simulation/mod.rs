//! Seeded random histories for the autoscaler's, the Fleet's and the sets' plans together.
//!
//! `tests/simulated` runs the real controllers. This runs only their plans, so it gets through hundreds of times as many
//! rollouts, and can hold them to bounds that a lost reply may pass, such as the surge.
//!
//! `REGATTA_SEEDS=FROM..TO` runs other seeds than the usual ones.

pub(crate) mod store;
mod world;

use std::{ops::Range, panic, sync::Arc, time::Duration};

use GameServerState::{Allocated, Ready, Reserved, Scheduled, Shutdown, Unhealthy};
use fastrand::Rng;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, autoscaler::PolicyType, keys};
use serde_json::json;

use self::world::{FLEET, World, set_of};
use crate::{
    conditions::holding,
    fixtures::{fleet, merged},
};

const GOOD_BUILDS: [&str; 3] = ["good-1", "good-2", "good-3"];
const BAD_BUILDS: [&str; 2] = ["bad-1", "bad-2"];
/// It starts well, and loses every match.
const CRASHING_BUILD: &str = "crashes";
const SEATS: i64 = 4;
const SPARE_SERVERS: i32 = 2;
const SPARE_SEATS: i64 = 6;

/// Runs `history` once for each seed, and names the seed of a failure.
pub(crate) fn for_seeds(usual: Range<u64>, history: impl Fn(&mut Rng) + panic::RefUnwindSafe) {
    let chosen = std::env::var("REGATTA_SEEDS").ok().map(|text| {
        let (from, to) = text.split_once("..").expect("REGATTA_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    for seed in chosen.unwrap_or(usual) {
        assert!(panic::catch_unwind(|| history(&mut Rng::with_seed(seed))).is_ok(), "seed {seed} failed");
    }
}

#[test]
fn no_match_is_ended_the_surge_holds_and_every_run_settles() {
    for_seeds(0..60, |rng| {
        let mut world = new_world(rng);
        settle_on_a_good_build(&mut world, rng);
        for _ in 0..3 {
            let may_scale = world.policy.is_none() && rng.bool();
            for _ in 0..400 {
                match rng.u8(..100) {
                    0 => roll(&mut world, rng.choice(BAD_BUILDS).unwrap()),
                    1 | 2 => roll(&mut world, rng.choice(GOOD_BUILDS).unwrap()),
                    3 => pause(&mut world, rng.u8(..3) == 0),
                    6 if rng.bool() => roll(&mut world, CRASHING_BUILD),
                    6 => canary(&mut world, rng.bool().then(|| rng.u8(1..100))),
                    4 | 5 if may_scale => world.scale(rng.i32(0..12)),
                    _ => live_a_little(&mut world, rng),
                }
            }
            settle_on_a_good_build(&mut world, rng);
        }
    });
}

#[test]
fn a_bad_build_costs_no_ready_server_whatever_else_happens() {
    for_seeds(0..40, |rng| {
        let mut world = new_world(rng);
        world.policy = None;
        world.fleets.edit_spec(FLEET, |fleet| fleet.spec.strategy.as_mut().unwrap().kind = None);
        world.scale(rng.i32(1..12));
        settle_on_a_good_build(&mut world, rng);
        world.untouchable = world.sets.live.keys().next().cloned();

        for bad in BAD_BUILDS {
            roll(&mut world, bad);
            (0..300).for_each(|_| live_a_little(&mut world, rng));
            world.scale(world.replicas() + rng.i32(0..3));
        }

        settle(&mut world);
        assert_eq!(world.live(|state| state == Ready || state.is_in_use()).len() as i32, world.replicas());
        assert!(holding(&world.fleets.live[FLEET].status.as_ref().unwrap().conditions, "Degraded").is_some());
    });
}

#[test]
fn a_build_that_loses_its_matches_leaves_the_pool_to_the_good_one_whatever_else_happens() {
    for_seeds(0..30, |rng| {
        let mut world = new_world(rng);
        world.policy = None;
        world.fleets.edit_spec(FLEET, |fleet| fleet.spec.strategy.as_mut().unwrap().kind = None);
        world.ceiling = None;
        world.scale(rng.i32(1..12));
        settle_on_a_good_build(&mut world, rng);
        let good = build_of(&world.live(|state| state == Ready)[0]).to_owned();

        roll(&mut world, CRASHING_BUILD);
        let has_fallen_back = |world: &World| world.fleets.live[FLEET].status.as_ref().unwrap().fallback.is_some();
        assert!((0..50_000).any(|_| {
            live_a_little(&mut world, rng);
            has_fallen_back(&world)
        }));

        world.live(GameServerState::is_in_use).iter().for_each(|server| end_match(&mut world, server));
        settle(&mut world);
        let ready = world.live(|state| state == Ready);
        let fallback = world.fleets.live[FLEET].status.as_ref().unwrap().fallback.unwrap();
        // The stand-in for the allocator knows no routing, so it may have given the failed build a part.
        let of_failed = i64::from(world.replicas()) * fallback.matches_on_failed / fallback.matches.max(1)
            + i64::from(fallback.matches_on_failed > 0);
        assert!(
            ready.iter().filter(|server| build_of(server) == good).count() as i64
                >= i64::from(world.replicas()) - of_failed
        );
    });
}

#[test]
fn matches_that_end_start_no_server_in_whatever_order_the_controllers_learn_of_them() {
    for_seeds(0..24, |rng| {
        let mut world = new_world(rng);
        let buffer = |size| json!({"type": "Buffer", "buffer": {"bufferSize": size, "maxReplicas": 99}});
        let policy = rng.choice([buffer(json!(SPARE_SERVERS)), buffer(json!("30%")), buffer(json!("60%"))]).unwrap();
        (world.policy, world.scale_down_delay) = (serde_json::from_value(policy).unwrap(), Duration::ZERO);
        world.fleets.edit_spec(FLEET, |fleet| fleet.spec.strategy.as_mut().unwrap().kind = None);
        // Some of the matches may be left on an earlier build.
        for build in [GOOD_BUILDS[0], GOOD_BUILDS[rng.usize(..2)]] {
            roll(&mut world, build);
            settle(&mut world);
            for _ in 0..3 {
                let server = world.live(|state| state == Ready).remove(0);
                allocate(&mut world, &server);
                settle(&mut world);
            }
        }
        let started = world.started;

        let mut matches = world.live(GameServerState::is_in_use);
        rng.shuffle(&mut matches);
        for server in matches {
            // Not by a crash of the game, which may fail its build and so bring back the earlier one.
            if rng.u8(..4) == 0 {
                world.evict(&server);
            } else {
                world.turn(&server, Shutdown);
            }
            for _ in 0..rng.u8(..40) {
                match rng.u8(..5) {
                    0 | 1 => world.deliver([(); 3].map(|()| rng.usize(..5))),
                    2 => rng.choice(world.sets.cached.keys()).cloned().iter().for_each(|set| world.run_set(set)),
                    3 => world.run_fleet(),
                    _ => world.run_autoscaler(),
                }
            }
        }
        settle(&mut world);

        assert_eq!(world.started, started, "{:?}", world.fleets.live[FLEET].status);
        assert_eq!(world.live(|state| state == Ready).len() as i32, world.replicas());
    });
}

fn new_world(rng: &mut Rng) -> World {
    let (surge, is_rolling) = (rng.i32(1..4), rng.u8(..5) > 0);
    let steps = json!({"maxSurge": surge, "maxUnavailable": rng.i32(1..4)});
    let strategy = json!({"type": if is_rolling { "RollingUpdate" } else { "Recreate" }, "rollingUpdate": steps});
    let template = json!({"metadata": {"labels": {"build": GOOD_BUILDS[0]}}, "spec": {"counters": {"seats": {"capacity": SEATS}}}});
    let changes =
        json!({"metadata": {"annotations": {"revision": "1"}}, "spec": {"strategy": strategy, "template": template}});
    let policy = match rng.u8(..4) {
        0 => json!({"type": "Buffer", "buffer": {"bufferSize": SPARE_SERVERS, "maxReplicas": 99}}),
        1 => json!({"type": "Counter", "counter": {"key": "seats", "bufferSize": SPARE_SEATS, "maxCapacity": 999}}),
        _ => json!(null),
    };
    let ceiling_of = move |replicas| is_rolling.then_some((replicas + surge) as usize);
    let mut world = World::new(
        merged(json!(fleet("game", rng.i32(0..12))), changes),
        serde_json::from_value(policy).unwrap(),
        ceiling_of,
    );
    world.scale_down_delay = Duration::from_secs(if surge == 2 { 20 } else { 0 });
    world
}

fn roll(world: &mut World, build: &str) {
    let revision = world.fleets.version.to_string();
    world.fleets.edit_spec(FLEET, |fleet| {
        fleet.annotations_mut().insert("revision".into(), revision);
        fleet.spec.template.metadata.as_mut().unwrap().labels = Some([("build".into(), build.into())].into());
    });
}

fn pause(world: &mut World, is_paused: bool) {
    world.fleets.edit(FLEET, |fleet| _ = fleet.annotations_mut().insert(keys::PAUSED.into(), is_paused.to_string()));
}

fn canary(world: &mut World, share: Option<u8>) {
    world.fleets.edit(FLEET, |fleet| match share {
        Some(share) => _ = fleet.annotations_mut().insert(keys::CANARY.into(), share.to_string()),
        None => _ = fleet.annotations_mut().remove(keys::CANARY),
    });
}

/// One thing that a game, a matchmaker, a cache or a controller does.
fn live_a_little(world: &mut World, rng: &mut Rng) {
    let (choice, set) = (rng.u8(..100), rng.choice(world.sets.cached.keys()).cloned());
    let mut any = |world: &World, test: fn(GameServerState) -> bool| rng.choice(world.live(test)).into_iter();
    match choice {
        0..15 => any(world, |state| state == Scheduled).for_each(|server| boot(world, &server)),
        15..19 => any(world, |state| state == Ready).for_each(|server| allocate(world, &server)),
        19 => any(world, |state| state == Ready).for_each(|server| world.turn(&server, Reserved)),
        20 => any(world, GameServerState::is_in_use).for_each(|server| world.turn(&server, Ready)),
        21..24 => any(world, GameServerState::is_in_use).for_each(|server| end_match(world, &server)),
        24 => any(world, |state| !state.is_final()).for_each(|server| world.evict(&server)),
        25..32 => any(world, |state| state == Shutdown).for_each(|server| world.servers.delete(&server.name_any())),
        32..55 => world.deliver([(); 3].map(|()| rng.usize(..5))),
        55..65 => world.run_fleet(),
        65..90 => set.iter().for_each(|set| world.run_set(set)),
        90..95 => world.run_autoscaler(),
        95..99 => world.second += rng.i64(1..10),
        _ => world.restart(),
    }
}

fn boot(world: &mut World, server: &GameServer) {
    world.turn(server, if BAD_BUILDS.contains(&build_of(server)) { Unhealthy } else { Ready });
}

fn end_match(world: &mut World, server: &GameServer) {
    world.turn(server, if build_of(server) == CRASHING_BUILD { Unhealthy } else { Shutdown });
}

fn allocate(world: &mut World, server: &GameServer) {
    world.servers.edit(&server.name_any(), |server| {
        let status = server.status.as_mut().unwrap();
        status.state = Some(Allocated);
        status.counters.get_mut("seats").unwrap().count = SEATS - 1;
    });
}

fn build_of(server: &GameServer) -> &str {
    &server.labels()["build"]
}

/// Lets everything run fairly until nothing is written, or for long enough if a build keeps crashing.
fn settle(world: &mut World) {
    let mut quiet_rounds = 0;
    for _ in 0..100 {
        let before = world.fleets.version + world.sets.version + world.servers.version;
        world.second += 11;
        world.live(|state| state == Scheduled).iter().for_each(|server| boot(world, server));
        world.live(|state| state == Shutdown).iter().for_each(|server| world.servers.delete(&server.name_any()));
        world.deliver([usize::MAX; 3]);
        world.sets.cached.clone().keys().for_each(|set| world.run_set(set));
        world.deliver([usize::MAX; 3]);
        world.run_fleet();
        world.run_autoscaler();
        let is_quiet = before == world.fleets.version + world.sets.version + world.servers.version;
        quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
        // Longer than any back-off or delay.
        if quiet_rounds == 4 {
            return;
        }
    }
}

fn settle_on_a_good_build(world: &mut World, rng: &mut Rng) {
    let build = rng.choice(GOOD_BUILDS).unwrap();
    pause(world, false);
    canary(world, None);
    roll(world, build);
    settle(world);
    world.reset_ceiling();

    let (in_use, unused) = (world.live(GameServerState::is_in_use), world.live(|state| !state.is_in_use()));
    assert_eq!(unused.len(), (world.replicas() as usize).saturating_sub(in_use.len()));
    assert!(unused.iter().all(|server| server.state() == Ready && build_of(server) == build));
    let is_needed = |set: &String| in_use.iter().chain(&unused).any(|server| set_of(server) == set);
    // Matches beyond the surge bound leave no room to try a build.
    let is_overfull = world.ceiling.is_some_and(|ceiling| in_use.len() >= ceiling);
    // The active set may be empty. While it cannot be tried, the build to fall back on may be kept beside it.
    let mut statuses = world.sets.live.values().filter_map(|set| set.status.as_ref());
    let is_untried = statuses.any(|status| holding(&status.conditions, "Proven").is_none());
    let most_empty = usize::from(unused.is_empty()) + usize::from(is_untried && (world.replicas() == 0 || is_overfull));
    assert!(world.sets.live.keys().filter(|set| !is_needed(set)).count() <= most_empty);

    let status = world.fleets.live[FLEET].status.clone().unwrap();
    assert_eq!((status.replicas, status.ready_replicas), ((in_use.len() + unused.len()) as i32, unused.len() as i32));
    let reasons: Vec<_> = status.conditions.iter().map(|condition| condition.reason.as_str()).collect();
    let stage = if is_overfull && reasons[1].starts_with("Awaiting") { reasons[1] } else { "Complete" };
    assert_eq!(reasons, ["EnoughServers", stage, "AsExpected"]);

    let free = |server: &Arc<GameServer>| SEATS - server.status.as_ref().unwrap().counters["seats"].count;
    let all_free: i64 = in_use.iter().chain(&unused).map(free).sum();
    match world.policy.as_ref().map(|policy| policy.kind) {
        Some(PolicyType::Buffer) => assert_eq!(world.replicas(), status.allocated_replicas + SPARE_SERVERS),
        Some(_) => {
            assert!(all_free >= SPARE_SEATS && (unused.is_empty() || all_free - SEATS < SPARE_SEATS), "{all_free} free")
        }
        None => {}
    }
}
