//! Passing objects through their Rust types, so that typed clients can read whatever is stored.

use kube::core::ObjectMeta;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    field_error::{MAX_FIELD_ERRORS, Path},
    json::{entries, items},
};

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

/// Calls `decode` without the parts that it would leave as they are, which in an update are most of the object.
pub(crate) fn decode_changes(
    object: &mut Value,
    old: &Value,
    decode: fn(&mut Value) -> Result<Vec<String>, String>,
) -> Result<Vec<String>, String> {
    let parts = ["metadata", "spec", "status"].map(|name| {
        let is_decoded = is_decoded(name, object.get(name)?, old.get(name)?);
        Some((name, object.as_object_mut().filter(|_| is_decoded)?.remove(name)?))
    });
    let unknown = decode(object)?;
    for (name, part) in parts.into_iter().flatten() {
        object[name] = part;
    }
    Ok(unknown)
}

/// What is stored has been decoded, and labels and annotations need only be text.
fn is_decoded(name: &str, value: &Value, stored: &Value) -> bool {
    match (name, value) {
        ("metadata", Value::Object(fields)) => fields.iter().all(|(name, value)| match (name.as_str(), value) {
            ("labels" | "annotations", Value::Object(texts)) => texts.values().all(Value::is_string),
            _ => stored.get(name) == Some(value),
        }),
        _ => value == stored,
    }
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
