//! Deletes what has lost its owners, its namespace or its definition.
//!
//! Each change names the objects that it may affect. [`plan`] looks at one object and returns one
//! step, whose write is itself a change. Nothing else is remembered, so looking at every object
//! once is all that a restart needs.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use regatta_determinism::HashSet;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{
    catalog::Catalog,
    json::{self, items},
    kinds::{crd::CLEANUP_FINALIZER, namespace},
    metadata::{self, FOREGROUND_DELETION, ORPHAN},
    registry::{DeleteOptions, Propagation, Registry, Transition},
    resource_ids::{CRDS, NAMESPACES},
    status_error::ApiResult,
    store::{Change, Key, Object, Owner, State},
};

/// Enough writes in flight to share commits.
const CONCURRENCY: usize = 128;
const RETRY_DELAY: Duration = Duration::from_secs(1);

enum Cleanup {
    Delete(Option<Propagation>),
    /// Drop the references to the owners with these UIDs.
    RemoveOwners(Vec<String>),
    RemoveFinalizer(&'static str),
    FinalizeNamespace,
}

#[derive(Clone, Copy, PartialEq)]
enum OwnerState {
    Present,
    Gone,
    /// It is being deleted, and waits for its dependents to go first.
    Waiting,
    /// It is being deleted, and waits for its dependents to drop their references.
    Orphaning,
}

pub(crate) async fn run(registry: Arc<Registry>, mut feed: mpsc::UnboundedReceiver<Arc<Change>>) {
    let mut queue: HashSet<_> = registry.store.read().all().map(|o| o.key.clone()).collect();
    let mut changes = Vec::new();
    loop {
        let attempts = stream::iter(queue).map(|key| async {
            let failed = reconcile(&registry, &key).await.is_err();
            failed.then_some(key)
        });
        queue = attempts.buffer_unordered(CONCURRENCY).filter_map(std::future::ready).collect().await;
        if !queue.is_empty() {
            tokio::time::sleep(RETRY_DELAY).await;
        }
        if (queue.is_empty() || !feed.is_empty()) && feed.recv_many(&mut changes, usize::MAX).await == 0 {
            return;
        }
        let state = registry.store.read();
        for change in changes.drain(..) {
            enqueue_affected(&change, &state, &mut queue);
        }
    }
}

fn enqueue_affected(change: &Change, state: &State, queue: &mut HashSet<Key>) {
    let Change { object, previous, removed } = change;
    let mut enqueue = |object: &Arc<Object>| {
        queue.insert(object.key.clone());
    };
    let may_have_to_go =
        || !object.meta.owner_references.is_empty() || terminating_parents(object, state).next().is_some();
    if !removed && (object.is_deleting() || may_have_to_go()) {
        enqueue(object);
    }
    if *removed || object.awaits(ORPHAN) || object.awaits(FOREGROUND_DELETION) {
        state.dependents(&object.meta.uid).for_each(&mut enqueue);
    }
    if object.is_deleting() {
        contents(object, state).for_each(&mut enqueue);
    }
    let owners = previous.iter().flat_map(|previous| &previous.meta.owner_references);
    let owners = owners.filter_map(|owner| state.by_uid(&owner.uid));
    owners.filter(|owner| owner.is_deleting()).for_each(&mut enqueue);
    if *removed {
        terminating_parents(object, state).for_each(enqueue);
    }
}

/// Takes the object's next step. If the object changes meanwhile, that change queues it again.
async fn reconcile(registry: &Registry, key: &Key) -> ApiResult<()> {
    let catalog = registry.catalog();
    let planned = {
        let state = registry.store.read();
        state.get(key).and_then(|object| Some((object.clone(), plan(object, &state, &catalog)?)))
    };
    let (Some((object, step)), Some(resource)) = (planned, catalog.get(&key.resource)) else {
        return Ok(());
    };
    let mut value = object.value();
    match step {
        Cleanup::Delete(propagation) => {
            let options = DeleteOptions { propagation, ..DeleteOptions::default() };
            let next = options.plan(resource, value, regatta_determinism::now());
            return registry.compare_and_swap(&object, next, false).await.map(drop);
        }
        Cleanup::RemoveOwners(uids) => {
            let mut owners = items(&value["metadata"]["ownerReferences"]).to_vec();
            owners.retain(|owner| uids.iter().all(|uid| owner["uid"] != *uid));
            json::set(&mut value, "metadata.ownerReferences", owners);
            metadata::drop_empty_fields(&mut value);
        }
        Cleanup::RemoveFinalizer(finalizer) => {
            if finalizer == CLEANUP_FINALIZER {
                registry.store.end_watches(&key.name.as_str().into());
            }
            metadata::set_finalizer(&mut value, finalizer, false);
        }
        Cleanup::FinalizeNamespace => json::set(&mut value, "spec.finalizers", Value::Null),
    }
    registry.compare_and_swap(&object, Transition::replace_or_remove(resource, value), false).await.map(drop)
}

fn plan(object: &Object, state: &State, catalog: &Catalog) -> Option<Cleanup> {
    let owners = &object.meta.owner_references;
    let owner_states: Vec<_> = owners.iter().map(|o| owner_state(o, object, state, catalog)).collect();
    let remove_lost_owners = || {
        let uids = owners.iter().zip(&owner_states).filter(|(_, owner_state)| **owner_state != OwnerState::Present);
        let uids: Vec<_> = uids.map(|(owner, _)| owner.uid.clone()).collect();
        (!uids.is_empty()).then_some(Cleanup::RemoveOwners(uids))
    };
    if owner_states.contains(&OwnerState::Orphaning) {
        // An owner that orphans counts as present, so the object must outlive the others too.
        remove_lost_owners()
    } else if object.is_deleting() {
        finish_deleting(object, state)
    } else if terminating_parents(object, state).next().is_some() {
        Some(Cleanup::Delete(Some(Propagation::Background)))
    } else if owners.is_empty() || owner_states.contains(&OwnerState::Present) {
        remove_lost_owners()
    } else if is_default_namespace(object) {
        None
    } else {
        // Waiting for a dependent that itself waits could close a cycle.
        let dependents = || state.dependents(&object.meta.uid);
        let passes_on_the_wait = owner_states.contains(&OwnerState::Waiting)
            && dependents().next().is_some()
            && !dependents().any(|dependent| dependent.awaits(FOREGROUND_DELETION));
        Some(Cleanup::Delete(passes_on_the_wait.then_some(Propagation::Foreground)))
    }
}

fn finish_deleting(object: &Object, state: &State) -> Option<Cleanup> {
    let uid = &object.meta.uid;
    let dependents = || state.dependents(uid).filter(|dependent| can_own(object, dependent));
    let blocks = |owner: &Owner| owner.uid == *uid && owner.block_owner_deletion;
    let is_blocked = || dependents().any(|d| d.meta.owner_references.iter().any(blocks));
    if object.awaits(ORPHAN) && dependents().next().is_none() {
        Some(Cleanup::RemoveFinalizer(ORPHAN))
    } else if object.awaits(FOREGROUND_DELETION) && !is_blocked() {
        Some(Cleanup::RemoveFinalizer(FOREGROUND_DELETION))
    } else if contents(object, state).next().is_some() {
        None
    } else if object.awaits(CLEANUP_FINALIZER) {
        Some(Cleanup::RemoveFinalizer(CLEANUP_FINALIZER))
    } else {
        let is_held = || !object.value()["spec"]["finalizers"].is_null();
        (&*object.key.resource == NAMESPACES && is_held()).then_some(Cleanup::FinalizeNamespace)
    }
}

fn owner_state(owner: &Owner, dependent: &Object, state: &State, catalog: &Catalog) -> OwnerState {
    match state.by_uid(&owner.uid).filter(|found| can_own(found, dependent)) {
        Some(found) if found.awaits(ORPHAN) => OwnerState::Orphaning,
        Some(found) if found.awaits(FOREGROUND_DELETION) => OwnerState::Waiting,
        None if catalog.stores_kind(&owner.api_version, &owner.kind) => OwnerState::Gone,
        // As in Kubernetes, an owner of a kind that cannot be looked up is not assumed gone.
        Some(_) | None => OwnerState::Present,
    }
}

/// An owner in one namespace means nothing to a dependent in another.
fn can_own(owner: &Object, dependent: &Object) -> bool {
    let (owner, dependent) = (&owner.key.namespace, &dependent.key.namespace);
    owner == dependent || owner.is_empty() || dependent.is_empty()
}

fn is_default_namespace(object: &Object) -> bool {
    &*object.key.resource == NAMESPACES && object.key.name == namespace::DEFAULT
}

/// The objects in a namespace or of a definition. Any other object has none.
fn contents<'a>(object: &'a Object, state: &'a State) -> Box<dyn Iterator<Item = &'a Arc<Object>> + 'a> {
    match &*object.key.resource {
        NAMESPACES => Box::new(state.in_namespace(&object.key.name)),
        CRDS => Box::new(state.of_resource(&object.key.name)),
        _ => Box::new(std::iter::empty()),
    }
}

/// The object's namespace and definition, if they are being deleted.
fn terminating_parents<'a>(object: &Object, state: &'a State) -> impl Iterator<Item = &'a Arc<Object>> {
    let Key { resource, namespace, .. } = &object.key;
    let keys = [Key::new(NAMESPACES, "", namespace), Key::new(CRDS, "", resource)];
    keys.into_iter().filter_map(|key| state.get(&key)).filter(|parent| parent.is_deleting())
}
