//! A set of objects by namespace and name. Each object has those already, so an entry is one pointer, and no key is copied.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::Arc,
};

use regatta_determinism::HashSet;

use crate::{Key, Object};

pub(super) type Objects<K> = HashSet<Entry<K>>;

pub(super) struct Entry<K>(pub(super) Arc<K>);

/// Lets a [`Key`] find an [`Entry`].
pub(super) trait Named {
    fn names(&self) -> (Option<&str>, &str);
}

impl Named for Key {
    fn names(&self) -> (Option<&str>, &str) {
        (self.namespace(), self.name())
    }
}

impl<K: Object> Named for Entry<K> {
    fn names(&self) -> (Option<&str>, &str) {
        let meta = self.0.meta();
        (meta.namespace.as_deref(), meta.name.as_deref().unwrap_or_default())
    }
}

impl<'a, K: Object> Borrow<dyn Named + 'a> for Entry<K> {
    fn borrow(&self) -> &(dyn Named + 'a) {
        self
    }
}

impl Hash for dyn Named + '_ {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.names().hash(state);
    }
}

impl PartialEq for dyn Named + '_ {
    fn eq(&self, other: &Self) -> bool {
        self.names() == other.names()
    }
}

impl Eq for dyn Named + '_ {}

impl<K: Object> Hash for Entry<K> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.names().hash(state);
    }
}

impl<K: Object> PartialEq for Entry<K> {
    fn eq(&self, other: &Self) -> bool {
        self.names() == other.names()
    }
}

impl<K: Object> Eq for Entry<K> {}
