//! How a set's servers have started lately, and how fast it may make more.

use std::time::Duration;

use GameServerState::{Error, Ready, Unhealthy};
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

/// A game that crashes unused this soon after Ready has failed to start too.
const PROBATION: SignedDuration = SignedDuration::from_secs(10);

/// Timeouts and errors of the API are no fault of the build. After this long they are reported and paced all the same.
const API_ERROR_GRACE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(crate) struct Starts {
    is_proven: bool,
    streak: Option<Streak>,
    /// Since when every attempt to create a server has failed.
    api_errors_since: Option<Timestamp>,
    /// Crashes on probation. Turning Ready does not end these; only outlasting it, or a match, does.
    relapses: Option<Streak>,
    /// The names of the servers on probation, and when each turned Ready, oldest first.
    on_probation: Vec<(String, Timestamp)>,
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

impl Streak {
    fn after(earlier: Option<Self>, cause: Cause, strikes: u32, now: Timestamp) -> Self {
        let (earlier, since) = earlier.map_or((0, now), |streak| (streak.strikes, streak.since));
        Self { strikes: earlier.saturating_add(strikes), since, latest: now, cause, is_refusal: false }
    }

    /// Each wait is as long as the failing has lasted, which doubles it.
    fn delay(&self) -> SignedDuration {
        self.latest.duration_since(self.since).clamp(SHORTEST_DELAY, LONGEST_DELAY)
    }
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
            ..Self::default()
        }
    }

    /// Takes note of a change to one of the set's servers.
    pub(crate) fn observe(&mut self, change: &Change<GameServer>, now: Timestamp) {
        self.follow_probation(change, now);
        match change {
            Change::Created(_) => {
                self.api_errors_since = None;
                self.streak.take_if(|streak| streak.is_refusal);
                self.streak.iter_mut().chain(&mut self.relapses).for_each(|streak| streak.latest = now);
            }
            Change::Updated { old, new } if old.state().is_before_ready() => match new.state() {
                state if has_started(state) => (self.is_proven, self.streak) = (true, None),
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

    fn follow_probation(&mut self, change: &Change<GameServer>, now: Timestamp) {
        if self.has_survivor(now) {
            self.relapses = None;
            self.on_probation.retain(|(_, since)| !has_passed(*since, now));
        }
        let Change::Updated { old, new } = change else { return };
        if old.state().is_before_ready() && new.state() == Ready {
            self.on_probation.push((new.name_any(), now));
        } else if new.state() != Ready
            && let Some(place) = self.on_probation.iter().position(|(name, _)| Some(name) == new.metadata.name.as_ref())
        {
            self.on_probation.remove(place);
            match new.state() {
                Unhealthy => self.relapses = Some(Streak::after(self.relapses.take(), Cause::of_relapsed(new), 1, now)),
                state if state.is_in_use() => self.relapses = None,
                _ => {}
            }
        }
    }

    fn has_survivor(&self, now: Timestamp) -> bool {
        self.on_probation.first().is_some_and(|(_, since)| has_passed(*since, now))
    }

    /// How long until a server may have shown that the relapses are over.
    pub(super) fn probation_left(&self, now: Timestamp) -> Option<SignedDuration> {
        let (_, since) = self.relapsing(now).and(self.on_probation.first())?;
        Some(PROBATION - now.duration_since(*since))
    }

    fn relapsing(&self, now: Timestamp) -> Option<&Streak> {
        self.relapses.as_ref().filter(|streak| streak.strikes >= STRIKES && !self.has_survivor(now))
    }

    /// Notes how a pass's creations went, and says whether they have been failing for too long to be chance.
    pub(super) fn note_creations(&mut self, is_ok: bool, now: Timestamp) -> bool {
        self.api_errors_since = (!is_ok).then(|| self.api_errors_since.unwrap_or(now));
        let is_reported = self.streak.as_ref().is_some_and(|streak| streak.is_refusal);
        self.api_errors_since.is_some_and(|since| is_reported || now.duration_since(since) >= API_ERROR_GRACE)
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
        self.streak = Some(Streak { is_refusal, ..Streak::after(self.streak.take(), cause, strikes, now) });
    }

    pub(super) fn is_proven(&self) -> bool {
        self.is_proven
    }

    /// A set that is filled has got over its failed starts, but not yet over its relapses.
    pub(super) fn cause(&self, is_filled: bool, now: Timestamp) -> Option<&Cause> {
        self.losing_streak().filter(|_| !is_filled).or(self.relapsing(now)).map(|streak| &streak.cause)
    }

    /// The time between retries, while the set backs off.
    pub(crate) fn delay(&self, now: Timestamp) -> Option<Duration> {
        self.losing_streak().or(self.relapsing(now)).map(|streak| streak.delay().unsigned_abs())
    }

    pub(super) fn pace(&self, now: Timestamp) -> Pace {
        let Some(streak) = self.losing_streak().or(self.relapsing(now)) else { return Pace::Free };
        let (delay, waited) = (streak.delay(), now.duration_since(streak.latest));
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

/// A clock that was set back ends a probation, which would otherwise last as long as the jump.
fn has_passed(on_probation_since: Timestamp, now: Timestamp) -> bool {
    now.duration_since(on_probation_since).abs() >= PROBATION
}

pub(super) fn has_started(state: GameServerState) -> bool {
    state == Ready || state.is_in_use()
}

#[cfg(test)]
mod tests;
