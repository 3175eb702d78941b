//! The scale-down delay: a Fleet shrinks only to the highest result of the recent past.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

#[derive(Default)]
pub(crate) struct StabilizationWindow {
    /// The result in force.
    latest: Option<i32>,
    /// Earlier results and when each gave way, highest and oldest first.
    peaks: VecDeque<(i32, Instant)>,
}

impl StabilizationWindow {
    /// The size for a Fleet of `current` that a policy wants at `wanted`, and how long it is held above that.
    pub(crate) fn hold(&mut self, wanted: i32, current: i32, delay: Duration, now: Instant) -> (i32, Option<Duration>) {
        // At the start nothing is known of the past, so the Fleet's size counts as the last result.
        let earlier = self.latest.replace(wanted).unwrap_or(current);
        if earlier > wanted {
            self.peaks.retain(|(peak, _)| *peak > earlier);
            self.peaks.push_back((earlier, now));
        }
        self.peaks.retain(|(_, ended)| now - *ended < delay);
        match self.peaks.front() {
            // The delay only holds servers. It never adds any.
            Some(&(peak, ended)) if peak.min(current) > wanted => (peak.min(current), Some(delay - (now - ended))),
            _ => (wanted, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The Fleet's size after each result, which comes at the given second. It starts at 5.
    fn sizes(delay: u64, results: &[(u64, i32)]) -> Vec<i32> {
        let (start, mut peaks, mut size) = (Instant::now(), StabilizationWindow::default(), 5);
        let mut after = |&(second, wanted): &(u64, i32)| {
            size = peaks.hold(wanted, size, Duration::from_secs(delay), start + Duration::from_secs(second)).0;
            size
        };
        results.iter().map(&mut after).collect()
    }

    #[test]
    fn a_wobble_holds_the_peak_and_growth_is_at_once() {
        assert_eq!(sizes(60, &[(0, 6), (10, 5), (50, 6), (55, 5), (100, 9), (110, 5)]), [6, 6, 6, 6, 9, 9]);
    }

    #[test]
    fn each_step_down_waits_from_when_its_result_gave_way() {
        assert_eq!(sizes(60, &[(0, 9), (500, 7), (530, 2), (559, 2), (560, 2), (590, 2)]), [9, 9, 9, 9, 7, 2]);
    }

    #[test]
    fn a_restart_shrinks_nothing_early_and_no_delay_holds_nothing() {
        assert_eq!(sizes(60, &[(0, 1), (60, 1)]), [5, 1]);
        assert_eq!(sizes(0, &[(0, 1)]), [1]);
    }
}
