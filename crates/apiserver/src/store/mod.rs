//! Versioned objects in memory, with one writer that makes each change durable before it shows.

#[allow(clippy::disallowed_methods, reason = "a simulation has no database")]
mod database;
mod object;
mod state;
mod table;
mod writer;

use std::sync::{Arc, Weak};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub use self::database::{Storage, StorageHealth};
pub(crate) use self::{
    database::{Contents, Database},
    object::{Change, Key, Object, Owner},
    state::State,
    table::Scope,
    writer::{Write, WriteKind},
};
use self::{
    object::Draft,
    writer::{QueuedWrite, Writer},
};
use crate::status_error::{self, ApiResult};

/// How far a watcher may fall behind before it is cut off, to resume from the history.
const WATCH_BACKLOG: usize = 4096;

#[derive(Clone)]
pub(crate) struct Store {
    state: Arc<RwLock<State>>,
    writes: mpsc::Sender<QueuedWrite>,
    observer: Option<Observer>,
    /// `None` for a store in memory.
    pub(crate) storage: Option<Arc<Storage>>,
}

/// Gets each object that is written, and whether it was removed. It runs in the task that asked for the write.
pub(crate) type Observer = Arc<dyn Fn(&Object, bool) + Send + Sync>;

impl Store {
    /// Returns the store and its writer, which the caller must run. Every change goes to `feed`.
    pub(crate) fn new(
        database: Option<Database>,
        contents: Contents,
        feed: mpsc::UnboundedSender<Arc<Change>>,
        observer: Option<Observer>,
        stop: CancellationToken,
    ) -> (Self, impl Future<Output = ()>) {
        let last_version = contents.version;
        let state = Arc::new(RwLock::new(State::new(contents)));
        let (writes, queue) = mpsc::channel(writer::MAX_BATCH);
        let storage = database.as_ref().map(|database| database.storage.clone().into());
        let writer = Writer { state: state.clone(), database, feed, last_version };
        (Self { state, writes, observer, storage }, writer.run(queue, stop))
    }

    /// The committed state. The writer waits while this is held.
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Object>> {
        self.read().get(key).cloned()
    }

    /// Commits a write, or returns `None` if what it was based on has changed. If the future is
    /// dropped, the write happens wholly or not at all.
    pub(crate) async fn write(&self, write: Write) -> ApiResult<Option<Arc<Object>>> {
        let (reply, outcome) = oneshot::channel();
        let is_removal = matches!(write.kind, WriteKind::Remove { .. });
        let write = Write { key: write.key, value: Draft::encode(write.value)?, kind: write.kind };
        self.writes.send(QueuedWrite { write, reply }).await.map_err(|_| status_error::stopping())?;
        let written = outcome.await.map_err(|_| status_error::stopping())??;
        if let (Some(observer), Some(object)) = (&self.observer, &written) {
            observer(object, is_removal);
        }
        Ok(written)
    }

    /// Follows the changes after `since`. Without it, starts from the objects that exist now.
    pub(crate) fn subscribe(&self, scope: Scope, since: Option<u64>) -> ApiResult<Subscription> {
        let (sender, changes) = mpsc::channel(WATCH_BACKLOG);
        let mut state = self.state.write();
        let version = state.version();
        let table = state.table_mut(&scope.resource);
        let (existing, missed) = match since {
            None => (table.objects(&scope, None).cloned().collect(), Vec::new()),
            Some(since) if since > version => {
                let message = format!("unknown resource version: {since} ({version})");
                return Err(status_error::expired(message));
            }
            Some(since) => (Vec::new(), table.changes(&scope, since)?.cloned().collect()),
        };
        let id = table.add_watcher(scope.clone(), sender);
        Ok(Subscription { existing, missed, version, changes, store: self.clone(), scope, id })
    }

    pub(crate) fn end_watches(&self, resource: &Arc<str>) {
        self.state.write().table_mut(resource).end_watches();
    }
}

pub(crate) struct Subscription {
    pub(crate) existing: Vec<Arc<Object>>,
    pub(crate) missed: Vec<Arc<Change>>,
    /// The version that `existing` and `missed` lead up to, and that `changes` start after.
    pub(crate) version: u64,
    /// A change that cannot be upgraded has been compacted away, and the subscriber cannot go on.
    pub(crate) changes: mpsc::Receiver<Weak<Change>>,
    store: Store,
    scope: Scope,
    id: u64,
}

impl Subscription {
    /// The store's version, if this subscriber has taken every change up to it.
    pub(crate) fn caught_up_to(&self) -> Option<u64> {
        let state = self.store.read();
        (self.changes.is_empty() && !self.changes.is_closed()).then(|| state.version())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.store.state.write();
        state.table_mut(&self.scope.resource).remove_watcher(&self.scope, self.id);
    }
}
