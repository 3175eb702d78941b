//! The rules for `metadata`, which all kinds share.

use jiff::Timestamp;
use regatta_conventions::names;
use regatta_determinism::HashSet;
use serde_json::Value;

use crate::{
    field_error::{self, FieldError},
    json::{self, entries, items, text},
    status_error::{self, ApiResult},
};

pub(crate) const ORPHAN: &str = "orphan";
pub(crate) const FOREGROUND_DELETION: &str = "foregroundDeletion";

pub(crate) const MANAGED_FIELDS: &str = "metadata.managedFields";

/// The fields that only the server writes.
const SYSTEM_FIELDS: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"];

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub(crate) fn check_name_in_url(object: &Value, in_url: &str) -> ApiResult<()> {
    match name(object) {
        sent if sent == in_url => Ok(()),
        sent => Err(status_error::bad_request(format!(
            "the name of the object ({sent}) does not match the name on the URL ({in_url})"
        ))),
    }
}

/// Drops empty fields, so that they never count as a change, and fields that are not kept.
pub(crate) fn drop_empty_fields(object: &mut Value) {
    if let Some(Value::Object(fields)) = object.get_mut("metadata") {
        // An empty `managedFields` is a request to clear them.
        fields.retain(|name, value| name == "managedFields" || (name != "selfLink" && !json::is_empty(value)));
    }
}

/// Gives a new object its identity, and its name if it asked for one.
pub(crate) fn fill_system_fields(object: &mut Value, now: Timestamp) {
    keep_system_fields(object, &Value::Null);
    json::set(object, "metadata.uid", regatta_determinism::uuid().to_string());
    json::set(object, "metadata.creationTimestamp", json::time(now));
    if let ("", Some(prefix)) = (name(object), object["metadata"]["generateName"].as_str()) {
        let name = names::generate(prefix, fastrand::usize);
        json::set(object, "metadata.name", name);
    }
}

/// Restores the fields that a writer may not change.
pub(crate) fn keep_system_fields(object: &mut Value, old: &Value) {
    let (metadata, old) = (&mut object["metadata"], &old["metadata"]);
    for field in SYSTEM_FIELDS {
        json::copy(old, field, metadata);
    }
}

/// Does nothing for a kind that has no generation.
pub(crate) fn raise_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"]["generation"].as_i64() {
        json::set(object, "metadata.generation", generation + 1);
    }
}

pub(crate) fn set_finalizer(object: &mut Value, finalizer: &str, wanted: bool) {
    let mut finalizers = json::strings(&object["metadata"]["finalizers"]);
    if !wanted {
        finalizers.retain(|name| name != finalizer);
    } else if !finalizers.iter().any(|name| name == finalizer) {
        finalizers.push(finalizer.to_owned());
    }
    json::set(object, "metadata.finalizers", finalizers);
    drop_empty_fields(object);
}

pub(crate) fn validate(object: &Value, old: Option<&Value>, check: names::Check) -> Vec<FieldError> {
    let metadata = &object["metadata"];
    let mut errors = Vec::new();
    match name(object) {
        "" => errors.push(field_error::new(
            "FieldValueRequired",
            "metadata.name",
            "Required value: name or generateName is required",
        )),
        name => errors.extend(field_error::check("metadata.name", name, check)),
    }
    // What is stored has been checked.
    let stored = old.map_or(&Value::Null, |old| &old["metadata"]);
    let changed = |field: &str| if metadata[field] == stored[field] { &Value::Null } else { &metadata[field] };
    for (key, value) in entries(changed("labels")) {
        errors.extend(field_error::check("metadata.labels", key, names::check_label_key));
        errors.extend(field_error::check("metadata.labels", text(value), names::check_label_value));
    }
    validate_annotations(changed("annotations"), &mut errors);
    validate_owners(items(changed("ownerReferences")), &mut errors);
    validate_finalizers(items(changed("finalizers")), old, &mut errors);
    errors
}

fn validate_annotations(annotations: &Value, errors: &mut Vec<FieldError>) {
    let field = "metadata.annotations";
    let mut bytes = 0;
    for (key, value) in entries(annotations) {
        errors.extend(field_error::check(field, key, names::check_annotation_key));
        bytes += key.len() + text(value).len();
    }
    if bytes > names::MAX_ANNOTATIONS_SIZE {
        errors.push(field_error::too_long(field, names::MAX_ANNOTATIONS_SIZE));
    }
}

fn validate_owners(owners: &[Value], errors: &mut Vec<FieldError>) {
    let field = "metadata.ownerReferences";
    for owner in owners {
        for part in ["apiVersion", "kind", "name", "uid"] {
            if text(&owner[part]).is_empty() {
                errors.push(field_error::invalid(format!("{field}.{part}"), "", "must not be empty"));
            }
        }
    }
    if owners.iter().filter(|owner| owner["controller"] == true).count() > 1 {
        let why = "Only one reference can have Controller set to true";
        errors.push(field_error::invalid(field, owners, why));
    }
}

fn validate_finalizers(finalizers: &[Value], old: Option<&Value>, errors: &mut Vec<FieldError>) {
    let field = "metadata.finalizers";
    for name in finalizers.iter().map(text) {
        errors.extend(field_error::check(field, name, names::check_label_key));
    }
    if finalizers.contains(&ORPHAN.into()) && finalizers.contains(&FOREGROUND_DELETION.into()) {
        let why = "finalizer orphan and foregroundDeletion cannot be both set";
        errors.push(field_error::invalid(field, finalizers, why));
    }
    if let Some(old) = old.map(|old| &old["metadata"])
        && !old["deletionTimestamp"].is_null()
        && !HashSet::<&Value>::from_iter(finalizers).is_subset(&items(&old["finalizers"]).iter().collect())
    {
        let why = "no new finalizers can be added if the object is being deleted";
        errors.push(field_error::forbidden(field, why));
    }
}
