//! The arithmetic of a rollout: how large each set should be now.

use regatta_api::{
    Amount,
    fleet::{Strategy, StrategyType},
};

/// One set's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    /// Its `spec.replicas`.
    pub(super) wanted: i32,
    pub(super) existing: i32,
    pub(super) ready: i32,
    /// Allocated or Reserved.
    pub(super) in_use: i32,
    /// The numbers predate the latest scaling, so the set may hold more servers than they say.
    pub(super) is_stale: bool,
    /// One of its servers has turned Ready at some time.
    pub(super) is_proven: bool,
    /// It kept the pool when the pause began.
    pub(super) is_held: bool,
    pub(super) is_degraded: bool,
    /// It has no Ready server, and is not about to get one.
    pub(super) cannot_serve: bool,
    /// Its Pods wait for room or quota.
    pub(super) lacks_space: bool,
}

impl Counts {
    /// The places that matches leave for warm servers.
    fn spare(self) -> i32 {
        (self.wanted - self.in_use).max(0)
    }

    /// The Ready servers that the set is not about to remove.
    fn lasting_ready(self) -> i32 {
        self.ready.min(self.spare())
    }
}

/// The warm pool is shared by the stable set and a canary or a failed build.
#[derive(Clone, Copy)]
pub(super) struct Split {
    /// The percentage of new matches that go to the active set.
    pub(super) share: u8,
    /// Whether the active set's servers can stand in for the stable one's.
    pub(super) is_open: bool,
}

pub(super) struct Rollout<'a> {
    pub(super) replicas: i32,
    pub(super) strategy: &'a Strategy,
    pub(super) is_paused: bool,
    /// Whether the active set may replace the others.
    pub(super) is_trusted: bool,
    /// Its stable set is the last of `old`.
    pub(super) split: Option<Split>,
    pub(super) active: Counts,
    /// The one that is best to keep comes last.
    pub(super) old: &'a [Counts],
}

#[derive(Debug, PartialEq)]
pub(super) struct Sizes {
    pub(super) active: i32,
    pub(super) old: Vec<i32>,
    /// The old set that keeps the pool filled, while the active one is untrusted, paused, a canary or failed.
    pub(super) stable_set: Option<usize>,
}

