//! One kind of a pretend API, and a cache that follows it as slowly as the test likes.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use kube::ResourceExt;
use regatta_runtime::{Change, Object};

pub(crate) struct Store<K> {
    pub(crate) live: BTreeMap<String, Arc<K>>,
    pub(crate) cached: BTreeMap<String, Arc<K>>,
    unseen: VecDeque<Change<K>>,
    /// The number of writes so far.
    pub(crate) version: usize,
}

impl<K: Object> Store<K> {
    pub(crate) fn new() -> Self {
        Self { live: BTreeMap::new(), cached: BTreeMap::new(), unseen: VecDeque::new(), version: 0 }
    }

    pub(crate) fn create(&mut self, mut object: K) {
        let name = object.meta().name.clone().unwrap_or_else(|| format!("{}{}", object.name_any(), self.version));
        let meta = object.meta_mut();
        (meta.name, meta.uid, meta.generation) = (Some(name.clone()), Some(name), Some(1));
        self.put(object);
    }

    /// Writes whatever the version.
    pub(crate) fn edit(&mut self, name: &str, edit: impl FnOnce(&mut K)) {
        if let Some(mut object) = self.live.get(name).map(|object| K::clone(object)) {
            edit(&mut object);
            self.put(object);
        }
    }

    /// Like [`Store::edit`], for a change of the spec.
    pub(crate) fn edit_spec(&mut self, name: &str, edit: impl FnOnce(&mut K)) {
        self.edit(name, |object| {
            edit(object);
            *object.meta_mut().generation.get_or_insert_default() += 1;
        });
    }

    /// Whether a write on condition of this version would succeed.
    pub(crate) fn is_current(&self, seen: &K) -> bool {
        self.live.get(&seen.name_any()).is_some_and(|live| live.resource_version() == seen.resource_version())
    }

    pub(crate) fn delete(&mut self, name: &str) {
        if let Some(gone) = self.live.remove(name) {
            self.version += 1;
            self.unseen.push_back(Change::Deleted(gone));
        }
    }

    /// Brings the next change to the cache.
    pub(crate) fn deliver(&mut self) -> Option<Change<K>> {
        let change = self.unseen.pop_front()?;
        match &change {
            Change::Created(new) | Change::Updated { new, .. } => self.cached.insert(new.name_any(), new.clone()),
            Change::Deleted(old) => self.cached.remove(&old.name_any()),
        };
        Some(change)
    }

    pub(crate) fn has_shown(&self, version: usize) -> bool {
        self.version - self.unseen.len() >= version
    }

    fn put(&mut self, mut object: K) {
        self.version += 1;
        object.meta_mut().resource_version = Some(self.version.to_string());
        let new = Arc::new(object);
        let old = self.live.insert(new.name_any(), new.clone());
        self.unseen.push_back(old.map_or(Change::Created(new.clone()), |old| Change::Updated { old, new }));
    }
}
