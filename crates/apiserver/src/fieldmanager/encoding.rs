//! The stored form of [`ManagedFields`], which is `metadata.managedFields`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{FieldSet, ManagedFields, Manager, Operation, managed_fields::ManagedEntry};
use crate::json::{self, items, plain};

const FIELDS_TYPE: &str = "FieldsV1";

impl ManagedFields {
    /// `None` if an entry is malformed.
    pub(crate) fn decode(managed_fields: &Value) -> Option<Self> {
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
                managed.entries.insert(manager, ManagedEntry { fields, time: json::text(&entry["time"]).parse().ok() });
            }
        }
        Some(managed)
    }

    /// Applies come before updates, and the older before the newer. With no entries, the result is null.
    pub(crate) fn encode(&self, api_version: &str) -> Value {
        let mut entries = Vec::from_iter(&self.entries);
        entries.sort_by_key(|(manager, owned)| (manager.operation, owned.time.map(|time| time.as_second())));
        let entry = |(manager, owned): (&Manager, &ManagedEntry)| {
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
}
