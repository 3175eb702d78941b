//! The day that is played, and the fewest nodes that could serve it. Times are the day's own, before compression.

use std::{f64::consts::TAU, time::Duration};

use fastrand::Rng;

pub(super) const DAY: Duration = Duration::from_hours(24);
/// Played before the day and not counted, so that the day starts with matches and nodes.
pub(super) const LEAD_IN: Duration = Duration::from_hours(2);

/// Matches in play at the quietest hour, with which the day begins and ends, and at the busiest.
const TROUGH: f64 = 15.0;
const PEAK: f64 = 60.0;
/// The share of the day until the peak. Players gather all day, and leave within the night: 05:00, 21:00, 05:00.
const RISE: f64 = 2.0 / 3.0;
const SHORTEST_MATCH: Duration = Duration::from_mins(20);
const LONGEST_MATCH: Duration = Duration::from_mins(40);

pub(super) const SERVERS_PER_NODE: usize = 8;
pub(super) const BUFFER_PERCENT: usize = 20;
pub(super) const MIN_SERVERS: usize = SERVERS_PER_NODE;
pub(super) const NODE_BOOT: Duration = Duration::from_secs(90);
pub(super) const GAME_START: Duration = Duration::from_secs(30);

/// How many times faster than life the day passes.
#[derive(Clone, Copy)]
pub(super) struct Speed(pub(super) u32);

impl Speed {
    pub(super) fn compress(self, time: Duration) -> Duration {
        time / self.0
    }

    /// As flags and annotations take it.
    pub(super) fn text(self, time: Duration) -> String {
        format!("{}ms", self.compress(time).as_millis().max(1))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Match {
    /// From the beginning of the lead-in.
    pub(super) start: Duration,
    pub(super) length: Duration,
}

/// In order. They come independently of each other, at the rate that holds the curve.
pub(super) fn matches(seed: u64) -> Vec<Match> {
    let mut dice = Rng::with_seed(seed);
    let shortest_gap = ((SHORTEST_MATCH + LONGEST_MATCH) / 2).div_f64(PEAK);
    let mut start = Duration::ZERO;
    let mut matches = Vec::new();
    loop {
        // A Poisson process at the peak's rate, thinned to the hour's.
        start += shortest_gap.mul_f64(-(1.0 - dice.f64()).ln());
        if start >= LEAD_IN + DAY {
            return matches;
        }
        if dice.f64() * PEAK < demand(start) {
            matches
                .push(Match { start, length: SHORTEST_MATCH + (LONGEST_MATCH - SHORTEST_MATCH).mul_f64(dice.f64()) });
        }
    }
}

fn demand(time: Duration) -> f64 {
    let share = (time + DAY - LEAD_IN).div_duration_f64(DAY).fract();
    let turn = if share < RISE { share / RISE } else { 1.0 + (share - RISE) / (1.0 - RISE) } / 2.0;
    TROUGH + (PEAK - TROUGH) * (1.0 - (turn * TAU).cos()) / 2.0
}

/// For these matches and their buffer, if nodes came and went at once and matches could move between them.
pub(super) fn least_nodes(matches: usize) -> usize {
    (matches * 100).div_ceil(100 - BUFFER_PERCENT).max(MIN_SERVERS).div_ceil(SERVERS_PER_NODE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_in_play_follow_the_curve() {
        let days = Vec::from_iter((0..200).map(matches));
        for (hour, expected) in [(0, TROUGH), (8, 37.5), (16, PEAK), (20, 37.5)] {
            // Those in play began a quarter of an hour ago, on average.
            let now = LEAD_IN + Duration::from_hours(hour) + Duration::from_mins(15);
            let in_play = days.iter().flatten().filter(|it| (it.start..it.start + it.length).contains(&now));
            let mean = in_play.count() as f64 / days.len() as f64;
            assert!((mean / expected - 1.0).abs() < 0.08, "{mean} matches at hour {hour}");
        }
    }

    #[test]
    fn a_seed_decides_the_day() {
        assert_eq!(matches(1), matches(1));
        assert_ne!(matches(1), matches(2));
    }

    #[test]
    fn the_least_has_room_for_the_buffer() {
        assert_eq!([0, 6, 7, 32, 33].map(least_nodes), [1, 1, 2, 5, 6]);
    }
}
