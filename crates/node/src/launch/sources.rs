//! The ConfigMaps and Secrets that a Pod's variables and volumes come from.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::api::core::v1::{EnvFromSource, EnvVarSource};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    /// Its `data`, which is all that variables see.
    ConfigMap(String),
    /// Its `data` and its `binaryData`.
    ConfigMapFiles(String),
    Secret(String),
}

/// The content of those that exist.
pub(crate) type Sources = BTreeMap<Source, Data>;
pub(super) type Data = BTreeMap<String, Vec<u8>>;

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ConfigMap(name) | Self::ConfigMapFiles(name) => write!(f, "ConfigMap {name:?}"),
            Self::Secret(name) => write!(f, "Secret {name:?}"),
        }
    }
}

/// One use of a source.
pub(super) struct Reference {
    pub(super) source: Source,
    is_optional: bool,
}

impl Reference {
    pub(super) fn new(kind: fn(String) -> Source, name: &str, optional: Option<bool>) -> Self {
        Self { source: kind(name.into()), is_optional: optional == Some(true) }
    }

    pub(super) fn of_env_from(from: &EnvFromSource) -> Option<Self> {
        let map = from.config_map_ref.as_ref().map(|map| Self::new(Source::ConfigMap, &map.name, map.optional));
        map.or(from.secret_ref.as_ref().map(|secret| Self::new(Source::Secret, &secret.name, secret.optional)))
    }

    /// With the key that the variable takes.
    pub(super) fn of_variable(from: &EnvVarSource) -> Option<(Self, &str)> {
        let map = from
            .config_map_key_ref
            .as_ref()
            .map(|map| (Self::new(Source::ConfigMap, &map.name, map.optional), &*map.key));
        map.or(from
            .secret_key_ref
            .as_ref()
            .map(|secret| (Self::new(Source::Secret, &secret.name, secret.optional), &*secret.key)))
    }

    /// `None` if it is optional and missing.
    pub(super) fn data<'a>(&self, sources: &'a Sources) -> Result<Option<&'a Data>, String> {
        match sources.get(&self.source) {
            None if !self.is_optional => Err(format!("{} does not exist", self.source)),
            data => Ok(data),
        }
    }

    pub(super) fn value<'a>(&self, sources: &'a Sources, key: &str) -> Result<Option<&'a [u8]>, String> {
        match self.data(sources)?.and_then(|data| data.get(key)) {
            None if !self.is_optional => Err(format!("{} has no key {key:?}", self.source)),
            value => Ok(value.map(Vec::as_slice)),
        }
    }
}
