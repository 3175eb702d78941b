//! The arithmetic of retries and rate limits. Nothing here sleeps or reads a clock.

use std::time::{Duration, Instant};

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The first delay.
    pub base: Duration,
    /// The longest delay.
    pub max: Duration,
}

impl Backoff {
    /// The delay after a failure that follows so many others.
    pub fn delay(self, earlier_failures: u32) -> Duration {
        self.base.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.max)
    }
}

/// A bucket that starts full, and gains a token in each `interval`. The interval may change from call to call.
#[derive(Clone, Debug, Default)]
pub struct TokenBucket {
    full_at: Option<Instant>,
}

impl TokenBucket {
    /// How long it is until a bucket of `burst` tokens has one to take.
    pub fn delay(&self, now: Instant, interval: Duration, burst: u32) -> Duration {
        (self.full_after_take(now, interval) - now).saturating_sub(interval * burst)
    }

    /// Takes a token. One taken from an empty bucket is a debt, which later callers wait out.
    pub fn take(&mut self, now: Instant, interval: Duration) {
        self.full_at = Some(self.full_after_take(now, interval));
    }

    fn full_after_take(&self, now: Instant, interval: Duration) -> Instant {
        self.full_at.map_or(now, |full_at| full_at.max(now)) + interval
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_writes_go_at_once_and_then_five_a_second_however_long_the_rest_before() {
        let interval = Duration::from_millis(200);
        let mut now = Instant::now();
        let mut bucket = TokenBucket::default();
        for _ in 0..2 {
            let waits = [(); 13].map(|()| {
                let delay = bucket.delay(now, interval, 10);
                now += delay;
                bucket.take(now, interval);
                delay.as_millis()
            });
            assert_eq!(waits, [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 200, 200, 200]);
            now += Duration::from_secs(3600);
        }
    }
}
