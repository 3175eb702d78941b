//! Stored objects, their keys, and changes to them.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, de};
use serde_json::Value;

use crate::{
    json,
    status_error::{self, ApiResult},
};

const TYPICAL_BYTES: usize = 4096;

/// Keys sort by resource, then namespace, then name, which is the order of a list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    /// `plural.group`, or `plural` in the core group.
    pub(crate) resource: Arc<str>,
    /// Empty for a cluster-scoped object.
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    pub(crate) fn new(resource: impl Into<Arc<str>>, namespace: &str, name: &str) -> Self {
        Self { resource: resource.into(), namespace: namespace.into(), name: name.into() }
    }
}

/// One version of an object. It is kept encoded: that is a tenth of the size of a JSON tree, and
/// readers and watchers share the bytes.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    pub(crate) key: Key,
    pub(crate) version: u64,
    pub(crate) meta: Meta,
    pub(crate) json: Bytes,
}

/// The metadata that selectors and the collector read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta {
    pub(crate) uid: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) owner_references: Vec<Owner>,
    finalizers: Vec<String>,
    deletion_timestamp: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Owner {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) uid: String,
    pub(crate) block_owner_deletion: bool,
}

/// An object that is encoded but for its version, so that the store's one writer has only that to fill in.
pub(super) struct Draft {
    meta: Meta,
    json: Vec<u8>,
    /// Where the digits go.
    version_at: usize,
}

impl Draft {
    pub(super) fn encode(mut value: Value) -> ApiResult<Self> {
        json::set(&mut value, "metadata.resourceVersion", "");
        let meta = Meta::deserialize(&value["metadata"]).map_err(status_error::internal)?;
        let mut json = Vec::with_capacity(TYPICAL_BYTES);
        let start = encode_finding(&value, &["metadata", "resourceVersion"], &mut json);
        Ok(Self { meta, json, version_at: start.map_err(status_error::internal)? + 1 })
    }

    pub(super) fn into_object(self, key: Key, version: u64) -> Object {
        let (before, after) = self.json.split_at(self.version_at);
        let json = [before, version.to_string().as_bytes(), after].concat().into();
        Object { key, version, meta: self.meta, json }
    }
}

/// Appends `value` to `json`, and returns where its part at `path` starts. That part must exist.
fn encode_finding(value: &Value, path: &[&str], json: &mut Vec<u8>) -> serde_json::Result<usize> {
    let mut start = json.len();
    let Some((wanted, rest)) = path.split_first() else { return serde_json::to_writer(json, value).map(|()| start) };
    for (index, (name, field)) in json::entries(value).enumerate() {
        json.push(if index == 0 { b'{' } else { b',' });
        serde_json::to_writer(&mut *json, name)?;
        json.push(b':');
        if name == wanted {
            start = encode_finding(field, rest, json)?;
        } else {
            serde_json::to_writer(&mut *json, field)?;
        }
    }
    json.push(b'}');
    Ok(start)
}

impl Object {
    pub(crate) fn encode(key: Key, value: Value, version: u64) -> ApiResult<Self> {
        Ok(Draft::encode(value)?.into_object(key, version))
    }

    pub(super) fn decode(key: Key, json: Vec<u8>, version: u64) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Meta,
        }
        let Head { metadata: meta } = serde_json::from_str(str::from_utf8(&json).map_err(de::Error::custom)?)?;
        Ok(Self { key, version, meta, json: json.into() })
    }

    pub(crate) fn value(&self) -> Value {
        // As text, it is checked once and not string by string.
        let value = str::from_utf8(&self.json).ok().and_then(|text| serde_json::from_str(text).ok());
        value.expect("both constructors start from valid JSON")
    }

    /// Whether its `apiVersion` is that of this version of a named group.
    pub(crate) fn is_of(&self, group: &str, version: &str) -> bool {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Head<'a> {
            api_version: &'a str,
        }
        // The field nearly always comes first, and then nothing need be parsed.
        let first = self.json.strip_prefix(br#"{"apiVersion":""#).and_then(|rest| rest.split(|&b| b == b'"').next());
        let found = first.or_else(|| Some(serde_json::from_slice::<Head>(&self.json).ok()?.api_version.as_bytes()));
        found.and_then(|found| found.strip_prefix(group.as_bytes())?.strip_prefix(b"/")) == Some(version.as_bytes())
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    /// Whether the object is being deleted and this finalizer holds it back.
    pub(crate) fn awaits(&self, finalizer: &str) -> bool {
        self.is_deleting() && self.meta.finalizers.iter().any(|name| name == finalizer)
    }
}

/// One committed write.
#[derive(Debug)]
pub(crate) struct Change {
    /// The object afterwards, or its last state if it was removed. It has the change's version.
    pub(crate) object: Arc<Object>,
    pub(crate) previous: Option<Arc<Object>>,
    pub(crate) removed: bool,
}

impl Change {
    pub(crate) fn current(&self) -> Option<&Arc<Object>> {
        (!self.removed).then_some(&self.object)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::arbitrary;

    proptest! {
        #[test]
        fn an_object_is_encoded_as_serde_would_with_only_its_own_version_set(part in arbitrary::json("[a\"é]"), version: u64) {
            let decoy = json!({"metadata": {"resourceVersion": ""}, "\"": part});
            let mut value = json!({"data": decoy, "metadata": {"annotations": decoy["metadata"], "z": part}, "z": decoy});

            let object = Object::encode(Key::new("things", "", "a"), value.clone(), version).unwrap();

            value["metadata"]["resourceVersion"] = version.to_string().into();
            prop_assert_eq!(object.json, value.to_string());
        }
    }
}
