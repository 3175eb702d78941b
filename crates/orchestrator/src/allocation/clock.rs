//! Whether the wall clock can be believed about the age of a request id.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::idempotency::REMEMBERED_SECONDS;

/// Two clocks are never read at quite the same moment.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(1);

/// Compares the wall clock with the monotonic one.
#[derive(Default)]
pub(super) struct ClockMonitor {
    /// The first reading since the last jump.
    steady_since: Option<(Instant, Timestamp)>,
}

impl ClockMonitor {
    /// Whether it has run without a jump for as long as an id is remembered. If so, whatever looks older
    /// than that is so. A jump before this process started cannot be seen, so the start counts as one.
    pub(super) fn is_steady(&mut self, now: Instant, wall: Timestamp) -> bool {
        self.steady_since.take_if(|(since, wall_then)| {
            let elapsed = SignedDuration::try_from(now - *since).unwrap_or_default();
            (wall.duration_since(*wall_then) - elapsed).abs() > TOLERANCE
        });
        let (since, _) = self.steady_since.get_or_insert((now, wall));
        now - *since > Duration::from_secs(REMEMBERED_SECONDS.unsigned_abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn the_clock_is_believed_ten_minutes_after_the_start_or_a_jump() {
        for jump in [3600, -3600] {
            let (mut watch, start) = (ClockMonitor::default(), Instant::now());
            let readings = [(0, 0), (600, 0), (601, 0), (700, jump), (1300, jump), (1301, jump)];
            let results = readings.map(|(second, offset): (i64, i64)| {
                watch.is_steady(start + Duration::from_secs(second.unsigned_abs()), at(second + offset))
            });
            assert_eq!(results, [false, false, true, false, false, true]);
        }
    }
}
