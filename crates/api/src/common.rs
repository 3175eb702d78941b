//! Types that several kinds share.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::field::Errors;

/// Packed (the default) gathers servers on few nodes; Distributed spreads them over all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Scheduling {
    /// Fill as few nodes as possible, so that the others can be given back.
    #[default]
    Packed,
    /// Spread the load over all nodes.
    Distributed,
}

/// Labels and annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Metadata {
    /// Labels, by key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations, by key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Metadata {
    pub(crate) fn check(&self, path: &str, errors: &mut Errors) {
        errors.check_metadata(path, Some(&self.labels), Some(&self.annotations));
    }
}

/// Orders servers by the free capacity of a counter or a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Priority {
    /// Whether `key` names a counter or a list.
    #[serde(rename = "type")]
    pub kind: PriorityType,
    /// The counter's or list's name.
    pub key: String,
    /// Ascending puts the least free capacity first.
    #[serde(default)]
    pub order: PriorityOrder,
}

/// What a priority compares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum PriorityType {
    /// A counter.
    #[default]
    Counter,
    /// A list.
    List,
}

/// The direction of a priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PriorityOrder {
    /// Least free capacity first.
    #[default]
    Ascending,
    /// Most free capacity first.
    Descending,
}

/// A number, or a percentage such as `25%`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "must be a whole number or a percentage")]
pub enum Amount {
    /// An absolute number.
    Number(i32),
    /// A percentage as it was written. Any string is one, with or without `%`.
    Percent(String),
}

impl Amount {
    /// The percentage, if this is one from 1 to 99.
    pub fn percent(&self) -> Option<u8> {
        let Self::Percent(text) = self else { return None };
        let digits = text.strip_suffix('%').unwrap_or(text);
        digits.parse().ok().filter(|percent| (1..=99).contains(percent))
    }
}

impl Default for Amount {
    fn default() -> Self {
        Self::Number(0)
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}
