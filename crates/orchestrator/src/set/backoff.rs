//! How a set's servers have started lately, and how fast it may make more.

use std::time::Duration;

use GameServerState::{Error, Ready, Unhealthy};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{EndReason, GameServer, GameServerSet, GameServerState, keys};
use regatta_runtime::Change;

use crate::{
    cause::{Cause, Reason},
    conditions::{self, PROVEN},
    server::end_reason,
    server::ending::SURPLUS,
};

const MIN_DELAY: SignedDuration = SignedDuration::from_secs(2);
const MAX_DELAY: SignedDuration = SignedDuration::from_secs(30);
const SERVERS_PER_RETRY: usize = 2;
/// A build that has worked gets this many failures in a row, so that a stray one slows no scale-up.
const FAILURE_THRESHOLD: u32 = 3;

/// A game that crashes unused this soon after Ready has failed to start too.
const MIN_READY: SignedDuration = SignedDuration::from_secs(10);

/// Timeouts and errors of the API are no fault of the build. After this long they are reported and backed off all the same.
const API_ERROR_GRACE: SignedDuration = SignedDuration::from_secs(10);
/// Nor are evictions, until they have gone on for this long and despite the back-off, as when nodes keep refusing the Pods.
const EVICTION_GRACE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(crate) struct CrashLoopBackoff {
    is_proven: bool,
    streak: Option<FailureStreak>,
    /// Since when every attempt to create a server has failed.
    api_errors_since: Option<Timestamp>,
    /// Crashes within [`MIN_READY`] of Ready. Only a server that stays Ready for longer, or gets a match, ends these.
    early_crashes: Option<FailureStreak>,
    /// The names of the servers that have been Ready for less than [`MIN_READY`], and when each turned Ready, oldest first.
    newly_ready: Vec<(String, Timestamp)>,
}

/// Failures with no success between them.
#[derive(Clone, Debug)]
struct FailureStreak {
    failures: u32,
    since: Timestamp,
    /// The latest failure or retry.
    latest: Timestamp,
    cause: Cause,
    /// No server was even made, so making one is a success.
    is_refusal: bool,
    /// So far only nodes and operators have ended the servers, and not for long.
    is_excused: bool,
}

impl FailureStreak {
    fn after(earlier: Option<Self>, cause: Cause, failures: u32, now: Timestamp) -> Self {
        let (earlier, since) = earlier.map_or((0, now), |streak| (streak.failures, streak.since));
        Self {
            failures: earlier.saturating_add(failures),
            since,
            latest: now,
            cause,
            is_refusal: false,
            is_excused: false,
        }
    }

