//! Small readers and writers of JSON values, none of which panics on an unexpected shape.

use jiff::Timestamp;
use regatta_manifest::MAX_NODES;
pub(crate) use regatta_manifest::is_empty;
use serde_json::{Map, Value};

use crate::status_error::{self, ApiResult};

/// The most bytes in a request body or a stored object.
pub(crate) const MAX_BYTES: usize = 3 << 20;

/// Below serde_json's own limit of 128, so that an object can be read back inside a list.
const MAX_DEPTH: usize = 100;

/// A lone `char` is searched for with `memchr`, which takes longer to set up than so short a path takes to read.
const DOT: [char; 1] = ['.'];

/// The string, or `""` for anything else.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The elements, or none for anything but an array.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries, or none for anything but an object.
pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(crate) fn strings(value: &Value) -> Vec<String> {
    items(value).iter().map(|item| text(item).to_owned()).collect()
}

/// A string without its quotes, null as `""`, and anything else as JSON.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The value at a dotted path such as `spec.replicas`, or null.
pub(crate) fn at<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split(DOT).fold(value, |value, field| &value[field])
}

/// Sets the value at a dotted path, making objects on the way. Null removes the field.
pub(crate) fn set(value: &mut Value, path: &str, new: impl Into<Value>) {
    let new = new.into();
    if !value.is_object() && !new.is_null() {
        *value = Map::new().into();
    }
    let Value::Object(fields) = value else { return };
    match path.split_once(DOT) {
        None if new.is_null() => drop(fields.remove(path)),
        None if let Some(field) = fields.get_mut(path) => *field = new,
        None => drop(fields.insert(path.to_owned(), new)),
        Some((first, rest)) => match fields.get_mut(first) {
            Some(child) => set(child, rest, new),
            None if new.is_null() => {}
            None => set(fields.entry(first).or_insert(Value::Null), rest, new),
        },
    }
}

pub(crate) fn set_default(value: &mut Value, path: &str, default: impl Into<Value>) {
    let current = at(value, path);
    if current.is_null() || current == "" {
        set(value, path, default);
    }
}

/// Makes the field at `path` what it is in `source`, absent included.
pub(crate) fn copy(source: &Value, path: &str, destination: &mut Value) {
    let wanted = at(source, path);
    if wanted.is_null() || wanted != at(destination, path) {
        set(destination, path, wanted.clone());
    }
}

/// Makes every field what it is in `source`, absent included, but for those that are named.
pub(crate) fn copy_all_but(kept: &[&str], source: &Value, destination: &mut Value) {
    let Value::Object(fields) = destination else { return };
    fields.retain(|name, _| kept.contains(&name.as_str()) || source.get(name).is_some());
    for (name, wanted) in entries(source) {
        if !kept.contains(&name.as_str()) && fields.get(name) != Some(wanted) {
            fields.insert(name.clone(), wanted.clone());
        }
    }
}

/// A time as Kubernetes writes it, in whole seconds.
pub(crate) fn time(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

/// Refuses a value that holds too many others, or would nest too deeply when placed `levels` below the root.
pub(crate) fn check_shape(value: &Value, levels: usize) -> ApiResult<()> {
    if count_nodes(value, levels)? > MAX_NODES {
        return Err(status_error::too_large(format!("an object may hold {MAX_NODES} keys and values")));
    }
    Ok(())
}

fn count_nodes(value: &Value, levels: usize) -> ApiResult<usize> {
    if levels > MAX_DEPTH {
        return Err(status_error::bad_request(format!("objects may nest at most {MAX_DEPTH} deep")));
    }
    let mut children = items(value).iter().chain(entries(value).map(|(_, child)| child));
    let itself_and_keys = 1 + value.as_object().map_or(0, Map::len);
    children.try_fold(itself_and_keys, |count, child| Ok(count + count_nodes(child, levels + 1)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn setting_makes_parents_and_removing_does_not() {
        let mut value = json!({"a": 1});
        set(&mut value, "a.b", 2);
        set(&mut value, "c.d", Value::Null);
        assert_eq!(value, json!({"a": {"b": 2}}));
        set(&mut value, "a.b", Value::Null);
        assert_eq!(value, json!({"a": {}}));
    }
}
