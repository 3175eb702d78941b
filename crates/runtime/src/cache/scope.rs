use std::{any::TypeId, collections::BTreeSet};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};
use serde_json::{Value, json};

use crate::{Key, Object};

const PAGE_SIZE: u32 = 500;

/// Which of a kind's objects a cache holds, or a list gives. The API server does the filtering.
///
/// ```
/// use kube::core::Expression;
/// use regatta_runtime::Scope;
///
/// let running_games = Scope::all()
///     .namespaces(["eu", "us"])
///     .labels(Expression::Equal("app".into(), "game".into()))
///     .field("status.phase", "Running");
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    namespaces: Option<BTreeSet<String>>,
    labels: Selector,
    fields: BTreeSet<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Field {
    path: String,
    is_equal: bool,
    value: String,
}

impl Scope {
    /// Every object, in the [manager's namespaces](crate::Manager::namespaces): by default, all.
    pub fn all() -> Self {
        Self::default()
    }

    /// One object. A role that names it, with `list` and `watch`, is enough.
    pub fn object(key: Key) -> Self {
        let namespaces = key.namespace().map(|namespace| [namespace.into()].into());
        Self { namespaces, ..Self::default() }.field("metadata.name", key.name())
    }

    /// Only these namespaces, each with a watch of its own, so that a Role in each is enough.
    ///
    /// It replaces the manager's. A kind that has no namespaces ignores it.
    pub fn namespaces(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.namespaces = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Only the objects whose labels match.
    pub fn labels(mut self, selector: impl Into<Selector>) -> Self {
        self.labels.extend(selector.into());
        self
    }

    /// Only the objects whose field has this value. Each kind allows just a few fields here.
    pub fn field(mut self, path: &str, value: &str) -> Self {
        self.fields.insert(Field { path: path.into(), is_equal: true, value: value.into() });
        self
    }

    /// Only the objects whose field has another value.
    pub fn field_not(mut self, path: &str, value: &str) -> Self {
        self.fields.insert(Field { path: path.into(), is_equal: false, value: value.into() });
        self
    }

    /// The scope as it applies to `K`, under a manager whose own scope is `outer`.
    pub(crate) fn resolved<K: Object>(mut self, outer: &Self) -> Self {
        self.namespaces = self.namespaces.or(outer.namespaces.clone()).filter(|_| is_namespaced::<K>());
        self
    }

    /// One entry for each request that the scope needs. `None` is all namespaces.
    pub(crate) fn parts(&self) -> Vec<Option<String>> {
        self.namespaces.as_ref().map_or(vec![None], |names| names.iter().cloned().map(Some).collect())
    }

    /// Whether the labels and fields fit. It is false where that cannot be told.
    pub(crate) fn selects(&self, object: &impl Object) -> bool {
        let fields_fit = || {
            let object = json!(object);
            self.fields.iter().all(|field| field.holds_for(&object))
        };
        self.labels.matches(object.labels()) && (self.fields.is_empty() || fields_fit())
    }

    pub(crate) fn first_page(&self) -> ListParams {
        let fields: Vec<_> = self.fields.iter().map(Field::text).collect();
        ListParams {
            label_selector: (!self.labels.selects_all()).then(|| self.labels.to_string()),
            field_selector: (!fields.is_empty()).then(|| fields.join(",")),
            limit: Some(PAGE_SIZE),
            ..Default::default()
        }
    }
}

pub(crate) fn is_namespaced<K: Object>() -> bool {
    TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>()
}

impl Field {
    fn text(&self) -> String {
        let value = self.value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        format!("{}{}{value}", self.path, if self.is_equal { "=" } else { "!=" })
    }

    fn holds_for(&self, object: &Value) -> bool {
        match self.path.split('.').fold(object, |value, name| &value[name]) {
            Value::String(text) => (*text == self.value) == self.is_equal,
            // What an absent field reads as depends on its type.
            Value::Null => false,
            other => self.value.parse().is_ok_and(|value: Value| value == *other) == self.is_equal,
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Node, Pod};

    use super::*;

    #[test]
    fn a_value_cannot_end_its_term() {
        let scope = Scope::all().field("a.b", r"x,y=\").field_not("c", "");
        assert_eq!(scope.first_page().field_selector.unwrap(), r"a.b=x\,y\=\\,c!=");
    }

    #[test]
    fn fields_are_compared_as_the_server_would_and_an_absent_one_is_in_doubt() {
        let pod: Pod =
            serde_json::from_value(json!({"spec": {"containers": [], "nodeName": "n", "hostNetwork": true}})).unwrap();
        let scopes = [
            Scope::all().field("spec.nodeName", "n").field("spec.hostNetwork", "true"),
            Scope::all().field_not("spec.nodeName", "n"),
            Scope::all().field_not("status.phase", "Failed"),
        ];
        assert_eq!(scopes.map(|scope| scope.selects(&pod)), [true, false, false]);
    }

    #[test]
    fn the_managers_namespaces_hold_unless_the_scope_has_its_own_or_the_kind_has_none() {
        let outer = Scope::all().namespaces(["a"]);
        assert_eq!(Scope::all().resolved::<Pod>(&outer).parts(), [Some("a".into())]);
        assert_eq!(Scope::all().namespaces(["b"]).resolved::<Pod>(&outer).parts(), [Some("b".into())]);
        assert_eq!(Scope::all().namespaces(["b"]).resolved::<Node>(&outer).parts(), [None]);
    }
}
