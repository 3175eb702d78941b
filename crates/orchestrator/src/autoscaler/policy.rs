//! Picks the policy that applies, through chains and schedules, and asks it. A new policy gets a [`Leaf`].

use jiff::Timestamp;
use regatta_api::{
    Fleet, FleetAutoscaler, PriorityType,
    autoscaler::{Buffer, CapacityBuffer, ChainEntry, Policy, PolicySettings, PolicyType, Schedule},
};

use super::{
    buffer::{self, Counts},
    capacity,
    demand::Demand,
    goal::Unit,
    recommendation::{Observed, Recommendation, Remote},
};

#[derive(Debug, PartialEq)]
pub(crate) struct Decision {
    pub(crate) recommendation: Recommendation,
    /// The policy's type, or `Chain:ID:TYPE`.
    pub(super) policy: String,
    /// Why earlier entries of a chain failed.
    pub(super) failures: Vec<String>,
}

impl Decision {
    /// Whether the entries that it passed over as failed have failed for the autoscaler too.
    pub(super) fn holds_for(&self, autoscaler: &FleetAutoscaler) -> bool {
        self.failures.is_empty() || autoscaler.status.as_ref().is_some_and(|it| it.last_applied_policy == self.policy)
    }
}

/// A policy that holds no other.
pub(crate) enum Leaf<'a> {
    Buffer(&'a Buffer),
    Capacity(PriorityType, &'a CapacityBuffer),
    /// With its index in the chain.
    Remote(usize, Box<Remote>),
}

type Ask<'a, 'b> = &'b mut dyn FnMut(Leaf<'a>) -> Recommendation;

pub(crate) fn decide(policy: &Policy, observed: &Observed) -> Decision {
    choose(policy, observed.now, &mut |leaf| match leaf {
        Leaf::Buffer(buffer) => {
            let counts = Counts::of(observed.demand);
            let replicas = u64::try_from(observed.fleet.spec.replicas.unwrap_or(0)).unwrap_or(0);
            let unused = replicas.saturating_sub((counts.allocated + counts.reserved) as u64);
            buffer::decide(buffer, counts, (observed.for_goal)(Unit::Servers, unused))
                .unwrap_or_else(Recommendation::Failed)
        }
        Leaf::Capacity(kind, buffer) => capacity::decide(kind, buffer, observed).unwrap_or_else(Recommendation::Failed),
        Leaf::Remote(chain_index, remote) => (observed.answer)(chain_index, *remote),
    })
}

/// How many wanted servers can change what [`decide`] gives at this time.
pub(super) fn most_wanted(policy: &Policy, fleet: &Fleet, demand: &Demand, now: Timestamp) -> usize {
    let mut most = 0;
    choose(policy, now, &mut |leaf| {
        most = most.max(match leaf {
            Leaf::Buffer(buffer) => buffer::most_wanted(buffer, Counts::of(demand)),
            Leaf::Capacity(kind, buffer) => capacity::most_wanted(kind, buffer, fleet, demand),
            Leaf::Remote(..) => 0,
        });
        Recommendation::not_asked()
    });
    most
}

/// The Buffer policy that applies at this time, if one does.
pub(crate) fn active_buffer(autoscaler: &FleetAutoscaler, now: Timestamp) -> Option<&Buffer> {
    let mut active = None;
    let decision = choose(&autoscaler.spec.policy, now, &mut |leaf| match leaf {
        Leaf::Buffer(buffer) => {
            active = Some(buffer);
            Recommendation::Keep
        }
        Leaf::Capacity(..) | Leaf::Remote(..) => Recommendation::not_asked(),
    });
    active.filter(|_| decision.holds_for(autoscaler))
}

/// Asks the policies that are active at this time in turn, until one does not fail.
pub(crate) fn choose<'a>(policy: &'a Policy, now: Timestamp, ask: Ask<'a, '_>) -> Decision {
    if policy.kind == PolicyType::Chain {
        return chain(policy.chain.as_deref().unwrap_or_default(), now, ask);
    }
    let recommendation = ask_one(policy.kind, &policy.settings, policy.schedule.as_ref(), 0, now, ask);
    Decision { recommendation, policy: format!("{:?}", policy.kind), failures: Vec::new() }
}

