//! The Buffer policy, which keeps a number of servers Ready.

use std::cmp::Ordering;

use regatta_api::{
    Amount,
    GameServerState::{Allocated, Ready, Reserved},
    autoscaler::Buffer,
};

use super::{
    demand::Demand,
    recommendation::{Bound, Recommendation},
};

/// A Fleet's servers by state, and those that its waiting requests need.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub(crate) allocated: usize,
    pub(crate) ready: usize,
    pub(crate) reserved: usize,
    pub(crate) wanted: usize,
}

impl Counts {
    pub(super) fn of(Demand { servers, wanted, .. }: &Demand) -> Self {
        let count = |state| servers.iter().filter(|server| server.state() == state && !server.is_leaving()).count();
        let [allocated, ready, reserved] = [Allocated, Ready, Reserved].map(count);
        Self { allocated, ready, reserved, wanted: wanted.len() }
    }
}

/// Waiting requests count as matches already. `for_goal` is the buffer that a goal needs, or 0.
pub(crate) fn decide(buffer: &Buffer, counts: Counts, for_goal: u64) -> Result<Recommendation, String> {
    let allocated = (counts.allocated + counts.wanted) as i128;
    // Reserved and Ready servers count as buffer, but none of them suits the requests that wait. Only as many Ready
    // ones count as are wanted, or a build that never suits those requests would grow to its maximum.
    let unsuited = counts.reserved + counts.ready.min(counts.wanted);
    let unavailable = if counts.wanted == 0 { 0 } else { unsuited as i128 };
    // Nor does a Reserved server help to meet a goal.
    let for_goal = if for_goal == 0 { 0 } else { i128::from(for_goal) + counts.reserved as i128 };
    let size = buffer.buffer_size.clone().unwrap_or_default();
    // A percentage of nothing is nothing, and a Fleet with no server could never be allocated from.
    let least = i128::from(matches!(size, Amount::Percent(_)));
    let desired = allocated + spare(&size, allocated)?.max(unavailable).max(for_goal);
    let (min, max) = (buffer.min_replicas.unwrap_or(0), buffer.max_replicas);
    let replicas = desired.max(least).max(min.into()).min(max.into());
    let bound = match replicas.cmp(&desired) {
        Ordering::Equal => None,
        Ordering::Less => Some(Bound::MaxReplicas(max)),
        Ordering::Greater if min > 0 => Some(Bound::MinReplicas(min)),
        Ordering::Greater => Some(Bound::OneServer),
    };
    Ok(Recommendation::scale(replicas, bound))
}

/// With so many wanted servers the Fleet is past its maximum, and more change nothing.
pub(super) fn most_wanted(buffer: &Buffer, counts: Counts) -> usize {
    (usize::try_from(buffer.max_replicas).unwrap_or(0) + 1).saturating_sub(counts.allocated)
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
