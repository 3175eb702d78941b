//! What the versions of one custom resource share.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use super::Strategy;
use crate::{conversion::Endpoint, fieldmanager::Layout, schema::Schema};

pub(crate) struct Versions {
    /// The `apiVersion` in which objects are written. Older ones stay as they were written.
    pub(crate) storage: String,
    /// By `apiVersion`, served or not.
    pub(crate) all: BTreeMap<String, Version>,
    /// Without one, only an object's `apiVersion` changes.
    pub(crate) webhook: Option<Endpoint>,
}

pub(crate) struct Version {
    pub(crate) schema: Arc<Schema>,
    published: Value,
    layout: OnceLock<Layout>,
}

impl Version {
    pub(crate) fn new(schema: Arc<Schema>, published: Value) -> Self {
        Self { schema, published, layout: OnceLock::new() }
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::new(Strategy::CUSTOM.publish, Some(&self.published)))
    }
}
