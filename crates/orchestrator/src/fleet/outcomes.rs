//! What a change to a server says of its build.

use std::{ops::AddAssign, time::Duration};

use GameServerState::{Allocated, Ready};
use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, build::Outcomes, keys};
use regatta_determinism::HashMap;
use regatta_runtime::Change;

use crate::server::{end_cause, end_reason};

/// By the UID of the set.
pub(crate) type UncountedBySet = HashMap<String, Uncounted>;

/// What has happened on a set's servers since its Fleet's status was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Uncounted {
    pub(crate) new_matches: i64,
    pub(crate) outcomes: Outcomes,
    /// Unused games that ended without an error just after Ready.
    pub(crate) early_exits: i64,
    /// The server that last lost a match or ended early, and why.
    pub(crate) latest_fault: Option<String>,
}

impl Uncounted {
    pub(crate) fn of(change: &Change<GameServer>, min_ready: Duration, now: Timestamp) -> Option<Self> {
        let Change::Updated { old, new } = change else { return None };
        let mut uncounted = Self::default();
        if is_in(new, Allocated) {
            uncounted.new_matches = 1;
            return (!is_in(old, Allocated)).then_some(uncounted);
        }
        let reason = end_reason(new);
        let has_crashed = reason.is_some_and(|reason| reason.is_fault_of_build());
        let has_finished = reason.is_some_and(|reason| reason.is_normal());
        let is_early = || is_in(old, Ready) && !has_lasted(old, min_ready, now);
        let fault = || Some(format!("{}: {}", new.name_any(), end_cause(new)));

        if is_in(old, Allocated) && has_crashed {
            uncounted.outcomes.played = 1;
            uncounted.outcomes.lost = 1;
            uncounted.outcomes.lost_after_millis = millis_in_play(old, now);
            uncounted.latest_fault = fault();
        } else if is_in(old, Allocated) && (has_finished || reason.is_none()) {
            uncounted.outcomes.played = 1;
        } else if has_crashed && is_early() {
            uncounted.outcomes.early_crashes = 1;
            uncounted.latest_fault = fault();
        } else if has_finished && is_early() {
            uncounted.early_exits = 1;
            uncounted.latest_fault = fault();
        } else {
            return None;
        }
        Some(uncounted)
    }
}

/// The right side is the later one.
impl AddAssign for Uncounted {
    fn add_assign(&mut self, later: Self) {
        self.new_matches += later.new_matches;
        self.outcomes += later.outcomes;
        self.early_exits += later.early_exits;
        self.latest_fault = later.latest_fault.or(self.latest_fault.take());
    }
}

pub(super) fn is_in(server: &GameServer, state: GameServerState) -> bool {
    server.state() == state && !server.is_leaving()
}

/// The time since the latest allocation. For a room that takes joins, that is less than the match has lasted.
pub(super) fn millis_in_play(server: &GameServer, now: Timestamp) -> i64 {
    time_of(server, keys::LAST_ALLOCATED).map_or(0, |start| (now.as_millisecond() - start.as_millisecond()).max(0))
}

/// Whether a Ready server has been so for `min_ready`.
pub(super) fn has_lasted(server: &GameServer, min_ready: Duration, now: Timestamp) -> bool {
    time_to_last(server, min_ready, now).is_zero()
}

/// A server without the time turned Ready before Regatta managed it. A clock that was set back ends the wait.
pub(super) fn time_to_last(server: &GameServer, min_ready: Duration, now: Timestamp) -> Duration {
    let ready_for = time_of(server, keys::READY_AT).map(|since| now.duration_since(since).unsigned_abs());
    min_ready.saturating_sub(ready_for.unwrap_or(Duration::MAX))
}

pub(super) fn time_of(server: &GameServer, annotation: &str) -> Option<Timestamp> {
    server.annotations().get(annotation)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use GameServerState::{RequestReady, Reserved, Shutdown, Unhealthy};
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{CREATED, at, changed, server_on};

    /// New matches, matches played and lost, early crashes and early exits.
    fn counts(from: GameServerState, changes: Value, second: i64) -> Option<[i64; 5]> {
        let times = json!({"metadata": {"annotations": {keys::READY_AT: CREATED, keys::LAST_ALLOCATED: CREATED}}});
        let old = changed(&server_on("n", "a", from), times);
        let change = Change::Updated { new: changed(&old, changes), old };
        let Uncounted { new_matches, outcomes, early_exits, .. } =
            Uncounted::of(&change, Duration::from_secs(10), at(second))?;
        Some([new_matches, outcomes.played, outcomes.lost, outcomes.early_crashes, early_exits])
    }

    #[test]
    fn a_match_is_counted_once_at_its_start_and_once_at_its_end() {
        for (from, to, second, expected) in [
            (Ready, Allocated, 0, Some([1, 0, 0, 0, 0])),
            (Allocated, Allocated, 0, None),
            (Allocated, Shutdown, 60, Some([0, 1, 0, 0, 0])),
            (Allocated, RequestReady, 60, Some([0, 1, 0, 0, 0])),
            (Allocated, Unhealthy, 60, Some([0, 1, 1, 0, 0])),
            (Unhealthy, Shutdown, 60, None),
            (Ready, Unhealthy, 9, Some([0, 0, 0, 1, 0])),
            (Ready, Shutdown, 9, Some([0, 0, 0, 0, 1])),
            (Ready, Unhealthy, 10, None),
            (Ready, Reserved, 9, None),
        ] {
            assert_eq!(counts(from, json!({"status": {"state": to}}), second), expected, "{from} to {to}");
        }
    }

    #[test]
    fn what_a_node_or_an_operator_ends_is_not_the_builds() {
        let evicted =
            json!({"metadata": {"annotations": {keys::END_REASON: "Evicted"}}, "status": {"state": Unhealthy}});
        for end in [evicted, json!({"metadata": {"deletionTimestamp": CREATED}})] {
            assert_eq!([Allocated, Ready].map(|from| counts(from, end.clone(), 1)), [None, None], "{end}");
        }
    }
}
