use GameServerState::{Ready, Reserved, Scheduled, Shutdown, Starting};
use proptest::prelude::*;
use regatta_api::GameServerSet;
use serde_json::{Value, json};

use super::*;
use crate::{
    conditions::degradation,
    fixtures::{CREATED, at, changed, merged, metadata, server_on, server_spec},
    set::backoff::CrashLoopBackoff,
};

fn set(replicas: i32, spec: Value) -> GameServerSet {
    let base = json!({"replicas": replicas, "scheduling": "Packed", "template": {"spec": server_spec("game:1")}});
    merged(json!({"metadata": metadata("set"), "spec": base}), json!({"spec": spec}))
}

/// The node `cordoned` is leaving, `idle` is being emptied, and a server with no node finds no room.
fn plan_at(set: &GameServerSet, servers: &[Arc<GameServer>], backoff: &CrashLoopBackoff, second: i64) -> Plan {
    let pending_reason = |server: &GameServer| server.node_name().is_none().then(|| Cause::new(Reason::NoRoom, "full"));
    let move_reason = |server: &GameServer| match server.node_name().filter(|_| !server.state().is_in_use())? {
        "cordoned" => Some(MoveReason::NodeLeaving),
        "idle" => Some(MoveReason::Consolidation),
        _ => None,
    };
    plan(
        &Observed {
            set,
            servers,
            backoff,
            free_places: None,
            next_size: &|| None,
            nodes: 1,
            load: &|_| 0,
            move_reason: &move_reason,
            pending_reason: &pending_reason,
        },
        at(second),
    )
}

fn first_plan(set: &GameServerSet, servers: &[Arc<GameServer>]) -> Plan {
    plan_at(set, servers, &CrashLoopBackoff::default(), 0)
}

fn names(servers: &[Arc<GameServer>]) -> String {
    servers.iter().map(|server| server.name_any()).collect()
}

fn reason(plan: &Plan) -> Option<Reason> {
    degradation(&plan.status.conditions).map(|(cause, _)| cause.reason)
}

fn over_quota(name: &str) -> Arc<GameServer> {
    let annotations = json!({keys::ERRORED_AT: CREATED, keys::CAUSE: "forbidden: exceeded quota: pods"});
    changed(&server_on("", name, Error), json!({"metadata": {"annotations": annotations}}))
}

#[test]
fn unhealthy_and_leaving_servers_are_replaced_at_once() {
    let servers = [server_on("n", "a", Allocated), server_on("n", "b", Unhealthy), server_on("n", "c", Shutdown)];
    let plan = first_plan(&set(3, json!({})), &servers);
    assert_eq!((plan.create, names(&plan.remove)), (2, "b".into()));
    assert_eq!((plan.status.replicas, plan.status.allocated_replicas, plan.status.shutdown_replicas), (2, 1, 1));
}

#[test]
fn a_set_does_nothing_that_its_next_size_would_undo_and_nothing_ahead_of_it() {
    let servers = [server_on("n", "a", Ready), server_on("n", "b", Ready), server_on("n", "c", Shutdown)];
    let planned = |replicas, next_size: Option<usize>| {
        let observed = Observed {
            set: &set(replicas, json!({})),
            servers: &servers,
            backoff: &CrashLoopBackoff::default(),
            free_places: None,
            next_size: &|| next_size.map(|size| size..=size),
            nodes: 1,
            load: &|_| 0,
            move_reason: &|_| None,
            pending_reason: &|_| None,
        };
        let plan = plan(&observed, at(0));
        (plan.create, plan.remove.len(), plan.recheck_in == Some(RESIZE_RECHECK))
    };
    assert_eq!([None, Some(4), Some(9)].map(|next| planned(4, next)), [(2, 0, false), (2, 0, false), (2, 0, true)]);
    assert_eq!([3, 2, 0].map(|next| planned(4, Some(next))), [(1, 0, true), (0, 0, true), (0, 0, true)]);
    assert_eq!([0, 1, 9].map(|next| planned(0, Some(next))), [(0, 2, false), (0, 1, true), (0, 0, true)]);
}

