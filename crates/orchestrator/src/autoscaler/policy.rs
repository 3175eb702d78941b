//! What a policy makes of a Fleet.

use jiff::Timestamp;
use regatta_api::{
    Amount, Fleet, GameServerState, PriorityType,
    autoscaler::{Buffer, ChainEntry, Endpoint, Policy, PolicySettings, PolicyType, Schedule, Wasm},
};

use super::capacity;
use crate::autoscaler::demand::Demand;

pub(crate) struct Observed<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) demand: &'a Demand,
    /// The number of Ready and Allocated servers on a node.
    pub(crate) load: &'a dyn Fn(&str) -> usize,
    /// The latest answer of the webhook or module at this place in the chain.
    pub(crate) answer: &'a dyn Fn(usize, Remote) -> Recommendation,
    pub(crate) now: Timestamp,
}

/// A policy that runs outside Regatta's own code.
#[derive(Clone, Debug)]
pub(crate) enum Remote {
    Webhook(Endpoint),
    Wasm(Wasm),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Recommendation {
    Scale {
        replicas: i32,
        is_limited: bool,
    },
    /// The policy applies, and wants no change.
    Keep,
    /// No schedule is active.
    Inactive,
    /// The first answer has yet to come.
    Pending,
    Failed(String),
}

impl Recommendation {
    pub(super) fn scale(replicas: i128, is_limited: bool) -> Self {
        Self::Scale { replicas: i32::try_from(replicas.max(0)).unwrap_or(i32::MAX), is_limited }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Decision {
    pub(crate) recommendation: Recommendation,
    /// The policy's type, or `Chain:ID:TYPE`.
    pub(super) policy: String,
    /// Why earlier entries of a chain failed.
    pub(super) failures: Vec<String>,
}

pub(crate) fn decide(policy: &Policy, observed: &Observed) -> Decision {
    if policy.kind == PolicyType::Chain {
        return chain(policy.chain.as_deref().unwrap_or_default(), observed);
    }
    let recommendation = single(policy.kind, &policy.settings, policy.schedule.as_ref(), 0, observed);
    Decision { recommendation, policy: format!("{:?}", policy.kind), failures: Vec::new() }
}

fn chain(entries: &[ChainEntry], observed: &Observed) -> Decision {
    let mut failures = Vec::new();
    for (place, entry) in entries.iter().enumerate() {
        let policy = format!("Chain:{}:{:?}", entry.id.as_deref().unwrap_or_default(), entry.kind);
        match single(entry.kind, &entry.settings, entry.schedule.as_ref(), place, observed) {
            Recommendation::Inactive => {}
            Recommendation::Failed(why) => failures.push(format!("{policy}: {why}")),
            recommendation => return Decision { recommendation, policy, failures },
        }
    }
    let recommendation =
        if failures.is_empty() { Recommendation::Inactive } else { Recommendation::Failed(failures.join("; ")) };
    Decision { recommendation, policy: String::new(), failures: Vec::new() }
}

fn single(
    kind: PolicyType,
    settings: &PolicySettings,
    schedule: Option<&Schedule>,
    place: usize,
    observed: &Observed,
) -> Recommendation {
    let capacity_of = |usage, buffer| capacity::decide(usage, buffer, observed).unwrap_or_else(Recommendation::Failed);
    let recommendation = match kind {
        PolicyType::Buffer => settings
            .buffer
            .as_ref()
            .map(|buffer| ready_buffer(buffer, observed.demand).unwrap_or_else(Recommendation::Failed)),
        PolicyType::Counter => settings.counter.as_ref().map(|buffer| capacity_of(PriorityType::Counter, buffer)),
        PolicyType::List => settings.list.as_ref().map(|buffer| capacity_of(PriorityType::List, buffer)),
        PolicyType::Webhook => {
            settings.webhook.clone().map(|webhook| (observed.answer)(place, Remote::Webhook(webhook)))
        }
        PolicyType::Wasm => settings.wasm.clone().map(|wasm| (observed.answer)(place, Remote::Wasm(wasm))),
        PolicyType::Schedule => schedule.map(|schedule| match schedule.is_active(observed.now) {
            Ok(true) => single(schedule.policy.kind, &schedule.policy.settings, None, place, observed),
            Ok(false) => Recommendation::Inactive,
            Err(error) => Recommendation::Failed(error.to_string()),
        }),
        PolicyType::Chain => None,
    };
    recommendation.unwrap_or_else(|| Recommendation::Failed(format!("the {kind:?} policy has no settings")))
}

/// Waiting requests count as matches already.
fn ready_buffer(buffer: &Buffer, Demand { servers, wanted }: &Demand) -> Result<Recommendation, String> {
    let count = |state| servers.iter().filter(|server| server.state() == state && !server.is_leaving()).count();
    let allocated = (count(GameServerState::Allocated) + wanted.len()) as i128;
    // Reserved and Ready servers count as buffer, but none of them suits those who wait. The second
    // number is capped, or a build that never suits them would grow to its maximum.
    let unsuited = count(GameServerState::Reserved) + count(GameServerState::Ready).min(wanted.len());
    let unavailable = if wanted.is_empty() { 0 } else { unsuited as i128 };
    let size = buffer.buffer_size.clone().unwrap_or_default();
    // A percentage of nothing is nothing, and a Fleet with no server could never be allocated from.
    let least = i128::from(matches!(size, Amount::Percent(_)));
    let wanted = allocated + spare(&size, allocated)?.max(unavailable);
    let replicas = wanted.max(least).max(buffer.min_replicas.unwrap_or(0).into()).min(buffer.max_replicas.into());
    Ok(Recommendation::scale(replicas, replicas != wanted))
}

/// How much to keep free beside what is `used`. A percentage is a share of both together.
pub(super) fn spare(size: &Amount, used: i128) -> Result<i128, String> {
    match (size, size.percent()) {
        (Amount::Number(number @ 0..), _) => Ok((*number).into()),
        (_, Some(percent)) => Ok(divide_up(used * 100, 100 - i128::from(percent)) - used),
        _ => Err("bufferSize must be a number that is not negative, or a percentage from 1% to 99%".into()),
    }
}

/// For a positive divisor.
pub(super) fn divide_up(dividend: i128, divisor: i128) -> i128 {
    (dividend + divisor - 1).div_euclid(divisor)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, fleet, server_on};

    /// A webhook's URL says how it answers.
    fn decision(policy: Value, allocated: usize) -> Decision {
        decision_with_demand(policy, allocated, 0)
    }

    /// Two servers are Reserved.
    fn decision_with_demand(policy: Value, allocated: usize, wanted: usize) -> Decision {
        let some = |state, count| vec![server_on("n", "gs", state); count];
        let servers = [some(GameServerState::Allocated, allocated), some(GameServerState::Reserved, 2)].concat();
        let (fleet, demand) =
            (fleet("game:1", 1), Demand { servers, wanted: some(GameServerState::Allocated, wanted) });
        let answer = |_, remote| match remote {
            Remote::Webhook(Endpoint { url: Some(url), .. }) if url == "slow" => Recommendation::Pending,
            Remote::Webhook(_) => Recommendation::Failed("down".into()),
            Remote::Wasm(_) => Recommendation::Keep,
        };
        let observed = Observed { fleet: &fleet, demand: &demand, load: &|_| 0, answer: &answer, now: at(0) };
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
        for (policy, allocated, replicas, is_limited) in [
            (buffer(json!(5), 0, 99), 7, 12, false),
            (buffer(json!("30%"), 1, 99), 7, 10, false),
            (buffer(json!("10%"), 1, 99), 1, 2, false),
            (buffer(json!(5), 0, 10), 7, 10, true),
            (buffer(json!(5), 8, 10), 0, 8, true),
            (buffer(json!(i32::MAX), 0, i32::MAX), 7, i32::MAX, true),
        ] {
            assert_eq!(decision(policy, allocated).recommendation, Recommendation::Scale { replicas, is_limited });
        }
    }

    #[test]
    fn waiting_requests_raise_a_buffer_of_zero_past_the_reserved_servers_and_up_to_its_bound() {
        let recommendations =
            [0, 1, 9].map(|wanted| decision_with_demand(buffer(json!(0), 0, 5), 0, wanted).recommendation);
        assert_eq!(
            recommendations,
            [Recommendation::scale(0, false), Recommendation::scale(3, false), Recommendation::scale(5, true)]
        );
        assert_eq!(decision_with_demand(buffer(json!(4), 0, 99), 1, 2).recommendation, Recommendation::scale(7, false));
    }

    #[test]
    fn a_ready_server_that_suits_no_waiting_request_does_not_stand_in_for_a_new_one() {
        let some = |state, count| vec![server_on("n", "gs", state); count];
        let zero = serde_json::from_value(json!({"bufferSize": 0, "maxReplicas": 99})).unwrap();
        let demand = |ready| Demand {
            servers: some(GameServerState::Ready, ready),
            wanted: some(GameServerState::Allocated, 1),
        };
        assert_eq!(
            [1, 2].map(|ready| ready_buffer(&zero, &demand(ready))),
            [Ok(Recommendation::scale(2, false)), Ok(Recommendation::scale(2, false))]
        );
    }

    #[test]
    fn a_percentage_with_nothing_allocated_keeps_one_server_even_where_no_minimum_is_checked() {
        assert_eq!(
            decision(scheduled(0, buffer(json!("50%"), 0, 9)), 0).recommendation,
            Recommendation::scale(1, true)
        );
    }

    #[test]
    fn a_policy_inside_a_schedule_that_makes_no_sense_fails_instead_of_scaling() {
        for size in [json!("100%"), json!("many"), json!(-1)] {
            assert!(matches!(decision(scheduled(0, buffer(size, 0, 9)), 3).recommendation, Recommendation::Failed(_)));
        }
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
            Decision { recommendation: Recommendation::scale(2, false), policy: "Chain:warm:Buffer".into(), failures }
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
