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

impl Object {
    pub(crate) fn encode(key: Key, mut value: Value, version: u64) -> ApiResult<Self> {
        json::set(&mut value, "metadata.resourceVersion", version.to_string());
        let meta = Meta::deserialize(&value["metadata"]).map_err(status_error::internal)?;
        let mut json = Vec::with_capacity(TYPICAL_BYTES);
        serde_json::to_writer(&mut json, &value).map_err(status_error::internal)?;
        Ok(Self { key, version, meta, json: Bytes::copy_from_slice(&json) })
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