#[test]
fn a_large_set_does_more_in_each_of_its_rarer_passes() {
    for (servers, made) in [(10, 64), (6400, 100)] {
        let servers = vec![server_on("n", "a", Ready); servers];
        assert_eq!(first_plan(&set(10_000, json!({})), &servers).create, made);
    }
}

#[test]
fn a_server_in_error_keeps_its_place_for_thirty_seconds_and_names_its_cause() {
    let after = |second| plan_at(&set(1, json!({})), &[over_quota("a")], &CrashLoopBackoff::default(), second);
    let (early, late) = (after(20), after(30));
    assert_eq!((early.create, early.remove.len(), early.recheck_in), (0, 0, Some(Duration::from_secs(10))));
    assert_eq!(reason(&early), Some(Reason::QuotaExceeded));
    assert_eq!((late.create, late.remove.len()), (1, 1));
}

#[test]
fn a_crash_outweighs_a_lack_of_room_for_a_minute_and_is_forgotten_at_zero() {
    let mut backoff = CrashLoopBackoff::default();
    let crash =
        regatta_runtime::Change::Updated { old: server_on("n", "a", Scheduled), new: server_on("n", "a", Unhealthy) };
    backoff.observe(&crash, at(0));
    let after = |second| plan_at(&set(1, json!({})), &[server_on("", "retry", Starting)], &backoff, second);

    assert_eq!((reason(&after(59)), after(59).recheck_in), (Some(Reason::CrashLoop), Some(Duration::from_secs(1))));
    assert_eq!(reason(&after(60)), Some(Reason::NoRoom));
    assert_eq!(reason(&plan_at(&set(0, json!({})), &[], &backoff, 0)), None);
}

#[test]
fn a_failing_set_waits_and_then_makes_a_few_also_after_a_restart() {
    let (mut set, mut backoff) = (set(50, json!({})), CrashLoopBackoff::default());
    backoff.refused(Cause::refusal("the webhook is down"), at(0));
    let waiting = plan_at(&set, &[], &backoff, 1);
    assert_eq!((waiting.create, waiting.recheck_in), (0, Some(Duration::from_secs(1))));
    assert_eq!(plan_at(&set, &[], &backoff, 2).create, 2);

    set.status = Some(waiting.status);
    let restarted = plan_at(&set, &[], &CrashLoopBackoff::restored(&set), 60);
    assert_eq!((restarted.create, reason(&restarted)), (2, Some(Reason::FailedCreate)));
}

#[test]
fn a_build_that_hangs_before_its_first_ready_is_degraded_after_ten_minutes() {
    let after = |second, state| {
        let servers = [server_on("n", "a", Scheduled), server_on("n", "b", state)];
        plan_at(&set(2, json!({})), &servers, &CrashLoopBackoff::default(), second)
    };
    assert_eq!(
        (reason(&after(590, Scheduled)), after(590, Scheduled).recheck_in),
        (None, Some(Duration::from_secs(10)))
    );
    assert_eq!((reason(&after(600, Scheduled)), reason(&after(600, Ready))), (Some(Reason::NeverReady), None));
}

#[test]
fn a_ready_server_leaves_a_cordoned_node_once_its_replacement_has_started() {
    let moving = |replacement: Option<Arc<GameServer>>| {
        let to_move =
            [("a", Ready), ("b", Ready), ("c", Allocated)].map(|(name, state)| server_on("cordoned", name, state));
        let plan = first_plan(&set(3, json!({})), &to_move.into_iter().chain(replacement).collect::<Servers>());
        (plan.create, names(&plan.remove))
    };
    assert_eq!(moving(None), (1, String::new()));
    assert_eq!(moving(Some(server_on("", "new", Starting))), (0, String::new()));
    assert_eq!(moving(Some(server_on("n", "new", Ready))), (1, "a".into()));
    assert_eq!(moving(Some(over_quota("new"))), (1, "a".into()));
}

#[test]
fn no_server_is_given_up_to_a_quota_only_to_empty_a_node() {
    let removed =
        |replacement| names(&first_plan(&set(1, json!({})), &[server_on("idle", "a", Ready), replacement]).remove);
    assert_eq!([over_quota("new"), server_on("n", "new", Ready)].map(removed), ["", "a"]);
}