    /// Each wait is as long as the failing has lasted, which doubles it.
    fn delay(&self) -> SignedDuration {
        self.latest.duration_since(self.since).clamp(MIN_DELAY, MAX_DELAY)
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum CreateLimit {
    Unlimited,
    AtMost(usize),
    Wait(Duration),
}

impl CrashLoopBackoff {
    /// Takes up where another process left off, so that a restart neither bursts nor hides the cause.
    pub(crate) fn restored(set: &GameServerSet) -> Self {
        let stored = set.status.as_ref().map_or(&[][..], |status| &status.conditions);
        let was_failing = |reason| matches!(reason, Reason::CrashLoop | Reason::FailedCreate | Reason::QuotaExceeded);
        let streak = conditions::degradation(stored).filter(|(cause, _)| was_failing(cause.reason));
        Self {
            is_proven: conditions::holding(stored, PROVEN).is_some(),
            streak: streak.map(|(cause, since)| FailureStreak {
                failures: FAILURE_THRESHOLD,
                since,
                latest: since,
                cause,
                is_refusal: false,
                is_excused: false,
            }),
            ..Self::default()
        }
    }

    /// Takes note of a change to one of the set's servers.
    pub(crate) fn observe(&mut self, change: &Change<GameServer>, now: Timestamp) {
        self.track_min_ready(change, now);
        match change {
            Change::Created(_) => {
                self.api_errors_since = None;
                self.streak.take_if(|streak| streak.is_refusal);
                self.streak.iter_mut().chain(&mut self.early_crashes).for_each(|streak| streak.latest = now);
            }
            Change::Updated { old, new } if old.state().is_before_ready() => match new.state() {
                state if has_started(state) => {
                    self.is_proven = true;
                    self.streak = None;
                }
                Error => self.fail(Cause::of_failed(new), FAILURE_THRESHOLD, false, now),
                _ if new.annotations().get(keys::CAUSE).is_some_and(|cause| cause == SURPLUS) => {}
                state if state.is_final() => self.fail_to_start(new, now),
                _ => {}
            },
            // Its cause stands until its replacement has done better.
            Change::Updated { old, new } if old.state() == Error && new.state() != Error => {
                self.fail(Cause::of_failed(old), FAILURE_THRESHOLD, false, now);
            }
            _ => {}
        }
    }

    fn track_min_ready(&mut self, change: &Change<GameServer>, now: Timestamp) {
        if self.has_available_server(now) {
            self.early_crashes = None;
            self.newly_ready.retain(|(_, since)| !has_been_ready_long_enough(*since, now));
        }
        let Change::Updated { old, new } = change else { return };
        if old.state().is_before_ready() && new.state() == Ready {
            self.newly_ready.push((new.name_any(), now));
        } else if new.state() != Ready
            && let Some(place) = self.newly_ready.iter().position(|(name, _)| Some(name) == new.metadata.name.as_ref())
        {
            self.newly_ready.remove(place);
            match new.state() {
                Unhealthy if end_reason(new).is_some_and(EndReason::is_fault_of_build) => {
                    self.early_crashes =
                        Some(FailureStreak::after(self.early_crashes.take(), Cause::of_early_crash(new), 1, now))
                }
                state if state.is_in_use() => self.early_crashes = None,
                _ => {}
            }
        }
    }

    fn has_available_server(&self, now: Timestamp) -> bool {
        self.newly_ready.first().is_some_and(|(_, since)| has_been_ready_long_enough(*since, now))
    }

    /// How long until a server may have shown that the early crashes are over.
    pub(super) fn min_ready_left(&self, now: Timestamp) -> Option<SignedDuration> {
        let (_, since) = self.early_crash_loop(now).and(self.newly_ready.first())?;
        Some(MIN_READY - now.duration_since(*since))
    }

    fn early_crash_loop(&self, now: Timestamp) -> Option<&FailureStreak> {
        let streak = self.early_crashes.as_ref().filter(|streak| streak.failures >= FAILURE_THRESHOLD);
        streak.filter(|_| !self.has_available_server(now))
    }

    /// Notes how a pass's creations went, and says whether they have been failing for too long to be chance.
    pub(super) fn note_creations(&mut self, is_ok: bool, now: Timestamp) -> bool {
        self.api_errors_since = (!is_ok).then(|| self.api_errors_since.unwrap_or(now));
        let is_reported = self.streak.as_ref().is_some_and(|streak| streak.is_refusal);
        self.api_errors_since.is_some_and(|since| is_reported || now.duration_since(since) >= API_ERROR_GRACE)
    }

    /// The API did not take a new server.
    pub(crate) fn refused(&mut self, cause: Cause, now: Timestamp) {
        self.fail(cause, FAILURE_THRESHOLD, true, now);
    }

    /// The set has all the servers that it wants, so past failures no longer matter.
    pub(crate) fn filled(&mut self) {
        self.streak = None;
    }

    fn fail_to_start(&mut self, server: &GameServer, now: Timestamp) {
        let is_imposed =
            matches!(end_reason(server), Some(EndReason::Evicted | EndReason::NodeLost | EndReason::Removed));
        let is_in_grace = |streak: &FailureStreak| {
            streak.is_excused
                && (streak.failures < FAILURE_THRESHOLD || now.duration_since(streak.since) < EVICTION_GRACE)
        };
        let is_excused = is_imposed && self.streak.as_ref().is_none_or(is_in_grace);
        let streak = FailureStreak::after(self.streak.take(), Cause::of_failed(server), 1, now);
        self.streak = Some(FailureStreak { is_excused, ..streak });
    }

    fn fail(&mut self, cause: Cause, failures: u32, is_refusal: bool, now: Timestamp) {
        self.streak =
            Some(FailureStreak { is_refusal, ..FailureStreak::after(self.streak.take(), cause, failures, now) });
    }

    pub(super) fn is_proven(&self) -> bool {
        self.is_proven
    }

    /// A set that is filled has got over its failed starts, but not yet over its early crashes.
    pub(super) fn cause(&self, is_filled: bool, now: Timestamp) -> Option<&Cause> {
        let failing = self.failure_loop().filter(|streak| !is_filled && !streak.is_excused);
        failing.or(self.early_crash_loop(now)).map(|streak| &streak.cause)
    }

    /// The time between retries, while the set backs off.
    pub(crate) fn delay(&self, now: Timestamp) -> Option<Duration> {
        self.failure_loop().or(self.early_crash_loop(now)).map(|streak| streak.delay().unsigned_abs())
    }

    pub(super) fn create_limit(&self, now: Timestamp) -> CreateLimit {
        let Some(streak) = self.failure_loop().or(self.early_crash_loop(now)) else { return CreateLimit::Unlimited };
        let delay = streak.delay();
        let waited = now.duration_since(streak.latest);
        // A negative time means that the clock was set back.
        if waited >= delay || waited.is_negative() {
            CreateLimit::AtMost(SERVERS_PER_RETRY)
        } else {
            CreateLimit::Wait((delay - waited).unsigned_abs())
        }
    }

    fn failure_loop(&self) -> Option<&FailureStreak> {
        self.streak
            .as_ref()
            .filter(|streak| streak.failures >= FAILURE_THRESHOLD || !(self.is_proven || streak.is_excused))
    }
}

/// A clock that was set back ends the wait, which would otherwise last as long as the jump.
fn has_been_ready_long_enough(ready_since: Timestamp, now: Timestamp) -> bool {
    now.duration_since(ready_since).abs() >= MIN_READY
}

pub(super) fn has_started(state: GameServerState) -> bool {
    state == Ready || state.is_in_use()
}

#[cfg(test)]
mod tests;
