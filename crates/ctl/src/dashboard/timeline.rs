//! The Fleets' counts over time. It has only the time that was watched, so an outage is a gap.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use regatta_api::{Fleet, demand::SLOT_SECONDS};
use regatta_runtime::Key;
use serde::Serialize;

/// In seconds, as all times here.
const MAX_SPAN: i64 = 6 * 3600;
/// A longer pause between two samples is a gap, as when the machine has slept.
const MAX_PAUSE: i64 = 15;
/// How many periods a chart has at most.
const RESOLUTION: i64 = 90;

/// A Fleet's servers and requests at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(super) struct Counts {
    desired: i64,
    allocated: i64,
    reserved: i64,
    ready: i64,
    starting: i64,
    pub(super) waiting: i64,
}

impl Counts {
    pub(super) fn of(fleet: &Fleet) -> Self {
        let desired = fleet.spec.replicas.unwrap_or(0).into();
        let Some(status) = &fleet.status else { return Self { desired, ..Self::default() } };
        let [all, allocated, reserved, ready] =
            [status.replicas, status.allocated_replicas, status.reserved_replicas, status.ready_replicas]
                .map(i64::from);
        let starting = (all - allocated - reserved - ready).max(0);
        Self { desired, allocated, reserved, ready, starting, waiting: status.waiting_requests.into() }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            desired: self.desired + other.desired,
            allocated: self.allocated + other.allocated,
            reserved: self.reserved + other.reserved,
            ready: self.ready + other.ready,
            starting: self.starting + other.starting,
            waiting: self.waiting + other.waiting,
        }
    }
}

/// A stretch of time that was watched throughout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Period {
    from: i64,
    to: i64,
    /// At its end, except that `waiting` is the peak.
    #[serde(flatten)]
    counts: Counts,
    allocations: i64,
    /// The time that servers spent Ready.
    idle_seconds: i64,
}

/// Adds `next` to the last period if they touch, and begin in the same `step`.
fn append(periods: &mut VecDeque<Period>, next: Period, step: i64) {
    match periods.back_mut().filter(|last| last.to == next.from && last.from / step == next.from / step) {
        Some(last) => {
            last.to = next.to;
            last.counts = Counts { waiting: last.counts.waiting.max(next.counts.waiting), ..next.counts };
            last.allocations += next.allocations;
            last.idle_seconds += next.idle_seconds;
        }
        None => periods.push_back(next),
    }
}

/// The length of a chart's periods. It is a whole number of the slots in which demand is recorded.
pub(super) fn step(span: i64) -> i64 {
    (span.clamp(0, MAX_SPAN) / RESOLUTION / SLOT_SECONDS).max(1) * SLOT_SECONDS
}

#[derive(Debug, Serialize)]
pub(super) struct Chart {
    now: i64,
    step: i64,
    periods: VecDeque<Period>,
    /// The outages.
    gaps: Vec<[i64; 2]>,
}

#[derive(Default)]
pub(super) struct Timeline {
    fleets: BTreeMap<Key, VecDeque<Period>>,
    total: VecDeque<Period>,
    /// The time of the last sample, and each Fleet's count of allocations then. `None` during an outage.
    last: Option<(i64, BTreeMap<Key, i64>)>,
}

impl Timeline {
    pub(super) fn record(&mut self, fleets: &[Arc<Fleet>], now: i64) {
        let allocations = |fleet: &Fleet| fleet.status.as_ref().map_or(0, |status| status.allocations);
        let counters = BTreeMap::from_iter(fleets.iter().map(|fleet| (Key::of(&**fleet), allocations(fleet))));
        self.fleets.retain(|key, _| counters.contains_key(key));
        for periods in self.fleets.values_mut().chain([&mut self.total]) {
            // The clock may have been set back.
            periods.retain(|period| (now - MAX_SPAN..=now).contains(&period.to));
        }
        let last = self.last.replace((now, counters));
        let Some((from, before)) = last.filter(|(from, _)| (1..=MAX_PAUSE).contains(&(now - from))) else { return };

        let mut total = Period { from, to: now, ..Period::default() };
        for fleet in fleets {
            let (key, counts) = (Key::of(&**fleet), Counts::of(fleet));
            let allocations = before.get(&key).map_or(0, |before| (allocations(fleet) - before).max(0));
            let period = Period { from, to: now, counts, allocations, idle_seconds: counts.ready * (now - from) };
            append(self.fleets.entry(key).or_default(), period, SLOT_SECONDS);
            total.counts = total.counts.plus(counts);
            total.allocations += period.allocations;
            total.idle_seconds += period.idle_seconds;
        }
        append(&mut self.total, total, SLOT_SECONDS);
    }

