//! Which servers a set makes, removes and marks in one pass.

use std::{sync::Arc, time::Duration};

use GameServerState::{Allocated, Error, RequestReady, Unhealthy};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, Metadata, keys, set::GameServerSetStatus};

use super::{
    backoff::{CreateLimit, has_started},
    observed::Observed,
    status::{self, Report},
};
use crate::{
    cause::{Cause, Reason},
    nodes::MoveReason,
    options::is_draining,
    removal,
};

/// Past this many servers that have yet to start, more would only load the API.
const MAX_PENDING: usize = 5000;
/// How many servers of a set may wait for room, for each node. Their Pods are what makes a node autoscaler add nodes,
/// and a fixed number for a whole cluster would let it grow only by a few at a time.
const MAX_WAITING_PER_NODE: usize = 64;
/// So many passes may go ahead of the scheduler while it has refused nothing, so that it never runs out of work.
const PASSES_AHEAD: usize = 4;
/// A server in Error keeps its place this long, so that a lasting cause such as a quota makes no storm.
const ERROR_LINGER: SignedDuration = SignedDuration::from_secs(30);
/// A set hears nothing of other sets' servers, so it looks this often whether one has left its place.
const PLACE_RECHECK: Duration = Duration::from_millis(500);
/// Nor does it hear that a new size which it expects is off, as when a request begins to wait.
const RESIZE_RECHECK: Duration = Duration::from_millis(100);

/// A set moves to other nodes a quarter at a time.
pub(crate) const MOVE_BATCHES: u32 = 4;

type Servers = Vec<Arc<GameServer>>;

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) status: GameServerSetStatus,
    pub(crate) is_filled: bool,
    pub(crate) create: usize,
    pub(crate) remove: Servers,
    /// These get the set's `allocationOverflow`.
    pub(crate) overflowing: Servers,
    pub(crate) recheck_in: Option<Duration>,
}

pub(crate) fn plan(observed: &Observed, now: Timestamp) -> Plan {
    let Report { status, is_filled, recheck_in } = status::report(observed, now);
    if observed.set.metadata.deletion_timestamp.is_some() {
        return Plan { status, ..Plan::default() };
    }
    let wanted = if is_draining(observed.set) { 0 } else { usize::try_from(observed.set.spec.replicas).unwrap_or(0) };
    let staying = observed.servers.iter().filter(|server| !server.is_leaving()).cloned();
    let (mut remove, live): (Servers, Servers) = staying.partition(|server| has_failed(server, now));
    let linger = live.iter().filter_map(|server| linger_left(server, now)).min();
    let pending = live.iter().filter(|server| is_pending(server.state())).count();
    let overflowing = overflow(observed, &live, wanted);
    let unplaced: Servers = live.iter().filter(|server| is_unplaced(server)).cloned().collect();

    let (lacking, surplus, resize_recheck) = lasting_balance(observed, &live, wanted);
    let (may_create, excess) = limit_waiting(observed, &unplaced);
    // One at a time, since the two may name the same servers.
    remove.extend(if surplus.is_empty() { excess } else { surplus });
    remove.truncate(observed.max_per_pass());

    let lacking = lacking.min(may_create).min(observed.max_per_pass()).min(MAX_PENDING.saturating_sub(pending));
    let free_places = observed.free_places.unwrap_or(usize::MAX);
    let place_recheck = (lacking > free_places).then_some(PLACE_RECHECK);
    let lacking = lacking.min(free_places);
    let (create, retry) = match observed.backoff.create_limit(now) {
        CreateLimit::AtMost(few) if !is_filled => (lacking.min(few), None),
        CreateLimit::Wait(delay) if !is_filled => (0, Some(delay)),
        _ => (lacking, None),
    };
    let recheck_in = [recheck_in, linger, place_recheck, resize_recheck, retry].into_iter().flatten().min();
    Plan { status, is_filled, create, remove, overflowing, recheck_in }
}

/// The [`balance`] without what the set's next size would undo, and when to look whether that size is still to come.
fn lasting_balance(observed: &Observed, live: &[Arc<GameServer>], wanted: usize) -> (usize, Servers, Option<Duration>) {
    let (lacking, surplus) = balance(observed, live, wanted);
    let range = (lacking > 0 || !surplus.is_empty()).then(observed.next_size).flatten();
    match range {
        Some(range) if *range.end() < wanted => {
            (lacking.min(balance(observed, live, *range.end()).0), surplus, Some(RESIZE_RECHECK))
        }
        Some(range) if *range.start() > wanted => {
            (lacking, balance(observed, live, *range.start()).1, Some(RESIZE_RECHECK))
        }
        _ => (lacking, surplus, None),
    }
}

