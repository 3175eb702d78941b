//! Owners in other versions of a kind. A manager's fields are paths in the version that it wrote.

use serde_json::Value;

use super::{
    Conflicts, FieldSet, Layout, ManagedFields, Manager,
    comparison::Comparison,
    layout::{Part, join},
    managed_fields::ManagedEntry,
};
use crate::json;

impl ManagedFields {
    /// The other versions in which somebody owns fields.
    pub(crate) fn other_versions(&self) -> Vec<String> {
        self.others.keys().cloned().collect()
    }

    /// Removes a manager. Returns its version, unless that is this one, and its fields.
    pub(crate) fn take(&mut self, manager: &Manager) -> Option<(Option<String>, FieldSet)> {
        self.take_entry(manager).map(|(version, entry)| (version, entry.fields))
    }

    pub(super) fn take_entry(&mut self, manager: &Manager) -> Option<(Option<String>, ManagedEntry)> {
        let mut taken = self.entries.remove(manager).map(|entry| (None, entry));
        self.others.retain(|version, owners| {
            if let Some(entry) = owners.entries.remove(manager) {
                taken.get_or_insert((Some(version.clone()), entry));
            }
            !owners.is_empty()
        });
        taken
    }

    /// What anybody owns in that version, or in this one.
    pub(crate) fn owned_in(&self, version: Option<&str>) -> FieldSet {
        let owners = version.map_or(Some(self), |version| self.others.get(version));
        let mut owned = FieldSet::default();
        owners.iter().flat_map(|owners| owners.entries.values()).for_each(|entry| owned.extend(&entry.fields));
        owned
    }

    /// Takes what a write changes from the owners in that version, and returns what they lost to it.
    pub(crate) fn overwrite_in(&mut self, version: &str, old: &Value, new: &Value, layout: &Layout) -> Conflicts {
        let mut owners = self.others.remove(version).unwrap_or_default();
        let conflicts = owners.overwrite(old, new, layout);
        if !owners.is_empty() {
            self.others.insert(version.into(), owners);
        }
        conflicts
    }

    pub(crate) fn forget(&mut self, version: &str) {
        self.others.remove(version);
    }
}

impl Layout {
    /// The fields of `before` that `after` lacks.
    pub(crate) fn removed(&self, before: &Value, after: &Value) -> FieldSet {
        Comparison::between(before, after, self).removed
    }

    /// Drops exactly these fields, and the declared ones that this empties. Others may have owners in another version.
    pub(crate) fn without(&self, value: &Value, fields: &FieldSet) -> Value {
        let Some(parts) = self.split(value).filter(|_| !fields.is_empty()) else { return value.clone() };
        let survivor = |part: Part| {
            let fields = fields.child(&part.element);
            let rest = part.layout.without(part.value, fields);
            let is_only_a_place = part.is_declared && part.layout.split(part.value).is_some();
            let goes = if is_only_a_place { !fields.is_empty() && json::is_empty(&rest) } else { fields.includes_self };
            (!goes).then_some((part.element, rest))
        };
        join(value, parts.into_iter().filter_map(survivor))
    }
}
