//! The owners of an object's fields, and how each write changes them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::{Conflicts, FieldSet, Layout, Manager, comparison::Comparison, merge};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ManagedFields {
    /// None of them is empty.
    pub(super) entries: BTreeMap<Manager, ManagedEntry>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ManagedEntry {
    pub(super) fields: FieldSet,
    /// When the manager last changed the object.
    pub(super) time: Option<Timestamp>,
}

/// A configuration to apply, in whose lists every item has a distinct key.
pub(crate) struct AppliedConfig<'a> {
    configuration: &'a Value,
    layout: &'a Layout,
    fields: FieldSet,
}

impl<'a> AppliedConfig<'a> {
    pub(crate) fn new(configuration: &'a Value, layout: &'a Layout) -> Result<Self, String> {
        Ok(Self { configuration, layout, fields: layout.fields_of(configuration)? })
    }
}

impl ManagedFields {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Records that `manager` turned `old` into `new`.
    pub(crate) fn update(&mut self, manager: &Manager, old: &Value, new: &Value, layout: &Layout, now: Timestamp) {
        let Comparison { written, removed } = Comparison::between(old, new, layout);
        self.release(&removed);
        self.transfer(&written, manager, now);
    }

    /// Returns what `live` becomes, and the fields that this took from other managers. Unless the
    /// apply is forced, taking any must fail it, and `self` is then to be thrown away.
    pub(crate) fn apply(
        &mut self,
        manager: &Manager,
        live: &Value,
        config: &AppliedConfig,
        now: Timestamp,
    ) -> (Value, Conflicts) {
        let AppliedConfig { configuration, layout, fields } = config;
        let previous = self.entries.remove(manager).unwrap_or_default();
        let mut kept = fields.clone();
        self.entries.values().for_each(|other| kept.extend(&other.fields));
        let object = merge::prune(&merge::overlay(live, configuration, layout), layout, &previous.fields, &kept);

        let Comparison { written, removed } = Comparison::between(live, &object, layout);
        let taken = self.entries.iter().map(|(other, owned)| (other.clone(), owned.fields.intersection(&written)));
        let conflicts = Conflicts::new(taken);
        self.release(&written);
        self.release(&removed);
        if !fields.is_empty() {
            let time = if object == *live { previous.time } else { Some(now) };
            self.entries.insert(manager.clone(), ManagedEntry { fields: fields.clone(), time });
        }
        (object, conflicts)
    }

    /// Makes `manager` the only owner of these fields.
    pub(crate) fn transfer(&mut self, fields: &FieldSet, manager: &Manager, now: Timestamp) {
        if !fields.is_empty() {
            self.release(fields);
            let owned = self.entries.entry(manager.clone()).or_default();
            owned.fields.extend(fields);
            owned.time = Some(now);
        }
    }

    pub(crate) fn release(&mut self, fields: &FieldSet) {
        self.entries.retain(|_, owned| {
            owned.fields = owned.fields.difference(fields);
            !owned.fields.is_empty()
        });
    }

    /// Whether the two differ at most in their times.
    pub(crate) fn has_the_owners_of(&self, other: &Self) -> bool {
        self.owners().eq(other.owners())
    }

    fn owners(&self) -> impl Iterator<Item = (&Manager, &FieldSet)> {
        self.entries.iter().map(|(manager, owned)| (manager, &owned.fields))
    }
}
