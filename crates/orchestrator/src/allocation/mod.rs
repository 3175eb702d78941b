//! Allocation: picks a server, and makes it the caller's with one conditional write.
//!
//! The pool keeps this process's requests off each other's servers. Safety does not rest on it: the
//! write succeeds only if nobody has changed the server since it was picked.

mod pool;
mod request;

use std::sync::Arc;

use jiff::Timestamp;
use kube::{ResourceExt, core::Status};
use parking_lot::Mutex;
use regatta_api::{GameServer, GameServerAllocation, GameServerState, Metadata, allocation::AllocationState, keys};
use regatta_runtime::{Change, Client, Error, Event, Key, Manager};
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore};

use self::{
    pool::{Choice, Pool, Query},
    request::Request,
};
use crate::{Caches, server};

const PARALLEL_WRITES: usize = 64;
/// A lost race usually rules one server out, and a scale-down can rule out dozens at once.
const ATTEMPTS: usize = 100;

/// Answers GameServerAllocations. Clones share one allocator.
#[derive(Clone)]
pub struct Allocator {
    pool: Arc<Mutex<Pool>>,
    claim_ended: Arc<Notify>,
    writes: Arc<Semaphore>,
    caches: Caches,
    client: Client,
}

enum Attempt {
    Won(Arc<GameServer>),
    Lost,
}

impl Allocator {
    pub(crate) fn new(manager: &Manager, caches: &Caches) -> Self {
        let pool = Arc::new(Mutex::new(Pool::default()));
        let fed = pool.clone();
        caches.servers.observe(move |change| match change {
            Change::Created(server) | Change::Updated { new: server, .. } => fed.lock().observe(server.clone()),
            Change::Deleted(server) => fed.lock().forget(server),
        });
        Self {
            pool,
            claim_ended: Arc::default(),
            writes: Arc::new(Semaphore::new(PARALLEL_WRITES)),
            caches: caches.clone(),
            client: manager.client("GameServerAllocation-Allocator"),
        }
    }

    /// Answers the GameServerAllocation in `body`, with warnings for the caller.
    ///
    /// A dry run names the server that a real request would get, and takes nothing. A request that
    /// is dropped before its write begins takes nothing either.
    pub async fn allocate(
        &self,
        namespace: &str,
        body: &Value,
        dry_run: bool,
    ) -> Result<(GameServerAllocation, Vec<String>), Box<Status>> {
        let mut request = Request::parse(namespace, body)?;
        if !request.unsupported.is_empty() {
            if !dry_run {
                return Err(request::refuse(body, request.unsupported));
            }
            request
                .warnings
                .extend(request.unsupported.iter().map(|error| format!("a real request is refused: {error}")));
            return Ok(request.answer_without_server(AllocationState::UnAllocated));
        }
        tokio::join!(self.caches.servers.synced(), self.caches.pods.synced(), self.caches.nodes.synced());

        for _ in 0..ATTEMPTS {
            let permit = self.writes.clone().acquire_owned().await.map_err(internal_error)?;
            let Some(server) = self.choose(&request.query, !dry_run).await else {
                return Ok(request.answer_without_server(AllocationState::UnAllocated));
            };
            if dry_run {
                return Ok(request.answer_with(&server));
            }
            // On its own task, so that the claim ends even if the caller leaves.
            let (allocator, metadata) = (self.clone(), request.allocation.spec.metadata.clone());
            let write = tokio::spawn(async move {
                let _permit = permit;
                allocator.take(server, metadata).await
            });
            if let Attempt::Won(server) = write.await.map_err(internal_error)?.map_err(internal_error)? {
                return Ok(request.answer_with(&server));
            }
        }
        Ok(request.answer_without_server(AllocationState::Contention))
    }

    async fn choose(&self, query: &Query, claim: bool) -> Option<Arc<GameServer>> {
        let is_sound = |server: &GameServer| {
            let node = server.node_name().and_then(|name| self.caches.nodes.get(&Key::cluster(name)));
            server::is_sound(server, self.caches.pods.get(&Key::of(server)).as_deref(), node.as_deref())
        };
        let is_staying = |server: &GameServer| !server.node_name().is_some_and(|node| self.caches.is_cordoned(node));
        loop {
            let claim_ended = self.claim_ended.notified();
            {
                let mut pool = self.pool.lock();
                // A cordoned node is the last resort, so that its drain can end.
                let choice = match pool.choose(query, |server| is_staying(server) && is_sound(server)) {
                    Choice::Nothing => pool.choose(query, is_sound),
                    found => found,
                };
                match choice {
                    Choice::Server(server) => {
                        if claim {
                            pool.claim(&server);
                        }
                        return Some(server);
                    }
                    Choice::Nothing => return None,
                    Choice::Busy => {}
                }
            }
            claim_ended.await;
        }
    }

    /// Writes the allocation of a claimed server, and ends the claim.
    async fn take(&self, server: Arc<GameServer>, mut metadata: Metadata) -> Result<Attempt, Error> {
        let stamp = Timestamp::now().to_string();
        metadata.annotations.insert(keys::LAST_ALLOCATED.into(), stamp.clone());
        let patch = json!({"metadata": metadata, "status": {"state": GameServerState::Allocated}});

        let (latest, failure) = match self.client.patch(&*server, patch).await {
            Ok(written) => (Some(Arc::new(written)), None),
            // Perhaps only the reply was lost. If not, the pool learns what changed.
            Err(error) => match self.client.get_live(&Key::of(&*server)).await {
                Ok(live) => (live.map(Arc::new), Some(error)),
                Err(_) => (Some(server.clone()), Some(error)),
            },
        };
        {
            let mut pool = self.pool.lock();
            if latest.as_ref().is_none_or(|latest| latest.metadata.uid != server.metadata.uid) {
                pool.forget(&server);
            }
            pool.release(latest.clone().unwrap_or(server));
        }
        self.claim_ended.notify_waiters();

        match (latest, failure) {
            (Some(latest), _) if latest.annotations().get(keys::LAST_ALLOCATED) == Some(&stamp) => {
                self.client.record(&*latest, Event::normal(GameServerState::Allocated, "Allocated"));
                Ok(Attempt::Won(latest))
            }
            (_, Some(error)) if !error.is_conflict() && !error.is_not_found() => Err(error),
            _ => Ok(Attempt::Lost),
        }
    }
}

fn internal_error(cause: impl std::fmt::Display) -> Box<Status> {
    Status::failure(&format!("cannot allocate a server: {cause}"), "InternalError").with_code(500).boxed()
}
