//! Finds the few servers that may meet a condition.
//!
//! An attribute gets its *column* when a search first needs it, so labels that nobody selects on cost nothing. A column holds
//! hashes and no text. So it may name a server too many, but never one too few.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, btree_map},
    hash::BuildHasher,
    mem,
    sync::Arc,
};

use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, keys};
use regatta_determinism::RandomState;
use regatta_runtime::Key;

use crate::allocation::{
    condition::{Attribute, Condition, Value, Wanted},
    difference::difference,
};

pub(super) const MAX_COLUMNS: usize = 32;
/// A column makes way for another only after so many lookups without it. Building one costs more than a scan, so too
/// many selectors must not take turns at that.
pub(super) const MIN_IDLE_LOOKUPS: u64 = 1000;
/// One lookup tries, and so builds, no more columns than this.
const MAX_CONDITIONS: usize = 8;

/// Stands for a server, in less room than its key.
pub(super) type Slot = u32;

/// The servers among which a condition is looked up.
pub(super) struct Scope<'a> {
    pub(super) namespace: &'a str,
    pub(super) state: GameServerState,
    pub(super) fleet: Option<&'a str>,
}

#[derive(Default)]
pub(super) struct Index {
    /// By slot, as the columns have them.
    servers: Vec<Option<Arc<GameServer>>>,
    free_slots: Vec<Slot>,
    /// These differ from what the columns have, so every lookup names them.
    edited: BTreeSet<Slot>,
    pub(super) columns: RefCell<Vec<Column>>,
    lookups: Cell<u64>,
}

/// One attribute of the servers in one state.
pub(super) struct Column {
    attribute: Attribute,
    key: String,
    state: GameServerState,
    /// It keeps Fleets apart, so that the free seats of one are not in the way of a search in another.
    is_by_fleet: bool,
    hasher: RandomState,
    /// With how often each occurs, since a server may have two values with one hash.
    entries: BTreeMap<Entry, u32>,
    last_lookup: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// A hash of the namespace, and perhaps of the Fleet.
    scope: u32,
    /// A number, or a hash of a text.
    value: i64,
    slot: Slot,
}

impl Index {
    pub(super) fn take_slot(&mut self) -> Slot {
        self.free_slots.pop().unwrap_or_else(|| {
            self.servers.push(None);
            (self.servers.len() - 1) as Slot
        })
    }

    /// `None` frees the slot.
    pub(super) fn set(&mut self, slot: Slot, server: Option<Arc<GameServer>>) {
        let old = mem::replace(&mut self.servers[slot as usize], server.clone());
        for column in self.columns.get_mut() {
            column.update(slot, old.as_deref(), server.as_deref());
        }
        self.edited.remove(&slot);
        self.free_slots.extend(server.is_none().then_some(slot));
    }

    /// Until its next [`Self::set`], the server may be anything. So a run of joins updates the columns only once.
    pub(super) fn note_edit(&mut self, slot: Slot) {
        self.edited.insert(slot);
    }

    /// The servers that may meet all conditions, if one of those leaves no more than `limit`.
    pub(super) fn candidates(&self, scope: &Scope, conditions: &[Condition], limit: usize) -> Option<Vec<Key>> {
        let limit = limit.checked_sub(self.edited.len())?;
        self.lookups.update(|lookups| lookups + 1);
        let mut columns = self.columns.borrow_mut();
        let mut slots = conditions.iter().take(MAX_CONDITIONS).find_map(|condition| {
            let column = self.column_for(scope, condition, &mut columns)?;
            column.last_lookup = self.lookups.get();
            Some(column.slots(scope, &condition.wanted, limit + 1)).filter(|slots| slots.len() <= limit)
        })?;
        slots.extend(&self.edited);
        slots.sort_unstable();
        slots.dedup();
        Some(slots.into_iter().filter_map(|slot| self.servers[slot as usize].as_deref()).map(Key::of).collect())
    }

