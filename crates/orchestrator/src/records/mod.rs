//! The record controller: writes down how each server has ended.
//!
//! A server keeps its finalizer and its Pod until then, so a new leader finds whatever the last one has not written.
//! Its set does not wait for that.

pub(crate) mod demand;
mod end;
mod pruner;
mod retention;

use std::{sync::Arc, time::Duration};

use k8s_openapi::ByteString;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use parking_lot::Mutex;
use regatta_api::{
    GameServer, GameServerRecord, GameServerState, keys,
    record::{GameServerLog, GameServerLogSpec},
};
use regatta_determinism::HashMap;
use regatta_runtime::{
    Change, Client, Controller, Error, IgnoreNotFound, Key, Manager, Outcome, Predicate, ReconcileError, Reconciler,
};
use tracing::warn;

use self::{end::End, pruner::Pruner};
use crate::{
    Caches, Settings,
    cause::is_refusal,
    log_tail,
    ownership::is_of_set,
    server::{Holds, end_reason},
    settings::{FIRST_RETRY, MAX_RETRY},
};

/// Bounds the memory while the API takes no records. It is more than would be kept.
const MAX_UNWRITTEN: usize = 5000;
/// The Pod waits meanwhile, and its node may be gone.
const LOG_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) fn install(manager: &mut Manager, caches: &Caches, holds: Holds, settings: &Settings) {
    let unwritten = Arc::new(Unwritten { ends: Mutex::default(), holds });
    let (noted, for_ends, leadership) = (unwritten.clone(), caches.clone(), manager.leadership());
    let records_routine_ends = settings.records_routine_ends;
    // The set and the Pod may be gone by the time that the record is written.
    caches.servers.observe(move |change| match change {
        Change::Deleted(server) if !leadership.is_leader() => noted.remove(server),
        Change::Updated { old, new } if end_reason(old).is_some() && is_recorded(new) => noted.remove(new),
        _ => {
            let end = newly_ended(change).and_then(|server| End::of(server, &for_ends, regatta_determinism::now()));
            if let Some(end) = end.filter(|end| records_routine_ends || !end.is_routine()) {
                noted.add(end);
            }
        }
    });

    let ending = caches.servers.filter(Predicate::new(|change| newly_ended(change).is_some()));
    let controller = Controller::new("record-controller", ending).backoff(FIRST_RETRY, MAX_RETRY).workers(16);
    let pruner = Pruner::install(manager);
    manager
        .add(controller, Records { caches: caches.clone(), unwritten, pruner, keeps_logs: settings.keeps_log_tails });
}

/// A server that is found at the start counts too, though it may have its record, unless it says so.
fn newly_ended(change: &Change<GameServer>) -> Option<&Arc<GameServer>> {
    let server = change.after().filter(|server| end_reason(server).is_some())?;
    let had_ended = match change.before() {
        Some(old) => old.uid() == server.uid() && end_reason(old).is_some(),
        None => is_recorded(server),
    };
    (!had_ended).then_some(server)
}

fn is_recorded(server: &GameServer) -> bool {
    server.annotations().contains_key(keys::RECORDED)
}

/// The ends that have no record yet, by the server's name.
struct Unwritten {
    ends: Mutex<HashMap<Key, End>>,
    holds: Holds,
}

impl Unwritten {
    fn add(&self, end: End) {
        let mut ends = self.ends.lock();
        if ends.len() < MAX_UNWRITTEN {
            self.holds.hold(Key::of(&*end.server));
            ends.insert(Key::of(&*end.server), end);
        }
    }

    fn remove(&self, server: &GameServer) {
        let (mut ends, key) = (self.ends.lock(), Key::of(server));
        if ends.get(&key).is_some_and(|end| end.server.uid() == server.uid()) {
            ends.remove(&key);
            self.holds.release(&key);
        }
    }
}

struct Records {
    caches: Caches,
    unwritten: Arc<Unwritten>,
    pruner: Pruner,
    keeps_logs: bool,
}

impl Reconciler for Records {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let Some(mut end) = self.unwritten.ends.lock().get(&key).cloned() else { return Ok(Outcome::Done) };
        self.pruner.until_caught_up().await?;
        end.fill_in(&self.caches);
        match self.write(&end, &client).await {
            Ok(()) => mark_recorded(&end.server, &client).await,
            // Its records would go with the namespace.
            Err(error) if error.status().is_some_and(is_namespace_terminating) => {}
            // A quota, a missing right or a missing CRD would refuse it again.
            Err(error) if is_refusal(&error) || error.is_not_found() => warn!(%error, "cannot record the server's end"),
            Err(error) => return Err(error.into()),
        }
        self.unwritten.remove(&end.server);
        Ok(Outcome::Done)
    }
}

impl Records {
    async fn write(&self, end: &End, client: &Client) -> Result<(), Error> {
        let record = end.record();
        let key = Key::of(&record);
        let stored = match client.create(record).await {
            Err(error) if already_exists(&error) => client.get_live::<GameServerRecord>(&key).await?,
            created => Some(created?),
        };
        self.pruner.note_write();
        let Some(record) = stored.filter(|record| self.should_keep_log(record)) else { return Ok(()) };
        let Some(tail) = log_tail::read(client, &end.server, LOG_TIMEOUT).await else { return Ok(()) };
        match client.create(log_of(&record, tail)).await {
            Err(error) if !already_exists(&error) => Err(error),
            _ => Ok(()),
        }
    }

    fn should_keep_log(&self, record: &GameServerRecord) -> bool {
        // By now, the Pod of that name may be another server's.
        let pod = self.caches.pods.get(&Key::of(record).sibling(&record.spec.server));
        self.keeps_logs
            && record.spec.reason.is_fault_of_build()
            && pod.is_some_and(|pod| pod.uid() == record.spec.pod_uid)
    }
}

/// A server of no set may outlast its record, and the next leader would record its end again, with a later time.
async fn mark_recorded(ended: &GameServer, client: &Client) {
    let stays =
        |server: &GameServer| !is_of_set(server) && !server.is_leaving() && server.state() != GameServerState::Shutdown;
    if !stays(ended) {
        return;
    }
    let mark = |server: GameServer| async move {
        let is_same = server.uid() == ended.uid() && end_reason(&server).is_some() && stays(&server);
        let annotation = is_same.then(|| (keys::RECORDED.into(), true.to_string()));
        client.edit(&server, |server| server.annotations_mut().extend(annotation)).await
    };
    if let Err(error) = client.retry_on_conflict(&Key::of(ended), mark).await.ignore_not_found() {
        warn!(%error, "cannot note that the server's end is recorded");
    }
}

/// It goes when its record does.
fn log_of(record: &GameServerRecord, tail: Vec<u8>) -> GameServerLog {
    let metadata = ObjectMeta {
        name: record.metadata.name.clone(),
        namespace: record.namespace(),
        owner_references: Some(Vec::from_iter(record.owner_ref(&()))),
        ..Default::default()
    };
    GameServerLog { metadata, spec: GameServerLogSpec { tail: ByteString(tail) } }
}

fn already_exists(error: &Error) -> bool {
    error.status().is_some_and(kube::core::Status::is_already_exists)
}

fn is_namespace_terminating(status: &kube::core::Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
}
