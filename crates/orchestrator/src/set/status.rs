//! A set's counts and conditions.

use std::{sync::Arc, time::Duration};

use GameServerState::{Allocated, Error, Ready, Reserved};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerSet, GameServerState, keys, set::GameServerSetStatus};
use regatta_runtime::Conditions;

use super::{backoff::has_started, observed::Observed};
use crate::{
    cause::{Cause, Reason},
    conditions::{self, MOVING, PROVEN},
    totals::Sums,
};

/// A build whose first servers take longer than this is taken to hang.
const FIRST_START_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

/// After this long, a retry that finds no room outweighs the crash before it, or it would never run.
const NO_ROOM_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct Report {
    pub(super) status: GameServerSetStatus,
    /// The build works, and the set lacks no server.
    pub(super) is_filled: bool,
    pub(super) recheck_in: Option<Duration>,
}

pub(super) fn report(observed: &Observed, now: Timestamp) -> Report {
    let Observed { set, servers, backoff, .. } = *observed;
    let mut status = counts(set, servers);
    let stored = set.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let started = status.ready_replicas + status.reserved_replicas + status.allocated_replicas;
    let is_proven = started > 0 || backoff.is_proven() || conditions::holding(stored, PROVEN).is_some();
    let is_filled = is_proven && started >= set.spec.replicas && started == status.replicas;

    let waiting = || servers.iter().filter(|server| !has_started(server.state()) && !server.is_leaving());
    let stuck = waiting().filter_map(|server| match server.state() {
        Error => Some(Cause::of_failed(server)),
        _ => (observed.pending_reason)(server),
    });
    let first_made = waiting().filter_map(|server| server.creation_timestamp()).min().filter(|_| !is_proven);
    let first_start_left = first_made.map(|made| FIRST_START_TIMEOUT - now.duration_since(made.0));
    let hung = first_start_left.filter(|left| !left.is_positive()).map(|_| {
        let minutes = FIRST_START_TIMEOUT.as_mins();
        Cause::new(Reason::NeverReady, format!("No server has turned Ready in {minutes} minutes"))
    });
    let short_of_room = waiting().filter_map(|server| {
        let cause = (observed.pending_reason)(server).filter(|cause| cause.reason.is_lack_of_space())?;
        Some((NO_ROOM_TIMEOUT - now.duration_since(server.creation_timestamp()?.0), cause))
    });
    let (no_room_left, lack_of_room) = short_of_room.min().unzip();
    let failing = backoff.cause(is_filled, now).filter(|_| set.spec.replicas > 0 || status.replicas > 0);
    // A fault of the build comes before a lack of space, which would let a rollout remove old servers.
    let cause = match no_room_left {
        Some(left) if !left.is_positive() => stuck.chain(lack_of_room).min(),
        _ => failing.cloned().into_iter().chain(stuck).chain(hung).min(),
    };
    let waits = [first_start_left, no_room_left.filter(|_| failing.is_some()), backoff.min_ready_left(now)];
    let recheck_in = waits.into_iter().flatten().filter(SignedDuration::is_positive).min();

    let next = Conditions::after(set, stored).at(now);
    let proven = next.of(PROVEN, is_proven, if is_proven { "ServerTurnedReady" } else { "NoServerReadyYet" }, "");
    let staying = servers.iter().filter(|server| !server.is_leaving());
    let moving = match staying.filter_map(|server| (observed.move_reason)(server)).min() {
        Some(reason) => next.of(MOVING, true, &format!("{reason:?}"), ""),
        None => next.of(MOVING, false, "AsExpected", ""),
    };
    status.conditions = vec![proven, moving, conditions::degraded(&next, cause)];
    Report { status, is_filled, recheck_in: recheck_in.map(|left| left.unsigned_abs()) }
}

fn counts(set: &GameServerSet, servers: &[Arc<GameServer>]) -> GameServerSetStatus {
    let mut status = GameServerSetStatus::default();
    let mut sums = Sums::new(&set.spec.template.spec);
    status.observed_generation = set.metadata.generation;
    status.label_selector = Some(format!("{}={}", keys::GAME_SERVER_SET, set.name_any()));
    for server in servers {
        if server.is_leaving() {
            status.shutdown_replicas += 1;
            continue;
        }
        status.replicas += 1;
        sums.add_server(server);
        match server.state() {
            Ready => status.ready_replicas += 1,
            Reserved => status.reserved_replicas += 1,
            Allocated => status.allocated_replicas += 1,
            _ => {}
        }
    }
    status.counters = sums.counters;
    status.lists = sums.lists;
    status.players = Some(sums.players);
    status
}
