//! The description of one resource, in one version.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::{Column, Strategy, Versions};
use crate::{fieldmanager::Layout, hooks::Action, schema::Schema, store::Key};

pub(crate) struct Resource {
    pub(crate) id: Arc<str>,
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) served: bool,
    /// The warning that every request for this version gets.
    pub(crate) deprecation: Option<String>,
    /// `None` if this version is the only one.
    pub(crate) versions: Option<Arc<Versions>>,
    pub(crate) kind: String,
    pub(crate) list_kind: String,
    pub(crate) plural: String,
    pub(crate) singular: String,
    pub(crate) short_names: Vec<String>,
    pub(crate) categories: Vec<String>,
    pub(crate) namespaced: bool,
    /// Whether `status` is written through `/status`, and only so.
    pub(crate) has_status: bool,
    pub(crate) scale: Option<ScalePaths>,
    /// The dotted paths that field selectors may name.
    pub(crate) selectable: Vec<String>,
    /// The table's columns after the name.
    pub(crate) columns: Vec<Column>,
    pub(crate) resource_type: ResourceType,
    /// Worked out when an object is first applied, so that a start does not pay for it.
    pub(crate) layout: OnceLock<Layout>,
}

pub(crate) enum ResourceType {
    BuiltIn(Strategy),
    Custom {
        schema: Arc<Schema>,
        published: Value,
    },
    /// Answers a create, and stores nothing.
    Action {
        handler: Action,
        published: Value,
    },
}

/// Dotted paths into the object.
pub(crate) struct ScalePaths {
    pub(crate) spec_replicas: String,
    pub(crate) status_replicas: String,
    pub(crate) selector: Option<String>,
}

impl Resource {
    pub(crate) fn api_version(&self) -> String {
        let Self { group, version, .. } = self;
        if group.is_empty() { version.clone() } else { format!("{group}/{version}") }
    }

    /// `api/v1` or `apis/GROUP/VERSION`.
    pub(crate) fn root(&self) -> String {
        format!("{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version())
    }

    pub(crate) fn key(&self, namespace: &str, name: &str) -> Key {
        Key::new(self.id.clone(), namespace, name)
    }

    pub(crate) fn is(&self, id: &str) -> bool {
        *self.id == *id
    }

    pub(crate) fn is_action(&self) -> bool {
        matches!(self.resource_type, ResourceType::Action { .. })
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::new(self.strategy().publish, self.published_schema()))
    }

    /// The schema in its CRD. A built-in kind has a Rust type instead.
    pub(crate) fn published_schema(&self) -> Option<&Value> {
        match &self.resource_type {
            ResourceType::BuiltIn(_) => None,
            ResourceType::Custom { published, .. } | ResourceType::Action { published, .. } => Some(published),
        }
    }

    pub(crate) fn strategy(&self) -> &Strategy {
        match &self.resource_type {
            ResourceType::BuiltIn(strategy) => strategy,
            ResourceType::Custom { .. } | ResourceType::Action { .. } => &Strategy::CUSTOM,
        }
    }
}
