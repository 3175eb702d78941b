//! A set's counts and conditions.

use std::{sync::Arc, time::Duration};

use GameServerState::{Allocated, Error, Ready, Reserved};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerSet, GameServerState, keys, set::GameServerSetStatus};

use super::{plan::Observed, starts::has_started};
use crate::{
    cause::{Cause, Reason},
    conditions::{self, Conditions, MOVING, PROVEN},
    totals::Sums,
};

/// A build whose first servers take longer than this is taken to hang.
const LONGEST_FIRST_START: SignedDuration = SignedDuration::from_mins(10);

/// After this long, a retry that finds no room outweighs the crash before it, or it would never run.
const LONGEST_LACK_OF_ROOM: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct Report {
    pub(super) status: GameServerSetStatus,
    /// The build works, and the set lacks no server.
    pub(super) is_filled: bool,
    pub(super) recheck_in: Option<Duration>,
}

pub(super) fn report(observed: &Observed, now: Timestamp) -> Report {
    let Observed { set, servers, starts, .. } = *observed;
    let mut status = counts(set, servers);
    let stored = set.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let started = status.ready_replicas + status.reserved_replicas + status.allocated_replicas;
    let is_proven = started > 0 || starts.is_proven() || conditions::holding(stored, PROVEN).is_some();
    let is_filled = is_proven && started >= set.spec.replicas && started == status.replicas;

    let waiting = || servers.iter().filter(|server| !has_started(server.state()) && !server.is_leaving());
    let stuck = waiting().filter_map(|server| match server.state() {
        Error => Some(Cause::of_failed(server)),
        _ => (observed.obstacle)(server),
    });
    let first_made = waiting().filter_map(|server| server.creation_timestamp()).min().filter(|_| !is_proven);
    let patience = first_made.map(|made| LONGEST_FIRST_START - now.duration_since(made.0));
    let hung = patience.filter(|left| !left.is_positive()).map(|_| {
        Cause::new(
            Reason::NeverReady,
            format!("No server has turned Ready in {} minutes", LONGEST_FIRST_START.as_mins()),
        )
    });
    let cramped = waiting().filter_map(|server| {
        let cause = (observed.obstacle)(server).filter(|cause| cause.reason.is_lack_of_space())?;
        Some((LONGEST_LACK_OF_ROOM - now.duration_since(server.creation_timestamp()?.0), cause))
    });
    let (room_patience, lack_of_room) = cramped.min().unzip();
    let failing = starts.cause(is_filled, now).filter(|_| set.spec.replicas > 0 || status.replicas > 0);
    // A fault of the build comes before a lack of space, which would let a rollout remove old servers.
    let cause = match room_patience {
        Some(left) if !left.is_positive() => stuck.chain(lack_of_room).min(),
        _ => failing.cloned().into_iter().chain(stuck).chain(hung).min(),
    };
    let waits = [patience, room_patience.filter(|_| failing.is_some()), starts.probation_left(now)];
    let recheck_in = waits.into_iter().flatten().filter(SignedDuration::is_positive).min();

    let next = Conditions { stored, generation: set.metadata.generation, now };
    let proven = next.of(PROVEN, is_proven, if is_proven { "ServerTurnedReady" } else { "NoServerReadyYet" }, "");
    let is_moving = servers.iter().any(|server| !server.is_leaving() && observed.is_stranded(server));
    let moving = next.of(MOVING, is_moving, if is_moving { "NodeCordoned" } else { "AsExpected" }, "");
    status.conditions = vec![proven, moving, next.degraded(cause)];
    Report { status, is_filled, recheck_in: recheck_in.map(|left| left.unsigned_abs()) }
}

fn counts(set: &GameServerSet, servers: &[Arc<GameServer>]) -> GameServerSetStatus {
    let (mut status, mut sums) = (GameServerSetStatus::default(), Sums::new(&set.spec.template.spec));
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
    (status.counters, status.lists, status.players) = (sums.counters, sums.lists, Some(sums.players));
    status
}
