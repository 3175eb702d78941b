//! Which records are kept.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::{SignedDuration, Timestamp};
use regatta_api::{EndReason, GameServerRecord};
use regatta_determinism::HashSet;

/// Of one class, in all namespaces.
const MAX_RECORDS: usize = 1000;
/// For how many kinds of crash a Fleet keeps the first, whatever follows.
const MAX_KINDS: usize = 20;

/// Each has bounds of its own, so none pushes out another.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Crash,
    /// To a node, an operator or a leak limit.
    Loss,
    Routine,
}

impl Class {
    fn of(reason: EndReason) -> Self {
        match reason {
            EndReason::Normal | EndReason::ScaledDown | EndReason::EmptyRoom => Self::Routine,
            _ if reason.is_fault_of_build() => Self::Crash,
            _ => Self::Loss,
        }
    }

    fn max_per_fleet(self) -> usize {
        if self == Self::Routine { 200 } else { 100 }
    }

    fn max_age(self) -> SignedDuration {
        SignedDuration::from_hours(if self == Self::Routine { 24 } else { 7 * 24 })
    }
}

/// The records that are past the bounds.
pub(super) fn excess(records: &[GameServerRecord], now: Timestamp) -> Vec<&GameServerRecord> {
    let of_class = |class| {
        let members = records.iter().filter(|record| Class::of(record.spec.reason) == class);
        excess_of_class(class, members.collect(), now)
    };
    [Class::Crash, Class::Loss, Class::Routine].into_iter().flat_map(of_class).collect()
}

fn excess_of_class(class: Class, records: Vec<&GameServerRecord>, now: Timestamp) -> Vec<&GameServerRecord> {
    let (mut excess, recent): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| now.duration_since(ended_at(record)) > class.max_age());
    // The servers of a namespace that have no Fleet count as one.
    let mut by_fleet = BTreeMap::<_, Vec<_>>::new();
    for record in recent {
        by_fleet.entry((&record.metadata.namespace, &record.spec.fleet)).or_default().push(record);
    }
    let mut ranked =
        Vec::from_iter(by_fleet.into_values().flat_map(|own| by_worth(class, own).into_iter().enumerate()));
    // Every Fleet keeps its best record before any keeps a second, so the Fleets with the most give way.
    ranked.sort_by_key(|(rank, record)| (*rank, Reverse(ended_at(record))));
    let kept = ranked.partition_point(|(rank, _)| *rank < class.max_per_fleet()).min(MAX_RECORDS);
    excess.extend(ranked[kept..].iter().map(|(_, record)| record));
    excess
}

/// A Fleet's first crash of each kind, and then its other records. Of each, the newest come first.
fn by_worth(class: Class, mut records: Vec<&GameServerRecord>) -> Vec<&GameServerRecord> {
    records.sort_by_key(|record| (ended_at(record), &record.metadata.name));
    let mut kinds = HashSet::default();
    let mut firsts = Vec::new();
    for (place, GameServerRecord { spec, .. }) in records.iter().enumerate() {
        if class == Class::Crash && kinds.insert((spec.revision, &spec.build, spec.reason)) {
            firsts.push(place);
        }
    }
    let mut best = Vec::from_iter(firsts.into_iter().rev().take(MAX_KINDS).map(|place| records.remove(place)));
    best.extend(records.into_iter().rev());
    best
}

fn ended_at(record: &GameServerRecord) -> Timestamp {
    record.spec.ended_at.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
}

#[cfg(test)]
mod tests {
    use EndReason::{Evicted, ExitCode, Normal, Signal};
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;
    use crate::fixtures::at;

    /// One server ends each second.
    #[derive(Default)]
    struct Store {
        records: Vec<GameServerRecord>,
        now: i64,
    }

    impl Store {
        fn end(&mut self, count: usize, fleet: &str, revision: i64, reason: EndReason) {
            for _ in 0..count {
                let mut record = GameServerRecord::default();
                (record.spec.fleet, record.spec.revision) = (Some(fleet.into()), Some(revision));
                (record.spec.reason, record.spec.ended_at) = (reason, Some(MicroTime(at(self.now))));
                self.records.push(record);
                self.now += 1;
                if self.now % 250 == 0 {
                    self.prune();
                }
            }
        }

        fn prune(&mut self) {
            let gone = HashSet::<_>::from_iter(excess(&self.records, at(self.now)).into_iter().map(ended_at));
            self.records.retain(|record| !gone.contains(&ended_at(record)));
        }

        /// The seconds at which the servers of a Fleet's records ended.
        fn kept(&mut self, fleet: &str) -> Vec<i64> {
            self.prune();
            let own = self.records.iter().filter(|record| record.spec.fleet.as_deref() == Some(fleet));
            own.map(|record| ended_at(record).duration_since(at(0)).as_secs()).collect()
        }
    }

    #[test]
    fn ten_thousand_crashes_leave_the_first_of_each_kind_the_latest_and_those_of_other_fleets() {
        let mut store = Store::default();
        store.end(3, "quiet", 1, ExitCode);
        store.end(2, "loop", 1, ExitCode);
        store.end(2, "loop", 2, Signal);
        store.end(10_000, "loop", 2, ExitCode);

        assert_eq!(store.kept("quiet"), [0, 1, 2]);
        assert_eq!(store.kept("loop"), Vec::from_iter([3, 5, 7].into_iter().chain(9910..10_007)));
    }

    #[test]
    fn a_new_build_for_each_crash_does_not_lift_the_bound() {
        let mut store = Store::default();
        (0..500).for_each(|revision| store.end(2, "loop", revision, ExitCode));
        assert_eq!(store.kept("loop"), Vec::from_iter(900..1000));
    }

    #[test]
    fn when_all_fleets_together_have_too_many_those_with_the_most_give_way() {
        let mut store = Store::default();
        store.end(10, "quiet", 1, ExitCode);
        (0..30).for_each(|fleet| store.end(100, &fleet.to_string(), 1, ExitCode));

        assert_eq!(store.kept("quiet").len(), 10);
        assert_eq!(store.kept("0"), Vec::from_iter([10].into_iter().chain(78..110)));
        assert_eq!(store.records.len(), MAX_RECORDS);
    }

    #[test]
    fn other_ends_push_out_no_crash() {
        let mut store = Store::default();
        store.end(100, "arena", 1, ExitCode);
        store.end(400, "arena", 1, Evicted);
        store.end(1500, "arena", 1, Normal);
        assert_eq!(store.kept("arena"), Vec::from_iter((0..100).chain(400..500).chain(1800..2000)));
    }

    #[test]
    fn a_normal_end_is_kept_for_a_day_and_a_crash_for_a_week() {
        let mut store = Store::default();
        store.end(1, "arena", 1, ExitCode);
        store.end(1, "arena", 1, Normal);
        let kept = [23, 25, 167, 169].map(|hours| {
            store.now = hours * 3600;
            store.kept("arena")
        });
        assert_eq!(kept, [vec![0, 1], vec![0], vec![0], vec![]]);
    }
}
