//! Deletion that waits for matches, as the annotation `regatta.dev/delete-when-drained` asks.
//!
//! The allocator passes over what is draining, a Fleet or a set that is wants no servers, and a server's own controller
//! deletes it once it is unused. The controllers here delete the Fleets and sets that have nothing left.

use std::time::Duration;

use kube::{ResourceExt, core::PartialObjectMeta};
use regatta_api::keys;
use regatta_runtime::{
    Cache, Change, Client, Controller, IgnoreNotFound, Index, Key, Manager, Object, Outcome, Predicate, ReconcileError,
    Reconciler,
};

use crate::{
    Caches,
    options::is_draining,
    ownership::has_dependents,
    settings::{FIRST_RETRY, MAX_RETRY},
};

/// Nothing tells an owner that a dependent which the cache never saw has gone.
const RECHECK: Duration = Duration::from_secs(5);

pub(crate) fn install(manager: &mut Manager, caches: &Caches) {
    let Caches { fleets, sets, servers, sets_by_owner, servers_by_owner, .. } = caches.clone();
    let of_fleets = Collector { owners: fleets, dependents: sets_by_owner, label: keys::FLEET };
    of_fleets.install(manager, "fleet-drain-controller", &sets);
    let of_sets = Collector { owners: sets, dependents: servers_by_owner, label: keys::GAME_SERVER_SET };
    of_sets.install(manager, "gameserverset-drain-controller", &servers);
}

/// Deletes each draining `K` that controls no `D`.
struct Collector<K: Object, D: Object> {
    owners: Cache<K>,
    dependents: Index<D, String>,
    /// The label in which a dependent has its owner's name.
    label: &'static str,
}

impl<K: Object, D: Object> Collector<K, D>
where
    PartialObjectMeta<D>: Object,
{
    fn install(self, manager: &mut Manager, name: &str, dependents: &Cache<D>) {
        let draining = Predicate::new(|change: &Change<K>| change.after().is_some_and(|owner| is_draining(&**owner)));
        let released = Predicate::<D>::on_update(|old, new| old.owner_references() != new.owner_references());
        let controller = Controller::new(name, self.owners.filter(draining))
            .owns(dependents.filter(released.and(Predicate::on_create(|_| false))))
            .backoff(FIRST_RETRY, MAX_RETRY);
        manager.add(controller, self);
    }
}

impl<K: Object, D: Object> Reconciler for Collector<K, D>
where
    PartialObjectMeta<D>: Object,
{
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let Some(owner) = self.owners.get(&key) else { return Ok(Outcome::Done) };
        let uid = owner.uid().unwrap_or_default();
        if !is_draining(&*owner) || owner.meta().deletion_timestamp.is_some() || self.dependents.count(&uid) > 0 {
            return Ok(Outcome::Done);
        }
        if has_dependents::<D>(&client, &*owner, self.label).await? {
            return Ok(Outcome::RequeueAfter(RECHECK));
        }
        client.delete(&*owner).await.ignore_not_found()?;
        Ok(Outcome::Done)
    }
}
