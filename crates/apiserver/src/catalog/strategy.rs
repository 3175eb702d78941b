//! The rules in which kinds differ.

use regatta_conventions::names;
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{field_error::FieldError, typed};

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
        check_name: names::check_dns_subdomain,
        set_defaults: |_| {},
        prepare: |_, _| {},
        validate: |_, _| Vec::new(),
        has_generation: true,
        keeps_initial_status: false,
        requires_version: true,
        takes_strategic_patches: false,
    };

    /// The defaults of a built-in kind.
    pub(crate) fn of<K: Serialize + DeserializeOwned + JsonSchema>() -> Self {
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