fn chain<'a>(entries: &'a [ChainEntry], now: Timestamp, ask: Ask<'a, '_>) -> Decision {
    let mut failures = Vec::new();
    for (chain_index, entry) in entries.iter().enumerate() {
        let policy = format!("Chain:{}:{:?}", entry.id.as_deref().unwrap_or_default(), entry.kind);
        match ask_one(entry.kind, &entry.settings, entry.schedule.as_ref(), chain_index, now, ask) {
            Recommendation::Inactive => {}
            Recommendation::Failed(why) => failures.push(format!("{policy}: {why}")),
            recommendation => return Decision { recommendation, policy, failures },
        }
    }
    let recommendation =
        if failures.is_empty() { Recommendation::Inactive } else { Recommendation::Failed(failures.join("; ")) };
    Decision { recommendation, policy: String::new(), failures: Vec::new() }
}

fn ask_one<'a>(
    kind: PolicyType,
    settings: &'a PolicySettings,
    schedule: Option<&'a Schedule>,
    chain_index: usize,
    now: Timestamp,
    ask: Ask<'a, '_>,
) -> Recommendation {
    let remote = |remote| Leaf::Remote(chain_index, Box::new(remote));
    let leaf = match (kind, schedule) {
        (PolicyType::Buffer, _) => settings.buffer.as_ref().map(Leaf::Buffer),
        (PolicyType::Counter, _) => {
            settings.counter.as_ref().map(|buffer| Leaf::Capacity(PriorityType::Counter, buffer))
        }
        (PolicyType::List, _) => settings.list.as_ref().map(|buffer| Leaf::Capacity(PriorityType::List, buffer)),
        (PolicyType::Webhook, _) => settings.webhook.clone().map(Remote::Webhook).map(remote),
        (PolicyType::Wasm, _) => settings.wasm.clone().map(Remote::Wasm).map(remote),
        (PolicyType::Schedule, Some(schedule)) => {
            return match schedule.is_active(now) {
                Ok(true) => ask_one(schedule.policy.kind, &schedule.policy.settings, None, chain_index, now, ask),
                Ok(false) => Recommendation::Inactive,
                Err(error) => Recommendation::Failed(error.to_string()),
            };
        }
        (PolicyType::Schedule | PolicyType::Chain, _) => None,
    };
    leaf.map_or_else(|| Recommendation::Failed(format!("the {kind:?} policy has no settings")), ask)
}

