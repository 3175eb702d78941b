//! The built-in kinds, and the rules in which they differ.

pub(crate) mod crd;
mod data;
mod event;
pub(crate) mod inert;
pub(crate) mod namespace;
mod node;
pub(crate) mod pod;
pub(crate) mod typed;

use std::sync::OnceLock;

use k8s_openapi::api::{apps::v1::ControllerRevision, coordination::v1::Lease};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    catalog::{Column, Resource, ResourceType, resource_id},
    field_error::{self, FieldError},
    names,
};

pub(crate) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub(crate) const EVENTS: &str = "events";
pub(crate) const NAMESPACES: &str = "namespaces";
pub(crate) const NODES: &str = "nodes";
pub(crate) const PODS: &str = "pods";

/// Where a function takes a second object, it is the stored one, or `None` on create.
pub(crate) struct Strategy {
    /// Brings what has a Rust type into that type's form. Returns the unknown fields.
    pub(crate) decode: fn(&mut Value) -> Result<Vec<String>, String>,
    /// Adds the Rust type's schema to an OpenAPI document, and returns its name there.
    pub(crate) publish: fn(&mut SchemaGenerator) -> String,
    pub(crate) check_name: names::Check,
    pub(crate) set_defaults: fn(&mut Value),
    /// Sets the fields that the server owns, after the mutating hooks.
    pub(crate) prepare: fn(&mut Value, Option<&Value>),
    pub(crate) validate: fn(&Value, Option<&Value>) -> Vec<FieldError>,
    pub(crate) has_generation: bool,
    /// Whether a create may set the status of a kind that has `/status`.
    pub(crate) keeps_initial_status: bool,
    /// Whether a PUT must carry a `resourceVersion`.
    pub(crate) requires_version: bool,
    /// Whether the merge keys of the kind's lists are known.
    pub(crate) takes_strategic_patches: bool,
}

impl Strategy {
    /// A custom resource has a Rust type only for its metadata.
    pub(crate) const CUSTOM: Self = Self {
        decode: typed::decode_metadata,
        publish: typed::publish::<kube::core::ObjectMeta>,
        check_name: names::dns_subdomain,
        set_defaults: |_| {},
        prepare: |_, _| {},
        validate: |_, _| Vec::new(),
        has_generation: true,
        keeps_initial_status: false,
        requires_version: true,
        takes_strategic_patches: false,
    };

    fn of<K: Serialize + DeserializeOwned + JsonSchema>() -> Self {
        Self {
            decode: typed::decode::<K>,
            publish: typed::publish::<K>,
            has_generation: false,
            requires_version: false,
            takes_strategic_patches: true,
            ..Self::CUSTOM
        }
    }
}

pub(crate) fn built_in() -> [Resource; 9] {
    [
        controller_revisions(),
        data::config_maps(),
        data::secrets(),
        crd::resource(),
        event::resource(),
        leases(),
        namespace::resource(),
        node::resource(),
        pod::resource(),
    ]
}

fn controller_revisions() -> Resource {
    let validate = |object: &Value, old: Option<&Value>| {
        let is_edited = old.is_some_and(|old| old["data"] != object["data"]);
        is_edited.then(|| field_error::immutable("data", &Value::Null)).into_iter().collect()
    };
    let revision = Column::computed("Revision", "integer", |object| object["revision"].clone());
    Resource {
        columns: vec![revision, Column::age()],
        ..describe::<ControllerRevision>(Strategy { validate, ..Strategy::of::<ControllerRevision>() })
    }
}

fn leases() -> Resource {
    Resource {
        columns: vec![Column::text("Holder", "spec.holderIdentity"), Column::age()],
        ..describe::<Lease>(Strategy { requires_version: true, ..Strategy::of::<Lease>() })
    }
}

/// A namespaced resource with the names of `K`.
fn describe<K: k8s_openapi::ListableResource>(strategy: Strategy) -> Resource {
    Resource {
        id: resource_id(K::GROUP, K::URL_PATH_SEGMENT),
        group: K::GROUP.into(),
        version: K::VERSION.into(),
        kind: K::KIND.into(),
        list_kind: K::LIST_KIND.into(),
        plural: K::URL_PATH_SEGMENT.into(),
        singular: K::KIND.to_lowercase(),
        short_names: Vec::new(),
        categories: Vec::new(),
        namespaced: true,
        has_status: false,
        scale: None,
        selectable: Vec::new(),
        columns: vec![Column::age()],
        resource_type: ResourceType::BuiltIn(strategy),
        layout: OnceLock::new(),
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}