impl Rollout<'_> {
    pub(super) fn sizes(&self) -> Sizes {
        if self.strategy.kind == Some(StrategyType::Recreate) {
            return Sizes { active: self.goal(), old: vec![0; self.old.len()], stable_set: None };
        }
        let mut sizes = match self.split.zip(self.old.len().checked_sub(1)) {
            Some((split, stable_set)) => self.shared_sizes(split, stable_set),
            None => self.rolling_sizes(),
        };

        // The stable set gets what room there is first.
        if let Some(stable_set) = sizes.stable_set {
            let others = self.old.iter().zip(&sizes.old).enumerate().filter(|(index, _)| *index != stable_set);
            let others = others.map(|(_, (set, size))| (*set, *size)).chain([(self.active, 0)]);
            sizes.old[stable_set] = self.within_surge(self.old[stable_set], sizes.old[stable_set], others.collect());
        }
        sizes.active =
            self.within_surge(self.active, sizes.active, self.old.iter().copied().zip(sizes.old.clone()).collect());
        sizes
    }

    fn rolling_sizes(&self) -> Sizes {
        let stable_set = self.stable_set();
        let old = self.old_sizes(stable_set);
        let active = match stable_set {
            None => self.goal(),
            Some(_) if self.is_paused => {
                let left =
                    self.ceiling() - self.old.iter().zip(&old).map(|(set, size)| set.in_use.max(*size)).sum::<i32>();
                self.active.wanted.min(self.goal()).min(left.max(self.active.in_use))
            }
            // Even a Fleet that is all in use needs one server to try the build on.
            Some(_) => self.goal().max(1).min(self.surge()).min(self.replicas),
        };
        Sizes { active, old, stable_set }
    }

    /// Each build gets its share of the warm pool, and the smaller one the surge too, so that it does not run dry.
    fn shared_sizes(&self, split: Split, stable_set: usize) -> Sizes {
        let (active, stable) = (self.active, self.old[stable_set]);
        let warm = self.warm();
        let floor = warm - self.unavailable_of(warm);
        let percent = if stable.cannot_serve { 100 } else { i64::from(split.share) };
        let larger_and_smaller = |larger: Counts, percent_of_smaller: i64| {
            let part = i32::try_from(i64::from(warm) * percent_of_smaller / 100).unwrap_or(warm);
            (warm - part, part.saturating_add(if larger.lacks_space { 0 } else { self.surge() }))
        };
        let (for_stable, for_active) = if percent < 50 {
            larger_and_smaller(stable, percent)
        } else {
            let (for_active, for_stable) = larger_and_smaller(active, 100 - percent);
            (for_stable, for_active)
        };
        // Beyond its share, a build keeps the Ready servers that the other has yet to replace.
        let kept = |set: Counts, other: Counts| set.lasting_ready().min(floor - other.lasting_ready());
        let for_active = if split.is_open { for_active.max(kept(active, stable)) } else { for_active };
        let for_stable = for_stable.max(kept(stable, active));

        let mut old = vec![0; self.old.len()];
        old[stable_set] = stable.in_use + for_stable.min(warm);
        Sizes { active: active.in_use + for_active.min(warm), old, stable_set: Some(stable_set) }
    }

    /// The places that all matches leave.
    fn warm(&self) -> i32 {
        (self.goal() - self.active.in_use).max(0)
    }

    /// The active set's size at the end. Matches on old builds count toward the Fleet until they end.
    pub(super) fn goal(&self) -> i32 {
        (self.replicas - self.old.iter().map(|set| set.in_use).sum::<i32>()).max(0)
    }

    /// How many servers may be out of service in a Fleet that is still available.
    pub(super) fn unavailable_of(&self, servers: i32) -> i32 {
        share(&self.strategy.rolling_update.clone().unwrap_or_default().unavailable(), servers, Rounding::Down)
    }

    fn surge(&self) -> i32 {
        share(&self.strategy.rolling_update.clone().unwrap_or_default().surge(), self.replicas, Rounding::Up)
    }

    fn ceiling(&self) -> i32 {
        self.replicas.saturating_add(self.surge())
    }

    fn stable_set(&self) -> Option<usize> {
        // Once a set has been drained for a trusted build, a pause does not bring it back.
        self.old
            .iter()
            .rposition(|set| set.is_proven && (!self.is_trusted || (self.is_paused && (set.wanted > 0 || set.is_held))))
    }

    /// Old sets keep the Ready servers that the pool needs of them, and the stable set makes up the rest.
    fn old_sizes(&self, stable_set: Option<usize>) -> Vec<i32> {
        let active = self.active;
        let warm = self.warm();
        let floor = warm - self.unavailable_of(warm);
        let mut needed = match stable_set {
            None => floor - active.lasting_ready(),
            Some(_) if active.lacks_space && !self.is_paused => floor,
            Some(_) => warm,
        };
        let mut kept = vec![0; self.old.len()];
        for (set, kept) in self.old.iter().zip(&mut kept).rev() {
            *kept = set.lasting_ready().min(needed.max(0));
            needed -= *kept;
        }
        // At 0 a set still keeps its matches, but no longer replaces them.
        let size = |(set, kept): (&Counts, &i32)| if *kept > 0 { set.in_use + kept } else { 0 };
        let mut sizes: Vec<_> = self.old.iter().zip(&kept).map(size).collect();
        if let Some(stable_set) = stable_set {
            let from_active = match self.is_trusted {
                true if active.is_degraded => active.lasting_ready(),
                true => active.spare(),
                false => 0,
            };
            let own = self.old[stable_set].in_use;
            let in_use_elsewhere = self.old.iter().map(|set| set.in_use).sum::<i32>() - own + active.in_use;
            let size = own + kept[stable_set] + (needed - from_active).max(0);
            sizes[stable_set] = size.min(self.replicas - in_use_elsewhere).max(0);
        }
        sizes
    }

    /// `size`, or as near as a set can grow toward it beside the others, each with its next size.
    fn within_surge(&self, set: Counts, size: i32, others: Vec<(Counts, i32)>) -> i32 {
        let footprint = |(other, next): &(Counts, i32)| i64::from(other.existing.max(other.wanted).max(*next));
        let room = match others.iter().any(|(other, _)| other.is_stale) {
            true => 0,
            false => i64::from(self.ceiling()) - others.iter().map(footprint).sum::<i64>(),
        };
        size.min(i32::try_from(room).unwrap_or(0).max(set.wanted))
    }
}

