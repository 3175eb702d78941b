//! A ledger as `metadata.managedFields`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{FieldSet, Ledger, Manager, Operation, ledger::Holding};
use crate::json::{self, items, plain};

const FIELDS_TYPE: &str = "FieldsV1";

impl Ledger {
    /// `None` if an entry is malformed.
    pub(crate) fn decode(managed_fields: &Value) -> Option<Self> {
        let mut ledger = Self::default();
        for entry in items(managed_fields) {
            if entry["fieldsType"] != FIELDS_TYPE || json::is_empty(&entry["apiVersion"]) {
                return None;
            }
            let operation = Operation::deserialize(&entry["operation"]).ok()?;
            let manager =
                Manager { name: plain(&entry["manager"]), operation, subresource: plain(&entry["subresource"]) };
            let fields = entry.get("fieldsV1").map_or(Some(FieldSet::default()), FieldSet::decode)?;
            if !fields.is_empty() {
                ledger.holdings.insert(manager, Holding { fields, time: json::text(&entry["time"]).parse().ok() });
            }
        }
        Some(ledger)
    }

    /// Applies come before updates, and the older before the newer. An empty ledger is null.
    pub(crate) fn encode(&self, api_version: &str) -> Value {
        let mut holdings = Vec::from_iter(&self.holdings);
        holdings.sort_by_key(|(manager, holding)| (manager.operation, holding.time.map(|time| time.as_second())));
        let entry = |(manager, holding): (&Manager, &Holding)| {
            let mut entry = json!({
                "manager": manager.name, "operation": manager.operation, "apiVersion": api_version,
                "fieldsType": FIELDS_TYPE, "fieldsV1": holding.fields.encode(),
            });
            json::set(&mut entry, "time", holding.time.map(json::time));
            json::set(&mut entry, "subresource", Some(manager.subresource.as_str()).filter(|name| !name.is_empty()));
            entry
        };
        if holdings.is_empty() { Value::Null } else { holdings.into_iter().map(entry).collect() }
    }
}
