//! The size that a Fleet's autoscaler is about to give it.
//!
//! The end of a match wakes the set and the autoscaler together, and the new size takes two writes to reach the set. So the set
//! runs the policy itself before it starts or removes a server. It never waits for the autoscaler, and never holds less than the policy wants.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use regatta_api::{Fleet, FleetAutoscaler};
use regatta_determinism::HashMap;
use regatta_runtime::{Index, Key};

use super::{
    demand::Demand,
    policy,
    recommendation::{Observed, Recommendation},
};
use crate::{Allocator, Caches, options::AutoscalerOptions};

/// The buffer that each autoscaler's goal needed in its last run.
pub(super) type GoalBuffers = Arc<Mutex<HashMap<Key, u64>>>;

pub(crate) struct Preview {
    pub(super) caches: Caches,
    pub(super) allocator: Allocator,
    pub(super) by_fleet: Index<FleetAutoscaler, Key>,
    pub(super) goal_buffers: GoalBuffers,
}

impl Preview {
    /// `None` if there is no telling.
    pub(crate) fn size_of(&self, fleet: &Fleet) -> Option<i32> {
        let [autoscaler] = &self.by_fleet.get(&Key::of(fleet))[..] else { return None };
        let for_goal = self.goal_buffers.lock().get(&Key::of(&**autoscaler)).copied();
        let now = regatta_determinism::now();
        let most_wanted = |demand: &Demand| policy::most_wanted(&autoscaler.spec.policy, fleet, demand, now);
        let demand = || Demand::of(fleet, &self.caches, &self.allocator, most_wanted);
        next_size(autoscaler, fleet, for_goal, demand, &|node| self.caches.active_by_node.count(node), now)
    }
}

pub(crate) fn next_size(
    autoscaler: &FleetAutoscaler,
    fleet: &Fleet,
    for_goal: Option<u64>,
    demand: impl FnOnce() -> Demand,
    load: &dyn Fn(&str) -> usize,
    now: Timestamp,
) -> Option<i32> {
    let (options, _) = AutoscalerOptions::read(autoscaler);
    // Under a delay the Fleet keeps its size, and so needs the replacement.
    if !options.scale_down_delay.is_zero() || autoscaler.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let for_goal = if options.goal.is_some() { for_goal? } else { 0 };
    let observed = Observed {
        fleet,
        demand: &demand(),
        load,
        answer: &|_, _| Recommendation::not_asked(),
        for_goal: &|_, _| for_goal,
        party_size: options.party_size,
        now,
    };
    let decision = policy::decide(&autoscaler.spec.policy, &observed);
    match decision.recommendation {
        Recommendation::Scale { replicas, .. } if decision.holds_for(autoscaler) => Some(replicas),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use regatta_api::{GameServerState::Allocated, keys};
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, fleet, merged, server_on};

    /// For a Fleet with one match, under a buffer of 2 with these changes.
    fn size(changes: Value, for_goal: Option<u64>) -> Option<i32> {
        let policy = json!({"type": "Buffer", "buffer": {"bufferSize": 2, "maxReplicas": 9}});
        let autoscaler = merged(json!({"metadata": {}, "spec": {"fleetName": "fleet", "policy": policy}}), changes);
        let demand = || Demand { servers: vec![server_on("n", "a", Allocated)], ..Demand::default() };
        next_size(&autoscaler, &fleet("game:1", 4), for_goal, demand, &|_| 0, at(0))
    }

    #[test]
    fn it_is_the_result_of_the_policy_with_its_bounds_and_its_goal() {
        assert_eq!(size(json!({}), None), Some(3));
        assert_eq!(size(json!({"spec": {"policy": {"buffer": {"minReplicas": 4}}}}), None), Some(4));
        let goal = json!({"metadata": {"annotations": {keys::GOAL: "99%"}}});
        assert_eq!([Some(6), None].map(|for_goal| size(goal.clone(), for_goal)), [Some(7), None]);
    }

    #[test]
    fn there_is_none_under_a_delay_outside_a_schedule_or_while_a_webhook_decides() {
        let warm = json!({"id": "warm", "type": "Buffer", "buffer": {"bufferSize": 1, "maxReplicas": 9}});
        let hook = json!({"id": "hook", "type": "Webhook", "webhook": {}});
        let chain = |applied| json!({"spec": {"policy": {"type": "Chain", "chain": [hook, warm]}}, "status": {"lastAppliedPolicy": applied}});
        for changes in [
            json!({"metadata": {"annotations": {keys::SCALE_DOWN_DELAY: "1m"}}}),
            json!({"metadata": {"deletionTimestamp": at(0)}}),
            json!({"spec": {"policy": {"type": "Schedule", "schedule": {"between": {"start": at(9)}, "policy": warm}}}}),
            json!({"spec": {"policy": hook}}),
            chain("Chain:hook:Webhook"),
        ] {
            assert_eq!(size(changes.clone(), None), None, "{changes}");
        }
        assert_eq!(size(chain("Chain:warm:Buffer"), None), Some(2));
    }
}
