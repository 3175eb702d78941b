//! Everything that has been committed, with the indexes that span resources.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{Change, Contents, Key, Object, Scope, table::Table};
use crate::{failure::Outcome, kinds::EVENTS};

const MAX_EVENTS: usize = 10_000;
const MAX_EVENT_BYTES: usize = 16 << 20;

pub(crate) struct State {
    version: u64,
    /// The version at start-up. Nothing is known of the changes before it.
    first_version: u64,
    tables: HashMap<Arc<str>, Table>,
    by_uid: HashMap<String, Arc<Object>>,
    /// By the owner's UID, then by version.
    dependents: HashMap<String, BTreeMap<u64, Arc<Object>>>,
    events_by_version: BTreeMap<u64, Arc<Object>>,
    event_bytes: usize,
}

impl State {
    pub(super) fn new(contents: Contents) -> Self {
        let mut state = Self {
            version: contents.version,
            first_version: contents.version,
            tables: HashMap::new(),
            by_uid: HashMap::new(),
            dependents: HashMap::new(),
            events_by_version: BTreeMap::new(),
            event_bytes: 0,
        };
        for object in contents.objects.into_iter().map(Arc::new) {
            state.index(&object);
            state.table_mut(&object.key.resource).objects.insert(object.key.clone(), object.clone());
        }
        state
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// A number that moves whenever an object of the resource does.
    pub(crate) fn version_of(&self, resource: &str) -> u64 {
        self.tables.get(resource).map_or(self.first_version, Table::version)
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.tables.get(&key.resource)?.objects.get(key)
    }

    pub(crate) fn by_uid(&self, uid: &str) -> Option<&Arc<Object>> {
        self.by_uid.get(uid)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.by_uid.values()
    }

    pub(crate) fn dependents(&self, owner_uid: &str) -> impl Iterator<Item = &Arc<Object>> {
        self.dependents.get(owner_uid).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn of_resource(&self, resource: &str) -> impl Iterator<Item = &Arc<Object>> {
        self.tables.get(resource).into_iter().flat_map(|table| table.objects.values())
    }

    pub(crate) fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &Arc<Object>> {
        self.tables.iter().flat_map(move |(resource, table)| {
            let from_first = table.objects.range(Key::new(resource.clone(), namespace, "")..);
            from_first.map(|(_, object)| object).take_while(move |o| o.key.namespace == namespace)
        })
    }

    /// The objects that sort after `after`, as they were at `version`.
    pub(crate) fn list(&self, scope: &Scope, after: Option<&Key>, version: u64) -> Outcome<Vec<Arc<Object>>> {
        match self.tables.get(&scope.resource) {
            Some(table) => table.objects_at(scope, after, version),
            None => Table::new(self.first_version).objects_at(scope, after, version),
        }
    }

    /// The oldest Events, as many as must go to bring the rest within bounds.
    pub(super) fn surplus_events(&self) -> impl Iterator<Item = &Arc<Object>> {
        let (mut count, mut bytes) = (self.events_by_version.len(), self.event_bytes);
        self.events_by_version.values().take_while(move |event| {
            let surplus = count > MAX_EVENTS || bytes > MAX_EVENT_BYTES;
            count -= 1;
            bytes -= event.json.len();
            surplus
        })
    }

    pub(super) fn table_mut(&mut self, resource: &Arc<str>) -> &mut Table {
        self.tables.entry(resource.clone()).or_insert_with(|| Table::new(self.first_version))
    }

    pub(super) fn apply(&mut self, change: &Arc<Change>) {
        if let Some(previous) = &change.previous {
            self.unindex(previous);
        }
        if let Some(current) = change.current() {
            self.index(current);
        }
        self.version = change.object.version;
        self.table_mut(&change.object.key.resource).apply(change);
    }

    fn index(&mut self, object: &Arc<Object>) {
        self.by_uid.insert(object.meta.uid.clone(), object.clone());
        for owner in &object.meta.owner_references {
            let dependents = self.dependents.entry(owner.uid.clone()).or_default();
            dependents.insert(object.version, object.clone());
        }
        if &*object.key.resource == EVENTS {
            self.events_by_version.insert(object.version, object.clone());
            self.event_bytes += object.json.len();
        }
    }

    fn unindex(&mut self, object: &Object) {
        self.by_uid.remove(&object.meta.uid);
        for owner in &object.meta.owner_references {
            if let Some(dependents) = self.dependents.get_mut(&owner.uid) {
                dependents.remove(&object.version);
                if dependents.is_empty() {
                    self.dependents.remove(&owner.uid);
                }
            }
        }
        if self.events_by_version.remove(&object.version).is_some() {
            self.event_bytes -= object.json.len();
        }
    }
}
