use std::sync::Arc;

use super::{
    Change,
    objects::{Entry, Named, Objects},
};
use crate::{Key, Object};

/// The objects by key. Each edit says what it changed.
pub(super) struct Store<K>(Objects<K>);

impl<K: Object> Store<K> {
    pub(super) fn new() -> Self {
        Self(Objects::default())
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Arc<K>> {
        self.0.get(key as &dyn Named).map(|entry| &entry.0)
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Arc<K>> {
        self.0.iter().map(|entry| &entry.0)
    }

    pub(super) fn insert(&mut self, new: Arc<K>) -> Vec<Change<K>> {
        match self.0.replace(Entry(new.clone())).map(|entry| entry.0) {
            None => vec![Change::Created(new)],
            // A re-list can find a new object under an old name.
            Some(old) if old.meta().uid != new.meta().uid => vec![Change::Deleted(old), Change::Created(new)],
            Some(old) if old.meta().resource_version == new.meta().resource_version => Vec::new(),
            Some(old) => vec![Change::Updated { old, new }],
        }
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Change<K>> {
        self.0.take(key as &dyn Named).map(|entry| Change::Deleted(entry.0))
    }

    /// Takes a complete list of the keys that it `covers`, and deletes what is not in it.
    pub(super) fn replace(&mut self, objects: Vec<Arc<K>>, covers: impl Fn(&Key) -> bool) -> Vec<Change<K>> {
        let listed: Objects<K> = objects.iter().cloned().map(Entry).collect();
        let vanished = self.0.extract_if(|entry| !listed.contains(entry) && covers(&Key::of(&*entry.0)));
        let mut changes: Vec<_> = vanished.map(|entry| Change::Deleted(entry.0)).collect();
        changes.extend(objects.into_iter().flat_map(|object| self.insert(object)));
        changes
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    fn map(name: &str, uid: &str, version: &str) -> Arc<ConfigMap> {
        let map = json!({"metadata": {"name": name, "uid": uid, "resourceVersion": version}});
        Arc::new(serde_json::from_value(map).unwrap())
    }

    fn describe(changes: &[Change<ConfigMap>]) -> Vec<String> {
        let uid = |map: Option<&Arc<ConfigMap>>| map.and_then(|map| map.metadata.uid.clone()).unwrap_or("-".into());
        changes.iter().map(|change| format!("{} to {}", uid(change.before()), uid(change.after()))).collect()
    }

    #[test]
    fn a_relist_reports_what_vanished_changed_and_was_made_anew() {
        let mut store = Store::new();
        let first =
            [("gone", "g", "1"), ("same", "s", "2"), ("edited", "e", "3"), ("new", "n1", "4"), ("apart", "a", "1")];
        store.replace(first.map(|(name, uid, version)| map(name, uid, version)).into(), |_| true);

        let second = vec![map("same", "s", "2"), map("edited", "e", "5"), map("new", "n2", "6")];
        let changes = store.replace(second, |key| key.name() != "apart");

        assert_eq!(describe(&changes), ["g to -", "e to e", "n1 to -", "- to n2"]);
        assert_eq!(store.objects().count(), 4);
    }
}
