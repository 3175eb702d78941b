//! Keeping `managedFields` through ordinary writes.
//!
//! An object has none until it is first applied, and until then its writes do no work for them.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Target, WriteRequest};
use crate::{
    catalog::Resource,
    fieldmanager::{ManagedFields, Manager, Operation, client_side},
    json,
    metadata::MANAGED_FIELDS,
    status_error::ApiResult,
};

/// The manager of the fields that were written before the object's first apply.
const FORMER_WRITERS: &str = "before-first-apply";

impl WriteRequest<'_> {
    pub(super) fn manager(&self, operation: Operation) -> Manager {
        let subresource = match self.target {
            Target::Whole => "",
            Target::Status => "status",
            Target::Scale(_) => "scale",
        };
        Manager { name: self.manager.into(), operation, subresource: subresource.into() }
    }

    /// Gives the caller the fields that `sent` changes. `old` is null on create.
    pub(super) fn track(&self, sent: &mut Value, old: &Value) -> ApiResult<()> {
        let Self { resource, target, .. } = *self;
        let offered = if let Target::Whole = target { json::at(sent, MANAGED_FIELDS) } else { &Value::Null };
        // A client that drops or garbles the entries does not mean to change them.
        let mut managed = match offered {
            Value::Null => stored(old, resource),
            _ if *offered == json!([]) || *offered == json!([{}]) => ManagedFields::default(),
            _ => decode(offered, resource).unwrap_or_else(|| stored(old, resource)),
        };
        if !managed.is_empty() {
            let [old, new] = [old, sent].map(|object| ownable_part(object, resource, target));
            managed.update(&self.manager(Operation::Update), &old, &new, resource.layout(), regatta_determinism::now());
        }
        record(&managed, sent, resource)
    }
}

pub(super) fn stored(object: &Value, resource: &Resource) -> ManagedFields {
    decode(json::at(object, MANAGED_FIELDS), resource).unwrap_or_default()
}

fn decode(entries: &Value, resource: &Resource) -> Option<ManagedFields> {
    ManagedFields::decode(entries, resource.versions.as_ref().map(|_| resource.api_version()).as_deref())
}

pub(super) fn record(managed: &ManagedFields, object: &mut Value, resource: &Resource) -> ApiResult<()> {
    let entries = if managed.is_empty() { Value::Null } else { managed.encode(&resource.api_version()) };
    json::check_shape(&entries, 2)?;
    json::set(object, MANAGED_FIELDS, entries);
    Ok(())
}

/// The owners that an object's first apply meets.
pub(super) fn before_first_apply(object: &Value, resource: &Resource, now: Timestamp) -> ManagedFields {
    let updater = |name: &str, subresource: &str| Manager {
        name: name.into(),
        operation: Operation::Update,
        subresource: subresource.into(),
    };
    let mut managed = ManagedFields::default();
    let layout = resource.layout();
    let nothing = json!({"metadata": {}});
    let whole = ownable_part(object, resource, Target::Whole);
    managed.update(&updater(FORMER_WRITERS, ""), &nothing, &whole, layout, now);
    if resource.has_status {
        let status = json!({"status": object["status"]});
        managed.update(&updater(FORMER_WRITERS, "status"), &json!({}), &status, layout, now);
    }
    // kubectl takes over every field of the manager that owns its annotation, and then removes those
    // that its file lacks. So that manager must hold only what kubectl wrote.
    managed.transfer(&client_side::fields(&whole, layout), &updater(client_side::MANAGER, ""), now);
    managed
}

/// What a write to `target` can come to own of an object. It always has `metadata`: as in
/// Kubernetes, a write to `/status` owns the metadata that it sends, even where that is then ignored.
pub(super) fn ownable_part(object: &Value, resource: &Resource, target: Target) -> Value {
    let mut owned = json!({"metadata": {}});
    for field in ["annotations", "finalizers", "generateName", "labels", "ownerReferences"] {
        json::copy(object, &format!("metadata.{field}"), &mut owned);
    }
    match target {
        Target::Status => json::copy(object, "status", &mut owned),
        Target::Scale(paths) => json::copy(object, &paths.spec_replicas, &mut owned),
        Target::Whole => {
            for (field, value) in json::entries(object) {
                let is_elsewhere = field == "status" && resource.has_status;
                if !is_elsewhere && !matches!(field.as_str(), "apiVersion" | "kind" | "metadata") {
                    owned[field] = value.clone();
                }
            }
        }
    }
    owned
}

/// Whether a write changes nothing, or only the times in `managedFields`. That happens when
/// defaults or hooks undo what the caller changed, and must not raise the version.
pub(super) fn is_unchanged(object: &Value, old: &Value, resource: &Resource) -> bool {
    if json::at(object, MANAGED_FIELDS) == json::at(old, MANAGED_FIELDS) {
        return object == old;
    }
    let mut rest = object.clone();
    json::copy(old, MANAGED_FIELDS, &mut rest);
    rest == *old && stored(object, resource).has_the_owners_of(&stored(old, resource))
}
