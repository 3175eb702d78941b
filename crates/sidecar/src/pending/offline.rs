//! Answers without the API, so that a running match outlasts an outage.
//!
//! A call is checked against the last version seen, and kept. That is safe because the allocator has the same
//! outage, and lets the kept writes land before it goes on.

use std::mem;

use regatta_model::{GameServerState, keys};
use tonic::Status;

use super::{Entry, PendingCall, PendingWrites};
use crate::{
    call::{Call, SdkResponse},
    changes::{Change, Claim, SeatEdit, Transition},
    server::GameServer,
};

impl PendingWrites {
    /// Answers the calls that wait, and each later one at once, until a batch has been acknowledged.
    pub(crate) fn go_offline(&mut self) {
        self.is_offline = true;
        self.stored_through = 0;
        self.offline_view = Some(GameServer::clone(&self.stored));
        let in_doubt = self.batch.take().filter(|batch| batch.is_write);
        let mut sent = mem::take(&mut self.queue);
        let unsent = sent.split_off(in_doubt.as_ref().map_or(0, |batch| batch.length));

        let releases: Vec<_> = sent.into_iter().filter_map(|entry| self.requeue(entry, true)).collect();
        self.batch = in_doubt.map(|mut batch| {
            batch.length = self.queue.len();
            batch.completes = None;
            batch.answers = self.queue.iter().map(|_| Ok(SdkResponse::EMPTY)).collect();
            batch
        });
        // A refused claim is left out when the batch is sent again, but the first attempt may yet land.
        releases.into_iter().rev().for_each(|release| self.keep(Change::State(release)));
        for entry in unsent {
            self.requeue(entry, false);
        }
    }

    pub(super) fn go_online(&mut self) {
        self.is_offline = false;
        self.offline_view = None;
    }

    pub(super) fn add_to_offline_view(&mut self, change: &Change) {
        if let Some(view) = &mut self.offline_view {
            change.apply(view);
        }
    }

    /// After the stored version has changed, or a change has left the queue.
    pub(super) fn rebuild_offline_view(&mut self) {
        if self.offline_view.take().is_some() {
            self.offline_view = Some(self.expected());
        }
    }

    fn keep(&mut self, change: Change) {
        self.add_to_offline_view(&change);
        self.queue.push(Entry::Accepted(change));
    }

    fn requeue(&mut self, entry: Entry, was_sent: bool) -> Option<Transition> {
        match entry {
            Entry::Waiting(waiting) => self.answer_offline(waiting, was_sent),
            Entry::Accepted(change) => {
                self.keep(change);
                None
            }
        }
    }

    /// For a claim that it refuses, it gives the transition that takes that claim back.
    pub(super) fn answer_offline(&mut self, waiting: PendingCall, was_sent: bool) -> Option<Transition> {
        let mut server = self.expected();
        let mut release = None;
        let answer = match waiting.call {
            Call::Seat(ref edit @ SeatEdit::Admit { .. }) if edit.seat_in(&server).is_none() => {
                Err(Status::unavailable("the API server does not answer, and the seat may be a new one; try again"))
            }
            ref call if call.closes_room(&server) => {
                Err(Status::unavailable("the API server does not answer, and players may have joined the room"))
            }
            Call::Enter(Transition::Shutdown) if self.stored.metadata.resource_version.is_empty() => {
                // It may be a room with players, which only its first version can tell.
                self.queue.push(Entry::Waiting(waiting));
                return None;
            }
            Call::Enter(Transition::Claim(claim)) if self.may_lose(claim, &server) => {
                // The orchestrator decides whether a server is Ready.
                let before = server.status.state.filter(|state| *state != GameServerState::Ready);
                release = Some(Transition::Release { claim, to: before.unwrap_or(GameServerState::RequestReady) });
                Err(Status::unavailable("the API server does not answer, and the server may have been given away"))
            }
            _ => waiting.apply(&mut server).and_then(|(change, reply)| {
                // A change that may have landed cannot be refused for lack of room.
                if was_sent {
                    self.merge(change);
                } else {
                    self.accept(change)?;
                }
                Ok(reply)
            }),
        };
        Entry::Waiting(waiting).answer(answer);
        release
    }

    /// Whether a matchmaker or a scale-down could take the server before this claim is stored.
    fn may_lose(&self, claim: Claim, expected: &GameServer) -> bool {
        use GameServerState::{Ready, RequestReady};
        match expected.status.state {
            _ if claim.check(expected).is_err() => false,
            _ if self.is_being_freed() => true,
            None | Some(RequestReady | Ready) => true,
            Some(state) => state.is_before_ready() && expected.metadata.labels.contains_key(keys::GAME_SERVER_SET),
        }
    }
}
