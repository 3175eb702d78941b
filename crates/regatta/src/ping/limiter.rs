//! A rate limit for each source, in a fixed amount of memory.
//!
//! A UDP source can be forged, so a table with an entry for each could be filled. Sources are hashed
//! into slots instead, with a secret key. The rare two that meet in a slot share its allowance.

use std::{
    hash::{BuildHasher, RandomState},
    net::SocketAddr,
    num::NonZeroU32,
    time::{Duration, Instant},
};

use regatta_conventions::flow_control::TokenBucket;

/// One mebibyte.
const SLOTS: usize = 1 << 16;

pub(super) struct RateLimiter {
    /// A source that has been quiet may also send this many at once.
    per_second: u32,
    buckets: Vec<TokenBucket>,
    hasher: RandomState,
}

impl RateLimiter {
    pub(super) fn new(per_second: NonZeroU32) -> Self {
        Self { per_second: per_second.get(), buckets: vec![TokenBucket::default(); SLOTS], hasher: RandomState::new() }
    }

    pub(super) fn allows(&mut self, source: SocketAddr, now: Instant) -> bool {
        let bucket = &mut self.buckets[self.hasher.hash_one(source) as usize % SLOTS];
        let interval = Duration::from_secs(1) / self.per_second;
        let is_allowed = bucket.delay(now, interval, self.per_second).is_zero();
        if is_allowed {
            bucket.take(now, interval);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(port: u16) -> SocketAddr {
        ([192, 0, 2, 1], port).into()
    }

    #[test]
    fn a_source_gets_a_burst_and_then_the_rate() {
        let start = Instant::now();
        let mut limiter = RateLimiter::new(20.try_into().unwrap());
        let allowed_after =
            |millis| (0..100).filter(|_| limiter.allows(source(1), start + Duration::from_millis(millis))).count();
        assert_eq!([0, 49, 250, 60_000].map(allowed_after), [20, 0, 5, 20]);
    }

    #[test]
    fn a_flood_from_one_port_leaves_the_others_their_share() {
        let now = Instant::now();
        let mut limiter = RateLimiter::new(20.try_into().unwrap());
        while limiter.allows(source(0), now) {}
        let refused = (1..=1000).filter(|port| !limiter.allows(source(*port), now)).count();
        assert!(refused < 5, "{refused} shared its slot");
    }
}
