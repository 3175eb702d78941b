//! Which records of demand are too old.

use jiff::{SignedDuration, Timestamp};
use kube::core::Expression;
use regatta_api::DemandRecord;

/// A record's label, with its day in UTC. It spares the pruner a list of all records.
pub(super) const DAY: &str = "regatta.dev/day";
/// Besides today.
const KEPT_DAYS: i64 = 7;

pub(super) fn day_of(time: Timestamp) -> String {
    time.strftime("%F").to_string()
}

/// Selects the records that may have expired.
pub(super) fn other_days(now: Timestamp) -> Expression {
    let kept = (0..=KEPT_DAYS).map(|days| day_of(now - SignedDuration::from_hours(24 * days)));
    Expression::NotIn(DAY.into(), kept.collect())
}

/// Never one from the future, so that a clock that is set back deletes nothing.
pub(super) fn has_expired(record: &DemandRecord, now: Timestamp) -> bool {
    let max_age = SignedDuration::from_hours(24 * KEPT_DAYS);
    record.spec.start.as_ref().is_none_or(|start| now.duration_since(start.0) > max_age)
}
