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
    let (mut starts, mut retries) = (Starts::default(), Vec::new());
    for second in 0..100 {
        if !matches!(starts.pace(at(second)), Pace::Wait(_)) {
            retries.push(second);
            starts.observe(&turns(Unhealthy, Some("The game exited with code 3")), at(second));
        }
    }
    assert_eq!(retries, [0, 2, 4, 8, 16, 32, 62, 92]);
    assert!(starts.cause(false, at(100)).unwrap().message.ends_with("code 3"));

    starts.observe(&turns(Ready, None), at(100));
    assert_eq!((starts.pace(at(100)), starts.cause(false, at(100))), (Pace::Free, None));
}

#[test]
fn a_proven_build_is_not_slowed_by_a_stray_failure() {
    let mut starts = Starts::default();
    starts.observe(&turns(Ready, None), at(0));
    let paces = [(); 3].map(|()| {
        starts.observe(&turns(Unhealthy, None), at(1));
        starts.pace(at(1))
    });
    assert_eq!(paces, [Pace::Free, Pace::Free, Pace::Wait(Duration::from_secs(2))]);
}

#[test]
fn a_game_that_shuts_down_before_ready_fails_but_a_surplus_server_does_not() {
    let mut starts = Starts::default();
    starts.observe(&turns(Shutdown, Some(SURPLUS)), at(0));
    assert_eq!(starts.pace(at(0)), Pace::Free);
    starts.observe(&turns(Shutdown, None), at(0));
    assert!(starts.cause(false, at(100)).unwrap().message.ends_with("called Shutdown"));
}

#[test]
fn a_retry_that_is_slow_to_fail_is_paced_too_but_an_accepted_one_ends_refusals() {
    let made = Change::Created(server_on("", "b", Scheduled));
    let (mut crashing, mut refused) = (Starts::default(), Starts::default());
    crashing.observe(&turns(Unhealthy, None), at(0));
    refused.refused(Cause::refusal("no"), at(0));
    for starts in [&mut crashing, &mut refused] {
        assert_eq!(starts.pace(at(5)), Pace::AtMost(2));
        starts.observe(&made, at(5));
    }
    assert_eq!((crashing.pace(at(6)), refused.pace(at(6))), (Pace::Wait(Duration::from_secs(4)), Pace::Free));
}

#[test]
fn a_clock_that_is_set_back_stalls_nothing() {
    let mut starts = Starts::default();
    starts.observe(&turns(Unhealthy, None), at(0));
    assert_eq!(starts.pace(at(-3600)), Pace::AtMost(2));
}

#[test]
fn games_that_crash_just_after_ready_back_off_until_one_has_lasted() {
    let mut starts = Starts::default();
    let crashes = Change::Updated { old: server_on("n", "a", Ready), new: server_on("n", "a", Unhealthy) };
    for _ in 0..3 {
        starts.observe(&turns(Ready, None), at(0));
        starts.observe(&crashes, at(1));
    }
    assert_eq!(starts.pace(at(1)), Pace::Wait(Duration::from_secs(2)));

    starts.observe(&turns(Ready, None), at(5));
    assert_eq!([14, 15, -3600].map(|second| starts.cause(true, at(second)).is_some()), [true, false, false]);
    starts.observe(&crashes, at(16));
    assert_eq!(starts.pace(at(16)), Pace::Free);
}

#[test]
fn errors_of_the_api_count_against_a_build_only_once_they_have_lasted() {
    let mut starts = Starts::default();
    let passes = [(0, false), (9, false), (10, true), (11, false), (20, false), (21, false)];
    let lasting = passes.map(|(second, is_ok)| starts.note_creations(is_ok, at(second)));
    assert_eq!(lasting, [false, false, false, false, false, true]);

    starts.refused(Cause::refusal("the webhook is down"), at(21));
    assert_eq!([true, false].map(|is_ok| starts.note_creations(is_ok, at(23))), [false, true]);
    starts.observe(&Change::Created(server_on("n", "a", GameServerState::Creating)), at(24));
    assert!(!starts.note_creations(false, at(40)));
}