/// How many servers the set lacks, and which it has no need of.
///
/// A server that should move stays until its replacement has started elsewhere.
fn balance(observed: &Observed, live: &[Arc<GameServer>], wanted: usize) -> (usize, Servers) {
    let (to_move, elsewhere): (Servers, Servers) =
        live.iter().cloned().partition(|server| observed.should_move(server));

    // Under a full quota, no replacement can start until the server that it replaces has gone. A saving or a
    // suspicion is not worth that.
    let must_go = to_move.iter().any(|server| (observed.move_reason)(server) == Some(MoveReason::NodeLeaving));
    let waits_for_quota = |server| must_go && Cause::of_failed(server).reason == Reason::QuotaExceeded;
    let stands_in =
        |server| has_started(GameServer::state(server)) || (server.state() == Error && waits_for_quota(server));
    let still_needed = wanted.saturating_sub(elsewhere.iter().filter(|server| stands_in(server)).count());
    let kept_to_move = to_move.len().min(still_needed);
    let moves_at_once = wanted.div_ceil(MOVE_BATCHES as usize);
    let wanted_elsewhere = wanted.min(wanted + moves_at_once - kept_to_move);

    let lacking = wanted_elsewhere.saturating_sub(elsewhere.len());
    let mut surplus = first_to_remove(observed, to_move.len() - kept_to_move, &to_move, |_| true);
    let excess = elsewhere.len().saturating_sub(wanted_elsewhere);
    surplus.extend(first_to_remove(observed, excess, &elsewhere, |server| !server.state().is_in_use()));
    (lacking, surplus)
}

/// How many more servers may be made beside those that have no node yet, and which of these wait in excess.
fn limit_waiting(observed: &Observed, unplaced: &[Arc<GameServer>]) -> (usize, Servers) {
    let fits_no_node = |server: &GameServer| {
        (observed.pending_reason)(server)
            .is_some_and(|cause| matches!(cause.reason, Reason::NoRoom | Reason::Unschedulable))
    };
    let waiting = unplaced.iter().filter(|server| fits_no_node(server)).count();
    let max_waiting = MAX_WAITING_PER_NODE * observed.nodes;
    let max_unplaced = if waiting > 0 { max_waiting } else { max_waiting.max(PASSES_AHEAD * observed.max_per_pass()) };
    let excess = first_to_remove(observed, waiting.saturating_sub(max_waiting), unplaced, fits_no_node);
    (max_unplaced.saturating_sub(unplaced.len()), excess)
}

fn is_unplaced(server: &GameServer) -> bool {
    server.state().is_before_ready() && server.node_name().is_none()
}

/// The Allocated servers beyond `wanted` that have yet to be marked.
fn overflow(observed: &Observed, live: &[Arc<GameServer>], wanted: usize) -> Servers {
    let Some(overflow_metadata) = &observed.set.spec.allocation_overflow else { return Vec::new() };
    let lacks_metadata = |server: &GameServer| server.state() == Allocated && !has_metadata(server, overflow_metadata);
    let excess = live.iter().filter(|server| lacks_metadata(server)).count().saturating_sub(wanted);
    first_to_remove(observed, excess.min(observed.max_per_pass()), live, lacks_metadata)
}

/// A label with an empty value is not the same as none.
fn has_metadata(server: &GameServer, overflow_metadata: &Metadata) -> bool {
    overflow_metadata.labels.iter().all(|(key, value)| server.labels().get(key) == Some(value))
        && overflow_metadata.annotations.iter().all(|(key, value)| server.annotations().get(key) == Some(value))
}

fn first_to_remove(
    observed: &Observed,
    count: usize,
    servers: &[Arc<GameServer>],
    is_removable: impl Fn(&GameServer) -> bool,
) -> Servers {
    if count == 0 {
        return Vec::new();
    }
    let mut candidates: Servers = servers.iter().filter(|server| is_removable(server)).cloned().collect();
    removal::sort(&mut candidates, observed.set.spec.scheduling, &observed.set.spec.priorities, observed.load);
    candidates.truncate(count);
    candidates
}

fn is_pending(state: GameServerState) -> bool {
    state == Error || (state.is_before_ready() && state != RequestReady)
}

fn has_failed(server: &GameServer, now: Timestamp) -> bool {
    server.state() == Unhealthy || (server.state() == Error && linger_left(server, now).is_none())
}

fn linger_left(server: &GameServer, now: Timestamp) -> Option<Duration> {
    let errored_at = server.annotations().get(keys::ERRORED_AT).filter(|_| server.state() == Error)?;
    let left = ERROR_LINGER - now.duration_since(errored_at.parse().ok()?);
    // Replicas' clocks may differ a little. Any more than that, and the clock was set back.
    (left.is_positive() && left <= 2 * ERROR_LINGER).then(|| left.unsigned_abs())
}

#[cfg(test)]
mod tests;
