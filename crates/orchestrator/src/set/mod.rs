//! The GameServerSet controller: keeps a number of servers, and replaces those that fail.

pub(crate) mod plan;
pub(crate) mod starts;
mod status;

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{GameServer, GameServerSet, GameServerState, keys};
use regatta_runtime::{
    Change, Client, Controller, Error, Event, IgnoreNotFound, Key, Manager, Outcome, Predicate, ReconcileError,
    Reconciler,
};
use serde_json::json;

use self::{
    plan::{Observed, Plan},
    starts::{SURPLUS, Starts},
};
use crate::{
    Caches,
    caches::is_cordoned,
    cause::Cause,
    ownership::{controller_of, dependent_metadata, owner_in},
    server,
};

const PARALLEL_WRITES: usize = 16;

/// By the UID of the set.
type StartsBySet = Arc<Mutex<HashMap<String, Starts>>>;

pub(crate) fn install(manager: &mut Manager, caches: &Caches) {
    let starts = follow_starts(caches);
    let is_stuck_differently = Predicate::new(|change: &Change<Pod>| {
        change.before().and_then(|pod| server::obstacle(pod)) != change.after().and_then(|pod| server::obstacle(pod))
    });
    let (for_pods, for_nodes) = (caches.clone(), caches.clone());
    let controller = Controller::new("gameserverset-controller", &caches.sets)
        .owns(caches.servers.filter(Predicate::on_update(counts_differently)))
        .watches(caches.pods.filter(is_stuck_differently), move |pod| {
            let server = owner_in(&for_pods.servers, pod)?;
            owner_in(&for_pods.sets, &*server).map(|set| Key::of(&*set))
        })
        .watches(
            caches.nodes.filter(Predicate::on_update(|old, new| is_cordoned(old) != is_cordoned(new))),
            move |node| {
                let servers = for_nodes.active_by_node.get(&node.name_any());
                servers
                    .iter()
                    .filter_map(|server| owner_in(&for_nodes.sets, &**server))
                    .map(|set| Key::of(&*set))
                    .collect::<Vec<_>>()
            },
        )
        .backoff(crate::FIRST_RETRY, crate::LONGEST_RETRY)
        .workers(4);
    manager.add(controller, Sets { caches: caches.clone(), starts });
}

/// A failed server may be gone before its set runs, so each change is noted as it passes.
fn follow_starts(caches: &Caches) -> StartsBySet {
    let by_set = StartsBySet::default();
    let (for_sets, for_servers) = (by_set.clone(), by_set.clone());
    caches.sets.observe(move |change| {
        let (mut by_set, uid) = (for_sets.lock(), change.after().and_then(|set| set.uid()));
        if let Some(gone) = change.before().and_then(|set| set.uid()).filter(|old| Some(old) != uid.as_ref()) {
            by_set.remove(&gone);
        }
        if let Some((uid, set)) = uid.zip(change.after()) {
            by_set.entry(uid).or_insert_with(|| Starts::restored(set));
        }
    });
    caches.servers.observe(move |change| {
        if let Some(owner) = change.after().and_then(|server| controller_of(&**server))
            && let Some(starts) = for_servers.lock().get_mut(&owner.uid)
        {
            starts.observe(change, Timestamp::now());
        }
    });
    by_set
}

fn counts_differently(old: &GameServer, new: &GameServer) -> bool {
    let [old_tallies, new_tallies] = [old, new]
        .map(|server| server.status.as_ref().map(|status| (&status.counters, &status.lists, &status.players)));
    // Any change to an Allocated server may have overwritten its overflow marks.
    new.state() == GameServerState::Allocated
        || old.state() != new.state()
        || old.is_leaving() != new.is_leaving()
        || old.owner_references() != new.owner_references()
        || old_tallies != new_tallies
}

struct Sets {
    caches: Caches,
    starts: StartsBySet,
}

impl Reconciler for Sets {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let Some(set) = self.caches.sets.get(&key) else { return Ok(Outcome::Done) };
        let plan = self.plan(&set);
        if plan.is_filled {
            self.update_starts(&set, Starts::filled);
        }

