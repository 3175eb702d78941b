//! Bounds the rate of one server's writes, with a bucket of tokens.

use std::time::Duration;

use tokio::time::Instant;

/// The bucket gains one token in this time.
const REFILL: Duration = Duration::from_millis(200);
/// The tokens that any write may take.
const BURST: u32 = 10;
/// Further tokens that only a change of state may take, so that it does not wait behind chatter.
const RESERVE: u32 = 5;

pub(crate) struct Pace {
    full_at: Instant,
}

impl Pace {
    pub(crate) fn new(now: Instant) -> Self {
        Self { full_at: now }
    }

    /// How long the next write must wait.
    pub(crate) fn delay(&self, changes_state: bool, now: Instant) -> Duration {
        let tokens = if changes_state { BURST + RESERVE } else { BURST };
        self.full_at.saturating_duration_since(now).saturating_sub(REFILL * (tokens - 1))
    }

    pub(crate) fn spend(&mut self, now: Instant) {
        self.full_at = self.full_at.max(now) + REFILL;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes as early as is allowed, and gives each write's wait in milliseconds.
    fn waits(pace: &mut Pace, now: &mut Instant, changes_state: bool, writes: usize) -> Vec<u128> {
        let write = |_| {
            let delay = pace.delay(changes_state, *now);
            *now += delay;
            pace.spend(*now);
            delay.as_millis()
        };
        (0..writes).map(write).collect()
    }

    #[test]
    fn ten_writes_go_at_once_and_then_five_a_second_however_long_the_rest_before() {
        let mut now = Instant::now();
        let mut pace = Pace::new(now);
        for _ in 0..2 {
            assert_eq!(waits(&mut pace, &mut now, false, 13), [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 200, 200, 200]);
            now += Duration::from_secs(3600);
        }
    }

    #[test]
    fn changes_of_state_do_not_wait_behind_chatter_but_cannot_flood_either() {
        let mut now = Instant::now();
        let mut pace = Pace::new(now);
        waits(&mut pace, &mut now, false, 100);
        assert_eq!(waits(&mut pace, &mut now, true, 7), [0, 0, 0, 0, 0, 200, 200]);
    }
}
