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
}

impl Counts {
    /// The Ready servers that the set is not about to remove.
    fn lasting_ready(self) -> i32 {
        self.ready.min(self.wanted - self.in_use).max(0)
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Sizes {
    pub(super) active: i32,
    pub(super) old: Vec<i32>,
}

/// `old` is ordered by age, oldest first.
pub(super) fn sizes(replicas: i32, strategy: &Strategy, active: Counts, old: &[Counts]) -> Sizes {
    // Matches on old builds count toward the Fleet until they end.
    let goal = (replicas - old.iter().map(|set| set.in_use).sum::<i32>()).max(0);
    if strategy.kind == Some(StrategyType::Recreate) {
        return Sizes { active: goal, old: vec![0; old.len()] };
    }
    let steps = strategy.rolling_update.clone().unwrap_or_default();

    // Old sets keep just the Ready servers that the active one cannot yet stand in for.
    let warm = (goal - active.in_use).max(0);
    let least_ready = warm - share(&steps.unavailable(), warm, Rounding::Down);
    let mut lacking = (least_ready - active.lasting_ready()).max(0);
    let mut old_sizes = vec![0; old.len()];
    for (set, size) in old.iter().zip(&mut old_sizes).rev() {
        let kept = set.lasting_ready().min(lacking);
        lacking -= kept;
        // At 0 a set still keeps its matches, but no longer replaces them.
        *size = if kept > 0 { set.in_use + kept } else { 0 };
    }

    let old_footprint: i32 = old.iter().map(|set| set.existing.max(set.wanted)).sum();
    let room = replicas.saturating_add(share(&steps.surge(), replicas, Rounding::Up)) - old_footprint;
    Sizes { active: goal.min(room.max(active.wanted)), old: old_sizes }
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
    use proptest::{prop_assert, prop_assert_eq, proptest};
    use serde_json::json;

    use super::*;

    fn rolling(surge: i32, unavailable: i32) -> Strategy {
        serde_json::from_value(json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}})).unwrap()
    }

    /// The set once it has reached `wanted`, with every new server Ready.
    fn settled(wanted: i32, in_use: i32) -> Counts {
        Counts { wanted, existing: wanted.max(in_use), ready: (wanted - in_use).max(0), in_use }
    }

    #[test]
    fn recreate_replaces_all_that_is_not_in_use_at_once() {
        let recreate = serde_json::from_value(json!({"type": "Recreate"})).unwrap();
        assert_eq!(sizes(10, &recreate, Counts::default(), &[settled(10, 5)]), Sizes { active: 5, old: vec![0] });
    }

    #[test]
    fn the_first_step_is_a_quarter_each_way_by_default() {
        let first = sizes(10, &Strategy::default(), Counts::default(), &[settled(10, 0)]);
        assert_eq!(first, Sizes { active: 3, old: vec![8] });
    }

    #[test]
    fn a_build_that_never_turns_ready_costs_no_more_than_max_unavailable() {
        let stuck = Counts { wanted: 5, existing: 5, ready: 0, in_use: 0 };
        assert_eq!(sizes(10, &rolling(3, 2), stuck, &[settled(8, 0)]), Sizes { active: 5, old: vec![8] });
    }

    #[test]
    fn an_old_sets_last_ready_server_goes_though_matches_remain() {
        assert_eq!(sizes(10, &Strategy::default(), settled(7, 4), &[settled(4, 3)]), Sizes { active: 7, old: vec![0] });
    }

    proptest! {
        #[test]
        fn every_rollout_ends_and_keeps_its_bounds(replicas in 0..40, in_use in 0..40i32, surge in 1..9, unavailable in 1..9) {
            let in_use = in_use.min(replicas);
            let (mut active, mut old) = (Counts::default(), settled(replicas, in_use));
            for _ in 0..=2 * replicas {
                let next = sizes(replicas, &rolling(surge, unavailable), active, &[old]);
                prop_assert!(next.active + old.existing <= replicas + surge);
                old = settled(next.old[0], in_use);
                prop_assert!(old.ready + active.ready >= replicas - in_use - unavailable);
                active = settled(next.active, 0);
            }
            prop_assert_eq!((active.wanted, old.wanted), (replicas - in_use, 0));
        }
    }
}
