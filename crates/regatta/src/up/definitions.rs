//! Keeps Regatta's own kinds in the versions that it stores them in.
//!
//! Each start puts their definitions back. That would be refused once another version had been stored, and the data
//! folder would no longer open.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{ResourceExt, core::Status};
use regatta_manifest::items;
use serde_json::Value;

/// The storage version of each, by its name.
pub(super) struct OwnDefinitions(BTreeMap<String, String>);

impl OwnDefinitions {
    pub(super) fn of(definitions: &[CustomResourceDefinition]) -> Self {
        let stored = |definition: &CustomResourceDefinition| {
            Some((definition.name_any(), definition.spec.versions.iter().find(|version| version.storage)?.name.clone()))
        };
        Self(definitions.iter().filter_map(stored).collect())
    }

    pub(super) fn check(&self, written: &Value) -> Result<(), Box<Status>> {
        let name = written["metadata"]["name"].as_str().unwrap_or_default();
        let mut stored = items(&written["spec"]["versions"]).filter(|version| version["storage"] == true);
        match self.0.get(name) {
            Some(own) if stored.any(|version| version["name"] != *own) => {
                let message = format!("{name} is one of Regatta's own definitions, and must be stored as {own}");
                Err(Status::failure(&message, "Forbidden").with_code(403).boxed())
            }
            _ => Ok(()),
        }
    }
}
