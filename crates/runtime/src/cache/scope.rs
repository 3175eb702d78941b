use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
    runtime::watcher,
};

use crate::{Key, Object};

/// Which of a kind's objects a cache holds. The API server does the filtering.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    only: Option<Key>,
    labels: Selector,
}

impl Scope {
    /// Every object, in every namespace.
    pub fn all() -> Self {
        Self::default()
    }

    /// One object. A role that names it, with `list` and `watch`, is enough.
    pub fn object(key: Key) -> Self {
        Self { only: Some(key), ..Self::default() }
    }

    /// Only the objects whose labels match.
    pub fn labels(mut self, selector: impl Into<Selector>) -> Self {
        self.labels.extend(selector.into());
        self
    }

    pub(crate) fn covers(&self, object: &impl Object) -> bool {
        self.only.as_ref().is_none_or(|key| *key == Key::of(object)) && self.labels.matches(object.labels())
    }

    pub(super) fn namespace(&self) -> Option<&str> {
        self.only.as_ref()?.namespace()
    }

    pub(super) fn selectors(&self) -> watcher::Config {
        watcher::Config {
            label_selector: (!self.labels.selects_all()).then(|| self.labels.to_string()),
            field_selector: self.only.as_ref().map(|key| format!("metadata.name={}", key.name())),
            ..Default::default()
        }
    }
}
