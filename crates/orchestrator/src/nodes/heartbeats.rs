//! Which nodes have stopped renewing their Leases. Times are of this process's clock, since a node's may be wrong.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

/// The kubelet's default.
const LEASE_SECONDS: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Overdue {
    /// The fault may be the watch's, or the API server's.
    Late,
    /// Other nodes have been heard from since it was due.
    Silent,
}

#[derive(Default)]
pub(super) struct Heartbeats {
    by_node: HashMap<String, Heartbeat>,
    /// The latest renewal of any node.
    latest: Option<Instant>,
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
        // After an outage, the first node to return must not make all others look dead. Those that were already, stay so.
        if let Some(latest) = self.latest.filter(|latest| now - *latest > timeout) {
            self.by_node.values_mut().filter(|beat| !beat.is_overdue(latest)).for_each(|beat| beat.at = now);
        }
        self.latest = Some(now);
        self.by_node.insert(node, Heartbeat { at: now, timeout });
    }

    pub(super) fn forget(&mut self, node: &str) {
        self.by_node.remove(node);
    }

    pub(super) fn overdue(&self, now: Instant) -> BTreeMap<String, Overdue> {
        let is_any_on_time = self.by_node.values().any(|beat| !beat.is_overdue(now));
        let judge = |beat: &Heartbeat| match self.latest {
            Some(latest) if beat.is_overdue(latest) => Some(Overdue::Silent),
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
    fn a_node_is_late_after_fifteen_seconds_and_silent_once_another_has_renewed_since() {
        let renewals = [("a", 0), ("b", 2), ("b", 12), ("b", 22), ("a", 23)];
        assert_eq!(overdue(&renewals[..3], 15), "{}");
        assert_eq!(overdue(&renewals[..3], 16), "{a: Late}");
        assert_eq!(overdue(&renewals[..4], 22), "{a: Silent}");
        assert_eq!(overdue(&renewals, 23), "{}");
    }

    #[test]
    fn an_outage_of_the_api_makes_no_node_silent() {
        let renewals = [("a", 0), ("b", 5), ("c", 9), ("b", 60), ("b", 70), ("c", 71), ("b", 80)];
        assert_eq!(overdue(&renewals[..3], 21), "{a: Late, b: Late}");
        assert_eq!(overdue(&renewals[..3], 59), "{}");
        assert_eq!(overdue(&renewals[..5], 70), "{}");
        assert_eq!(overdue(&renewals, 80), "{a: Silent}");
    }

    #[test]
    fn a_node_that_was_silent_before_an_outage_stays_so() {
        assert_eq!(overdue(&[("a", 0), ("b", 10), ("b", 20), ("b", 90)], 91), "{a: Silent}");
    }
}
