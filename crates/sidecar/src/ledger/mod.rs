//! The newest stored version of the server, and the changes that it does not hold yet.
//!
//! The two move together, so that a change is always counted exactly once: as pending, or as stored.
//! Each batch of changes stores a stamp along with them. Whichever shows that stamp first, the reply
//! or the watch, settles the batch; so a retry after a lost reply never repeats it.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use regatta_model::{Counter, List, Players, keys};

use crate::{
    changes::{Change, Transition},
    patch::{self, Write},
    server::GameServer,
};

/// Bounds memory while the API is away.
const MOST_PENDING_BYTES: usize = 1 << 20;
/// Further room that only changes of state may take.
const STATE_RESERVE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Ledger {
    stored: Arc<GameServer>,
    /// Oldest first.
    pending: Vec<Change>,
    batch: Option<Batch>,
}

/// The oldest pending changes, which are being written and so must stay as they are.
struct Batch {
    length: usize,
    stamp: String,
}

impl Ledger {
    pub(crate) fn stored(&self) -> &Arc<GameServer> {
        &self.stored
    }

    pub(crate) fn pending(&self) -> &[Change] {
        &self.pending
    }

    /// Returns whether there was room. There always is for a change that ends the server.
    pub(crate) fn accept(&mut self, change: Change) -> bool {
        let room = match change {
            Change::State(Transition::Shutdown | Transition::Unhealthy) if !self.pending.contains(&change) => {
                usize::MAX
            }
            Change::State(_) => MOST_PENDING_BYTES + STATE_RESERVE_BYTES,
            _ => MOST_PENDING_BYTES,
        };
        if self.pending.iter().chain([&change]).map(Change::size).sum::<usize>() > room {
            return false;
        }
        let unsent = &mut self.pending[self.batch.as_ref().map_or(0, |batch| batch.length)..];
        let apart = match unsent.iter_mut().rfind(|earlier| earlier.subject() == change.subject()) {
            Some(earlier) => earlier.absorb(change),
            None => Some(change),
        };
        self.pending.extend(apart);
        true
    }

    /// Learns of a version. Replies and watch events overtake each other, so it may be an old one.
    pub(crate) fn observe(&mut self, server: Arc<GameServer>) {
        let stamp = server.metadata.annotations.get(keys::LAST_SDK_WRITE);
        if self.batch.as_ref().is_some_and(|batch| Some(&batch.stamp) == stamp) {
            self.settle();
        }
        if server.version() >= self.stored.version() {
            self.stored = server;
        }
    }

    /// Makes a batch of all that is pending, unless there is a batch already.
    pub(crate) fn seal(&mut self, stamp: String) {
        self.batch.get_or_insert(Batch { length: self.pending.len(), stamp });
    }

    /// The batch as a write to the newest version. `None` if it is settled, or would change nothing.
    pub(crate) fn write(&mut self) -> Option<Write> {
        let Batch { length, stamp } = self.batch.as_ref()?;
        let write = patch::plan(&self.stored, &self.pending[..*length], stamp);
        if write.is_none() {
            self.settle();
        }
        write
    }

    /// Forgets the batch, which needs no more writing.
    pub(crate) fn settle(&mut self) {
        self.pending.drain(..self.batch.take().map_or(0, |batch| batch.length));
    }

    /// Halves a batch that the API will not take, so that one bad change takes no other with it.
    /// Returns that change once it stands alone.
    pub(crate) fn narrow(&mut self) -> Option<Change> {
        let batch = self.batch.as_mut()?;
        if batch.length > 1 {
            batch.length /= 2;
            return None;
        }
        let culprit = self.pending.first().cloned();
        self.settle();
        culprit
    }
}

/// What the server will hold once all that is pending is stored.
impl Ledger {
    pub(crate) fn counter(&self, wanted: &str) -> Option<Counter> {
        let mut counter = *self.stored.status.counters.get(wanted)?;
        for change in &self.pending {
            match change {
                Change::Counter { name, edit } if name == wanted => _ = edit.apply(&mut counter),
                _ => {}
            }
        }
        Some(counter)
    }

    pub(crate) fn list(&self, wanted: &str) -> Option<List> {
        let mut list = self.stored.status.lists.get(wanted)?.clone();
        for change in &self.pending {
            match change {
                Change::List { name, edit } if name == wanted => _ = edit.apply(&mut list),
                _ => {}
            }
        }
        Some(list)
    }

    pub(crate) fn players(&self) -> &Players {
        let latest = self.pending.iter().rev().find_map(|change| match change {
            Change::Players(players) => Some(players),
            _ => None,
        });
        latest.unwrap_or(&self.stored.status.players)
    }

    pub(crate) fn annotations(&self) -> BTreeMap<&String, &String> {
        let pending = self.pending.iter().filter_map(|change| match change {
            Change::Annotation { key, value } => Some((key, value)),
            _ => None,
        });
        let mut annotations = BTreeMap::new();
        annotations.extend(self.stored.metadata.annotations.iter().chain(pending));
        annotations
    }
}
