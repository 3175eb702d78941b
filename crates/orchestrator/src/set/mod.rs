//! The GameServerSet controller: keeps a number of servers, and replaces those that fail.

mod plan;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerSet, GameServerState, keys};
use regatta_runtime::{
    Cache, Client, Controller, Error, Event, IgnoreNotFound, Index, Key, Manager, Outcome, Predicate, ReconcileError,
    Reconciler,
};
use serde_json::json;

use crate::{Caches, ownership::dependent_metadata};

const PARALLEL_WRITES: usize = 16;

pub(crate) fn install(manager: &mut Manager, caches: &Caches) {
    let counts_differently = Predicate::on_update(|old: &GameServer, new| {
        old.state() != new.state()
            || old.is_leaving() != new.is_leaving()
            || old.owner_references() != new.owner_references()
    });
    let controller = Controller::new("gameserverset-controller", &caches.sets)
        .owns(caches.servers.filter(counts_differently))
        .workers(4);
    let reconciler = Sets {
        sets: caches.sets.clone(),
        servers_by_owner: caches.servers_by_owner.clone(),
        active_by_node: caches.servers.index(|server| {
            let is_active = matches!(server.state(), GameServerState::Ready | GameServerState::Allocated);
            server.node_name().filter(|_| is_active).map(str::to_owned)
        }),
    };
    manager.add(controller, reconciler);
}

struct Sets {
    sets: Cache<GameServerSet>,
    servers_by_owner: Index<GameServer, String>,
    /// The Ready and Allocated servers of all sets.
    active_by_node: Index<GameServer, String>,
}

impl Reconciler for Sets {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let Some(set) = self.sets.get(&key) else { return Ok(Outcome::Done) };
        let servers = self.servers_by_owner.get(&set.uid().unwrap_or_default());
        let plan = plan::plan(&set, &servers, |node| self.active_by_node.count(node), Timestamp::now());

        // The status goes first: its conflict reveals a stale spec before anything is done on it.
        if set.status.as_ref() != Some(&plan.status) {
            client.set_status(&*set, &plan.status).await.ignore_not_found()?;
        }
        let removals: Vec<_> = plan.remove.iter().map(|server| remove(&client, &set, server)).collect();
        let removed = write_all(removals).await;
        let created = write_all((0..plan.create).map(|_| create(&client, &set)).collect()).await;
        if let Err(error) = &created {
            client.record(&*set, Event::warning("FailedCreate", format!("Cannot create a server: {error}")));
        }
        created.and(removed)?;
        Ok(plan.recheck_in.map_or(Outcome::Done, Outcome::RequeueAfter))
    }
}

/// Finishes every write, since the next run must wait to see each, and returns the first error.
async fn write_all(writes: Vec<impl Future<Output = Result<(), Error>>>) -> Result<(), Error> {
    let results: Vec<_> = stream::iter(writes).buffer_unordered(PARALLEL_WRITES).collect().await;
    results.into_iter().collect()
}

/// Conditional on the version that was seen, so a server that was allocated meanwhile stays.
async fn remove(client: &Client, set: &GameServerSet, server: &GameServer) -> Result<(), Error> {
    client.patch(server, json!({"status": {"state": GameServerState::Shutdown}})).await.ignore_not_found()?;
    let message = format!("Removed server {}, which was {}", server.name_any(), server.state());
    client.record(set, Event::normal("SuccessfulDelete", message));
    Ok(())
}

async fn create(client: &Client, set: &GameServerSet) -> Result<(), Error> {
    let server = client.create(new_server(set)).await?;
    client.record(set, Event::normal("SuccessfulCreate", format!("Created server {}", server.name_any())));
    Ok(())
}

fn new_server(set: &GameServerSet) -> GameServer {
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
