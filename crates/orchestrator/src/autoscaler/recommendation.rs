//! What every policy is given, and what it gives back.

use std::{fmt, num::NonZeroU32};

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
    /// Free seats count only in whole multiples of this, on each server.
    pub(crate) party_size: Option<NonZeroU32>,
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
        /// The one that decided the result.
        bound: Option<Bound>,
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
    /// Makes a chain go on to its next entry.
    pub(super) fn not_asked() -> Self {
        Self::Failed("not asked".into())
    }

    pub(super) fn scale(replicas: i128, bound: Option<Bound>) -> Self {
        Self::Scale { replicas: i32::try_from(replicas.max(0)).unwrap_or(i32::MAX), bound }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bound {
    MinReplicas(i32),
    MaxReplicas(i32),
    MinCapacity(i64),
    MaxCapacity(i64),
    /// What a percentage keeps while nothing is in use.
    OneServer,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MinReplicas(min) => write!(f, "minReplicas {min} keeps the Fleet from shrinking"),
            Self::MaxReplicas(max) => write!(f, "maxReplicas {max} keeps the Fleet from growing"),
            Self::MinCapacity(min) => write!(f, "minCapacity {min} keeps the Fleet from shrinking"),
            Self::MaxCapacity(max) => write!(f, "maxCapacity {max} keeps the Fleet from growing"),
            Self::OneServer => f.write_str("A percentage keeps one server while nothing is in use"),
        }
    }
}
