//! How long a failed key waits.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::Key;

/// Longer than anybody waits, and short enough to add to any instant.
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

/// Each key backs off on its own, and all keys together draw from one bucket.
pub(super) struct RateLimiter {
    base_delay: Duration,
    max_delay: Duration,
    spacing: Duration,
    burst: u32,
    failures: HashMap<Key, u32>,
    /// When the bucket will be full again.
    full_at: Option<Instant>,
}

impl Default for RateLimiter {
    fn default() -> Self {
        Self {
            base_delay: Duration::from_millis(5),
            max_delay: Duration::from_secs(1000),
            spacing: Duration::from_millis(100),
            burst: 100,
            failures: HashMap::new(),
            full_at: None,
        }
    }
}

impl RateLimiter {
    pub(super) fn set_backoff(&mut self, first: Duration, longest: Duration) {
        (self.base_delay, self.max_delay) = (first, longest.min(MAX_DELAY));
    }

    pub(super) fn set_rate(&mut self, per_second: u32, burst: u32) {
        (self.spacing, self.burst) = (Duration::from_secs(1) / per_second.max(1), burst);
    }

    pub(super) fn delay_after_failure(&mut self, key: &Key, now: Instant) -> Duration {
        let failures = self.failures.entry(key.clone()).or_default();
        let backoff = self.base_delay.saturating_mul(2u32.saturating_pow(*failures)).min(self.max_delay);
        *failures = failures.saturating_add(1);

        let full_at = self.full_at.map_or(now, |full_at| full_at.max(now)) + self.spacing;
        self.full_at = Some(full_at);
        backoff.max((full_at - now).saturating_sub(self.spacing * self.burst))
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
}
