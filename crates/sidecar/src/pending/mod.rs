//! The newest stored version of the server, and the game's writes that it does not hold yet.
//!
//! This is a state machine with no I/O and no clock.
//!
//! 1. The oldest writes form a batch. It is applied to the stored version, and sent on condition of that version,
//!    with a random stamp in an annotation.
//! 2. If the next version has the stamp, the batch has landed, and its calls get their answers.
//! 3. If it has not, the batch can never land, and is applied again to the new version.
//!
//! So each write applies once, whichever of the reply and the watch comes first, and also if the reply is lost.

mod batch;
mod offline;
#[cfg(test)]
mod tests;

use std::{mem, sync::Arc};

use jiff::Timestamp;
use regatta_model::{GameServerState, keys};
use tokio::sync::oneshot;
use tonic::Status;

use self::batch::Batch;
pub(crate) use self::batch::BatchRequest;
use crate::{
    call::{Call, SdkResponse, SdkResult},
    changes::{Change, Claim, ListEdit, SeatEdit, Transition},
    server::GameServer,
};

/// Bounds memory while the API is away.
const MAX_PENDING_BYTES: usize = 1 << 20;
/// Further bytes that only changes of state may take.
const STATE_RESERVE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct PendingWrites {
    stored: Arc<GameServer>,
    /// Oldest first.
    queue: Vec<Entry>,
    batch: Option<Batch>,
    /// The length of the next batch, while a change that the API refuses is being looked for.
    bisected_length: Option<usize>,
    /// Calls are answered without the API.
    is_offline: bool,
    /// What [`expected`](Self::expected) gives during an outage. The queue is long then, and each call would replay it.
    offline_view: Option<GameServer>,
    /// The number of the latest batch that was begun.
    batches: u64,
    /// All that was pending when the batch with this number began is stored, and nothing was answered offline since.
    stored_through: u64,
}

/// A moment in the order of the game's writes.
#[derive(Clone, Copy)]
pub(crate) struct Barrier {
    next_batch: u64,
}

enum Entry {
    /// The game has had its answer.
    Accepted(Change),
    Waiting(PendingCall),
}

struct PendingCall {
    call: Call,
    /// The server was Allocated when the call came, and was to stay so.
    was_allocated: bool,
    /// A list has been sent since the call came, so whatever version that brings is new enough for its answer.
    awaits_read: bool,
    caller: oneshot::Sender<SdkResult>,
}

impl PendingCall {
    fn apply(&self, server: &mut GameServer) -> SdkResult<(Change, SdkResponse)> {
        match self.call {
            // The server was Allocated already, so this call takes it from nobody and cannot fail.
            Call::Enter(transition @ Transition::Claim(Claim::Allocate { .. })) if self.was_allocated => {
                let change = Change::State(transition);
                change.apply(server);
                Ok((change, SdkResponse::EMPTY))
            }
            _ => self.call.apply(server),
        }
    }
}

impl Entry {
    fn transition(&self) -> Option<Transition> {
        match self {
            Self::Accepted(Change::State(transition))
            | Self::Waiting(PendingCall { call: Call::Enter(transition), .. }) => Some(*transition),
            _ => None,
        }
    }

    fn is_metadata(&self) -> bool {
        matches!(self, Self::Accepted(Change::Label { .. } | Change::Annotation { .. }))
    }

    fn is_unknown_ticket(&self, server: &GameServer) -> bool {
        matches!(self, Self::Waiting(PendingCall { call: Call::Seat(edit @ SeatEdit::Admit { .. }), .. }) if edit.seat_in(server).is_none())
    }

    fn answer(self, answer: SdkResult) {
        if let Self::Waiting(waiting) = self {
            // A caller that has left changes nothing: a game may call Shutdown and exit.
            _ = waiting.caller.send(answer);
        }
    }
}

/// What the game does.
impl PendingWrites {
    /// The answer comes once the call is stored.
    pub(crate) fn call(&mut self, call: Call) -> oneshot::Receiver<SdkResult> {
        let (caller, answer) = oneshot::channel();
        let was_allocated = matches!(call, Call::Enter(_))
            && self.expected().status.state == Some(GameServerState::Allocated)
            && !self.is_being_freed();
        let waiting = PendingCall { call, was_allocated, awaits_read: false, caller };
        if self.is_offline {
            self.answer_offline(waiting, false);
        } else {
            self.queue.push(Entry::Waiting(waiting));
        }
        answer
    }

    /// Queues a change that nobody waits for. There is always room for one that ends the server.
    pub(crate) fn accept(&mut self, change: Change) -> SdkResult<()> {
        let room = match change {
            Change::State(Transition::Shutdown | Transition::Unhealthy) if !self.accepted().any(|it| *it == change) => {
                usize::MAX
            }
            Change::State(_) => MAX_PENDING_BYTES + STATE_RESERVE_BYTES,
            _ => MAX_PENDING_BYTES,
        };
        if self.accepted().chain([&change]).map(Change::size).sum::<usize>() > room {
            return Err(Status::resource_exhausted("more than 1 MiB of writes would be waiting for the API server"));
        }
        self.merge(change);
        Ok(())
    }

