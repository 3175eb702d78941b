//! Deletes what has lost its owners, its namespace or its definition.
//!
//! Each change names the objects that it may affect. [`plan`] looks at one object and returns one
//! step, whose write is itself a change. Nothing else is remembered, so looking at every object
//! once is all that a restart needs.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::{
    catalog::Catalog,
    json::{self, items},
    kinds::{DEFINITIONS, NAMESPACES, definition::CLEANUP, namespace},
    metadata::{self, FOREGROUND_DELETION, ORPHAN},
    registry::{DeleteOptions, Next, Propagation, Registry},
    status_error::ApiResult,
    store::{Change, Key, Object, Owner, State},
};

/// Enough writes in flight to share commits.
const CONCURRENCY: usize = 128;
const RETRY_DELAY: Duration = Duration::from_secs(1);

enum Step {
    Delete(Option<Propagation>),
    /// Drop the references to the owners with these UIDs.
    Disown(Vec<String>),
    RemoveFinalizer(&'static str),
    ReleaseNamespace,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Present,
    Gone,
    /// It is being deleted, and waits for its dependents to go first.
    Waiting,
    /// It is being deleted, and waits for its dependents to drop their references.
    Orphaning,
}

pub(crate) async fn run(registry: Arc<Registry>, mut feed: mpsc::UnboundedReceiver<Arc<Change>>) {
    let mut due: HashSet<_> = registry.store.read().all().map(|o| o.key.clone()).collect();
    let mut changes = Vec::new();
    loop {
        let attempts = stream::iter(due).map(|key| async {
            let failed = attend(&registry, &key).await.is_err();
            failed.then_some(key)
        });
        due = attempts.buffer_unordered(CONCURRENCY).filter_map(std::future::ready).collect().await;
        if !due.is_empty() {
            tokio::time::sleep(RETRY_DELAY).await;
        }
        if (due.is_empty() || !feed.is_empty()) && feed.recv_many(&mut changes, usize::MAX).await == 0 {
            return;
        }
        let state = registry.store.read();
        for change in changes.drain(..) {
            note_affected(&change, &state, &mut due);
        }
    }
}

fn note_affected(change: &Change, state: &State, due: &mut HashSet<Key>) {
    let Change { object, previous, removed } = change;
    let mut note = |object: &Arc<Object>| _ = due.insert(object.key.clone());
    if !removed && (object.is_deleting() || !object.meta.owner_references.is_empty()) {
        note(object);
    }
    if *removed || object.awaits(ORPHAN) || object.awaits(FOREGROUND_DELETION) {
        state.dependents(&object.meta.uid).for_each(&mut note);
    }
    if object.is_deleting() {
        contents(object, state).for_each(&mut note);
    }
    let owners = previous.iter().flat_map(|previous| &previous.meta.owner_references);
    let owners = owners.filter_map(|owner| state.by_uid(&owner.uid));
    owners.filter(|owner| owner.is_deleting()).for_each(&mut note);
    if *removed {
        closing_containers(object, state).for_each(note);
    }
}

/// Takes the object's next step. If the object moves meanwhile, that change brings it back.
async fn attend(registry: &Registry, key: &Key) -> ApiResult<()> {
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
        Step::Delete(propagation) => {
            let options = DeleteOptions { propagation, ..DeleteOptions::default() };
            let next = options.plan(resource, value, Timestamp::now());
            return registry.swap(&object, next, false).await.map(drop);
        }
        Step::Disown(uids) => {
            let mut owners = items(&value["metadata"]["ownerReferences"]).to_vec();
            owners.retain(|owner| uids.iter().all(|uid| owner["uid"] != *uid));
            json::set(&mut value, "metadata.ownerReferences", owners);
            metadata::tidy(&mut value);
        }
        Step::RemoveFinalizer(finalizer) => {
            if finalizer == CLEANUP {
                registry.store.end_watches(&key.name.as_str().into());
            }
            metadata::set_finalizer(&mut value, finalizer, false);
        }
        Step::ReleaseNamespace => json::set(&mut value, "spec.finalizers", Value::Null),
    }
    registry.swap(&object, Next::settle(resource, value), false).await.map(drop)
}

