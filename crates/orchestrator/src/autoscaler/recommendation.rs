//! What every policy is given, and what it gives back.

use jiff::Timestamp;
use regatta_api::{
    Fleet,
    autoscaler::{Endpoint, Wasm},
};

use super::{demand::Demand, goal::Unit};

pub(crate) struct Observed<'a> {
    pub(crate) fleet: &'a Fleet,
    pub(crate) demand: &'a Demand,
    /// The number of Ready and Allocated servers on a node.
    pub(crate) load: &'a dyn Fn(&str) -> usize,
    /// The latest answer of the webhook or module at this index in the chain.
    pub(crate) answer: &'a dyn Fn(usize, Remote) -> Recommendation,
    /// The buffer that the goal needs, given how much is free now. It is 0 without a goal.
    pub(crate) for_goal: &'a dyn Fn(Unit, u64) -> u64,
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
