//! The one writer: it takes the writes that are waiting, commits them together, then shows them.

use std::{sync::Arc, thread};

use parking_lot::RwLock;
use regatta_determinism::HashMap;
use serde_json::Value;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{Change, Database, Key, Object, State, object::Draft};
use crate::{
    json::MAX_BYTES,
    status_error::{self, ApiResult},
};

pub(super) const MAX_BATCH: usize = 512;

/// A compare-and-swap on one object.
pub(crate) struct Write<T = Value> {
    pub(crate) key: Key,
    /// The new state, or the last one for a removal.
    pub(crate) value: T,
    pub(crate) kind: WriteKind,
}

pub(crate) enum WriteKind {
    /// Succeeds if the key is free and every parent (the namespace, the definition) exists and
    /// is not being deleted. So a parent that is seen to be empty stays empty.
    Create { parents: Vec<Key> },
    /// Succeeds if the object is at this version.
    Replace { version: u64 },
    /// Succeeds if the object is at this version.
    Remove { version: u64 },
}

pub(super) struct QueuedWrite {
    pub(super) write: Write<Draft>,
    pub(super) reply: oneshot::Sender<ApiResult<Option<Arc<Object>>>>,
}

pub(super) struct Writer {
    pub(super) state: Arc<RwLock<State>>,
    pub(super) database: Option<Database>,
    pub(super) feed: mpsc::UnboundedSender<Arc<Change>>,
    /// Runs ahead of the state after a failed commit, whose versions may have reached the disk.
    pub(super) last_version: u64,
}

/// Changes that have versions, and that nobody else can see yet.
#[derive(Default)]
struct Batch {
    changes: Vec<Arc<Change>>,
    latest: HashMap<Key, Option<Arc<Object>>>,
}

impl Writer {
    /// Commits block, so they get a thread. It is always the same one, since malloc has an arena for each
    /// thread, and with a pool the store's memory would spread over all of them.
    pub(super) async fn run(self, queue: mpsc::Receiver<QueuedWrite>, stop: CancellationToken) {
        if self.database.is_none() {
            return self.serve_all(queue, stop).await;
        }
        let runtime = Handle::current();
        let (running, ended) = oneshot::channel::<()>();
        let started = thread::Builder::new().name("regatta-writer".into()).spawn(move || {
            runtime.block_on(self.serve_all(queue, stop));
            drop(running);
        });
        match started {
            // Nothing is ever sent. The wait ends when the thread drops the sender.
            Ok(_) => _ = ended.await,
            Err(error) => tracing::error!(%error, "cannot start the API server's writer"),
        }
    }

    async fn serve_all(mut self, mut queue: mpsc::Receiver<QueuedWrite>, stop: CancellationToken) {
        let mut writes = Vec::new();
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled(), if !queue.is_closed() => queue.close(),
                received = queue.recv_many(&mut writes, MAX_BATCH) => if received == 0 { return },
            }
            self.serve(std::mem::take(&mut writes));
        }
    }

    fn serve(&mut self, writes: Vec<QueuedWrite>) {
        let mut batch = Batch::default();
        let staged: Vec<_> =
            writes.into_iter().map(|queued| (self.stage(queued.write, &mut batch), queued.reply)).collect();
        // A write that lost a race is also answered only now, so that its next read sees the write that won.
        self.commit(batch, |committed| {
            for (outcome, reply) in staged {
                // The caller may have left.
                _ = reply.send(committed.clone().and(outcome));
            }
        });
        self.evict_events();
    }

    fn stage(&mut self, write: Write<Draft>, batch: &mut Batch) -> ApiResult<Option<Arc<Object>>> {
        let Write { key, value, kind } = write;
        let find = |key: &Key| match batch.latest.get(key) {
            Some(staged) => staged.clone(),
            None => self.state.read().get(key).cloned(),
        };
        let previous = find(&key);
        let holds = match &kind {
            WriteKind::Create { parents } => {
                let is_live = |key| find(key).is_some_and(|parent| !parent.is_deleting());
                previous.is_none() && parents.iter().all(is_live)
            }
            WriteKind::Replace { version } | WriteKind::Remove { version } => {
                previous.as_ref().is_some_and(|previous| previous.version == *version)
            }
        };
        if !holds {
            return Ok(None);
        }
        let removed = matches!(kind, WriteKind::Remove { .. });
        let object = Arc::new(value.into_object(key.clone(), self.last_version + 1));
        // An object at the limit must still have room to be marked as deleted.
        let limit = if object.is_deleting() { MAX_BYTES + 1024 } else { MAX_BYTES };
        if !removed && object.json.len() > limit {
            return Err(status_error::too_large(format!("an object may hold {MAX_BYTES} bytes")));
        }
        self.last_version = object.version;
        let change = Change { object: object.clone(), previous, removed };
        batch.latest.insert(key, change.current().cloned());
        batch.changes.push(Arc::new(change));
        Ok(Some(object))
    }

    fn commit(&mut self, batch: Batch, answer: impl FnOnce(ApiResult<()>)) {
        if batch.changes.is_empty() {
            return answer(Ok(()));
        }
        if let Some(database) = &mut self.database
            && let Err(error) = database.commit(&batch.changes, self.last_version)
        {
            return answer(Err(error));
        }
        let mut state = self.state.write();
        // Callers are woken ahead of watchers. The lock keeps their next read waiting until their write shows.
        answer(Ok(()));
        for change in batch.changes {
            state.apply(&change);
            // The garbage collector stops before the writer does.
            _ = self.feed.send(change);
        }
        state.trim_history(Instant::now());
    }

    fn evict_events(&mut self) {
        let surplus: Vec<_> = self.state.read().surplus_events().cloned().collect();
        let mut batch = Batch::default();
        // Failures are ignored: those Events are still surplus after the next write, which tries again.
        for event in surplus {
            let kind = WriteKind::Remove { version: event.version };
            _ = Draft::encode(event.value())
                .and_then(|value| self.stage(Write { key: event.key.clone(), value, kind }, &mut batch));
        }
        self.commit(batch, drop);
    }
}
