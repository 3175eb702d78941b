//! Counts the periods that pass without a ping from the game.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::server::Health;

pub(crate) struct Pulse {
    beat: Mutex<Beat>,
    probed: Notify,
}

#[derive(Clone, Copy)]
struct Beat {
    at: Instant,
    missed: i32,
    is_lost: bool,
}

impl Beat {
    fn now() -> Self {
        Self { at: Instant::now(), missed: 0, is_lost: false }
    }
}

impl Pulse {
    pub(crate) fn new() -> Self {
        Self { beat: Mutex::new(Beat::now()), probed: Notify::new() }
    }

    pub(crate) fn ping(&self) {
        *self.beat.lock() = Beat::now();
    }

    /// The game has ended, so its silence is no news.
    pub(crate) fn stop(&self) {
        self.beat.lock().is_lost = true;
    }

    /// Answers the game's liveness probe.
    pub(crate) fn probe(&self) -> bool {
        self.probed.notify_one();
        !self.beat.lock().is_lost
    }

    /// Calls `on_loss` each time that the pings stop for too long.
    ///
    /// It starts at the first probe. That comes `initialDelaySeconds` after the game has started,
    /// however long the game's image took to arrive.
    pub(crate) async fn monitor(&self, health: Health, on_loss: impl Fn()) {
        if health.disabled == Some(true) {
            return;
        }
        let positive = |value: Option<i32>, default| value.filter(|value| *value > 0).unwrap_or(default);
        let period = Duration::from_secs(positive(health.period_seconds, 5).unsigned_abs().into());
        let threshold = positive(health.failure_threshold, 3);
        self.probed.notified().await;
        loop {
            if self.check(period, threshold) {
                on_loss();
            }
            // Not an interval: after a suspend, the game gets a whole period to ping again.
            tokio::time::sleep(period).await;
        }
    }

    /// Returns whether this check is the one that loses the pulse.
    fn check(&self, period: Duration, threshold: i32) -> bool {
        let mut beat = self.beat.lock();
        if beat.is_lost || beat.at.elapsed() <= period {
            return false;
        }
        beat.missed += 1;
        beat.is_lost = beat.missed >= threshold;
        beat.is_lost
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::sleep;

    use super::*;

    /// Plays `game` against the monitor, and gives the second at which the pulse was first lost.
    async fn lost_at(health: serde_json::Value, game: impl AsyncFnOnce(&Pulse)) -> Option<u64> {
        let (pulse, start, lost_at) = (Pulse::new(), Instant::now(), Cell::new(None));
        let on_loss = || lost_at.set(lost_at.get().or(Some(start.elapsed().as_secs())));
        let monitor = pulse.monitor(serde_json::from_value(health).unwrap(), on_loss);
        _ = tokio::time::timeout(Duration::from_secs(1000), async { tokio::join!(monitor, game(&pulse)) }).await;
        lost_at.get()
    }

    async fn ping_every_two_seconds(pulse: &Pulse, count: usize) {
        for _ in 0..count {
            pulse.ping();
            sleep(Duration::from_secs(2)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn three_silent_periods_lose_the_pulse_until_the_next_ping() {
        let lost_at = lost_at(serde_json::json!({}), async |pulse| {
            assert!(pulse.probe());
            ping_every_two_seconds(pulse, 5).await;
            sleep(Duration::from_secs(20)).await;
            assert!(!pulse.probe());
            pulse.ping();
            assert!(pulse.probe());
        });
        // The last ping is at 8 s, so the checks at 15, 20 and 25 s fail.
        assert_eq!(lost_at.await, Some(25));
    }

    #[tokio::test(start_paused = true)]
    async fn a_game_that_starts_a_minute_after_the_sidecar_is_healthy() {
        let lost_at = lost_at(serde_json::json!({"failureThreshold": 1}), async |pulse| {
            sleep(Duration::from_secs(60)).await;
            ping_every_two_seconds(pulse, 2).await;
            pulse.probe();
            ping_every_two_seconds(pulse, 500).await;
        });
        assert_eq!(lost_at.await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_disabled_check_never_fails() {
        assert_eq!(lost_at(serde_json::json!({"disabled": true}), async |pulse| assert!(pulse.probe())).await, None);
    }
}
