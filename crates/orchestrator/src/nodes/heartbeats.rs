//! Which nodes have stopped renewing their Leases. Times are of this process's clock, since a node's may be wrong.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use regatta_determinism::HashMap;
use tokio::time::Instant;

/// The kubelet's default.
const LEASE_SECONDS: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Overdue {
    /// The fault may be the watch's, or the API server's.
    Late,
    /// Another node has renewed twice since. After an outage of the API, every kubelet is back before that.
    Silent,
}

#[derive(Default)]
pub(super) struct Heartbeats {
    by_node: HashMap<String, Heartbeat>,
    /// The latest renewal that its node has followed with another.
    confirmed: Option<Instant>,
}

struct Heartbeat {
    at: Instant,
    timeout: Duration,
}

/// A kubelet renews after a quarter of the Lease's duration, and gets half as long again.
pub(super) fn timeout_of(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| u32::try_from(spec.lease_duration_seconds?).ok());
    Duration::from_secs(seconds.filter(|seconds| *seconds > 0).unwrap_or(LEASE_SECONDS).into()) * 3 / 8
}

impl Heartbeats {
    pub(super) fn renew(&mut self, node: String, timeout: Duration, now: Instant) {
        let previous = self.by_node.insert(node, Heartbeat { at: now, timeout });
        self.confirmed = self.confirmed.max(previous.map(|beat| beat.at));
    }

    pub(super) fn forget(&mut self, node: &str) {
        self.by_node.remove(node);
    }

    pub(super) fn overdue(&self, now: Instant) -> BTreeMap<String, Overdue> {
        let is_any_on_time = self.by_node.values().any(|beat| !beat.is_overdue(now));
        let judge = |beat: &Heartbeat| match self.confirmed {
            Some(confirmed) if beat.is_overdue(confirmed) => Some(Overdue::Silent),
            _ => (is_any_on_time && beat.is_overdue(now)).then_some(Overdue::Late),
        };
        self.by_node.iter().filter_map(|(node, beat)| judge(beat).map(|overdue| (node.clone(), overdue))).collect()
    }
}

impl Heartbeat {
    fn is_overdue(&self, at: Instant) -> bool {
        at.saturating_duration_since(self.at) > self.timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The overdue nodes at `second`, after these renewals.
    fn overdue(renewals: &[(&str, u64)], second: u64) -> String {
        let (mut heartbeats, start) = (Heartbeats::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        for (node, second) in renewals {
            heartbeats.renew(node.to_string(), timeout_of(&Lease::default()), at(*second));
        }
        format!("{:?}", heartbeats.overdue(at(second))).replace('"', "")
    }

    #[test]
    fn a_node_is_late_after_fifteen_seconds_and_silent_once_another_has_renewed_twice_since() {
        let renewals = [("a", 0), ("b", 7), ("b", 17), ("b", 27), ("a", 28)];
        assert_eq!(overdue(&renewals[..2], 15), "{}");
        assert_eq!(overdue(&renewals[..2], 16), "{a: Late}");
        assert_eq!(overdue(&renewals[..3], 26), "{a: Late}");
        assert_eq!(overdue(&renewals[..4], 27), "{a: Silent}");
        assert_eq!(overdue(&renewals, 28), "{}");
    }

    #[test]
    fn no_node_is_passed_over_while_all_are_late() {
        let renewals = [("a", 0), ("b", 5), ("c", 9)];
        assert_eq!([21, 25].map(|second| overdue(&renewals, second)), ["{a: Late, b: Late}", "{}"]);
    }

    #[test]
    fn an_outage_of_the_api_of_any_length_makes_no_node_silent() {
        for back in 11..90 {
            // A kubelet tries again at least every 7 s.
            let renewals = [("a", 0), ("b", 9), ("b", back), ("a", back + 7), ("b", back + 10)];
            for (heard, (_, second)) in renewals.iter().enumerate() {
                assert!(!overdue(&renewals[..=heard], *second).contains("Silent"), "{renewals:?}");
            }
        }
    }
}
