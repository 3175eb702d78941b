//! An object as a flat list of its fields.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

/// The API server keeps these, and they say nothing of what a controller did.
const BOOKKEEPING: [&str; 4] = ["resourceVersion", "generation", "observedGeneration", "managedFields"];

/// Each value that is no object and no list, by a path such as `spec.ports[0].name`.
pub(crate) fn fields(object: &Value) -> BTreeMap<String, &Value> {
    let mut found = BTreeMap::new();
    collect(String::new(), object, &mut found);
    found
}

fn collect<'a>(path: String, value: &'a Value, found: &mut BTreeMap<String, &'a Value>) {
    match value {
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, field) in fields.iter().filter(|(name, _)| !BOOKKEEPING.contains(&name.as_str())) {
                collect(format!("{path}{dot}{name}"), field, found);
            }
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| collect(format!("{path}[{index}]"), item, found));
        }
        Value::Null => {}
        _ => _ = found.insert(path, value),
    }
}

/// The server stores only valid JSON.
pub(crate) fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

/// Such as `Pod a`, or `Pod games/a` outside the default namespace.
pub(crate) fn title(object: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
    match object["metadata"]["namespace"].as_str() {
        None | Some("default") => format!("{kind} {name}"),
        Some(namespace) => format!("{kind} {namespace}/{name}"),
    }
}

pub(crate) fn as_timestamp(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// The times that a value may stand for: in RFC 3339, or as seconds or milliseconds since 1970.
pub(crate) fn times(value: &Value) -> impl Iterator<Item = Timestamp> {
    let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
    let counted =
        number.into_iter().flat_map(|number| [Timestamp::from_second(number), Timestamp::from_millisecond(number)]);
    as_timestamp(value).into_iter().chain(counted.flatten())
}
