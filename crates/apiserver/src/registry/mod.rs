//! What create, update and delete mean.
//!
//! Each reads an object, works out its next state, and swaps that in if the object has not moved
//! meanwhile; if it has, the work starts again. So a slow hook does not hold up the store, and a
//! request that is dropped halfway leaves nothing behind.

mod admission;
mod apply;
mod apply_patch;
mod binding;
mod create;
mod delete;
mod managed_fields;
mod request;
pub(crate) mod scale;
mod update;
mod versioned_fields;
mod versions;
mod webhook;

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use regatta_determinism::HashMap;
use serde_json::Value;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

use crate::{
    catalog::{Catalog, Resource},
    hooks::Hooks,
    json,
    kinds::crd,
    resource_ids::{CRDS, NAMESPACES},
    status_error::ApiResult,
    store::{Contents, Key, Object, Store, Write, WriteKind},
};

pub(crate) use self::{
    apply::Applied,
    apply_patch::Apply,
    delete::{DeleteOptions, Propagation},
    request::{FieldValidation, Target, WriteRequest},
    update::Edit,
};

pub(crate) struct Registry {
    pub(crate) store: Store,
    hooks: Hooks,
    catalog: Mutex<Arc<Catalog>>,
    /// Writers that lost a race queue here, so that they retry one at a time.
    retry_locks: Mutex<HashMap<Key, Weak<Queue<()>>>>,
}

/// What a server starts from.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) contents: Contents,
    /// It has compiled some of the definitions in `contents`, or none.
    pub(crate) catalog: Arc<Catalog>,
}

impl Snapshot {
    pub(crate) fn of(contents: Contents) -> Self {
        Self { contents, catalog: Catalog::new([]).into() }
    }
}

/// What to do with a stored object.
pub(crate) enum Transition {
    Keep,
    Replace(Value),
    Remove(Value),
}

/// The object after a write.
pub(crate) struct Written {
    pub(crate) object: Arc<Object>,
    pub(crate) removed: bool,
}

impl Registry {
    pub(crate) fn new(store: Store, hooks: Hooks, fixed: Catalog) -> Self {
        Self { store, hooks, catalog: Mutex::new(fixed.into()), retry_locks: Mutex::default() }
    }

    /// The resources that are served now. It is derived on demand, so it never lags the store.
    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        let mut catalog = self.catalog.lock();
        let state = self.store.read();
        let version = state.version_of(CRDS);
        if catalog.crds_version != Some(version) {
            let definitions: Vec<_> = state.of_resource(CRDS).cloned().collect();
            drop(state);
            // A CRD's errors were reported when it was written.
            *catalog = catalog.with_crds(&definitions, version, |stored| crd::compile(stored, &mut Vec::new())).into();
        }
        catalog.clone()
    }

    pub(crate) fn get(&self, resource: &Resource, namespace: &str, name: &str) -> ApiResult<Arc<Object>> {
        let found = self.store.get(&resource.key(namespace, name));
        found.ok_or_else(|| resource.not_found(name))
    }

    /// Moves `current` to its next state, or returns `None` if it is no longer current.
    pub(crate) async fn compare_and_swap(
        &self,
        current: &Arc<Object>,
        next: Transition,
        dry_run: bool,
    ) -> ApiResult<Option<Written>> {
        let key = current.key.clone();
        let version = current.version;
        let (value, kind, removed) = match next {
            Transition::Keep => return Ok(Some(Written { object: current.clone(), removed: false })),
            Transition::Replace(value) => (value, WriteKind::Replace { version }, false),
            Transition::Remove(value) => (value, WriteKind::Remove { version }, true),
        };
        let object = if dry_run {
            Some(Object::encode(key, value, version)?.into())
        } else {
            self.store.write(Write { key, value, kind }).await?
        };
        Ok(object.map(|object| Written { object, removed }))
    }

    async fn lock_for_retry(&self, key: &Key) -> OwnedMutexGuard<()> {
        let queue = {
            let mut retry_locks = self.retry_locks.lock();
            retry_locks.retain(|_, queue| queue.strong_count() > 0);
            let queue = retry_locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
            retry_locks.insert(key.clone(), Arc::downgrade(&queue));
            queue
        };
        queue.lock_owned().await
    }
}

impl Transition {
    /// Stores `object`, unless it was deleted and nothing holds it back any longer.
    pub(crate) fn replace_or_remove(resource: &Resource, object: Value) -> Self {
        let metadata = &object["metadata"];
        let held = metadata["deletionGracePeriodSeconds"] != 0
            || !json::is_empty(&metadata["finalizers"])
            || (resource.is(NAMESPACES) && !json::is_empty(&object["spec"]["finalizers"]));
        if held { Self::Replace(object) } else { Self::Remove(object) }
    }
}

/// Checks the `uid` and `resourceVersion` that a request carries, if it does.
fn check_preconditions(resource: &Resource, current: &Object, wanted: &Value) -> ApiResult<()> {
    let conflict = |why: &str| Err(resource.conflict(&current.key.name, why));
    let uid = json::text(&wanted["uid"]);
    let version = json::text(&wanted["resourceVersion"]);
    if !uid.is_empty() && uid != current.meta.uid {
        let stored = &current.meta.uid;
        return conflict(&format!("Precondition failed: UID in precondition: {uid}, UID in object meta: {stored}"));
    }
    if !version.is_empty() && version != current.version.to_string() {
        return conflict("the object has been modified; please apply your changes to the latest version and try again");
    }
    Ok(())
}
