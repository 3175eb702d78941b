//! The Buffer policy, which keeps a number of servers Ready.

use regatta_api::{Amount, GameServerState, autoscaler::Buffer};

use super::{demand::Demand, recommendation::Recommendation};

/// Waiting requests count as matches already.
pub(super) fn decide(buffer: &Buffer, Demand { servers, wanted, .. }: &Demand) -> Result<Recommendation, String> {
    let count = |state| servers.iter().filter(|server| server.state() == state && !server.is_leaving()).count();
    let allocated = (count(GameServerState::Allocated) + wanted.len()) as i128;
    // Reserved and Ready servers count as buffer, but none of them suits the requests that wait. Only as many Ready
    // ones count as are wanted, or a build that never suits those requests would grow to its maximum.
    let unsuited = count(GameServerState::Reserved) + count(GameServerState::Ready).min(wanted.len());
    let unavailable = if wanted.is_empty() { 0 } else { unsuited as i128 };
    let size = buffer.buffer_size.clone().unwrap_or_default();
    // A percentage of nothing is nothing, and a Fleet with no server could never be allocated from.
    let least = i128::from(matches!(size, Amount::Percent(_)));
    let desired = allocated + spare(&size, allocated)?.max(unavailable);
    let replicas = desired.max(least).max(buffer.min_replicas.unwrap_or(0).into()).min(buffer.max_replicas.into());
    Ok(Recommendation::scale(replicas, replicas != desired))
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