    pub(super) fn interrupt(&mut self) {
        self.last = None;
    }

    /// Of one Fleet, or of all together.
    pub(super) fn chart(&self, fleet: Option<&Key>, span: i64, now: i64) -> Chart {
        let (start, step) = (now - span.clamp(0, MAX_SPAN), step(span));
        let series = fleet.map_or(Some(&self.total), |key| self.fleets.get(key));
        let mut periods = VecDeque::new();
        for period in series.into_iter().flatten().filter(|period| period.from >= start) {
            append(&mut periods, *period, step);
        }
        let resumptions = self.total.iter().skip(1).map(|period| period.from).chain(self.last.is_none().then_some(now));
        let pauses = self.total.iter().zip(resumptions).map(|(period, resumed)| [period.to.max(start), resumed]);
        Chart { now, step, periods, gaps: pauses.filter(|[from, to]| from < to).collect() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::fleet;

    /// Two Fleets that are alike.
    fn sample(timeline: &mut Timeline, now: i64, [ready, waiting, allocations]: [i64; 3]) {
        let status = json!({"readyReplicas": ready, "waitingRequests": waiting, "allocations": allocations});
        let named = |name| fleet("", json!({"metadata": {"namespace": "eu", "name": name}, "status": status}));
        timeline.record(&["arena", "lobby"].map(named).map(Arc::new), now);
    }

    fn rows(chart: &Chart) -> Vec<[i64; 6]> {
        let row = |it: &Period| [it.from, it.to, it.counts.ready, it.counts.waiting, it.allocations, it.idle_seconds];
        chart.periods.iter().map(row).collect()
    }

    #[test]
    fn a_period_has_the_last_count_the_longest_queue_and_the_sums() {
        let mut timeline = Timeline::default();
        for (now, counts) in [(0, [9, 0, 50]), (4, [0, 7, 53]), (10, [2, 0, 54]), (12, [1, 0, 0])] {
            sample(&mut timeline, now, counts);
        }
        let arena = timeline.chart(Some(&Key::new("eu", "arena")), 900, 13);
        assert_eq!(rows(&arena), [[0, 10, 2, 7, 4, 12], [10, 12, 1, 0, 0, 2]]);
        assert_eq!(rows(&timeline.chart(None, 3600, 13)), [[0, 12, 2, 14, 8, 28]]);
        assert!(arena.gaps.is_empty());
    }

    #[test]
    fn an_outage_or_a_sleep_is_a_gap_however_coarse_the_chart() {
        let mut timeline = Timeline::default();
        [0, 2].into_iter().for_each(|now| sample(&mut timeline, now, [1, 0, 0]));
        timeline.interrupt();
        assert_eq!(timeline.chart(None, MAX_SPAN, 5).gaps, [[2, 5]]);

        [6, 8, 60, 62].into_iter().for_each(|now| sample(&mut timeline, now, [1, 0, 9]));
        let chart = timeline.chart(None, MAX_SPAN, 63);
        assert_eq!(chart.gaps, [[2, 6], [8, 60]]);
        assert_eq!(rows(&chart), [[0, 2, 2, 0, 0, 4], [6, 8, 2, 0, 0, 4], [60, 62, 2, 0, 0, 4]]);
    }

    #[test]
    fn only_the_longest_span_is_kept_and_nothing_from_the_future() {
        for later in [MAX_SPAN + 200, 0] {
            let mut timeline = Timeline::default();
            [100, 102, later].into_iter().for_each(|now| sample(&mut timeline, now, [1, 0, 0]));
            assert!(timeline.total.is_empty(), "{later}");
        }
    }
}
