//! One step of the path to a field.

use std::{collections::BTreeMap, fmt};

use serde_json::{Value, json};

/// Held as FieldsV1 spells it: `f:NAME`, `k:{"KEY":VALUE}` or `v:VALUE`. The JSON is compact and its
/// keys are sorted, so equal steps are equal strings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PathElement(String);

impl PathElement {
    /// To a field of an object.
    pub(super) fn field(name: &str) -> Self {
        Self(format!("f:{name}"))
    }

    /// To the item of a list that has these keys.
    pub(super) fn keys(keys: &BTreeMap<&str, &Value>) -> Self {
        Self(format!("k:{}", json!(keys)))
    }

    /// To an item of a set.
    pub(super) fn value(item: &Value) -> Self {
        let mut item = item.clone();
        item.sort_all_objects();
        Self(format!("v:{item}"))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        match text.split_once(':')? {
            ("f", name) => Some(Self::field(name)),
            ("v", item) => Some(Self::value(&serde_json::from_str(item).ok()?)),
            ("k", keys) => {
                let keys: BTreeMap<String, Value> = serde_json::from_str(keys).ok()?;
                Some(Self::keys(&keys.iter().map(|(name, value)| (name.as_str(), value)).collect()))
            }
            _ => None,
        }
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// `None` for a step into a list.
    pub(super) fn field_name(&self) -> Option<&str> {
        self.0.strip_prefix("f:")
    }
}

/// As a conflict names it: `.name`, `[key="value"]` or `[="value"]`.
impl fmt::Display for PathElement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.split_at(2) {
            ("f:", name) => write!(f, ".{name}"),
            ("v:", item) => write!(f, "[={item}]"),
            (_, keys) => {
                let keys: BTreeMap<String, Value> = serde_json::from_str(keys).unwrap_or_default();
                let keys: Vec<_> = keys.iter().map(|(name, value)| format!("{name}={value}")).collect();
                write!(f, "[{}]", keys.join(","))
            }
        }
    }
}
