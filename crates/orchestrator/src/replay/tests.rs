use regatta_api::keys;
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{at, merged};

const GAME: Game = Game { load_time: Duration::from_secs(10), max_wait: Duration::from_secs(50), is_reused: false };

fn buffer(size: Value) -> Value {
    json!({"type": "Buffer", "buffer": {"bufferSize": size, "maxReplicas": 100_000}})
}

fn autoscaler(policy: Value, annotations: Value) -> FleetAutoscaler {
    merged(json!({"metadata": {"annotations": annotations}, "spec": {"fleetName": "a", "policy": policy}}), json!({}))
}

fn trace(times: &[f64], match_length: f64) -> Trace {
    Trace { start: at(0), requests: times.iter().map(|&at| Request { at, match_length }).collect() }
}

/// At random, at this rate for each second. Matches last 5 minutes on average.
fn random(seed: u64, seconds: f64, rate_at: impl Fn(f64) -> f64) -> Trace {
    let (mut dice, mut time, mut requests) = (fastrand::Rng::with_seed(seed), 0.0, Vec::new());
    while time < seconds {
        requests.push(Request { at: time, match_length: 150.0 + 300.0 * dice.f64() });
        time -= (1.0 - dice.f64()).ln() / rate_at(time);
    }
    Trace { start: at(0), requests }
}

fn with_goal(trace: &Trace, game: Game) -> Outcome {
    replay(&autoscaler(buffer(json!(1)), json!({keys::GOAL: "99%"})), trace, game).unwrap()
}

#[test]
fn a_fixed_buffer_gives_the_waits_and_the_idle_time_that_can_be_worked_out_by_hand() {
    let (two, trace) = (autoscaler(buffer(json!(2)), json!({})), trace(&[0.0, 1.0, 4.0, 20.0], 99.0));

    let outcome = replay(&two, &trace, GAME).unwrap();

    assert_eq!(outcome.waits, [0.0, 0.0, 6.0, 0.0].map(Some));
    // One server is Ready for the first second, one from second 11, and one from 14.
    assert_eq!((outcome.idle_server_seconds, outcome.loading_server_seconds), (16.0, 30.0));
    assert!((outcome.samples.iter().map(|sample| sample.idle_server_seconds).sum::<f64>() - 16.0).abs() < 1e-9);
    assert_eq!((outcome.found_ready(), outcome.waited_over(1.0), outcome.wait_at(1.0)), (0.75, 1, Some(6.0)));
    let impatient = replay(&two, &trace, Game { max_wait: Duration::ZERO, ..GAME }).unwrap();
    assert_eq!((impatient.waits[2], impatient.refused()), (None, 1));
}

#[test]
fn a_schedule_warms_up_ahead_of_a_launch_under_a_goal_too() {
    let launch = json!({"between": {"start": at(900)}, "policy": buffer(json!(50))});
    let chain = json!({"type": "Chain", "chain": [{"type": "Schedule", "schedule": launch}, buffer(json!(1))]});
    let trace = trace(&[&[0.0][..], &[1000.0; 50]].concat(), 99.0);
    let found = |policy| replay(&autoscaler(policy, json!({keys::GOAL: "99%"})), &trace, GAME).unwrap().found_ready();
    assert_eq!((found(chain), found(buffer(json!(1))) < 0.1), (1.0, true));
}

#[test]
fn a_goal_is_met_without_much_to_spare_whether_or_not_servers_are_reused() {
    for is_reused in [false, true] {
        let outcome = with_goal(&random(7, 10_000.0, |_| 2.0), Game { is_reused, ..GAME });
        let (found, idle) = (outcome.found_ready(), outcome.idle_server_seconds / 10_000.0);
        assert!(found >= 0.99 && idle < 20.0, "{is_reused}: {found} with {idle} idle");
    }
}

#[test]
fn a_goal_holds_again_two_load_times_after_a_fivefold_spike() {
    let trace = random(7, 2400.0, |time| if time < 1800.0 { 1.0 } else { 5.0 });
    let outcome = with_goal(&trace, Game { load_time: Duration::from_secs(30), ..GAME });
    let later = trace.requests.partition_point(|request| request.at < 1860.0);
    assert!(Outcome { waits: outcome.waits[later..].into(), ..outcome }.found_ready() >= 0.99);
}

#[test]
fn what_cannot_be_replayed_is_named() {
    let hook =
        json!({"type": "Chain", "chain": [buffer(json!(1)), {"type": "Webhook", "webhook": {"url": "http://a"}}]});
    for (policy, annotations, times, cause) in [
        (hook, json!({}), &[0.0][..], "Webhook"),
        (buffer(json!(1)), json!({keys::GOAL: "0.99"}), &[0.0], "percentage"),
        (buffer(json!("many")), json!({}), &[0.0], "bufferSize"),
        (buffer(json!(1)), json!({}), &[], "no requests"),
        (buffer(json!(1)), json!({}), &[2.0, 1.0], "order"),
        (buffer(json!(1)), json!({}), &[0.0, f64::NAN], "366 days"),
    ] {
        let error = replay(&autoscaler(policy, annotations), &trace(times, 1.0), GAME).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