    fn merge(&mut self, change: Change) {
        self.add_to_offline_view(&change);
        // In a room, the order among its other changes decides who has a seat, and each removal ends a ticket.
        if matches!(&change, Change::List { name, edit } if self.stored.has_seats_in(name) && *edit != ListEdit::default())
        {
            return self.queue.push(Entry::Accepted(change));
        }
        let unsent = self.queue.iter_mut().skip(self.batch.as_ref().map_or(0, |batch| batch.length));
        // No change may overtake a call that has yet to be answered.
        let mut earlier = unsent.rev().map_while(|entry| match entry {
            Entry::Accepted(change) => Some(change),
            Entry::Waiting(_) => None,
        });
        let apart = match earlier.find(|earlier| earlier.subject() == change.subject()) {
            Some(earlier) => earlier.coalesce(change),
            None => Some(change),
        };
        self.queue.extend(apart.map(Entry::Accepted));
    }
}

/// What the API says.
impl PendingWrites {
    /// Learns of a version. Replies and watch events overtake each other, so it may be an old one.
    pub(crate) fn observe(&mut self, server: Arc<GameServer>) {
        if server.version() > self.stored.version() {
            self.replace(server);
        }
    }

    /// Learns the outcome of a list that was sent while `held` was the stored version.
    ///
    /// A list is never older than what was known before it, so a lower version means that etcd was restored.
    pub(crate) fn observe_list(&mut self, held: &Arc<GameServer>, listed: Option<Arc<GameServer>>) {
        match listed {
            None => self.observe_deletion(),
            Some(server) if !Arc::ptr_eq(held, &self.stored) => self.observe(server),
            Some(server) if server != *held => self.replace(server),
            Some(_) => {}
        }
    }

    /// Nothing can be stored any more.
    pub(crate) fn observe_deletion(&mut self) {
        let mut server = GameServer::clone(&self.stored);
        server.metadata.deletion_timestamp.get_or_insert(Timestamp::UNIX_EPOCH);
        self.apply_all(&mut server);
    }

    /// Takes `server` as the next stored version, whatever its number.
    pub(crate) fn replace(&mut self, server: Arc<GameServer>) {
        let stamp = server.metadata.annotations.get(keys::LAST_SDK_WRITE);
        let landed = self.batch.take().filter(|batch| Some(&batch.stamp) == stamp);
        let seen = landed.as_ref().map_or(self.stored.last_allocated(), |batch| batch.last_allocated.as_deref());
        let is_newly_allocated = server.is_allocated_by_matchmaker() && server.last_allocated() != seen;
        self.stored = server;
        if let Some(batch) = landed {
            self.ack(batch);
        }
        if is_newly_allocated {
            self.yield_to_allocation();
        }
        self.rebuild_offline_view();
    }

    /// Answers the calls that came before an allocation or a join was seen, and that would undo or share it.
    fn yield_to_allocation(&mut self) {
        for entry in mem::take(&mut self.queue) {
            let may_lose = matches!(entry, Entry::Waiting(PendingCall { was_allocated: false, .. }));
            let closes_room = matches!(&entry, Entry::Waiting(waiting) if waiting.call.closes_room(&self.stored));
            match entry.transition() {
                _ if closes_room => {
                    entry.answer(Err(Status::failed_precondition("a matchmaker joined the room first")))
                }
                Some(Transition::Ready) => entry.answer(Ok(SdkResponse::EMPTY)),
                Some(Transition::Claim(Claim::Allocate { .. })) if may_lose => {
                    entry.answer(Err(Status::failed_precondition("a matchmaker allocated the server first")));
                }
                _ => self.queue.push(entry),
            }
        }
    }
}

impl PendingWrites {
    pub(crate) fn stored(&self) -> &Arc<GameServer> {
        &self.stored
    }

    /// The stored version, with the changes that the game has been told yes to.
    pub(crate) fn expected(&self) -> GameServer {
        if let Some(view) = &self.offline_view {
            return view.clone();
        }
        let mut server = GameServer::clone(&self.stored);
        for change in self.accepted() {
            change.apply(&mut server);
        }
        server
    }

    /// Nothing is left to store, and no call will be answered without the API.
    pub(crate) fn is_idle(&self) -> bool {
        self.queue.is_empty() && !self.is_offline
    }

    pub(crate) fn barrier(&self) -> Barrier {
        Barrier { next_batch: self.batches + 1 }
    }

    /// Whether the writes before the barrier are stored, and all that were answered offline. A busy game is never idle.
    pub(crate) fn has_passed(&self, barrier: Barrier) -> bool {
        self.is_idle() || self.stored_through >= barrier.next_batch
    }

    /// Whether the API is needed for more than labels, annotations, and the check of tickets that anyone may have made up.
    pub(crate) fn is_urgent(&self) -> bool {
        self.is_offline || !self.queue.iter().all(|entry| entry.is_metadata() || entry.is_unknown_ticket(&self.stored))
    }

    pub(crate) fn has_waiting_call(&self) -> bool {
        self.queue.iter().any(|entry| matches!(entry, Entry::Waiting(_)))
    }

    pub(crate) fn changes_state(&self) -> bool {
        self.queue.iter().any(|entry| entry.transition().is_some())
    }

    /// Whether a pending write offers the server to matchmakers.
    fn is_being_freed(&self) -> bool {
        let mut server = GameServer::clone(&self.stored);
        self.queue.iter().filter_map(Entry::transition).any(|transition| {
            transition.apply(&mut server);
            server.status.state == Some(GameServerState::RequestReady)
        })
    }

    fn accepted(&self) -> impl Iterator<Item = &Change> {
        self.queue.iter().filter_map(|entry| match entry {
            Entry::Accepted(change) => Some(change),
            Entry::Waiting(_) => None,
        })
    }
}
