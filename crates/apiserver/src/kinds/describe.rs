//! What the descriptions of all built-in kinds start from.

use std::sync::OnceLock;

use crate::{
    catalog::{Column, Resource, ResourceType, Strategy},
    resource_ids::resource_id,
};

/// A namespaced resource with the names of `K`.
pub(super) fn describe<K: k8s_openapi::ListableResource>(strategy: Strategy) -> Resource {
    Resource {
        id: resource_id(K::GROUP, K::URL_PATH_SEGMENT),
        group: K::GROUP.into(),
        version: K::VERSION.into(),
        served: true,
        deprecation: None,
        versions: None,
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

pub(super) fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}