#[cfg(test)]
mod tests {
    use regatta_api::{GameServerState, autoscaler::Endpoint};
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        autoscaler::recommendation::Bound,
        fixtures::{at, changed, fleet, merged, server_on},
    };

    #[test]
    fn wanted_servers_past_the_most_change_no_decision() {
        let seats = json!({"counters": {"seats": {"capacity": 2}}});
        let fleet: Fleet = merged(json!(fleet("game:1", 1)), json!({"spec": {"template": {"spec": seats}}}));
        let some = |state, count| vec![changed(&server_on("n", "gs", state), json!({"status": seats})); count];
        let buffer = json!({"id": "a", "type": "Buffer", "buffer": {"bufferSize": 0, "maxReplicas": 5}});
        let counter =
            json!({"id": "b", "type": "Counter", "counter": {"key": "seats", "bufferSize": 1, "maxCapacity": 10}});
        let broken = json!({"id": "c", "type": "Webhook", "webhook": {}});
        for policy in [json!({"type": "Chain", "chain": [broken, buffer]}), buffer, counter] {
            let policy: Policy = serde_json::from_value(policy).unwrap();
            for (allocated, starting) in [(0, 0), (2, 1), (5, 0), (7, 2)] {
                let servers = [some(GameServerState::Allocated, allocated), some(GameServerState::Starting, starting)];
                let demand = |wanted| Demand {
                    servers: servers.concat(),
                    wanted: some(GameServerState::Allocated, wanted),
                    routing: None,
                };
                let most = most_wanted(&policy, &fleet, &demand(0), at(0));
                let [cut, whole] = [most, 200].map(|wanted| {
                    let observed = Observed {
                        fleet: &fleet,
                        demand: &demand(wanted),
                        load: &|_| 0,
                        answer: &|_, _| Recommendation::not_asked(),
                        for_goal: &|_, _| 0,
                        party_size: None,
                        now: at(0),
                    };
                    decide(&policy, &observed)
                });
                assert!(most < 100 && cut == whole, "{most}, {allocated}, {starting}: {cut:?}, not {whole:?}");
            }
        }
    }

    /// A webhook's URL says how it answers.
    fn decision(policy: Value, allocated: usize) -> Decision {
        decision_with_demand(policy, allocated, 0)
    }

    /// Two servers are Reserved.
    fn decision_with_demand(policy: Value, allocated: usize, wanted: usize) -> Decision {
        let some = |state, count| vec![server_on("n", "gs", state); count];
        let servers = [some(GameServerState::Allocated, allocated), some(GameServerState::Reserved, 2)].concat();
        let (fleet, demand) =
            (fleet("game:1", 1), Demand { servers, wanted: some(GameServerState::Allocated, wanted), routing: None });
        let answer = |_, remote| match remote {
            Remote::Webhook(Endpoint { url: Some(url), .. }) if url == "slow" => Recommendation::Pending,
            Remote::Webhook(_) => Recommendation::Failed("down".into()),
            Remote::Wasm(_) => Recommendation::Keep,
        };
        let observed = Observed {
            fleet: &fleet,
            demand: &demand,
            load: &|_| 0,
            answer: &answer,
            for_goal: &|_, _| 0,
            party_size: None,
            now: at(0),
        };
        decide(&serde_json::from_value(policy).unwrap(), &observed)
    }

    fn buffer(size: Value, min: i32, max: i32) -> Value {
        json!({"id": "warm", "type": "Buffer", "buffer": {"bufferSize": size, "minReplicas": min, "maxReplicas": max}})
    }

    fn scheduled(start: i64, policy: Value) -> Value {
        json!({"id": "event", "type": "Schedule", "schedule": {"between": {"start": at(start)}, "policy": policy}})
    }

    #[test]
    fn a_buffer_is_a_number_or_a_share_within_its_bounds() {
        for (policy, allocated, replicas, bound) in [
            (buffer(json!(5), 0, 99), 7, 12, None),
            (buffer(json!("30%"), 1, 99), 7, 10, None),
            (buffer(json!("10%"), 1, 99), 1, 2, None),
            (buffer(json!(5), 0, 10), 7, 10, Some(Bound::MaxReplicas(10))),
            (buffer(json!(5), 8, 10), 0, 8, Some(Bound::MinReplicas(8))),
            (buffer(json!(i32::MAX), 0, i32::MAX), 7, i32::MAX, Some(Bound::MaxReplicas(i32::MAX))),
        ] {
            assert_eq!(decision(policy, allocated).recommendation, Recommendation::Scale { replicas, bound });
        }
    }

    #[test]
    fn waiting_requests_raise_a_buffer_of_zero_past_the_reserved_servers_and_up_to_its_bound() {
        let recommendations =
            [0, 1, 9].map(|wanted| decision_with_demand(buffer(json!(0), 0, 5), 0, wanted).recommendation);
        assert_eq!(
            recommendations,
            [
                Recommendation::scale(0, None),
                Recommendation::scale(3, None),
                Recommendation::scale(5, Some(Bound::MaxReplicas(5)))
            ]
        );
        assert_eq!(decision_with_demand(buffer(json!(4), 0, 99), 1, 2).recommendation, Recommendation::scale(7, None));
    }

    #[test]
    fn a_ready_server_that_suits_no_waiting_request_does_not_stand_in_for_a_new_one() {
        let some = |state, count| vec![server_on("n", "gs", state); count];
        let zero = serde_json::from_value(json!({"bufferSize": 0, "maxReplicas": 99})).unwrap();
        let demand = |ready| Demand {
            routing: None,
            servers: some(GameServerState::Ready, ready),
            wanted: some(GameServerState::Allocated, 1),
        };
        assert_eq!(
            [1, 2].map(|ready| buffer::decide(&zero, Counts::of(&demand(ready)), 0)),
            [Ok(Recommendation::scale(2, None)), Ok(Recommendation::scale(2, None))]
        );
    }

    #[test]
    fn a_goal_raises_a_buffer_from_its_size_up_to_its_bound_and_counts_no_reserved_server() {
        let five = serde_json::from_value(json!({"bufferSize": 5, "maxReplicas": 20})).unwrap();
        let counts = Counts { allocated: 3, ready: 0, reserved: 2, wanted: 0 };
        let expected = [(8, None), (13, None), (20, Some(Bound::MaxReplicas(20)))]
            .map(|(size, bound)| Ok(Recommendation::scale(size, bound)));
        assert_eq!([1, 8, 99].map(|for_goal| buffer::decide(&five, counts, for_goal)), expected);
    }

    #[test]
    fn a_percentage_with_nothing_allocated_keeps_one_server_even_where_no_minimum_is_checked() {
        assert_eq!(
            decision(scheduled(0, buffer(json!("50%"), 0, 9)), 0).recommendation,
            Recommendation::scale(1, Some(Bound::OneServer))
        );
    }

    #[test]
    fn a_policy_inside_a_schedule_that_makes_no_sense_fails_instead_of_scaling() {
        for size in [json!("100%"), json!("many"), json!(-1)] {
            assert!(matches!(decision(scheduled(0, buffer(size, 0, 9)), 3).recommendation, Recommendation::Failed(_)));
        }
    }

    #[test]
    fn the_active_buffer_follows_the_clock_and_is_behind_a_webhook_only_while_that_fails() {
        let max = |policy: &Value, applied: &str, second| {
            let spec = json!({"fleetName": "fleet", "policy": policy});
            let autoscaler =
                merged(json!({"metadata": {}, "spec": spec}), json!({"status": {"lastAppliedPolicy": applied}}));
            active_buffer(&autoscaler, at(second)).map(|buffer| buffer.max_replicas)
        };
        let (event, usual) = (scheduled(10, buffer(json!(9), 0, 100)), buffer(json!(2), 0, 20));
        assert_eq!([0, 10].map(|second| max(&event, "", second)), [None, Some(100)]);
        let planned = json!({"type": "Chain", "chain": [event, usual]});
        assert_eq!([0, 10].map(|second| max(&planned, "", second)), [Some(20), Some(100)]);
        let hooked = json!({"type": "Chain", "chain": [{"id": "hook", "type": "Webhook", "webhook": {}}, usual]});
        assert_eq!(
            ["Chain:hook:Webhook", "Chain:warm:Buffer"].map(|applied| max(&hooked, applied, 0)),
            [None, Some(20)]
        );
    }

    #[test]
    fn a_chain_passes_over_what_is_inactive_or_fails_and_waits_for_a_first_answer() {
        let webhook = |url| json!({"id": "hook", "type": "Webhook", "webhook": {"url": url}});
        let chain = |entries| decision(json!({"type": "Chain", "chain": entries}), 0);
        let (later, fallback) = (scheduled(1, buffer(json!(9), 0, 99)), buffer(json!(2), 0, 99));

        let fell_through = chain(json!([later, webhook("down"), fallback]));
        let failures = vec!["Chain:hook:Webhook: down".to_owned()];
        assert_eq!(
            fell_through,
            Decision { recommendation: Recommendation::scale(2, None), policy: "Chain:warm:Buffer".into(), failures }
        );
        assert_eq!(chain(json!([scheduled(0, buffer(json!(9), 0, 99)), fallback])).policy, "Chain:event:Schedule");
        assert_eq!(chain(json!([webhook("slow"), fallback])).recommendation, Recommendation::Pending);
        assert_eq!(chain(json!([later])).recommendation, Recommendation::Inactive);
        assert_eq!(
            chain(json!([later, webhook("down")])).recommendation,
            Recommendation::Failed("Chain:hook:Webhook: down".into())
        );
    }
}
