//! Gives the fields that an undo has written back to `regatta apply`.
//!
//! A server-side apply removes only fields that its own manager has. Those of an undo would outlast every later manifest.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::ResourceExt;
use regatta_api::{Fleet, keys};
use serde_json::{Value, json};

const TEMPLATE: &str = "/f:spec/f:template";
/// No manifest has these, and they must stay. Each comes with the way from the Fleet's template to its metadata.
const OWN_ANNOTATIONS: [(&[&str], &str); 3] = [
    (&["f:metadata"], keys::RESTARTED_AT),
    (&["f:spec", "f:template", "f:metadata"], keys::LOCAL_IMAGES),
    (&["f:spec", "f:template", "f:metadata"], keys::IGNORED_FIELDS),
];

/// The manager whose write took the template's fields from `before` to `after`. The API chooses that name.
pub(super) fn writer_of_template(before: &Fleet, after: &Fleet) -> Option<String> {
    let is_new = |entry: &&ManagedFieldsEntry| {
        let earlier = before.managed_fields().iter().find(|it| is_of(it, entry.manager.as_deref(), "Update"));
        fields_of(entry).pointer(TEMPLATE).is_some_and(|fields| {
            let mut union = earlier.and_then(|it| fields_of(it).pointer(TEMPLATE)).cloned().unwrap_or_default();
            let had = union.clone();
            json_patch::merge(&mut union, fields);
            union != had
        })
    };
    let mut updates = after.managed_fields().iter().filter(|entry| is_of(entry, entry.manager.as_deref(), "Update"));
    updates.find(is_new)?.manager.clone()
}

/// Moves the template's fields from `writer` to `regatta apply`, if that has ever applied the Fleet.
pub(super) fn hand_back(fleet: &mut Fleet, writer: &str) {
    let Some(entries) = &mut fleet.metadata.managed_fields else { return };
    let place_of = |manager, operation| entries.iter().position(|entry| is_of(entry, Some(manager), operation));
    let Some((from, to)) = place_of(writer, "Update").zip(place_of(keys::APPLY_MANAGER, "Apply")) else { return };
    let mut left = fields_of(&entries[from]).clone();
    let Some(mut moved) = left["f:spec"].as_object_mut().and_then(|spec| spec.remove("f:template")) else { return };
    for (metadata, key) in OWN_ANNOTATIONS {
        let field = format!("f:{key}");
        let annotations = moved.pointer_mut(&format!("/{}/f:annotations", metadata.join("/")));
        if annotations.and_then(|it| it.as_object_mut()?.remove(&field)).is_some() {
            let metadata = metadata.iter().fold(&mut left["f:spec"]["f:template"], |parent, name| &mut parent[name]);
            metadata["f:annotations"][field] = json!({});
        }
    }
    let mut applied = fields_of(&entries[to]).clone();
    json_patch::merge(&mut applied, &json!({"f:spec": {"f:template": moved}}));
    entries[from].fields_v1 = Some(FieldsV1(left));
    entries[to].fields_v1 = Some(FieldsV1(applied));
}

fn is_of(entry: &ManagedFieldsEntry, manager: Option<&str>, operation: &str) -> bool {
    entry.manager.as_deref() == manager && entry.operation.as_deref() == Some(operation) && entry.subresource.is_none()
}

fn fields_of(entry: &ManagedFieldsEntry) -> &Value {
    entry.fields_v1.as_ref().map_or(&Value::Null, |fields| &fields.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{fleet, merged};

    /// Each manager with its fields of the template.
    fn owned_by(managers: &[(&str, &Value)]) -> Fleet {
        let entries = Vec::from_iter(managers.iter().map(|(manager, fields)| {
            let operation = if *manager == keys::APPLY_MANAGER { "Apply" } else { "Update" };
            json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {"f:template": fields}}})
        }));
        merged(json!(fleet("game", 1)), json!({"metadata": {"managedFields": entries}}))
    }

    #[test]
    fn the_writer_is_the_manager_that_has_gained_fields() {
        let (one, two) = (json!({"f:a": {}}), json!({"f:a": {}, "f:b": {}}));
        let before = owned_by(&[("loser", &two), ("writer", &one)]);
        let after = owned_by(&[("loser", &one), ("writer", &two)]);
        assert_eq!([&after, &before].map(|it| writer_of_template(&before, it)), [Some("writer".into()), None]);
    }

    #[test]
    fn all_but_the_stamp_of_a_restart_goes_back_and_only_to_regatta_apply() {
        let stamp = json!({"f:metadata": {"f:annotations": {format!("f:{}", keys::RESTARTED_AT): {}}}});
        let map = json!({"f:metadata": {"f:annotations": {"f:map": {}}}});
        let (written, ports): (Value, _) = (merged(stamp.clone(), map.clone()), json!({"f:spec": {"f:ports": {}}}));
        let handed_back = |other| {
            let mut fleet = owned_by(&[("writer", &written), (other, &ports)]);
            hand_back(&mut fleet, "writer");
            fleet
        };
        let applied: Value = merged(ports.clone(), map);
        assert_eq!(handed_back(keys::APPLY_MANAGER), owned_by(&[("writer", &stamp), (keys::APPLY_MANAGER, &applied)]));
        assert_eq!(handed_back("helm"), owned_by(&[("writer", &written), ("helm", &ports)]));
    }
}
