//! Reads the pages of a list and the events of a watch.
//!
//! An object that does not fit its type must not hide the others. That is rare, so only then is a text parsed again.

use std::{fmt::Display, iter};

use kube::core::{ListMeta, Status};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Deserializer, Error};

use crate::{Key, Object};

pub(crate) type Decoded<K> = Result<K, Box<Undecodable>>;

#[derive(Debug)]
pub(crate) struct Undecodable {
    pub(crate) key: Key,
    pub(crate) version: Option<String>,
    pub(crate) error: String,
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct WirePage<T> {
    #[serde(default)]
    metadata: ListMeta,
    /// Go writes an empty list as null.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<T>>,
}

pub(super) struct Page<K> {
    pub(super) metadata: ListMeta,
    pub(super) items: Vec<Decoded<K>>,
}

#[derive(Deserialize)]
struct WireEvent<T> {
    r#type: EventType,
    object: T,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Debug)]
pub(super) enum WatchEvent<K> {
    Applied(Decoded<K>),
    Deleted(Key, Option<String>),
    Bookmark(Option<String>),
    Failed(Box<Status>),
}

#[derive(Deserialize)]
struct AnyObject {
    #[serde(default)]
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    name: String,
    namespace: Option<String>,
    resource_version: Option<String>,
}

impl Identity {
    fn key(&self) -> Key {
        self.namespace.as_ref().map_or_else(|| Key::cluster(&self.name), |namespace| Key::new(namespace, &self.name))
    }

    fn undecodable(self, error: impl Display) -> Box<Undecodable> {
        Undecodable { key: self.key(), version: self.resource_version, error: error.to_string() }.into()
    }
}

pub(super) fn version<K: Object>(object: &Decoded<K>) -> Option<&str> {
    object.as_ref().map_or_else(|bad| &bad.version, |object| &object.meta().resource_version).as_deref()
}

/// A version that is no number counts as older than any.
pub(super) fn number(version: Option<&str>) -> u64 {
    version.and_then(|version| version.parse().ok()).unwrap_or(0)
}

pub(super) fn page<K: Object>(text: &str) -> Result<Page<K>, Error> {
    if let Ok(WirePage { metadata, items }) = serde_json::from_str::<WirePage<K>>(text) {
        return Ok(Page { metadata, items: items.into_iter().flatten().map(Ok).collect() });
    }
    let WirePage::<AnyObject> { metadata, items } = serde_json::from_str(text)?;
    let texts = parts(text).skip_while(|part| *part != r#""items""#).nth(1).into_iter().flat_map(parts);
    let decode =
        |(item, text): (AnyObject, &str)| serde_json::from_str(text).map_err(|error| item.metadata.undecodable(error));
    Ok(Page { metadata, items: items.into_iter().flatten().zip(texts).map(decode).collect() })
}

/// The texts of a valid array's items, or of an object's keys and values. Unlike a parse, this works at any depth.
///
/// serde_json's `raw_value` would do it, but that feature gives one key a special meaning in every `Value` of the program.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text.trim_start().strip_prefix(['[', '{']).unwrap_or_default();
    iter::from_fn(move || {
        rest = rest.trim_start_matches(|char: char| char.is_whitespace() || char == ',' || char == ':');
        let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let part;
        (part, rest) = rest.split_at(values.byte_offset());
        Some(part)
    })
}

pub(super) fn event<K: Object>(line: &str) -> Result<WatchEvent<K>, Error> {
    let unfit = match serde_json::from_str::<WireEvent<K>>(line) {
        Ok(WireEvent { r#type: EventType::Added | EventType::Modified, object }) => {
            return Ok(WatchEvent::Applied(Ok(object)));
        }
        other => other.err().map(|error| error.to_string()),
    };
    let WireEvent { r#type, object: AnyObject { metadata } } = serde_json::from_str(line)?;
    Ok(match r#type {
        EventType::Added | EventType::Modified => {
            WatchEvent::Applied(Err(metadata.undecodable(unfit.unwrap_or_default())))
        }
        EventType::Deleted => WatchEvent::Deleted(metadata.key(), metadata.resource_version),
        EventType::Bookmark => WatchEvent::Bookmark(metadata.resource_version),
        EventType::Error => WatchEvent::Failed(serde_json::from_str::<WireEvent<_>>(line)?.object),
    })
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::{Value, json};

    use super::*;

    fn map(name: &str, data: Value) -> Value {
        json!({"metadata": {"namespace": "n", "name": name, "resourceVersion": "7"}, "data": data})
    }

    fn describe(decoded: Decoded<ConfigMap>) -> String {
        match decoded {
            Ok(map) => Key::of(&map).to_string(),
            Err(bad) => format!("bad {} at {}", bad.key, bad.version.unwrap()),
        }
    }

    #[test]
    fn an_object_that_does_not_fit_hides_no_other_of_its_page() {
        let read = |items: Value| {
            let page = page(&json!({"metadata": {"continue": "more"}, "items": items}).to_string()).unwrap();
            assert_eq!(page.metadata.continue_.as_deref(), Some("more"));
            Vec::from_iter(page.items.into_iter().map(describe))
        };
        let items = json!([map("a", json!({})), map("b", json!(5)), map("c", json!({}))]);
        assert_eq!(read(items), ["n/a", "bad n/b at 7", "n/c"]);
        assert!(read(Value::Null).is_empty());
    }

    #[test]
    fn nor_does_one_that_nests_too_deeply_however_the_page_is_spaced() {
        let deep = (0..200).fold(json!("]"), |inner, _| json!({"a": inner}));
        let items = [map("a", json!({"items": "[,"})), map("b", deep), map("c", json!({}))];
        let list = json!({"count": 3, "items": items, "kind": null});
        for text in [list.to_string(), format!(" {list:#}\n")] {
            let items = page(&text).unwrap().items;
            assert_eq!(Vec::from_iter(items.into_iter().map(describe)), ["n/a", "bad n/b at 7", "n/c"]);
        }
    }

    #[test]
    fn an_answer_that_is_no_list_is_not_taken_for_an_empty_one() {
        assert!(page::<ConfigMap>(r#"{"metadata": {"resourceVersion": "7"}}"#).is_err());
    }

    #[test]
    fn each_type_of_event_is_read_in_either_order_of_its_fields() {
        let cases = [
            ("ADDED", map("a", json!({})), "n/a"),
            ("MODIFIED", map("a", json!(5)), "bad n/a at 7"),
            ("DELETED", map("a", json!({})), "deleted n/a at 7"),
            ("DELETED", map("a", json!(5)), "deleted n/a at 7"),
            ("BOOKMARK", json!({"metadata": {"resourceVersion": "8"}}), "bookmark 8"),
            ("ERROR", json!({"kind": "Status", "metadata": {}, "code": 410}), "error 410"),
            ("ERROR", json!({"code": 429}), "error 429"),
        ];
        for (kind, object, expected) in cases {
            let (kind, object) = (format!(r#""type":"{kind}""#), format!(r#""object":{object}"#));
            for line in [format!("{{{kind},{object}}}"), format!("{{{object},{kind}}}")] {
                let found = match event(&line).unwrap() {
                    WatchEvent::Applied(decoded) => describe(decoded),
                    WatchEvent::Deleted(key, version) => format!("deleted {key} at {}", version.unwrap()),
                    WatchEvent::Bookmark(version) => format!("bookmark {}", version.unwrap()),
                    WatchEvent::Failed(status) => format!("error {}", status.code),
                };
                assert_eq!(found, expected);
            }
        }
    }
}
