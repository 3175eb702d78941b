//! How a value divides into parts that can have different owners.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{FieldSet, path_element::PathElement};

#[derive(Debug)]
pub(crate) enum Layout {
    /// Owned and replaced as a whole.
    Atomic,
    /// There is no schema: objects divide by field, and lists are atomic.
    Free,
    Object {
        declared: BTreeMap<String, Layout>,
        others: Box<Layout>,
    },
    /// A list whose items are told apart by their values.
    Set,
    /// A list whose items are told apart by some of their fields.
    Keyed {
        /// Each with its default, or null.
        keys: BTreeMap<String, Value>,
        item: Box<Layout>,
    },
}

/// A field of an object, or an item of a list.
pub(super) struct Part<'a> {
    pub(super) element: PathElement,
    pub(super) value: &'a Value,
    pub(super) layout: &'a Layout,
    /// A field that the schema names is only a place for its contents. An entry of a map or an item
    /// of a list is there because someone put it there, so it has owners of its own.
    pub(super) is_declared: bool,
}

impl Layout {
    /// `None` if the value does not divide. One of the wrong type does not; validation refuses it.
    pub(super) fn split<'a>(&'a self, value: &'a Value) -> Option<Vec<Part<'a>>> {
        let entry = |element, value, layout| Part { element, value, layout, is_declared: false };
        Some(match (self, value) {
            (Self::Free, Value::Object(fields)) => {
                fields.iter().map(|(name, value)| entry(PathElement::field(name), value, self)).collect()
            }
            (Self::Object { declared, others }, Value::Object(fields)) => {
                let field = |(name, value): (&String, _)| match declared.get(name) {
                    Some(layout) => Part { element: PathElement::field(name), value, layout, is_declared: true },
                    None => entry(PathElement::field(name), value, others),
                };
                fields.iter().map(field).collect()
            }
            (Self::Set, Value::Array(items)) => {
                items.iter().map(|value| entry(PathElement::value(value), value, &Self::Atomic)).collect()
            }
            (Self::Keyed { keys, item }, Value::Array(items)) => {
                items.iter().map(|value| entry(identify(value, keys), value, item)).collect()
            }
            _ => return None,
        })
    }

    /// The fields that a manager owns by applying `configuration`. An error starts with the path of
    /// a list whose items cannot be told apart.
    pub(super) fn fields_of(&self, configuration: &Value) -> Result<FieldSet, String> {
        let mut fields = FieldSet::default();
        let Some(parts) = self.split(configuration) else { return Ok(FieldSet::only(&[])) };
        let mut seen = BTreeSet::new();
        let no_keys = PathElement::keys(&BTreeMap::new());
        for Part { element, value, layout, is_declared } in parts {
            if element == no_keys {
                return Err(": an item has none of the list's key fields".into());
            }
            if !seen.insert(element.clone()) {
                return Err(format!(": duplicate entries for key {element}"));
            }
            let mut inner = layout.fields_of(value).map_err(|why| format!("{element}{why}"))?;
            inner.includes_self |= !is_declared || value.as_object().is_some_and(|fields| fields.is_empty());
            fields.add(element, inner);
        }
        Ok(fields)
    }
}

/// Puts together an object or a list, whichever `original` is.
pub(super) fn join(original: &Value, parts: impl IntoIterator<Item = (PathElement, Value)>) -> Value {
    let parts = parts.into_iter();
    match original {
        Value::Array(_) => parts.map(|(_, item)| item).collect(),
        _ => parts.filter_map(|(element, value)| Some((element.field_name()?.to_owned(), value))).collect(),
    }
}

fn identify(item: &Value, keys: &BTreeMap<String, Value>) -> PathElement {
    let present = keys.iter().filter_map(|(name, default)| {
        let value = [&item[name], default].into_iter().find(|value| !value.is_null())?;
        Some((name.as_str(), value))
    });
    PathElement::keys(&present.collect())
}
