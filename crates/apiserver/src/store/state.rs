//! Everything that has been committed, with the indexes that span resources.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use regatta_determinism::HashMap;
use tokio::time::Instant;

use super::{Change, Contents, Key, Object, Scope, table::Table};
use crate::{resource_ids::EVENTS, status_error::ApiResult};

const MAX_EVENTS: usize = 10_000;
const MAX_EVENT_BYTES: usize = 16 << 20;

/// Each resource has bounds of its own, but there can be any number of resources.
const MAX_TOTAL_HISTORY_BYTES: usize = 128 << 20;
/// As long as Kubernetes promises. Without it, memory would creep up for days at a low rate of writes.
const MAX_HISTORY_AGE: Duration = Duration::from_mins(5);

#[derive(Default)]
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
        let mut state = Self { version: contents.version, first_version: contents.version, ..Self::default() };
        for object in contents.objects.into_iter().map(Arc::new) {
            state.index(&object);
            state.table_mut(&object.key.resource).objects.insert(object.key.clone(), object.clone());
        }
        state
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn contents(&self) -> Contents {
        let mut objects = Vec::from_iter(self.all().map(|object| Object::clone(object)));
        objects.sort_by_key(|object| object.version);
        Contents { objects, version: self.version }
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
    pub(crate) fn list(&self, scope: &Scope, after: Option<&Key>, version: u64) -> ApiResult<Vec<Arc<Object>>> {
        match self.tables.get(&scope.resource) {
            Some(table) => table.objects_at(scope, after, version),
            None => Table::new(self.first_version).objects_at(scope, after, version),
        }
    }

    /// The oldest Events, as many as must go to bring the rest within bounds.
    pub(super) fn surplus_events(&self) -> impl Iterator<Item = &Arc<Object>> {
        let mut count = self.events_by_version.len();
        let mut bytes = self.event_bytes;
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

    pub(super) fn trim_history(&mut self, now: Instant) {
        for table in self.tables.values_mut() {
            while table.oldest_change_at().is_some_and(|at| now.saturating_duration_since(at) > MAX_HISTORY_AGE) {
                table.compact_oldest();
            }
        }
        while self.history_bytes() > MAX_TOTAL_HISTORY_BYTES
            && let Some(largest) = self.tables.values_mut().max_by_key(|table| table.history_bytes())
        {
            largest.compact_oldest();
        }
    }

    fn history_bytes(&self) -> usize {
        self.tables.values().map(Table::history_bytes).sum()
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

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    /// Creates an object that weighs as much as `json`.
    fn create(state: &mut State, resource: &str, json: &Bytes) {
        let version = state.version() + 1;
        let key = Key::new(resource, "", &version.to_string());
        let object = Object { key, version, meta: Default::default(), json: json.clone() }.into();
        state.apply(&Arc::new(Change { object, previous: None, removed: false }));
    }

    fn reaches_back_to(state: &State, resource: &str, version: u64) -> bool {
        state.list(&Scope { resource: resource.into(), namespace: None, name: None }, None, version).is_ok()
    }

    #[test]
    fn history_expires_with_age_and_the_objects_stay() {
        let (mut state, start) = (State::new(Contents::default()), Instant::now());
        create(&mut state, "things", &"{}".into());

        state.trim_history(start + MAX_HISTORY_AGE);
        assert!(reaches_back_to(&state, "things", 0));

        state.trim_history(Instant::now() + MAX_HISTORY_AGE + Duration::from_secs(1));
        assert!(!reaches_back_to(&state, "things", 0) && reaches_back_to(&state, "things", 1));
        assert_eq!((state.history_bytes(), state.version_of("things"), state.of_resource("things").count()), (0, 1, 1));
    }

    #[test]
    fn many_heavy_histories_share_one_bound_and_spare_a_light_one() {
        let (mut state, heavy) = (State::new(Contents::default()), Bytes::from(vec![0; 1 << 20]));
        create(&mut state, "light", &"{}".into());
        (0..400).for_each(|number| create(&mut state, &format!("heavy{}", number % 10), &heavy));
        assert_eq!(state.history_bytes() >> 20, 10 * 32);

        state.trim_history(Instant::now());

        assert_eq!(state.history_bytes() >> 20, 127);
        assert!(reaches_back_to(&state, "light", 0));
    }

    #[test]
    fn the_oldest_events_are_surplus_by_count_or_by_bytes() {
        for (count, bytes) in [(MAX_EVENTS, 2), (16, MAX_EVENT_BYTES / 16)] {
            let (mut state, json) = (State::new(Contents::default()), Bytes::from(vec![0; bytes]));
            (0..count + 2).for_each(|_| create(&mut state, EVENTS, &json));
            assert_eq!(Vec::from_iter(state.surplus_events().map(|event| event.version)), [1, 2]);
        }
    }
}
