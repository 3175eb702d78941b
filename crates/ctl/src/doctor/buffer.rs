//! Whether a fixed buffer suits the recorded demand.
//!
//! Records do not tell when within its slot a request came. So a buffer is too small only if it fails requests that are evenly
//! spaced, and too large only if no bunching could have used half of it.

use std::time::Duration;

use kube::ResourceExt;
use regatta_api::{
    Amount, FleetAutoscaler,
    autoscaler::{Buffer, PolicyType},
    demand::SLOT_SECONDS,
    keys,
};
use regatta_orchestrator::replay::{Game, Trace, replay};

use super::facts::{Finding, problem};
use crate::demand::{History, Spread};

const GOAL_PERCENT: usize = 99;
const MIN_REQUESTS: u64 = 50;
/// Replaying more would keep the doctor for many seconds.
const MAX_REQUESTS: u64 = 2_000_000;
/// So many must have ended, to tell that servers do not go back to Ready.
const MIN_MATCHES: i64 = 5;
/// A buffer is too small if more requests than this find no server, and at least `MIN_MISSES`.
const MAX_MISSED_PERCENT: u64 = 5;
const MIN_MISSES: u64 = 10;
/// A buffer is too large only by so many servers, and only once a whole day has shown its peak.
const MIN_SURPLUS: u64 = 5;
const DAY_SECONDS: i64 = 86_400;

/// A Fleet's only autoscaler, whose buffer is a number that no goal raises. One of 0 makes requests wait on purpose.
pub(super) struct FixedBuffer<'a> {
    autoscaler: &'a FleetAutoscaler,
    buffer: &'a Buffer,
    size: u64,
}

impl<'a> FixedBuffer<'a> {
    pub(super) fn of(autoscalers: &'a [FleetAutoscaler]) -> Option<Self> {
        let [autoscaler] = autoscalers else { return None };
        let policy = &autoscaler.spec.policy;
        let buffer = policy.settings.buffer.as_ref().filter(|_| policy.kind == PolicyType::Buffer)?;
        let Some(Amount::Number(size @ 1..)) = buffer.buffer_size else { return None };
        let has_goal = autoscaler.annotations().contains_key(keys::GOAL);
        (!has_goal).then_some(Self { autoscaler, buffer, size: size.unsigned_abs().into() })
    }

    pub(super) fn finding(&self, history: &History) -> Option<Finding> {
        let is_known = (MIN_REQUESTS..=MAX_REQUESTS).contains(&history.requests())
            && history.matches.ended >= MIN_MATCHES
            && history.matches.reused == 0;
        let load_time = history.load_time.filter(|_| is_known)?;
        let (what, advice) = self.too_large(history, load_time).or_else(|| self.too_small(history, load_time))?;
        let name = self.autoscaler.name_any();
        let reason = format!(
            "in the busiest minute, {} requests came, and a server takes {:.1} s to load",
            most_within(history, 60 / SLOT_SECONDS),
            load_time.as_secs_f64()
        );
        let what = format!("The buffer of {} in the autoscaler {name:?} is {what}: {reason}", self.size);
        Some(problem(what, advice).only_if(false))
    }

    fn too_large(&self, history: &History, load_time: Duration) -> Option<(&'static str, Vec<String>)> {
        // One load time can touch so many slots.
        let slots = load_time.div_duration_f64(Duration::from_secs(SLOT_SECONDS as u64)).ceil() as i64 + 1;
        let enough = most_within(history, slots);
        let is_idle = self.size >= (2 * enough).max(enough + MIN_SURPLUS) && history.seconds() >= DAY_SECONDS;
        let hours = history.seconds() / 3600;
        let mut advice =
            vec![format!("Set bufferSize to {enough}. That was enough for every request in {hours} hours")];
        if self.min_replicas() > enough {
            advice.push(format!("Lower minReplicas too, or it keeps {} servers", self.min_replicas()));
        }
        advice.push(format!("Or set a low bufferSize, and {}", use_goal()));
        is_idle.then_some(("far too large", advice))
    }

