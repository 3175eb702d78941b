use GameServerState::{Scheduled, Shutdown};
use serde_json::json;

use super::*;
use crate::fixtures::{at, changed, server_on};

fn turns(state: GameServerState, cause: Option<&str>) -> Change<GameServer> {
    let old = server_on("n", "a", Scheduled);
    let annotations = cause.map_or(json!({}), |cause| json!({keys::CAUSE: cause}));
    let new = changed(&old, json!({"metadata": {"annotations": annotations}, "status": {"state": state}}));
    Change::Updated { old, new }
}

#[test]
fn delays_double_up_to_a_limit_and_end_with_a_success() {
    let (mut backoff, mut retries) = (CrashLoopBackoff::default(), Vec::new());
    for second in 0..100 {
        if !matches!(backoff.create_limit(at(second)), CreateLimit::Wait(_)) {
            retries.push(second);
            backoff.observe(&turns(Unhealthy, Some("The game exited with code 3")), at(second));
        }
    }
    assert_eq!(retries, [0, 2, 4, 8, 16, 32, 62, 92]);
    assert!(backoff.cause(false, at(100)).unwrap().message.ends_with("code 3"));

    backoff.observe(&turns(Ready, None), at(100));
    assert_eq!((backoff.create_limit(at(100)), backoff.cause(false, at(100))), (CreateLimit::Unlimited, None));
}

#[test]
fn a_proven_build_is_not_slowed_by_a_stray_failure() {
    let mut backoff = CrashLoopBackoff::default();
    backoff.observe(&turns(Ready, None), at(0));
    let limits = [(); 3].map(|()| {
        backoff.observe(&turns(Unhealthy, None), at(1));
        backoff.create_limit(at(1))
    });
    assert_eq!(limits, [CreateLimit::Unlimited, CreateLimit::Unlimited, CreateLimit::Wait(Duration::from_secs(2))]);
}

#[test]
fn a_game_that_shuts_down_before_ready_fails_but_a_surplus_server_does_not() {
    let mut backoff = CrashLoopBackoff::default();
    backoff.observe(&turns(Shutdown, Some(SURPLUS)), at(0));
    assert_eq!(backoff.create_limit(at(0)), CreateLimit::Unlimited);
    backoff.observe(&turns(Shutdown, None), at(0));
    assert!(backoff.cause(false, at(100)).unwrap().message.ends_with("called Shutdown"));
}

#[test]
fn a_retry_that_is_slow_to_fail_is_paced_too_but_an_accepted_one_ends_refusals() {
    let made = Change::Created(server_on("", "b", Scheduled));
    let (mut crashing, mut refused) = (CrashLoopBackoff::default(), CrashLoopBackoff::default());
    crashing.observe(&turns(Unhealthy, None), at(0));
    refused.refused(Cause::refusal("no"), at(0));
    for backoff in [&mut crashing, &mut refused] {
        assert_eq!(backoff.create_limit(at(5)), CreateLimit::AtMost(2));
        backoff.observe(&made, at(5));
    }
    assert_eq!(
        (crashing.create_limit(at(6)), refused.create_limit(at(6))),
        (CreateLimit::Wait(Duration::from_secs(4)), CreateLimit::Unlimited)
    );
}

#[test]
fn a_clock_that_is_set_back_stalls_nothing() {
    let mut backoff = CrashLoopBackoff::default();
    backoff.observe(&turns(Unhealthy, None), at(0));
    assert_eq!(backoff.create_limit(at(-3600)), CreateLimit::AtMost(2));
}

#[test]
fn games_that_crash_just_after_ready_back_off_until_one_has_lasted() {
    let mut backoff = CrashLoopBackoff::default();
    let crashes = Change::Updated { old: server_on("n", "a", Ready), new: server_on("n", "a", Unhealthy) };
    for _ in 0..3 {
        backoff.observe(&turns(Ready, None), at(0));
        backoff.observe(&crashes, at(1));
    }
    assert_eq!(backoff.create_limit(at(1)), CreateLimit::Wait(Duration::from_secs(2)));

    backoff.observe(&turns(Ready, None), at(5));
    assert_eq!([14, 15, -3600].map(|second| backoff.cause(true, at(second)).is_some()), [true, false, false]);
    backoff.observe(&crashes, at(16));
    assert_eq!(backoff.create_limit(at(16)), CreateLimit::Unlimited);
}

#[test]
fn errors_of_the_api_count_against_a_build_only_once_they_have_lasted() {
    let mut backoff = CrashLoopBackoff::default();
    let passes = [(0, false), (9, false), (10, true), (11, false), (20, false), (21, false)];
    let lasting = passes.map(|(second, is_ok)| backoff.note_creations(is_ok, at(second)));
    assert_eq!(lasting, [false, false, false, false, false, true]);

    backoff.refused(Cause::refusal("the webhook is down"), at(21));
    assert_eq!([true, false].map(|is_ok| backoff.note_creations(is_ok, at(23))), [false, true]);
    backoff.observe(&Change::Created(server_on("n", "a", GameServerState::Creating)), at(24));
    assert!(!backoff.note_creations(false, at(40)));
}

#[test]
fn servers_that_a_node_or_an_operator_ends_just_after_ready_are_no_crash_loop() {
    let mut backoff = CrashLoopBackoff::default();
    for reason in [EndReason::NodeLost, EndReason::Evicted, EndReason::Removed] {
        let old = server_on("n", "a", Ready);
        let ended = json!({"metadata": {"annotations": {keys::END_REASON: reason}}, "status": {"state": Unhealthy}});
        backoff.observe(&turns(Ready, None), at(0));
        backoff.observe(&Change::Updated { new: changed(&old, ended), old }, at(1));
    }
    assert_eq!(backoff.create_limit(at(1)), CreateLimit::Unlimited);
}

#[test]
fn servers_that_a_node_or_an_operator_ends_before_ready_are_paced_and_fail_the_build_only_if_that_goes_on() {
    let mut backoff = CrashLoopBackoff::default();
    let ends = [(EndReason::Evicted, 0), (EndReason::NodeLost, 15), (EndReason::Removed, 30), (EndReason::Evicted, 45)];
    let verdicts = ends.map(|(reason, second)| {
        let old = server_on("n", "a", Scheduled);
        let ended = json!({"metadata": {"annotations": {keys::END_REASON: reason}}, "status": {"state": Unhealthy}});
        backoff.observe(&Change::Updated { new: changed(&old, ended), old }, at(second));
        (backoff.create_limit(at(second)) != CreateLimit::Unlimited, backoff.cause(false, at(second)).is_some())
    });
    assert_eq!(verdicts, [(false, false), (false, false), (true, false), (true, true)]);
}
