//! The owners of an object's fields, their stored form, and how each write changes them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Conflicts, FieldSet, Layout, Manager, Operation, comparison::Comparison, merge};
use crate::json::{self, items, plain};

const FIELDS_TYPE: &str = "FieldsV1";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ManagedFields {
    /// None of them is empty.
    pub(super) entries: BTreeMap<Manager, ManagedEntry>,
    /// The owners in other versions than the one that is being written, by `apiVersion`. None is empty.
    pub(super) others: BTreeMap<String, ManagedFields>,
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

    /// `live` with the configuration laid over it, and the fields that it names.
    pub(crate) fn overlay(self, live: &Value) -> (Value, FieldSet) {
        (merge::overlay(live, self.configuration, self.layout), self.fields)
    }
}

impl ManagedFields {
    /// Reads `metadata.managedFields`. `None` if an entry is malformed. Without `api_version`, the kind has only
    /// one version, and every entry counts as of that.
    pub(crate) fn decode(managed_fields: &Value, api_version: Option<&str>) -> Option<Self> {
        let mut managed = Self::default();
        for entry in items(managed_fields) {
            if entry["fieldsType"] != FIELDS_TYPE || json::is_empty(&entry["apiVersion"]) {
                return None;
            }
            let operation = Operation::deserialize(&entry["operation"]).ok()?;
            let manager =
                Manager { name: plain(&entry["manager"]), operation, subresource: plain(&entry["subresource"]) };
            let fields = entry.get("fieldsV1").map_or(Some(FieldSet::default()), FieldSet::decode)?;
            if !fields.is_empty() {
                let owners = match api_version {
                    Some(own) if entry["apiVersion"] != own => {
                        managed.others.entry(plain(&entry["apiVersion"])).or_default()
                    }
                    _ => &mut managed,
                };
                owners.entries.insert(manager, ManagedEntry { fields, time: json::text(&entry["time"]).parse().ok() });
            }
        }
        Some(managed)
    }

    /// Applies come before updates, and the older before the newer. With no entries, the result is null.
    pub(crate) fn encode(&self, api_version: &str) -> Value {
        let versions = self.others.iter().map(|(version, owners)| (version.as_str(), owners));
        let versions = [(api_version, self)].into_iter().chain(versions);
        let mut entries = Vec::from_iter(versions.flat_map(|(version, owners)| {
            owners.entries.iter().map(move |(manager, owned)| (manager, owned, version))
        }));
        entries.sort_by_key(|&(manager, owned, version)| {
            (manager.operation, owned.time.map(|time| time.as_second()), manager, version)
        });
        let entry = |(manager, owned, api_version): (&Manager, &ManagedEntry, &str)| {
            let mut entry = json!({
                "manager": manager.name, "operation": manager.operation, "apiVersion": api_version,
                "fieldsType": FIELDS_TYPE, "fieldsV1": owned.fields.encode(),
            });
            json::set(&mut entry, "time", owned.time.map(json::time));
            json::set(&mut entry, "subresource", Some(manager.subresource.as_str()).filter(|name| !name.is_empty()));
            entry
        };
        if entries.is_empty() { Value::Null } else { entries.into_iter().map(entry).collect() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.others.is_empty()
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
        let nothing = FieldSet::default();
        let previous = self.entries.get(manager).map_or(&nothing, |previous| &previous.fields);
        let mut kept = fields.clone();
        self.entries.iter().filter(|(other, _)| *other != manager).for_each(|(_, other)| kept.extend(&other.fields));
        let object = merge::prune(&merge::overlay(live, configuration, layout), layout, previous, &kept);
        let conflicts = self.applied(manager, live, &object, config, now);
        (object, conflicts)
    }

    /// Records that an apply turned `live` into `object`, and returns what it took from other managers.
    pub(crate) fn applied(
        &mut self,
        manager: &Manager,
        live: &Value,
        object: &Value,
        config: &AppliedConfig,
        now: Timestamp,
    ) -> Conflicts {
        let previous_time = self.take_entry(manager).and_then(|(_, previous)| previous.time);
        let conflicts = self.overwrite(live, object, config.layout);
        if !config.fields.is_empty() {
            let time = if object == live { previous_time } else { Some(now) };
            self.entries.insert(manager.clone(), ManagedEntry { fields: config.fields.clone(), time });
        }
        conflicts
    }

    /// Releases what differs, and returns the part of that which was given another value.
    pub(super) fn overwrite(&mut self, old: &Value, new: &Value, layout: &Layout) -> Conflicts {
        let Comparison { written, removed } = Comparison::between(old, new, layout);
        let taken = self.entries.iter().map(|(other, owned)| (other.clone(), owned.fields.intersection(&written)));
        let conflicts = Conflicts::new(taken);
        self.release(&written);
        self.release(&removed);
        conflicts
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
            && self.others.keys().eq(other.others.keys())
            && self.others.values().zip(other.others.values()).all(|(a, b)| a.has_the_owners_of(b))
    }

    fn owners(&self) -> impl Iterator<Item = (&Manager, &FieldSet)> {
        self.entries.iter().map(|(manager, owned)| (manager, &owned.fields))
    }
}
