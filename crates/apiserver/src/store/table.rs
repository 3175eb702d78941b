//! The objects of one resource, their recent history, and their watchers.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    sync::{Arc, Weak},
};

use regatta_determinism::HashMap;
use tokio::{sync::mpsc, time::Instant};

use super::{Change, Key, Object};
use crate::status_error::{self, ApiResult};

const MAX_HISTORY_CHANGES: usize = 10_000;
const MAX_HISTORY_BYTES: usize = 32 << 20;

/// The part of a resource that can be found without looking at every object.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub(crate) resource: Arc<str>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
}

impl Scope {
    fn contains(&self, key: &Key) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == key.namespace)
            && self.name.as_ref().is_none_or(|name| *name == key.name)
    }

    fn first_key(&self) -> Key {
        let namespace = self.namespace.as_deref().unwrap_or_default();
        Key::new(self.resource.clone(), namespace, self.name.as_deref().unwrap_or_default())
    }
}

struct Watcher {
    scope: Scope,
    /// Weak, so that a watcher that stalls keeps nothing alive that the history has let go.
    sender: mpsc::Sender<Weak<Change>>,
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) objects: BTreeMap<Key, Arc<Object>>,
    /// Each change, with when it was committed.
    history: VecDeque<(Instant, Arc<Change>)>,
    history_bytes: usize,
    /// The history holds every change after this version.
    compacted_version: u64,
    /// By the name watched, so that a write meets no watcher of another single object.
    watchers: HashMap<Option<String>, HashMap<u64, Watcher>>,
    last_watcher_id: u64,
}

impl Table {
    pub(super) fn new(compacted_version: u64) -> Self {
        Self { compacted_version, ..Self::default() }
    }

    /// The version of the latest change.
    pub(super) fn version(&self) -> u64 {
        self.history.back().map_or(self.compacted_version, |(_, change)| change.object.version)
    }

    pub(super) fn objects<'a>(&'a self, scope: &Scope, after: Option<&Key>) -> impl Iterator<Item = &'a Arc<Object>> {
        let start = after.cloned().map_or(Bound::Included(scope.first_key()), Bound::Excluded);
        self.objects
            .range((start, Bound::Unbounded))
            // Within a namespace the scope is one run of keys.
            .take_while(|(key, _)| scope.namespace.is_none() || scope.contains(key))
            .filter(|(key, _)| scope.contains(key))
            .map(|(_, object)| object)
    }

    /// The objects as they were at `version`, found by undoing the changes since.
    pub(super) fn objects_at(&self, scope: &Scope, after: Option<&Key>, version: u64) -> ApiResult<Vec<Arc<Object>>> {
        let replaced = self
            .changes(scope, version)?
            .filter_map(|change| change.previous.as_ref())
            .filter(|object| after.is_none_or(|after| object.key > *after));
        let candidates = self.objects(scope, after).chain(replaced);
        let mut objects: Vec<_> = candidates.filter(|o| o.version <= version).cloned().collect();
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(objects)
    }

    pub(super) fn changes(&self, scope: &Scope, since: u64) -> ApiResult<impl Iterator<Item = &Arc<Change>>> {
        if since < self.compacted_version {
            let message = format!("too old resource version: {since} ({})", self.compacted_version);
            return Err(status_error::expired(message));
        }
        let start = self.history.partition_point(|(_, change)| change.object.version <= since);
        Ok(self.history.range(start..).map(|(_, change)| change).filter(|change| scope.contains(&change.object.key)))
    }

    pub(super) fn apply(&mut self, change: &Arc<Change>) {
        let key = &change.object.key;
        match change.current() {
            Some(object) => self.objects.insert(key.clone(), object.clone()),
            None => self.objects.remove(key),
        };
        self.append_to_history(change);
        for name in [None, Some(key.name.clone())] {
            if let Some(watchers) = self.watchers.get_mut(&name) {
                // Dropping a full watcher's sender ends its watch once it has read its backlog.
                watchers.retain(|_, watcher| {
                    !watcher.scope.contains(key) || watcher.sender.try_send(Arc::downgrade(change)).is_ok()
                });
            }
        }
    }

    fn append_to_history(&mut self, change: &Arc<Change>) {
        self.history_bytes += weight(change);
        self.history.push_back((Instant::now(), change.clone()));
        while self.history.len() > MAX_HISTORY_CHANGES || self.history_bytes > MAX_HISTORY_BYTES {
            self.compact_oldest();
        }
    }

    pub(super) fn history_bytes(&self) -> usize {
        self.history_bytes
    }

    pub(super) fn oldest_change_at(&self) -> Option<Instant> {
        self.history.front().map(|(at, _)| *at)
    }

    pub(super) fn compact_oldest(&mut self) {
        if let Some((_, oldest)) = self.history.pop_front() {
            self.history_bytes -= weight(&oldest);
            self.compacted_version = oldest.object.version;
        }
    }

    pub(super) fn add_watcher(&mut self, scope: Scope, sender: mpsc::Sender<Weak<Change>>) -> u64 {
        self.last_watcher_id += 1;
        let watchers = self.watchers.entry(scope.name.clone()).or_default();
        watchers.insert(self.last_watcher_id, Watcher { scope, sender });
        self.last_watcher_id
    }

    pub(super) fn remove_watcher(&mut self, scope: &Scope, id: u64) {
        if let Some(watchers) = self.watchers.get_mut(&scope.name) {
            watchers.remove(&id);
            if watchers.is_empty() {
                self.watchers.remove(&scope.name);
            }
        }
    }

    pub(super) fn end_watches(&mut self) {
        self.watchers.clear();
    }
}

fn weight(change: &Change) -> usize {
    change.object.json.len() + change.previous.as_ref().map_or(0, |previous| previous.json.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn everything() -> Scope {
        Scope { resource: "things".into(), namespace: None, name: None }
    }

    fn write(table: &mut Table, name: u8, remove: bool) {
        let key = Key::new("things", "", &name.to_string());
        let previous = table.objects.get(&key).cloned();
        let object = Arc::new(Object::encode(key, json!({}), table.version() + 1).unwrap());
        table.apply(&Arc::new(Change { object, removed: remove && previous.is_some(), previous }));
    }

    fn versions<'a>(objects: impl IntoIterator<Item = &'a Arc<Object>>) -> Vec<u64> {
        objects.into_iter().map(|object| object.version).collect()
    }

    #[test]
    fn a_full_watcher_is_cut_off_and_old_history_expires() {
        let mut table = Table::new(0);
        let (sender, receiver) = mpsc::channel(2);
        table.add_watcher(everything(), sender);
        (0..=MAX_HISTORY_CHANGES).for_each(|_| write(&mut table, 0, false));
        assert!(receiver.is_closed());
        assert_eq!(table.changes(&everything(), 0).err().unwrap().code, 410);
        assert_eq!(table.changes(&everything(), 1).unwrap().count(), MAX_HISTORY_CHANGES);
    }

    proptest! {
        #[test]
        fn every_past_state_can_be_listed_again(
            writes in prop::collection::vec((0..5u8, any::<bool>()), 0..30)
        ) {
            let mut table = Table::new(0);
            let mut past = Vec::new();
            for (name, remove) in writes {
                write(&mut table, name, remove);
                past.push((table.version(), versions(table.objects.values())));
            }
            for (version, expected) in past {
                let listed = table.objects_at(&everything(), None, version).unwrap();
                prop_assert_eq!(versions(&listed), expected);
            }
        }
    }
}
