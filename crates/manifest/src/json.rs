//! JSON bodies.

use std::{fmt, path::Path};

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, map::Entry};

use crate::{
    error::Error,
    quote::{duplicate_key, without_value},
};

/// The most keys and values in one text. A few bytes each can take a hundred times that in memory.
pub const MAX_NODES: usize = 500_000;

/// Reads one JSON value in UTF-8, which may nest 127 deep. An error quotes none of it.
pub fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    check_nodes(bytes)?;
    serde_json::from_slice(bytes).map_err(|error| Error::new(None, without_value(&error.to_string())))
}

/// As [`json`], but a key that an object repeats is refused by name.
pub fn unambiguous_json(bytes: &[u8]) -> Result<Value, Error> {
    json(bytes).map(|Unambiguous(value)| value)
}

/// What follows the JSON object that a text opens with, if it opens with one.
///
/// This picks the parser. kubectl looks only for the brace, but YAML may open with one too.
pub(crate) fn after_first_object(text: &[u8]) -> Option<&[u8]> {
    if !text.trim_ascii_start().starts_with(b"{") {
        return None;
    }
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    Some(text[values.byte_offset()..].trim_ascii_start())
}

/// The error for a comment in a text that is JSON up to there. A YAML parser would take it for part of a key.
pub(crate) fn refuse_comment(text: &[u8]) -> Result<(), Error> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    let Some(error) = values.find_map(Result::err) else { return Ok(()) };
    let line = text.split(|byte| *byte == b'\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    match line.get(error.column().saturating_sub(1)..) {
        Some([b'/', b'/' | b'*', ..]) => {
            Err(Error::new(error.line() as u64, "JSON has no comments; remove this one, or start it with # as in YAML"))
        }
        _ => Ok(()),
    }
}

/// The same error, for a file that another parser reads.
pub fn json_comment(text: &[u8], file: &Path) -> Option<Error> {
    refuse_comment(text).err().map(|error| error.in_file(Some(file.into())))
}

pub(crate) struct Unambiguous(pub(crate) Value);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeys).map(Self)
    }
}

struct UniqueKeys;

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Unambiguous(item)) = source.next_element()? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            match fields.entry(key) {
                Entry::Vacant(field) => field.insert(source.next_value::<Unambiguous>()?.0),
                Entry::Occupied(field) => return Err(de::Error::custom(duplicate_key(field.key()))),
            };
        }
        Ok(Value::Object(fields))
    }
}

pub(crate) fn check_nodes(text: &[u8]) -> Result<(), Error> {
    if text.len() > MAX_NODES && count_nodes(text) > MAX_NODES {
        return Err(Error::new(None, format!("it holds more than {MAX_NODES} keys and values")));
    }
    Ok(())
}

/// Every node but the first has one mark before it. An empty list or map counts twice.
fn count_nodes(text: &[u8]) -> usize {
    let mut count = 1;
    let mut is_quoted = false;
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            // What is escaped may be a quote.
            b'\\' => _ = bytes.next(),
            b'[' | b'{' | b',' | b':' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

/// Removes each field that is `null`, at any depth.
pub fn drop_nulls(json: &mut Value) {
    match json {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Whether the value is null, `""`, `[]` or `{}`, all of which Go leaves out of a message.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// The items of a list, and none of any other value.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_counted_outside_strings() {
        assert_eq!(count_nodes(br#"{"a": [1, 2], "b,\":": "[{\\"}"#), 7);
        let zeros = |count| json::<Value>(serde_json::json!(vec![0; count]).to_string().as_bytes());
        assert!(zeros(MAX_NODES - 1).is_ok());
        assert_eq!(zeros(MAX_NODES).unwrap_err().to_string(), "it holds more than 500000 keys and values");
    }

    #[test]
    fn an_error_quotes_no_value_and_deep_nesting_is_refused() {
        let error = json::<Vec<u8>>(br#"["hunter2"]"#).unwrap_err().to_string();
        assert_eq!(error, "invalid type: string, expected u8 at line 1 column 10");
        assert!(json::<Value>(&[b'['; 100_000]).unwrap_err().to_string().contains("recursion limit"));
    }

    #[test]
    fn a_repeated_key_is_refused_by_name_and_all_else_reads_the_same() {
        let text = br#"{"a": [{"a": 1}, {"a": -2.0}, -3, null, true, "\n"], "b": {}}"#;
        assert_eq!(unambiguous_json(text).unwrap(), json::<Value>(text).unwrap());
        let error = unambiguous_json(br#"[{"a": {"b": 1, "\u0062": 2}}]"#).unwrap_err().to_string();
        assert!(error.starts_with(r#"duplicate key "b""#), "{error}");
    }
}