    fn too_small(&self, history: &History, load_time: Duration) -> Option<(&'static str, Vec<String>)> {
        let requests = history.requests();
        let is_many = |count: u64| count >= MIN_MISSES && count * 100 > requests * MAX_MISSED_PERCENT;
        let trace = history.trace(Spread::Random);
        let needed = Some(size_for_goal(&trace, load_time)).filter(|needed| *needed > self.size)?;
        // With no maximum, so that the buffer alone is judged.
        if !is_many(self.misses(self.size, i32::MAX, &history.trace(Spread::Even), load_time)?) {
            return None;
        }
        let mut advice = vec![format!(
            "Set bufferSize to {needed}. Then {GOAL_PERCENT}% of the {requests} recorded requests would have found a Ready server"
        )];
        if (1..needed).contains(&self.min_replicas()) {
            advice.push("Raise minReplicas to match, or remove it".into());
        }
        let max = self.buffer.max_replicas;
        let is_limited = self.misses(needed, max, &trace, load_time)? * 100 > requests * (100 - GOAL_PERCENT as u64);
        if is_limited || needed > u64::from(max.unsigned_abs()) {
            advice.push(format!("Raise maxReplicas too, since {max} leaves no room for that"));
        }
        let unserved = requests.saturating_sub(history.matches.started.unsigned_abs());
        if is_many(unserved) {
            advice.push(format!(
                "{unserved} of them got no server. If those were retries with no request id, fewer will do"
            ));
        }
        advice.push(format!("Or {}", use_goal()));
        Some(("too small", advice))
    }

    /// How many requests find no Ready server, with these settings in the place of the autoscaler's own.
    fn misses(&self, size: u64, max_replicas: i32, trace: &Trace, load_time: Duration) -> Option<u64> {
        let mut autoscaler = self.autoscaler.clone();
        let buffer = autoscaler.spec.policy.settings.buffer.as_mut()?;
        buffer.buffer_size = Some(Amount::Number(size.try_into().ok()?));
        buffer.max_replicas = max_replicas;
        // A request that is refused takes no server, so with no wait the fewest miss.
        let game = Game { load_time, max_wait: Duration::ZERO, is_reused: false };
        Some(replay(&autoscaler, trace, game).ok()?.refused() as u64)
    }

    fn min_replicas(&self) -> u64 {
        self.buffer.min_replicas.unwrap_or(0).unsigned_abs().into()
    }
}

fn use_goal() -> String {
    format!("let the buffer follow the demand: annotate the autoscaler with `{}: {GOAL_PERCENT}%`", keys::GOAL)
}

/// The most requests in so many slots in a row.
fn most_within(history: &History, slots: i64) -> u64 {
    let (mut oldest, mut within, mut most) = (0, 0, 0);
    for slot in &history.slots {
        within += u64::from(slot.requests);
        while (slot.second - history.slots[oldest].second) / SLOT_SECONDS >= slots {
            within -= u64::from(history.slots[oldest].requests);
            oldest += 1;
        }
        most = most.max(within);
    }
    most
}

