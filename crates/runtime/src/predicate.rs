use std::{ops::Not, sync::Arc};

use kube::ResourceExt;

use crate::{Change, Object};

/// Decides which changes wake a controller.
pub struct Predicate<K>(Arc<Test<K>>);

type Test<K> = dyn Fn(&Change<K>) -> bool + Send + Sync;

impl<K: Object> Predicate<K> {
    /// Passes the changes for which `test` is true.
    pub fn new(test: impl Fn(&Change<K>) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(test))
    }

    /// Passes each creation and deletion, and the updates for which `test(old, new)` is true.
    pub fn on_update(test: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |change| match change {
            Change::Updated { old, new } => test(old, new),
            Change::Created(_) | Change::Deleted(_) => true,
        })
    }

    /// Drops the updates that leave `metadata.generation` as it was.
    ///
    /// For a kind with no status subresource, a status write raises the generation too.
    pub fn generation_changed() -> Self {
        Self::on_update(|old, new| old.meta().generation != new.meta().generation)
    }

    /// Drops the updates that leave the labels as they were.
    pub fn labels_changed() -> Self {
        Self::on_update(|old, new| old.labels() != new.labels())
    }

    /// Drops the updates that leave the annotations as they were.
    pub fn annotations_changed() -> Self {
        Self::on_update(|old, new| old.annotations() != new.annotations())
    }

    /// Passes what both pass.
    pub fn and(self, other: Self) -> Self {
        Self::new(move |change| self.passes(change) && other.passes(change))
    }

    /// Passes what either passes.
    pub fn or(self, other: Self) -> Self {
        Self::new(move |change| self.passes(change) || other.passes(change))
    }

    /// Whether this change passes.
    pub fn passes(&self, change: &Change<K>) -> bool {
        (self.0)(change)
    }
}

impl<K: Object> Not for Predicate<K> {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(move |change| !self.passes(change))
    }
}

impl<K> Clone for Predicate<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::{Value, json};

    use super::*;

    fn update_to(metadata: Value) -> Change<ConfigMap> {
        Change::Updated { old: Arc::default(), new: serde_json::from_value(json!({"metadata": metadata})).unwrap() }
    }

    #[test]
    fn each_built_in_passes_only_its_own_kind_of_update() {
        let updates = [json!({"generation": 2}), json!({"labels": {"a": "b"}}), json!({"annotations": {"a": "b"}})]
            .map(update_to);
        let passed = |predicate: Predicate<ConfigMap>| updates.each_ref().map(|update| predicate.passes(update));

        assert_eq!(passed(Predicate::generation_changed()), [true, false, false]);
        assert_eq!(passed(Predicate::labels_changed()), [false, true, false]);
        assert_eq!(passed(Predicate::annotations_changed()), [false, false, true]);
        assert_eq!(passed(Predicate::generation_changed().or(Predicate::labels_changed())), [true, true, false]);
        assert_eq!(passed((!Predicate::generation_changed()).and(!Predicate::labels_changed())), [false, false, true]);
    }

    #[test]
    fn an_update_predicate_passes_creations_and_deletions() {
        let never = Predicate::<ConfigMap>::on_update(|_, _| false);
        assert!(never.passes(&Change::Created(Arc::default())));
        assert!(never.passes(&Change::Deleted(Arc::default())));
    }
}