#[test]
fn overflow_marks_the_excess_and_counts_those_that_bear_the_marks() {
    let with_label =
        |name, value| changed(&server_on("n", name, Allocated), json!({"metadata": {"labels": {"open": value}}}));
    let servers =
        [with_label("a", "yes"), with_label("b", ""), server_on("n", "c", Allocated), server_on("n", "d", Reserved)];
    let overflowed = |replicas| {
        names(
            &first_plan(&set(replicas, json!({"allocationOverflow": {"labels": {"open": ""}}})), &servers).overflowing,
        )
    };
    assert_eq!([3, 2, 1, 0].map(overflowed), ["", "", "a", "ac"]);
}

#[test]
fn totals_span_the_live_servers_and_saturate() {
    let with = |name, state, capacity: i64| {
        let status = json!({
            "counters": {"rooms": {"count": 2, "capacity": capacity}},
            "lists": {"ids": {"values": ["x"], "capacity": 4}},
            "players": {"count": 1, "capacity": 8},
        });
        changed(&server_on("n", name, state), json!({"status": status}))
    };
    let servers = [with("a", Allocated, 5), with("b", Scheduled, i64::MAX), with("c", Shutdown, 5)];
    let template = json!({"template": {"spec": {"counters": {"unused": {}}}}});
    let status = json!(first_plan(&set(2, template), &servers).status);

    let totals = |count, capacity: i64, of_allocated: [i64; 2]| json!({"count": count, "capacity": capacity, "allocatedCount": of_allocated[0], "allocatedCapacity": of_allocated[1]});
    assert_eq!(status["counters"], json!({"rooms": totals(4, i64::MAX, [2, 5]), "unused": totals(0, 0, [0, 0])}));
    assert_eq!(status["lists"], json!({"ids": totals(2, 8, [1, 4])}));
    assert_eq!(status["players"], json!({"count": 1, "capacity": 8}));
}

proptest! {
    #[test]
    fn a_pass_never_removes_a_server_in_use_and_never_overshoots(
        replicas in 0..100,
        states in prop::collection::vec(
            prop::sample::select(&[Starting, Ready, Reserved, Allocated, Unhealthy, Shutdown][..]),
            0..40,
        ),
    ) {
        let servers: Vec<_> = states.iter().enumerate().map(|(i, state)| server_on("n", &format!("s{i}"), *state)).collect();
        let plan = first_plan(&set(replicas, json!({})), &servers);

        prop_assert!(plan.remove.iter().all(|server| !server.state().is_in_use()));
        let live = states.iter().filter(|state| !state.is_final()).count();
        let in_use = states.iter().filter(|state| state.is_in_use()).count();
        let after = live + plan.create - plan.remove.iter().filter(|server| server.state() != Unhealthy).count();
        prop_assert_eq!(after, (replicas as usize).max(in_use).min(live + 64));
    }
}

#[test]
fn a_clock_that_is_set_back_keeps_no_server_in_error() {
    let left = [-3600, -5, 5, 3600].map(|second| linger_left(&over_quota("a"), at(second)).map(|left| left.as_secs()));
    assert_eq!(left, [None, Some(35), Some(25), None]);
}

#[test]
fn only_so_many_servers_wait_for_room_and_more_where_there_are_more_nodes() {
    let pass = |nodes, unplaced: usize, is_full: bool| {
        let servers: Servers = (0..unplaced).map(|number| server_on("", &number.to_string(), Starting)).collect();
        let (set, backoff) = (&set(2_000_000_000, json!({})), &CrashLoopBackoff::default());
        let pending_reason = &|_: &GameServer| is_full.then(|| Cause::new(Reason::NoRoom, "full"));
        let observed = Observed {
            set,
            servers: &servers,
            backoff,
            free_places: None,
            next_size: &|| None,
            nodes,
            load: &|_| 0,
            move_reason: &|_| None,
            pending_reason,
        };
        let plan = plan(&observed, at(0));
        (plan.create, plan.remove.len())
    };
    assert_eq!([60, 64, 70].map(|waiting| pass(1, waiting, true)), [(4, 0), (0, 0), (0, 6)]);
    assert_eq!([192, 256].map(|unplaced| pass(1, unplaced, false)), [(64, 0), (0, 0)]);
    assert_eq!([500, 640].map(|waiting| pass(10, waiting, true)), [(64, 0), (0, 0)]);
}
