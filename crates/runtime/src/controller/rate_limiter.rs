//! How long a failed key waits.

use std::time::Duration;

use regatta_conventions::flow_control::{Backoff, TokenBucket};
use regatta_determinism::HashMap;
use tokio::time::Instant;

use crate::Key;

/// Longer than anybody waits, and short enough to add to any instant.
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

/// Each key backs off on its own, and all keys together draw from one bucket.
pub(super) struct RateLimiter {
    backoff: Backoff,
    interval: Duration,
    burst: u32,
    failures: HashMap<Key, u32>,
    bucket: TokenBucket,
}

impl Default for RateLimiter {
    fn default() -> Self {
        Self {
            backoff: Backoff { base: Duration::from_millis(5), max: Duration::from_secs(1000) },
            interval: Duration::from_millis(100),
            burst: 100,
            failures: HashMap::default(),
            bucket: TokenBucket::default(),
        }
    }
}

impl RateLimiter {
    pub(super) fn set_backoff(&mut self, base: Duration, max: Duration) {
        self.backoff = Backoff { base, max: max.min(MAX_DELAY) };
    }

    pub(super) fn set_rate(&mut self, per_second: u32, burst: u32) {
        self.interval = Duration::from_secs(1) / per_second.max(1);
        self.burst = burst;
    }

    pub(super) fn delay_after_failure(&mut self, key: &Key, now: Instant) -> Duration {
        let failures = self.failures.entry(key.clone()).or_default();
        let backoff = self.backoff.delay(*failures);
        *failures = failures.saturating_add(1);

        let until_token = self.bucket.delay(now.into_std(), self.interval, self.burst);
        // Each failing key waits for one token. Any further debt is for retries that a change has made needless.
        let one_each = self.interval * u32::try_from(self.failures.len()).unwrap_or(u32::MAX);
        if until_token <= one_each {
            self.bucket.take(now.into_std(), self.interval);
        }
        backoff.max(until_token.min(one_each))
    }

    pub(super) fn forget(&mut self, key: &Key) {
        self.failures.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_waits_twice_as_long_each_time_up_to_a_ceiling_until_it_is_forgotten() {
        let (mut limit, key, now) = (RateLimiter::default(), Key::cluster("a"), Instant::now());
        let delays: Vec<_> = (0..40).map(|_| limit.delay_after_failure(&key, now).as_millis()).collect();
        assert_eq!(delays[..4], [5, 10, 20, 40]);
        assert_eq!(delays[39], 1_000_000);

        limit.forget(&key);
        assert_eq!(limit.delay_after_failure(&key, now).as_millis(), 5);
    }

    #[test]
    fn after_a_burst_of_a_hundred_ten_keys_a_second_are_retried() {
        let (mut limit, now) = (RateLimiter::default(), Instant::now());
        let mut fail = |number: u32, at| limit.delay_after_failure(&Key::cluster(&number.to_string()), at).as_millis();
        let delays: Vec<_> = (0..103).map(|number| fail(number, now)).collect();
        assert_eq!(delays[98..], [5, 5, 100, 200, 300]);
        assert_eq!(fail(103, now + Duration::from_secs(1)), 5);
    }

    #[test]
    fn retries_that_never_ran_leave_no_debt_for_later_ones() {
        let (mut limit, key, now) = (RateLimiter::default(), Key::cluster("a"), Instant::now());
        for _ in 0..10_000 {
            limit.delay_after_failure(&key, now);
            limit.forget(&key);
        }
        assert_eq!(limit.delay_after_failure(&key, now).as_millis(), 100);
    }
}
