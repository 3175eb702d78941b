//! How a set's servers have started lately, and how fast it may make more.

use std::time::Duration;

use GameServerState::{Error, Ready};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerSet, GameServerState, keys};
use regatta_runtime::Change;

use crate::{
    cause::{Cause, Reason},
    conditions::{self, PROVEN},
};

/// The cause on a server that its set did not need, which is no failure.
pub(crate) const SURPLUS: &str = "Its set has no need of it";

const SHORTEST_DELAY: SignedDuration = SignedDuration::from_secs(2);
const LONGEST_DELAY: SignedDuration = SignedDuration::from_secs(30);
const SERVERS_PER_RETRY: usize = 2;
/// A build that has worked gets this many failures in a row, so that a stray one slows no scale-up.
const STRIKES: u32 = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Starts {
    is_proven: bool,
    streak: Option<Streak>,
}

/// Failures with no success between them.
#[derive(Clone, Debug)]
struct Streak {
    strikes: u32,
    since: Timestamp,
    /// The latest failure or retry.
    latest: Timestamp,
    cause: Cause,
    /// No server was even made, so making one is a success.
    is_refusal: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Pace {
    Free,
    AtMost(usize),
    Wait(Duration),
}

impl Starts {
    /// Takes up where another process left off, so that a restart neither bursts nor hides the cause.
    pub(crate) fn restored(set: &GameServerSet) -> Self {
        let stored = set.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let was_failing = |reason| matches!(reason, Reason::CrashLoop | Reason::FailedCreate | Reason::QuotaExceeded);
        let streak = conditions::degradation(stored).filter(|(cause, _)| was_failing(cause.reason));
        Self {
            is_proven: conditions::holding(stored, PROVEN).is_some(),
            streak: streak.map(|(cause, since)| Streak {
                strikes: STRIKES,
                since,
                latest: since,
                cause,
                is_refusal: false,
            }),
        }
    }

    /// Takes note of a change to one of the set's servers.
    pub(crate) fn observe(&mut self, change: &Change<GameServer>, now: Timestamp) {
        match change {
            Change::Created(_) => {
                self.streak.take_if(|streak| streak.is_refusal);
                self.streak.iter_mut().for_each(|streak| streak.latest = now);
            }
            Change::Updated { old, new } if old.state().is_before_ready() => match new.state() {
                state if has_started(state) => *self = Self { is_proven: true, streak: None },
                Error => self.fail(Cause::of_failed(new), STRIKES, false, now),
                state
                    if state.is_final() && new.annotations().get(keys::CAUSE).is_none_or(|cause| cause != SURPLUS) =>
                {
                    self.fail(Cause::of_failed(new), 1, false, now);
                }
                _ => {}
            },
            // Its cause stands until its replacement has done better.
            Change::Updated { old, new } if old.state() == Error && new.state() != Error => {
                self.fail(Cause::of_failed(old), STRIKES, false, now);
            }
            _ => {}
        }
    }

    /// The API did not take a new server.
    pub(crate) fn refused(&mut self, cause: Cause, now: Timestamp) {
        self.fail(cause, STRIKES, true, now);
    }

    /// The set has all the servers that it wants, so past failures no longer matter.
    pub(crate) fn filled(&mut self) {
        self.streak = None;
    }

    fn fail(&mut self, cause: Cause, strikes: u32, is_refusal: bool, now: Timestamp) {
        let (earlier, since) = self.streak.take().map_or((0, now), |streak| (streak.strikes, streak.since));
        self.streak = Some(Streak { strikes: earlier.saturating_add(strikes), since, latest: now, cause, is_refusal });
    }

    pub(super) fn is_proven(&self) -> bool {
        self.is_proven
    }

    pub(super) fn cause(&self) -> Option<&Cause> {
        self.losing_streak().map(|streak| &streak.cause)
    }