fn plan(object: &Object, state: &State, catalog: &Catalog) -> Option<Step> {
    let owners = &object.meta.owner_references;
    let standings: Vec<_> = owners.iter().map(|o| standing(o, object, state, catalog)).collect();
    let disown = |unwanted: fn(Standing) -> bool| {
        let uids = owners.iter().zip(&standings).filter(|(_, standing)| unwanted(**standing));
        let uids: Vec<_> = uids.map(|(owner, _)| owner.uid.clone()).collect();
        (!uids.is_empty()).then_some(Step::Disown(uids))
    };
    if standings.contains(&Standing::Orphaning) {
        // An owner that orphans counts as present, so the object must outlive the others too.
        disown(|standing| standing != Standing::Present)
    } else if object.is_deleting() {
        finish_deleting(object, state)
    } else if closing_containers(object, state).next().is_some() {
        Some(Step::Delete(Some(Propagation::Background)))
    } else if owners.is_empty() || standings.contains(&Standing::Present) {
        disown(|standing| standing != Standing::Present)
    } else if is_default_namespace(object) {
        None
    } else {
        // Waiting for a dependent that itself waits could close a cycle.
        let dependents = || state.dependents(&object.meta.uid);
        let passes_on_the_wait = standings.contains(&Standing::Waiting)
            && dependents().next().is_some()
            && !dependents().any(|dependent| dependent.awaits(FOREGROUND_DELETION));
        Some(Step::Delete(passes_on_the_wait.then_some(Propagation::Foreground)))
    }
}

fn finish_deleting(object: &Object, state: &State) -> Option<Step> {
    let uid = &object.meta.uid;
    let dependents = || state.dependents(uid).filter(|dependent| can_own(object, dependent));
    let blocks = |owner: &Owner| owner.uid == *uid && owner.block_owner_deletion;
    let is_blocked = || dependents().any(|d| d.meta.owner_references.iter().any(blocks));
    if object.awaits(ORPHAN) && dependents().next().is_none() {
        Some(Step::RemoveFinalizer(ORPHAN))
    } else if object.awaits(FOREGROUND_DELETION) && !is_blocked() {
        Some(Step::RemoveFinalizer(FOREGROUND_DELETION))
    } else if contents(object, state).next().is_some() {
        None
    } else if object.awaits(CLEANUP) {
        Some(Step::RemoveFinalizer(CLEANUP))
    } else {
        let is_held = || !object.value()["spec"]["finalizers"].is_null();
        (&*object.key.resource == NAMESPACES && is_held()).then_some(Step::ReleaseNamespace)
    }
}

fn standing(owner: &Owner, dependent: &Object, state: &State, catalog: &Catalog) -> Standing {
    match state.by_uid(&owner.uid).filter(|found| can_own(found, dependent)) {
        Some(found) if found.awaits(ORPHAN) => Standing::Orphaning,
        Some(found) if found.awaits(FOREGROUND_DELETION) => Standing::Waiting,
        None if catalog.stores_kind(&owner.api_version, &owner.kind) => Standing::Gone,
        // As in Kubernetes, an owner of a kind that cannot be looked up is not assumed gone.
        Some(_) | None => Standing::Present,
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
        DEFINITIONS => Box::new(state.of_resource(&object.key.name)),
        _ => Box::new(std::iter::empty()),
    }
}

/// The object's namespace and definition, if they are being deleted.
fn closing_containers<'a>(object: &Object, state: &'a State) -> impl Iterator<Item = &'a Arc<Object>> {
    let Key { resource, namespace, .. } = &object.key;
    let keys = [Key::new(NAMESPACES, "", namespace), Key::new(DEFINITIONS, "", resource)];
    keys.into_iter().filter_map(|key| state.get(&key)).filter(|container| container.is_deleting())
}
