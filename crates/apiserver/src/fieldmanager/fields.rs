//! Sets of fields, and their FieldsV1 form.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::path_element::PathElement;

/// A tree of paths. A field and the fields inside it are members independently.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FieldSet {
    /// Whether the path that leads here is a member.
    pub(super) includes_self: bool,
    /// None of them is empty.
    children: BTreeMap<PathElement, FieldSet>,
}

static EMPTY: FieldSet = FieldSet { includes_self: false, children: BTreeMap::new() };

impl FieldSet {
    /// The one field at the end of these names.
    pub(crate) fn only(path: &[&str]) -> Self {
        let mut set = Self { includes_self: path.is_empty(), ..Self::default() };
        if let [first, rest @ ..] = path {
            set.add(PathElement::field(first), Self::only(rest));
        }
        set
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.includes_self && self.children.is_empty()
    }

    pub(super) fn child(&self, element: &PathElement) -> &Self {
        self.children.get(element).unwrap_or(&EMPTY)
    }

    pub(super) fn add(&mut self, element: PathElement, child: Self) {
        if !child.is_empty() {
            self.children.entry(element).or_default().extend(&child);
        }
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.includes_self |= other.includes_self;
        for (element, child) in &other.children {
            self.children.entry(element.clone()).or_default().extend(child);
        }
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        self.filter(other, true)
    }

    pub(crate) fn difference(&self, other: &Self) -> Self {
        self.filter(other, false)
    }

    /// The members whose presence in `other` is as `wanted`.
    fn filter(&self, other: &Self, wanted: bool) -> Self {
        let children =
            self.children.iter().map(|(element, child)| (element.clone(), child.filter(other.child(element), wanted)));
        Self {
            includes_self: self.includes_self && other.includes_self == wanted,
            children: children.filter(|(_, child)| !child.is_empty()).collect(),
        }
    }

    /// Such as `.spec.ports[name="game"].port`. A level's members come before what lies below them.
    pub(super) fn paths(&self) -> Box<dyn Iterator<Item = String> + '_> {
        let members =
            self.children.iter().filter(|(_, child)| child.includes_self).map(|(element, _)| element.to_string());
        let below =
            self.children.iter().flat_map(|(element, child)| child.paths().map(move |rest| format!("{element}{rest}")));
        Box::new(members.chain(below))
    }

    /// A member is `{}`, or has the entry `"."` if there is more inside it.
    pub(super) fn encode(&self) -> Value {
        let own = (self.includes_self && !self.children.is_empty()).then(|| (".", json!({})));
        own.into_iter().chain(self.children.iter().map(|(element, child)| (element.as_str(), child.encode()))).collect()
    }

    pub(super) fn decode(fields_v1: &Value) -> Option<Self> {
        let mut set = Self::default();
        for (element, inner) in fields_v1.as_object()?.iter().filter(|(element, _)| *element != ".") {
            let includes_self = inner.as_object()?.is_empty() || inner.get(".").is_some();
            set.add(PathElement::parse(element)?, Self { includes_self, ..Self::decode(inner)? });
        }
        Some(set)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_in_any_order_and_spacing() {
        let set = FieldSet::decode(&json!({"f:a": {r#"k:{"y": 1, "x": "s"}"#: {".": {}, "v: 2": {}}}})).unwrap();
        assert_eq!(set.encode(), json!({"f:a": {r#"k:{"x":"s","y":1}"#: {".": {}, "v:2": {}}}}));
        assert_eq!(set.paths().collect::<Vec<_>>(), [r#".a[x="s",y=1]"#, r#".a[x="s",y=1][=2]"#]);
    }

    #[test]
    fn malformed_sets_are_not_read() {
        for malformed in [json!([]), json!({"a": {}}), json!({"f:a": 1}), json!({"k:1": {}}), json!({"v:": {}})] {
            assert_eq!(FieldSet::decode(&malformed), None, "{malformed}");
        }
    }
}