/// A request finds a server if the buffer has one for it, and for each that came in the load time before it.
fn size_for_goal(trace: &Trace, load_time: Duration) -> u64 {
    let requests = &trace.requests;
    let needs = requests.iter().enumerate().map(|(place, request)| {
        let replaced = requests[..place].partition_point(|other| other.at + load_time.as_secs_f64() <= request.at);
        (place - replaced) as u64 + 1
    });
    let mut needs = Vec::from_iter(needs);
    needs.sort_unstable();
    needs.get((needs.len() * GOAL_PERCENT).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use regatta_orchestrator::Goal;
    use serde_json::{Value, json};

    use super::*;
    use crate::{demand::Slot, doctor::facts::Severity, fixtures::merged};

    /// These counts, each `apart` seconds after the last. All got a match of a minute, and servers load for 10 s.
    fn history(counts: impl IntoIterator<Item = u32>, apart: i64) -> History {
        let slots = (0..).zip(counts).map(|(place, requests)| Slot { second: place * apart, requests }).collect();
        let mut history = History { slots, load_time: Some(Duration::from_secs(10)), ..History::default() };
        let all = history.requests() as i64;
        (history.matches.started, history.matches.ended, history.matches.total_millis) = (all, all, all * 60_000);
        history
    }

    /// Two requests a second, for ten minutes.
    fn busy() -> History {
        history([20; 60], 10)
    }

    fn autoscaler(buffer: Value) -> FleetAutoscaler {
        let policy = json!({"type": "Buffer", "buffer": {"bufferSize": 2, "maxReplicas": 1000}});
        let base = json!({"metadata": {"name": "buffer"}, "spec": {"fleetName": "arena", "policy": policy}});
        merged(base, json!({"spec": {"policy": {"buffer": buffer}}}))
    }

    fn said(buffer: Value, history: &History) -> Option<String> {
        let finding = FixedBuffer::of(&[autoscaler(buffer)])?.finding(history)?;
        assert_eq!(finding.severity, Severity::Note);
        Some(format!("{}. {}", finding.what, finding.advice.join(". ")))
    }

    #[test]
    fn a_small_buffer_gets_the_least_size_that_meets_the_goal() {
        let (trace, load_time) = (busy().trace(Spread::Random), Duration::from_secs(10));
        let size = size_for_goal(&trace, load_time);
        let in_theory = "99%".parse::<Goal>().unwrap().buffer_for(2.0, 10.0);
        assert!((21..=in_theory).contains(&size), "{size}");
        let found = |size| {
            let game = Game { load_time, max_wait: Duration::from_secs(60), is_reused: false };
            replay(&autoscaler(json!({"bufferSize": size})), &trace, game).unwrap().found_ready()
        };
        assert!(found(size - 1) < 0.99 && found(size) >= 0.99, "{} and {}", found(size - 1), found(size));

        let text = said(json!({}), &busy()).unwrap();
        for part in ["of 2 ", "too small", "120 requests", "10.0 s", &format!("to {size}."), "regatta.dev/goal: 99%"] {
            assert!(text.contains(part), "{part:?} is not in {text:?}");
        }
        assert!(!text.contains("Replicas") && !text.contains("retries"), "{text}");
        assert_eq!(said(json!({"bufferSize": size}), &busy()), None);
    }

    #[test]
    fn what_else_stands_in_the_way_is_named() {
        assert!(said(json!({"maxReplicas": 100}), &busy()).unwrap().contains("Raise maxReplicas"));
        assert!(said(json!({"minReplicas": 2}), &busy()).unwrap().contains("Raise minReplicas"));
        let mut refused = busy();
        refused.matches.started = 200;
        assert!(said(json!({}), &refused).unwrap().contains("1000 of them got no server"));
    }

    #[test]
    fn a_buffer_is_far_too_large_only_after_a_day() {
        let hourly = |hours| history(vec![4; hours], 3600);
        let text = said(json!({"bufferSize": 9, "minReplicas": 9}), &hourly(26)).unwrap();
        assert!(
            ["far too large", "bufferSize to 4.", "Lower minReplicas"].iter().all(|part| text.contains(part)),
            "{text}"
        );
        assert_eq!(said(json!({"bufferSize": 8}), &hourly(26)), None);
        assert_eq!(said(json!({"bufferSize": 9}), &hourly(20)), None);
    }

    #[test]
    fn nothing_is_said_that_may_be_wrong() {
        for buffer in [json!({"bufferSize": 0}), json!({"bufferSize": "10%"}), json!({"minReplicas": 200})] {
            assert_eq!(said(buffer.clone(), &busy()), None, "{buffer}");
        }
        let doubts: [fn(&mut History); 5] = [
            |history| history.slots.truncate(2),
            |history| history.matches.reused = 1,
            |history| history.matches.ended = 0,
            |history| history.load_time = None,
            // Two servers are enough if the requests are paced.
            |history| history.load_time = Some(Duration::from_millis(900)),
        ];
        for (place, doubt) in doubts.iter().enumerate() {
            let mut history = busy();
            doubt(&mut history);
            assert_eq!(said(json!({}), &history), None, "{place}");
        }
        let mut with_goal = autoscaler(json!({}));
        with_goal.annotations_mut().insert(keys::GOAL.into(), "99%".into());
        assert!(FixedBuffer::of(&[with_goal]).is_none());
        assert!(FixedBuffer::of(&[autoscaler(json!({})), autoscaler(json!({}))]).is_none());
    }
}
