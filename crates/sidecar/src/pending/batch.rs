//! A batch of the oldest pending writes: how it is built, acknowledged and bisected.

use regatta_model::{GameServerState, keys};
use serde_json::Value;
use tonic::Status;

use super::{Entry, PendingWrites};
use crate::{
    call::{SdkResponse, SdkResult},
    changes::Change,
    patch,
    server::GameServer,
};

/// It belongs to the stored version, and ends with it.
pub(super) struct Batch {
    pub(super) length: usize,
    pub(super) stamp: String,
    /// Whether it has been sent as a write. If so, it may land at any moment, and must stay as it is.
    pub(super) is_write: bool,
    /// One for each entry.
    pub(super) answers: Vec<SdkResult>,
    /// What [`GameServer::last_allocated`] gives once it has landed.
    pub(super) last_allocated: Option<String>,
    /// Its number, if it took the whole queue and nothing can have been answered offline since.
    pub(super) completes: Option<u64>,
}

/// What to send to the API for a batch.
#[derive(Debug, PartialEq)]
pub(crate) enum BatchRequest {
    Write {
        /// Applies only to the stored version.
        patch: Value,
        new_state: Option<GameServerState>,
        /// The subjects of the changes that were accepted in an outage, and that no longer fit.
        clamped: Vec<String>,
    },
    /// The batch changes nothing, but its answers hold only if the stored version is still the newest.
    Read,
}

struct BatchResults {
    answers: Vec<SdkResult>,
    clamped: Vec<String>,
}

fn apply(entries: &[Entry], server: &mut GameServer) -> BatchResults {
    let mut results = BatchResults { answers: Vec::new(), clamped: Vec::new() };
    for entry in entries {
        results.answers.push(match entry {
            Entry::Waiting(waiting) => waiting.apply(server).map(|(_, reply)| reply),
            Entry::Accepted(change) => {
                if !change.apply(server) {
                    results.clamped.push(change.describe());
                }
                Ok(SdkResponse::EMPTY)
            }
        });
    }
    results
}

impl PendingWrites {
    /// Builds the next batch, or again the one whose write is in doubt. `stamp` must differ from all earlier ones.
    pub(crate) fn begin_batch(&mut self, stamp: String) -> Option<BatchRequest> {
        let in_doubt = self.batch.take().filter(|batch| batch.is_write);
        let (length, stamp) = match &in_doubt {
            Some(batch) => (batch.length, batch.stamp.clone()),
            None => (self.queue.len().min(self.bisected_length.take().unwrap_or(usize::MAX)), stamp),
        };
        self.batches += 1;
        let is_whole = length == self.queue.len() && !self.is_offline;
        let completes = in_doubt.as_ref().map_or(is_whole.then_some(self.batches), |batch| batch.completes);
        let entries = &self.queue[..length];
        let mut changed = GameServer::clone(&self.stored);
        let BatchResults { answers, clamped } = apply(entries, &mut changed);

        // Allocators pause for a turn that was claimed, until a write gives it up.
        let has_turn = self.stored.metadata.annotations.contains_key(keys::SDK_TURN);
        // An earlier attempt can land until the version changes, so this is a write even if it changes nothing.
        let is_write = in_doubt.is_some() || has_turn || changed != *self.stored || !clamped.is_empty();
        if !is_write && !self.is_offline && entries.iter().all(Entry::is_metadata) {
            self.queue.drain(..length);
            return None;
        }
        let last_allocated = changed.last_allocated().map(str::to_owned);
        let request = if is_write {
            let new_state = changed.status.state.filter(|state| Some(*state) != self.stored.status.state);
            BatchRequest::Write { patch: patch::between(&self.stored, changed, &stamp), new_state, clamped }
        } else {
            for entry in &mut self.queue[..length] {
                if let Entry::Waiting(waiting) = entry {
                    waiting.awaits_read = true;
                }
            }
            BatchRequest::Read
        };
        self.batch = Some(Batch { length, stamp, is_write, answers, last_allocated, completes });
        Some(request)
    }

    /// Follows the list that a [`BatchRequest::Read`] asked for.
    pub(crate) fn ack_read(&mut self) {
        self.go_online();
        if let Some(batch) = self.batch.take_if(|batch| !batch.is_write) {
            self.ack(batch);
        } else if self.batch.is_none() {
            self.answer_from_newer_version();
        }
    }

    /// A newer version has ended the batch. Beside a busy writer, each further read would be overtaken too.
    fn answer_from_newer_version(&mut self) {
        let is_later = |entry: &Entry| matches!(entry, Entry::Waiting(waiting) if !waiting.awaits_read);
        let length = self.queue.iter().position(is_later).unwrap_or(self.queue.len());
        let mut changed = GameServer::clone(&self.stored);
        let BatchResults { answers, clamped } = apply(&self.queue[..length], &mut changed);
        if changed == *self.stored && clamped.is_empty() {
            self.queue.drain(..length).zip(answers).for_each(|(entry, answer)| entry.answer(answer));
        }
    }

    pub(super) fn ack(&mut self, batch: Batch) {
        self.go_online();
        self.stored_through = batch.completes.unwrap_or(self.stored_through);
        for (entry, answer) in self.queue.drain(..batch.length).zip(batch.answers) {
            entry.answer(answer);
        }
    }

    /// Halves a batch that the API will not take, so that one bad change takes no other with it.
    ///
    /// Once that change stands alone, its caller is refused. If it has none, it is dropped and returned.
    pub(crate) fn bisect(&mut self, refusal: &str) -> Option<Change> {
        match self.batch.take()?.length {
            0 => None,
            1 => match self.queue.remove(0) {
                Entry::Accepted(change) => {
                    self.rebuild_offline_view();
                    Some(change)
                }
                waiting => {
                    waiting.answer(Err(Status::invalid_argument(refusal)));
                    None
                }
            },
            length => {
                self.bisected_length = Some(length / 2);
                None
            }
        }
    }

    /// The stored version with all that is pending, also the calls that have yet to be answered.
    pub(crate) fn projected(&self) -> GameServer {
        let mut server = GameServer::clone(&self.stored);
        apply(&self.queue, &mut server);
        server
    }

    /// Applies all that is pending to `server` and answers it, for a server that no API stores.
    pub(crate) fn apply_all(&mut self, server: &mut GameServer) {
        self.batch = None;
        self.go_online();
        let answers = apply(&self.queue, server).answers;
        for (entry, answer) in self.queue.drain(..).zip(answers) {
            entry.answer(answer);
        }
    }
}
