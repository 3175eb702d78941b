//! Bounds the rate at which one server's labels and annotations are written, with a bucket of tokens.

use std::time::Duration;

use tokio::time::Instant;

/// The bucket gains one token in this time.
const REFILL: Duration = Duration::from_millis(200);
const BURST: u32 = 10;

pub(crate) struct RateLimiter {
    full_at: Instant,
}

impl RateLimiter {
    pub(crate) fn new(now: Instant) -> Self {
        Self { full_at: now }
    }

    /// How long the next write must wait.
    pub(crate) fn delay(&self, now: Instant) -> Duration {
        self.full_at.saturating_duration_since(now).saturating_sub(REFILL * (BURST - 1))
    }

    pub(crate) fn spend(&mut self, now: Instant) {
        self.full_at = self.full_at.max(now) + REFILL;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_writes_go_at_once_and_then_five_a_second_however_long_the_rest_before() {
        let mut now = Instant::now();
        let mut rate_limiter = RateLimiter::new(now);
        for _ in 0..2 {
            let waits = [(); 13].map(|()| {
                let delay = rate_limiter.delay(now);
                now += delay;
                rate_limiter.spend(now);
                delay.as_millis()
            });
            assert_eq!(waits, [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 200, 200, 200]);
            now += Duration::from_secs(3600);
        }
    }
}