    fn column_for<'a>(
        &self,
        scope: &Scope,
        condition: &Condition,
        columns: &'a mut Vec<Column>,
    ) -> Option<&'a mut Column> {
        if let Some(place) = columns.iter().position(|column| column.serves(scope, condition)) {
            return columns.get_mut(place);
        }
        if columns.len() >= MAX_COLUMNS {
            let (idlest, column) = columns.iter().enumerate().min_by_key(|(_, column)| column.last_lookup)?;
            if self.lookups.get() - column.last_lookup < MIN_IDLE_LOOKUPS {
                return None;
            }
            columns.swap_remove(idlest);
        }
        columns.push(Column::build(scope, condition, &self.servers));
        columns.last_mut()
    }
}

impl Column {
    fn build(scope: &Scope, condition: &Condition, servers: &[Option<Arc<GameServer>>]) -> Self {
        let mut column = Self {
            attribute: condition.attribute,
            key: condition.key.into(),
            state: scope.state,
            is_by_fleet: scope.fleet.is_some(),
            hasher: RandomState::default(),
            entries: BTreeMap::new(),
            last_lookup: 0,
        };
        let mut entries = Vec::new();
        for (slot, server) in (0..).zip(servers) {
            entries.extend(column.values_of(server.as_deref()).map(|value| column.entry(value, slot)));
        }
        // A tree that is built in order has full nodes.
        entries.sort_unstable();
        column.entries = entries.chunk_by(Entry::eq).map(|equals| (equals[0], equals.len() as u32)).collect();
        column
    }

    fn serves(&self, scope: &Scope, condition: &Condition) -> bool {
        (self.attribute, self.key.as_str()) == (condition.attribute, condition.key)
            && (self.state, self.is_by_fleet) == (scope.state, scope.fleet.is_some())
    }

    fn update(&mut self, slot: Slot, old: Option<&GameServer>, new: Option<&GameServer>) {
        let (left, come) = difference(self.values_of(old), self.values_of(new));
        for value in left {
            let entry = self.entry(value, slot);
            if let btree_map::Entry::Occupied(mut count) = self.entries.entry(entry) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
        for value in come {
            let entry = self.entry(value, slot);
            *self.entries.entry(entry).or_default() += 1;
        }
    }

    /// The first `most` that have a wanted value.
    fn slots(&self, scope: &Scope, wanted: &Wanted, most: usize) -> Vec<Slot> {
        let scope = self.hash_of_scope(scope.namespace, scope.fleet);
        let between = |low, high| {
            let entries = self.entries.range(self.entry((scope, low), 0)..=self.entry((scope, high), Slot::MAX));
            entries.map(|(entry, _)| entry.slot)
        };
        match wanted {
            Wanted::Within(range) if range.is_empty() => Vec::new(),
            Wanted::Within(range) => {
                between(Value::Number(*range.start()), Value::Number(*range.end())).take(most).collect()
            }
            Wanted::OneOf(texts) => {
                texts.iter().flat_map(|text| between(Value::Text(text), Value::Text(text))).take(most).collect()
            }
        }
    }

    /// Each with the hash of the server's scope.
    fn values_of<'a>(&self, server: Option<&'a GameServer>) -> impl Iterator<Item = (u32, Value<'a>)> + use<'a> {
        let values = server.filter(|server| server.state() == self.state).map(|server| {
            let fleet = server.labels().get(keys::FLEET).filter(|_| self.is_by_fleet).map(String::as_str);
            let scope = self.hash_of_scope(server.metadata.namespace.as_deref().unwrap_or_default(), fleet);
            self.attribute.values_of(&self.key, server).map(move |value| (scope, value))
        });
        values.into_iter().flatten()
    }

    fn hash_of_scope(&self, namespace: &str, fleet: Option<&str>) -> u32 {
        self.hasher.hash_one((namespace, fleet)) as u32
    }

    fn entry(&self, (scope, value): (u32, Value), slot: Slot) -> Entry {
        let value = match value {
            Value::Number(number) => number,
            Value::Text(text) => self.hasher.hash_one(text).cast_signed(),
        };
        Entry { scope, value, slot }
    }
}
