//! Counts the periods that pass without a ping from the game.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::server::Health;

pub(crate) struct HealthMonitor {
    last_ping: Mutex<LastPing>,
    probed: Notify,
}

#[derive(Clone, Copy)]
struct LastPing {
    at: Instant,
    missed: i32,
    is_unhealthy: bool,
}

impl LastPing {
    fn now() -> Self {
        Self { at: Instant::now(), missed: 0, is_unhealthy: false }
    }
}

impl HealthMonitor {
    pub(crate) fn new() -> Self {
        Self { last_ping: Mutex::new(LastPing::now()), probed: Notify::new() }
    }

    pub(crate) fn ping(&self) {
        *self.last_ping.lock() = LastPing::now();
    }

    /// The game has ended, so missing pings must not make the server Unhealthy. `check` skips a game that is marked.
    pub(crate) fn stop(&self) {
        self.last_ping.lock().is_unhealthy = true;
    }

    /// Answers the game's liveness probe.
    pub(crate) fn probe(&self) -> bool {
        self.probed.notify_one();
        !self.last_ping.lock().is_unhealthy
    }

    /// Calls `on_unhealthy` each time that the pings stop for too long.
    ///
    /// It starts at the first probe. That comes `initialDelaySeconds` after the game has started,
    /// however long the game's image took to arrive.
    pub(crate) async fn monitor(&self, health: Health, on_unhealthy: impl Fn()) {
        if health.disabled == Some(true) {
            return;
        }
        let positive = |value: Option<i32>, default| value.filter(|value| *value > 0).unwrap_or(default);
        let period = Duration::from_secs(positive(health.period_seconds, 5).unsigned_abs().into());
        let threshold = positive(health.failure_threshold, 3);
        self.probed.notified().await;
        loop {
            if self.check(period, threshold) {
                on_unhealthy();
            }
            // Not an interval: after a suspend, the game gets a whole period to ping again.
            tokio::time::sleep(period).await;
        }
    }

    /// Returns whether this check is the one that reaches the threshold.
    fn check(&self, period: Duration, threshold: i32) -> bool {
        let mut last_ping = self.last_ping.lock();
        if last_ping.is_unhealthy || last_ping.at.elapsed() <= period {
            return false;
        }
        last_ping.missed += 1;
        last_ping.is_unhealthy = last_ping.missed >= threshold;
        last_ping.is_unhealthy
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::sleep;

    use super::*;

    /// Plays `game` against the monitor, and gives the second at which it first turned unhealthy.
    async fn lost_at(health: serde_json::Value, game: impl AsyncFnOnce(&HealthMonitor)) -> Option<u64> {
        let (health_monitor, start, lost_at) = (HealthMonitor::new(), Instant::now(), Cell::new(None));
        let on_unhealthy = || lost_at.set(lost_at.get().or(Some(start.elapsed().as_secs())));
        let monitor = health_monitor.monitor(serde_json::from_value(health).unwrap(), on_unhealthy);
        _ = tokio::time::timeout(Duration::from_secs(1000), async { tokio::join!(monitor, game(&health_monitor)) })
            .await;
        lost_at.get()
    }

    async fn ping_every_two_seconds(health_monitor: &HealthMonitor, count: usize) {
        for _ in 0..count {
            health_monitor.ping();
            sleep(Duration::from_secs(2)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn three_silent_periods_make_the_game_unhealthy_until_the_next_ping() {
        let lost_at = lost_at(serde_json::json!({}), async |health_monitor| {
            assert!(health_monitor.probe());
            ping_every_two_seconds(health_monitor, 5).await;
            sleep(Duration::from_secs(20)).await;
            assert!(!health_monitor.probe());
            health_monitor.ping();
            assert!(health_monitor.probe());
        });
        // The last ping is at 8 s, so the checks at 15, 20 and 25 s fail.
        assert_eq!(lost_at.await, Some(25));
    }

    #[tokio::test(start_paused = true)]
    async fn a_game_that_starts_a_minute_after_the_sidecar_is_healthy() {
        let lost_at = lost_at(serde_json::json!({"failureThreshold": 1}), async |health_monitor| {
            sleep(Duration::from_secs(60)).await;
            ping_every_two_seconds(health_monitor, 2).await;
            health_monitor.probe();
            ping_every_two_seconds(health_monitor, 500).await;
        });
        assert_eq!(lost_at.await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_disabled_check_never_fails() {
        assert_eq!(
            lost_at(serde_json::json!({"disabled": true}), async |health_monitor| assert!(health_monitor.probe()))
                .await,
            None
        );
    }
}
