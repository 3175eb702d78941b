//! The resources that are served: built-in kinds, actions, and one for each stored definition.

mod column;
mod errors;
mod resource;
mod strategy;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use crate::store::Object;

pub(crate) use self::{
    column::Column,
    resource::{Resource, ResourceType, ScalePaths},
    strategy::Strategy,
};

pub(crate) struct Catalog {
    entries: BTreeMap<Arc<str>, Entry>,
    /// The version of the stored definitions that it reflects, if any.
    pub(crate) crds_version: Option<u64>,
}

#[derive(Clone)]
struct Entry {
    resource: Arc<Resource>,
    /// The version of the stored definition that it was compiled from, if any.
    source: Option<u64>,
}

impl Catalog {
    pub(crate) fn new(fixed: impl IntoIterator<Item = Resource>) -> Self {
        let entry = |resource: Resource| (resource.id.clone(), Entry { resource: resource.into(), source: None });
        Self { entries: fixed.into_iter().map(entry).collect(), crds_version: None }
    }

    /// Takes over the definitions that `other` has compiled, from a store with the same contents.
    pub(crate) fn with_compiled(mut self, other: &Self) -> Self {
        self.entries.extend(other.entries.clone().into_iter().filter(|(_, entry)| entry.source.is_some()));
        self
    }

    /// This catalog with exactly these definitions. Only those that changed are compiled.
    pub(crate) fn with_crds(&self, crds: &[Arc<Object>], version: u64, compile: impl Fn(&Value) -> Resource) -> Self {
        let mut entries = self.entries.clone();
        entries.retain(|_, entry| entry.source.is_none());
        for stored in crds {
            let source = Some(stored.version);
            let id = stored.key.name.as_str();
            entries.entry(id.into()).or_insert_with(|| match self.entries.get(id) {
                Some(entry) if entry.source == source => entry.clone(),
                _ => Entry { resource: compile(&stored.value()).into(), source },
            });
        }
        Self { entries, crds_version: Some(version) }
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Arc<Resource>> {
        self.entries.get(id).map(|entry| &entry.resource)
    }

    pub(crate) fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.entries.values().map(|entry| &*entry.resource)
    }

    pub(crate) fn stores_kind(&self, api_version: &str, kind: &str) -> bool {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        self.resources().any(|r| r.group == group && r.kind == kind && !r.is_action())
    }
}
