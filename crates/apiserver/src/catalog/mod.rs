//! The resources that are served: built-in kinds, actions, and one for each stored definition.

mod column;
mod errors;
mod resource;
mod strategy;
mod versions;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use crate::store::Object;

pub(crate) use self::{
    column::Column,
    resource::{Resource, ResourceType, ScalePaths},
    strategy::Strategy,
    versions::{Version, Versions},
};

pub(crate) struct Catalog {
    entries: BTreeMap<Arc<str>, Entry>,
    /// The version of the stored definitions that it reflects, if any.
    pub(crate) crds_version: Option<u64>,
}

#[derive(Clone)]
struct Entry {
    /// In its storage version, which need not be served.
    resource: Arc<Resource>,
    other_versions: Vec<Arc<Resource>>,
    /// The version of the stored definition that it was compiled from, if any.
    source: Option<u64>,
}

impl Entry {
    fn new((resource, others): (Resource, Vec<Resource>), source: Option<u64>) -> Self {
        Self { resource: resource.into(), other_versions: others.into_iter().map(Arc::new).collect(), source }
    }

    fn served(&self) -> impl Iterator<Item = &Arc<Resource>> {
        [&self.resource].into_iter().chain(&self.other_versions).filter(|resource| resource.served)
    }
}

impl Catalog {
    pub(crate) fn new(fixed: impl IntoIterator<Item = Resource>) -> Self {
        let entry = |resource: Resource| (resource.id.clone(), Entry::new((resource, Vec::new()), None));
        Self { entries: fixed.into_iter().map(entry).collect(), crds_version: None }
    }

    /// Takes over what `other` has compiled and worked out since, from a store with the same contents.
    pub(crate) fn with_compiled(mut self, other: &Self) -> Self {
        self.entries.extend(other.entries.clone());
        self
    }

    /// This catalog with exactly these definitions. Only those that changed are compiled.
    pub(crate) fn with_crds(
        &self,
        crds: &[Arc<Object>],
        version: u64,
        compile: impl Fn(&Value) -> (Resource, Vec<Resource>),
    ) -> Self {
        let mut entries = self.entries.clone();
        entries.retain(|_, entry| entry.source.is_none());
        for stored in crds {
            let source = Some(stored.version);
            let id = stored.key.name.as_str();
            entries.entry(id.into()).or_insert_with(|| match self.entries.get(id) {
                Some(entry) if entry.source == source => entry.clone(),
                _ => Entry::new(compile(&stored.value()), source),
            });
        }
        Self { entries, crds_version: Some(version) }
    }

    /// The resource in its storage version.
    pub(crate) fn get(&self, id: &str) -> Option<&Arc<Resource>> {
        self.entries.get(id).map(|entry| &entry.resource)
    }

    pub(crate) fn served(&self, id: &str, version: &str) -> Option<&Arc<Resource>> {
        self.entries.get(id)?.served().find(|resource| resource.version == version)
    }

    /// Each resource once for every version that is served.
    pub(crate) fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.entries.values().flat_map(Entry::served).map(|resource| &**resource)
    }

    /// Each resource once, served or not.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = &Resource> {
        self.entries.values().map(|entry| &*entry.resource)
    }

    pub(crate) fn stores_kind(&self, api_version: &str, kind: &str) -> bool {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        self.kinds().any(|r| r.group == group && r.kind == kind && !r.is_action())
    }
}
