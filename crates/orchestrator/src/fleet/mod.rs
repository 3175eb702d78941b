//! The Fleet controller: keeps one set for the current template, and drains the others.

mod plan;
mod rollout;

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use regatta_runtime::{
    Cache, Change, Client, Controller, Error, Event, IgnoreNotFound, Index, Key, Manager, Outcome, Predicate,
    ReconcileError, Reconciler,
};
use serde_json::json;

use self::plan::Action;
use crate::Caches;

pub(crate) fn install(manager: &mut Manager, caches: &Caches) {
    let uncounted = Arc::new(Mutex::new(HashMap::new()));
    let (tally, leadership) = (uncounted.clone(), manager.leadership());
    caches.servers.observe(move |change| {
        // A standby must not count what the leader has counted.
        if is_allocation(change)
            && leadership.is_leader()
            && let Some(fleet) = change.after().and_then(|server| fleet_of(server))
        {
            *tally.lock().entry(fleet).or_default() += 1;
        }
    });
    let controller = Controller::new("fleet-controller", &caches.fleets)
        .owns(&caches.sets)
        .watches(caches.servers.filter(Predicate::new(is_allocation)), fleet_of)
        .workers(4);
    let reconciler = Fleets {
        fleets: caches.fleets.clone(),
        sets_by_owner: caches.sets.index_by_owner(),
        servers_by_owner: caches.servers_by_owner.clone(),
        uncounted,
    };
    manager.add(controller, reconciler);
}

fn is_allocation(change: &Change<GameServer>) -> bool {
    let is_allocated = |server: &GameServer| server.state() == GameServerState::Allocated;
    matches!(change, Change::Updated { old, new } if !is_allocated(old) && is_allocated(new))
}

fn fleet_of(server: &GameServer) -> Option<Key> {
    server.labels().get(keys::FLEET).filter(|name| !name.is_empty()).map(|name| Key::of(server).sibling(name))
}

struct Fleets {
    fleets: Cache<Fleet>,
    sets_by_owner: Index<GameServerSet, String>,
    servers_by_owner: Index<GameServer, String>,
    /// Allocations that each Fleet's status has yet to count.
    uncounted: Arc<Mutex<HashMap<Key, i64>>>,
}

impl Reconciler for Fleets {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let Some(fleet) = self.fleets.get(&key) else {
            self.uncounted.lock().remove(&key);
            return Ok(Outcome::Done);
        };
        let sets = self.sets_by_owner.get(&fleet.uid().unwrap_or_default());

        let allocations = self.uncounted.lock().get(&key).copied().unwrap_or(0);
        let status = plan::status(&fleet, &sets, allocations);
        if fleet.status.as_ref() != Some(&status) {
            client.set_status(&*fleet, &status).await.ignore_not_found()?;
            self.uncounted.lock().entry(key).and_modify(|uncounted| *uncounted -= allocations);
        }

        let has_servers = |set: &GameServerSet| self.servers_by_owner.count(&set.uid().unwrap_or_default()) > 0;
        for action in plan::plan(&fleet, &sets, has_servers) {
            if let Some(event) = apply(&client, action).await.ignore_not_found()? {
                client.record(&*fleet, event);
            }
        }
        Ok(Outcome::Done)
    }
}

async fn apply(client: &Client, action: Action<'_>) -> Result<Event, Error> {
    let (reason, message) = match action {
        Action::Create(set) => {
            ("CreatingGameServerSet", format!("Created set {}", client.create(*set).await?.name_any()))
        }
        Action::Scale(set, replicas) => {
            client.patch(set, json!({"spec": {"replicas": replicas}})).await?;
            ("ScalingGameServerSet", format!("Scaled set {} from {} to {replicas}", set.name_any(), set.spec.replicas))
        }
        Action::Configure(set, spec) => {
            client.patch(set, json!({"spec": spec})).await?;
            ("UpdatingGameServerSet", format!("Updated the scheduling and priorities of set {}", set.name_any()))
        }
        Action::Delete(set) => {
            client.delete(set).await?;
            ("DeletingGameServerSet", format!("Deleted set {}, which is empty", set.name_any()))
        }
    };
    Ok(Event::normal(reason, message))
}
