//! The two rules by which a build fails.

use std::sync::Arc;

use GameServerState::{Allocated, Ready};
use jiff::Timestamp;
use regatta_api::{GameServer, GameServerState, build::Outcomes, keys};

use super::outcomes::{is_in, millis_in_play, time_of};

/// Fewer crashes than this are bad luck, whatever the odds say.
pub(super) const MIN_CRASHES: i64 = 3;
/// Any game loses some matches, even if the build before has yet to.
const MIN_USUAL_LOSS: f64 = 0.02;
/// A bad build is one that loses this part of the matches which the build before would have finished.
const EXTRA_LOSS: f64 = 0.25;
/// By Ville's inequality, a build that is as good as the one before reaches these odds in under 1 of 100 rollouts, however
/// long it is watched.
const ODDS_TO_FAIL: f64 = 100.;

/// How a build has done over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Evidence {
    pub(super) lost: i64,
    /// Those that are over, and those that have outlasted the lost ones.
    pub(super) matches: i64,
    pub(super) early_crashes: i64,
    /// Servers that turned Ready, and still live.
    pub(super) survivors: i64,
}

impl Evidence {
    /// `servers` are the build's own. Crashes end matches early, so counting only those that are over would fail any build
    /// with many long matches.
    pub(super) fn of(outcomes: Outcomes, servers: &[Arc<GameServer>], since: Timestamp, now: Timestamp) -> Self {
        let is_new = |server: &GameServer, annotation| time_of(server, annotation).is_some_and(|time| time >= since);
        let mean_loss = outcomes.lost_after_millis / outcomes.lost.max(1);
        let outlasting = servers.iter().filter(|server| {
            is_in(server, Allocated) && is_new(server, keys::LAST_ALLOCATED) && millis_in_play(server, now) > mean_loss
        });
        let living = servers
            .iter()
            .filter(|server| (server.state() == Ready || server.state().is_in_use()) && is_new(server, keys::READY_AT));
        Self {
            lost: outcomes.lost,
            matches: outcomes.played.saturating_add(outlasting.count() as i64),
            early_crashes: outcomes.early_crashes,
            survivors: living.count() as i64,
        }
    }

    pub(super) fn keeps_crashing_early(self) -> bool {
        self.early_crashes >= MIN_CRASHES && self.early_crashes > self.survivors
    }

    /// Wald's sequential probability ratio test.
    pub(super) fn loses_clearly_more_than(self, before: Self) -> bool {
        self.lost >= MIN_CRASHES && self.log_odds_against(before) >= ODDS_TO_FAIL.ln()
    }

    pub(super) fn does_as_well_as(self, before: Self) -> bool {
        self.log_odds_against(before) <= 0.
    }

    pub(super) fn loses_most(self) -> bool {
        self.lost > self.matches - self.lost
    }

    /// How much likelier these matches are from a bad build than from one like `before`.
    fn log_odds_against(self, before: Self) -> f64 {
        let usual = before.usual_loss();
        let bad = usual + (1. - usual) * EXTRA_LOSS;
        self.lost as f64 * (bad / usual).ln() + (self.matches - self.lost) as f64 * (1. - EXTRA_LOSS).ln()
    }

    /// One loss is left out, so that bad luck in a few matches excuses no later build.
    fn usual_loss(self) -> f64 {
        match self.lost {
            ..=1 => MIN_USUAL_LOSS,
            lost => ((lost - 1) as f64 / (self.matches - 1) as f64).clamp(MIN_USUAL_LOSS, 1.),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, changed, server_on};

    fn lost(lost: i64, matches: i64) -> Evidence {
        Evidence { lost, matches, ..Evidence::default() }
    }

    #[test]
    fn three_of_three_fail_a_build_and_two_never_do() {
        for before in [lost(0, 0), lost(1, 1), lost(2, 20), lost(20, 1000)] {
            assert!(lost(3, 3).loses_clearly_more_than(before), "{before:?}");
            assert!(!lost(2, 2).loses_clearly_more_than(before), "{before:?}");
        }
    }

    #[test]
    fn a_game_that_has_always_exited_with_1_never_fails() {
        for before in [lost(2, 2), lost(500, 500)] {
            assert!(!lost(1_000_000, 1_000_000).loses_clearly_more_than(before));
        }
    }

    #[test]
    fn a_few_early_crashes_among_many_servers_fail_no_build() {
        let fails =
            |early_crashes, survivors| Evidence { early_crashes, survivors, ..lost(0, 0) }.keeps_crashing_early();
        assert_eq!([fails(3, 2), fails(2, 0), fails(5, 995)], [true, false, false]);
    }

    #[test]
    fn a_running_match_counts_once_it_has_outlasted_the_lost_ones() {
        let begun_at = |second| {
            changed(
                &server_on("n", "a", Allocated),
                json!({"metadata": {"annotations": {keys::LAST_ALLOCATED: at(second)}}}),
            )
        };
        let outcomes = serde_json::from_value(json!({"played": 3, "lost": 3, "lostAfterMillis": 60_000})).unwrap();
        // The first began before the time in question, and the last has yet to reach 20 s.
        assert_eq!(Evidence::of(outcomes, &[-5, 0, 9, 11].map(begun_at), at(0), at(30)), lost(3, 5));
    }

    /// Of 1,000 rollouts after a build that lost 2% of `history` matches, those that stop within `matches`.
    fn stopped(history: i64, loss: f64, matches: i64) -> usize {
        let is_stopped = |seed: &u64| {
            let mut rng = Rng::with_seed(*seed);
            let before = lost((0..history).filter(|_| rng.f64() < 0.02).count() as i64, history);
            let mut losses = 0;
            (1..=matches).any(|played| {
                losses += i64::from(rng.f64() < loss);
                lost(losses, played).loses_clearly_more_than(before)
            })
        };
        (0..1000).filter(is_stopped).count()
    }

    #[test]
    fn an_equal_build_is_stopped_in_under_1_percent_and_one_that_loses_30_within_30_matches_in_95() {
        for history in [0, 20, 100, 1000] {
            let (equal, bad) = (stopped(history, 0.02, 1000), stopped(history, 0.3, 30));
            println!("after {history} matches: {equal} equal builds and {bad} bad ones of 1,000 were stopped");
            assert!(equal < 10 && bad >= 950);
        }
    }
}