    /// Each wait is as long as the failing has lasted, which doubles it.
    pub(super) fn pace(&self, now: Timestamp) -> Pace {
        let Some(streak) = self.losing_streak() else { return Pace::Free };
        let delay = streak.latest.duration_since(streak.since).clamp(SHORTEST_DELAY, LONGEST_DELAY);
        let waited = now.duration_since(streak.latest);
        // A negative time means that the clock was set back.
        if waited >= delay || waited.is_negative() {
            Pace::AtMost(SERVERS_PER_RETRY)
        } else {
            Pace::Wait((delay - waited).unsigned_abs())
        }
    }

    fn losing_streak(&self) -> Option<&Streak> {
        self.streak.as_ref().filter(|streak| streak.strikes >= STRIKES || !self.is_proven)
    }
}

pub(super) fn has_started(state: GameServerState) -> bool {
    state == Ready || state.is_in_use()
}

#[cfg(test)]
mod tests {
    use GameServerState::{Scheduled, Shutdown, Unhealthy};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, changed, server_on};

    fn turns(state: GameServerState, cause: Option<&str>) -> Change<GameServer> {
        let old = server_on("n", "a", Scheduled);
        let annotations = cause.map_or(json!({}), |cause| json!({keys::CAUSE: cause}));
        let new = changed(&old, json!({"metadata": {"annotations": annotations}, "status": {"state": state}}));
        Change::Updated { old, new }
    }

    #[test]
    fn delays_double_up_to_a_limit_and_end_with_a_success() {
        let (mut starts, mut retries) = (Starts::default(), Vec::new());
        for second in 0..100 {
            if !matches!(starts.pace(at(second)), Pace::Wait(_)) {
                retries.push(second);
                starts.observe(&turns(Unhealthy, Some("The game exited with code 3")), at(second));
            }
        }
        assert_eq!(retries, [0, 2, 4, 8, 16, 32, 62, 92]);
        assert!(starts.cause().unwrap().message.ends_with("code 3"));

        starts.observe(&turns(Ready, None), at(100));
        assert_eq!((starts.pace(at(100)), starts.cause()), (Pace::Free, None));
    }

    #[test]
    fn a_proven_build_is_not_slowed_by_a_stray_failure() {
        let mut starts = Starts::default();
        starts.observe(&turns(Ready, None), at(0));
        let paces = [(); 3].map(|()| {
            starts.observe(&turns(Unhealthy, None), at(1));
            starts.pace(at(1))
        });
        assert_eq!(paces, [Pace::Free, Pace::Free, Pace::Wait(Duration::from_secs(2))]);
    }

    #[test]
    fn a_game_that_shuts_down_before_ready_fails_but_a_surplus_server_does_not() {
        let mut starts = Starts::default();
        starts.observe(&turns(Shutdown, Some(SURPLUS)), at(0));
        assert_eq!(starts.pace(at(0)), Pace::Free);
        starts.observe(&turns(Shutdown, None), at(0));
        assert!(starts.cause().unwrap().message.ends_with("called Shutdown"));
    }

    #[test]
    fn a_retry_that_is_slow_to_fail_is_paced_too_but_an_accepted_one_ends_refusals() {
        let made = Change::Created(server_on("", "b", Scheduled));
        let (mut crashing, mut refused) = (Starts::default(), Starts::default());
        crashing.observe(&turns(Unhealthy, None), at(0));
        refused.refused(Cause::refusal("no"), at(0));
        for starts in [&mut crashing, &mut refused] {
            assert_eq!(starts.pace(at(5)), Pace::AtMost(2));
            starts.observe(&made, at(5));
        }
        assert_eq!((crashing.pace(at(6)), refused.pace(at(6))), (Pace::Wait(Duration::from_secs(4)), Pace::Free));
    }

    #[test]
    fn a_clock_that_is_set_back_stalls_nothing() {
        let mut starts = Starts::default();
        starts.observe(&turns(Unhealthy, None), at(0));
        assert_eq!(starts.pace(at(-3600)), Pace::AtMost(2));
    }
}