        // The status goes first: its conflict reveals a stale spec before anything is done on it.
        if set.status.as_ref() != Some(&plan.status) {
            client.set_status(&*set, &plan.status).await.ignore_not_found()?;
        }
        let removed = write_all(plan.remove.iter().map(|server| remove(&client, &set, server)).collect()).await;
        let marked = write_all(plan.mark.iter().map(|server| mark(&client, &set, server)).collect()).await;
        if let Err(error) = write_all((0..plan.create).map(|_| create(&client, &set)).collect()).await {
            client.record(&*set, Event::warning("FailedCreate", format!("Cannot create a server: {error}")));
            self.update_starts(&set, |starts| starts.refused(Cause::refusal(&error), Timestamp::now()));
            // The next run reports the cause, and paces the retry.
            return Ok(Outcome::RequeueAfter(Default::default()));
        }
        removed.and(marked)?;
        Ok(plan.recheck_in.map_or(Outcome::Done, Outcome::RequeueAfter))
    }
}

impl Sets {
    fn plan(&self, set: &GameServerSet) -> Plan {
        let (caches, uid) = (&self.caches, set.uid().unwrap_or_default());
        let servers = caches.servers_by_owner.get(&uid);
        let starts = self.starts.lock().get(&uid).cloned().unwrap_or_default();
        let observed = Observed {
            set,
            servers: &servers,
            starts: &starts,
            load: &|node| caches.active_by_node.count(node),
            is_cordoned: &|node| caches.is_cordoned(node),
            obstacle: &|server| server::obstacle(&*caches.pods.get(&Key::of(server))?),
        };
        plan::plan(&observed, Timestamp::now())
    }

    fn update_starts(&self, set: &GameServerSet, update: impl FnOnce(&mut Starts)) {
        self.starts.lock().get_mut(&set.uid().unwrap_or_default()).map(update);
    }
}

/// Finishes every write, since the next run must wait to see each, and returns the first error.
async fn write_all(writes: Vec<impl Future<Output = Result<(), Error>>>) -> Result<(), Error> {
    let results: Vec<_> = stream::iter(writes).buffer_unordered(PARALLEL_WRITES).collect().await;
    results.into_iter().collect()
}

/// Conditional on the version that was seen, so a server that was allocated meanwhile stays.
async fn remove(client: &Client, set: &GameServerSet, server: &GameServer) -> Result<(), Error> {
    let cause = server.annotations().get(keys::CAUSE).map_or(SURPLUS, String::as_str);
    client.patch(server, server::ending(GameServerState::Shutdown, cause)).await.ignore_not_found()?;
    let message = format!("Removed server {}, which was {}", server.name_any(), server.state());
    client.record(set, Event::normal("SuccessfulDelete", message));
    Ok(())
}

async fn mark(client: &Client, set: &GameServerSet, server: &GameServer) -> Result<(), Error> {
    client.patch(server, json!({"metadata": set.spec.allocation_overflow})).await.ignore_not_found().map(drop)
}

async fn create(client: &Client, set: &GameServerSet) -> Result<(), Error> {
    let server = client.create(new_server(set)).await?;
    client.record(set, Event::normal("SuccessfulCreate", format!("Created server {}", server.name_any())));
    Ok(())
}

pub(crate) fn new_server(set: &GameServerSet) -> GameServer {
    let template = &set.spec.template;
    let mut server =
        GameServer { metadata: dependent_metadata(set, template), spec: template.spec.clone(), status: None };
    server.metadata.finalizers = template.metadata.as_ref().and_then(|metadata| metadata.finalizers.clone());
    server.spec.scheduling = set.spec.scheduling;
    let labels = server.labels_mut();
    labels.insert(keys::GAME_SERVER_SET.into(), set.name_any());
    labels.insert(keys::FLEET.into(), set.labels().get(keys::FLEET).cloned().unwrap_or_default());
    server
}
