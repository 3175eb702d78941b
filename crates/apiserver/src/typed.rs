//! Passing objects through their Rust types, so that typed clients can read whatever is stored.

use kube::core::ObjectMeta;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    field_error::{MAX_FIELD_ERRORS, Path},
    json::{entries, items},
};

const LARGE_METADATA: [&str; 5] = ["annotations", "finalizers", "labels", "managedFields", "ownerReferences"];

/// Replaces `value` with what `K` makes of it, and returns the fields that `K` does not know.
pub(crate) fn decode<K: Serialize + DeserializeOwned>(value: &mut Value) -> Result<Vec<String>, String> {
    let typed: K = serde_path_to_error::deserialize(&*value).map_err(|error| error.to_string())?;
    let decoded = serde_json::to_value(typed).map_err(|error| error.to_string())?;
    let mut unknown = Vec::new();
    find_dropped(value, &decoded, Path::Root, &mut unknown);
    *value = decoded;
    Ok(unknown)
}

pub(crate) fn decode_metadata(object: &mut Value) -> Result<Vec<String>, String> {
    let Some(metadata) = object.get_mut("metadata") else { return Ok(Vec::new()) };
    let unknown = decode::<ObjectMeta>(metadata).map_err(|why| format!("metadata: {why}"))?;
    Ok(unknown.iter().map(|path| format!("metadata.{path}")).collect())
}

/// Calls `decode` without the parts that `old` has too. Those have been through it, and are most of an object.
pub(crate) fn decode_changes(
    object: &mut Value,
    old: &Value,
    decode: fn(&mut Value) -> Result<Vec<String>, String>,
) -> Result<Vec<String>, String> {
    let parts = take_unchanged(Some(object), old, &["spec", "status"]);
    let metadata = take_unchanged(object.get_mut("metadata"), &old["metadata"], &LARGE_METADATA);
    let unknown = decode(object)?;
    for (name, part) in parts {
        object[name] = part;
    }
    for (name, part) in metadata {
        object["metadata"][name] = part;
    }
    Ok(unknown)
}

fn take_unchanged(value: Option<&mut Value>, old: &Value, names: &[&'static str]) -> Vec<(&'static str, Value)> {
    let Some(Value::Object(fields)) = value else { return Vec::new() };
    let take = |&name: &&'static str| {
        (fields.get(name)? == old.get(name)?).then(|| fields.remove(name))?.map(|part| (name, part))
    };
    names.iter().filter_map(take).collect()
}

pub(crate) fn publish<K: JsonSchema>(generator: &mut SchemaGenerator) -> String {
    generator.subschema_for::<K>();
    K::schema_name().into_owned()
}

fn find_dropped(sent: &Value, kept: &Value, at: Path, dropped: &mut Vec<String>) {
    for (name, sent) in entries(sent) {
        let at = Path::Field(&at, name);
        match kept.get(name) {
            Some(kept) => find_dropped(sent, kept, at, dropped),
            None if sent.is_null() || dropped.len() == MAX_FIELD_ERRORS => {}
            None => dropped.push(at.to_string()),
        }
    }
    for (index, (sent, kept)) in items(sent).iter().zip(items(kept)).enumerate() {
        find_dropped(sent, kept, Path::Index(&at, index), dropped);
    }
}