enum Rounding {
    Down,
    Up,
}

/// At least 1, or the rollout could never move.
fn share(amount: &Amount, total: i32, rounding: Rounding) -> i32 {
    if let Amount::Number(number) = amount {
        return (*number).max(1);
    }
    let hundredths = i64::from(total) * i64::from(amount.percent().unwrap_or(0));
    let slack = match rounding {
        Rounding::Down => 0,
        Rounding::Up => 99,
    };
    i32::try_from((hundredths + slack) / 100).unwrap_or(total).max(1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A proven set that has reached `wanted`, with every unused server Ready.
    fn settled(wanted: i32, in_use: i32) -> Counts {
        let ready = (wanted - in_use).max(0);
        Counts { wanted, existing: wanted.max(in_use), ready, in_use, is_proven: true, ..Counts::default() }
    }

    fn never_ready(wanted: i32) -> Counts {
        Counts { wanted, existing: wanted, ..Counts::default() }
    }

    /// The next sizes of the old sets and then the active one, at a quarter each way.
    fn next(replicas: i32, is_paused: bool, old: &[Counts], active: Counts) -> Vec<i32> {
        let sizes = Rollout {
            replicas,
            strategy: &Strategy::default(),
            is_paused,
            is_trusted: active.is_proven,
            split: None,
            active,
            old,
        }
        .sizes();
        sizes.old.into_iter().chain([sizes.active]).collect()
    }

    fn rolling(replicas: i32, old: &[Counts], active: Counts) -> Vec<i32> {
        next(replicas, false, old, active)
    }

    fn paused(replicas: i32, old: &[Counts], active: Counts) -> Vec<i32> {
        next(replicas, true, old, active)
    }

    #[test]
    fn recreate_replaces_all_that_is_not_in_use_at_once() {
        let strategy = &serde_json::from_value(json!({"type": "Recreate"})).unwrap();
        let rollout = Rollout {
            replicas: 10,
            strategy,
            is_paused: false,
            is_trusted: false,
            split: None,
            active: never_ready(0),
            old: &[settled(10, 5)],
        };
        assert_eq!(rollout.sizes(), Sizes { active: 5, old: vec![0], stable_set: None });
    }

    #[test]
    fn no_old_ready_server_goes_until_a_new_one_has_turned_ready() {
        assert_eq!(rolling(10, &[settled(10, 0)], never_ready(0)), [10, 3]);
        assert_eq!(rolling(10, &[settled(10, 0)], never_ready(3)), [10, 3]);
        assert_eq!(rolling(10, &[settled(10, 0)], Counts { ready: 1, ..settled(3, 0) }), [7, 3]);
    }

    #[test]
    fn ten_ready_servers_among_ninety_matches_all_stay() {
        assert_eq!(rolling(100, &[settled(100, 90)], never_ready(10)), [100, 10]);
    }

    #[test]
    fn until_then_replacements_and_growth_go_to_the_latest_build_that_worked() {
        let (drained, broken) = (settled(0, 2), never_ready(1));
        let crashed = Counts { existing: 5, ready: 5, ..settled(8, 0) };
        assert_eq!(rolling(10, &[drained, crashed, broken], never_ready(0)), [0, 8, 0, 2]);
        assert_eq!(rolling(20, &[drained, settled(8, 0)], never_ready(3)), [0, 18, 5]);
        assert_eq!(rolling(4, &[drained, settled(8, 0)], never_ready(3)), [0, 2, 1]);
    }

    #[test]
    fn new_pods_that_lack_space_get_max_unavailable_and_no_more() {
        let short_of_room = Counts { lacks_space: true, is_degraded: true, ..never_ready(3) };
        assert_eq!(rolling(10, &[settled(10, 0)], short_of_room), [8, 3]);
        assert_eq!(rolling(10, &[settled(8, 0)], short_of_room), [8, 3]);
        assert_eq!(rolling(10, &[settled(5, 0)], short_of_room), [8, 3]);
    }

    #[test]
    fn a_fleet_that_is_all_in_use_still_tries_the_build() {
        assert_eq!(rolling(4, &[settled(4, 4)], never_ready(0)), [4, 1]);
        assert_eq!(rolling(4, &[settled(4, 4)], settled(1, 0)), [0, 0]);
    }

    #[test]
    fn a_first_build_that_never_worked_makes_way_at_once() {
        assert_eq!(rolling(4, &[Counts { existing: 0, ..never_ready(0) }], never_ready(1)), [0, 4]);
        assert_eq!(rolling(4, &[never_ready(4)], never_ready(0)), [0, 1]);
    }

    #[test]
    fn an_old_sets_last_ready_server_goes_though_matches_remain() {
        assert_eq!(rolling(10, &[settled(4, 3)], settled(7, 4)), [0, 7]);
    }

    #[test]
    fn no_set_grows_beside_one_whose_numbers_are_stale() {
        assert_eq!(rolling(10, &[Counts { is_stale: true, ..settled(5, 0) }], settled(3, 0)), [5, 3]);
        assert_eq!(rolling(10, &[settled(5, 0)], settled(3, 0)), [5, 8]);
    }

    #[test]
    fn a_pause_freezes_the_new_set_and_scales_the_old_one() {
        assert_eq!(paused(10, &[settled(7, 0)], settled(5, 0)), [7, 5]);
        assert_eq!(paused(20, &[settled(7, 0)], settled(5, 0)), [15, 5]);
        assert_eq!(paused(2, &[settled(7, 0)], settled(5, 0)), [2, 1]);
        assert_eq!(paused(10, &[settled(10, 0)], Counts { lacks_space: true, ..never_ready(3) }), [10, 3]);
    }

    fn shared(replicas: i32, share: u8, is_open: bool, stable: Counts, active: Counts) -> [i32; 2] {
        let (strategy, split) = (&Strategy::default(), Some(Split { share, is_open }));
        let sizes =
            Rollout { replicas, strategy, is_paused: false, is_trusted: true, split, active, old: &[stable] }.sizes();
        [sizes.old[0], sizes.active]
    }

    #[test]
    fn the_smaller_of_two_builds_has_its_share_and_the_surge() {
        assert_eq!(shared(20, 10, true, settled(18, 0), settled(5, 0)), [18, 7]);
        assert_eq!(shared(20, 90, true, settled(7, 0), settled(18, 0)), [7, 18]);
        assert_eq!(shared(20, 10, true, settled(18, 17), settled(3, 2)), [18, 3]);
        assert_eq!(shared(1, 75, true, settled(1, 0), settled(1, 0)), [1, 1]);
    }

    #[test]
    fn a_failed_build_keeps_its_ready_servers_only_while_they_are_a_last_resort() {
        assert_eq!(shared(8, 0, false, Counts::default(), settled(8, 0)), [2, 2]);
        assert_eq!(shared(8, 0, true, Counts::default(), settled(8, 0)), [2, 6]);
        assert_eq!(shared(8, 0, false, Counts { cannot_serve: true, ..never_ready(2) }, settled(2, 0)), [2, 8]);
    }

    #[test]
    fn a_failed_build_gives_its_only_room_to_the_stable_one() {
        assert_eq!(shared(1, 0, false, Counts { lacks_space: true, ..never_ready(1) }, settled(1, 0)), [1, 0]);
    }

    #[test]
    fn a_pause_after_the_rollout_leaves_the_old_build_drained() {
        assert_eq!(paused(12, &[settled(0, 2)], settled(8, 0)), [0, 10]);
    }
}
