use std::{ops::Not, sync::Arc};

use kube::{Resource, ResourceExt};

use crate::Change;

/// Decides which events wake a controller.
///
/// An event is a [`Change`] in a cache, or *generic*: an object from a [stream](crate::Source::stream)
/// or a [resync](crate::Controller::resync). Each constructor passes the events that it is not about.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use regatta_runtime::Predicate;
///
/// let edited = Predicate::<Pod>::generation_changed().or(Predicate::labels_changed());
/// let edited_or_new = edited.and(Predicate::on_delete(|_| false));
/// ```
pub struct Predicate<K>(Arc<Filter<K>>);

type Filter<K> = dyn Fn(&SourceEvent<K>) -> bool + Send + Sync;

pub(crate) enum SourceEvent<'a, K> {
    Change(&'a Change<K>),
    Generic(&'a K),
}

impl<K: Resource + 'static> Predicate<K> {
    /// Passes the changes for which `test` is true.
    pub fn new(test: impl Fn(&Change<K>) -> bool + Send + Sync + 'static) -> Self {
        Self::of(move |event| !matches!(event, SourceEvent::Change(change) if !test(change)))
    }

    /// Passes the creations for which `test` is true. Objects found at start-up count as created.
    pub fn on_create(test: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |change| !matches!(change, Change::Created(new) if !test(new)))
    }

    /// Passes the updates for which `test(old, new)` is true.
    pub fn on_update(test: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |change| !matches!(change, Change::Updated { old, new } if !test(old, new)))
    }

    /// Passes the deletions for which `test` is true.
    pub fn on_delete(test: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        Self::new(move |change| !matches!(change, Change::Deleted(old) if !test(old)))
    }

    /// Passes the generic events for which `test` is true.
    pub fn on_generic(test: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        Self::of(move |event| !matches!(event, SourceEvent::Generic(object) if !test(object)))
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
        Self::of(move |event| self.admits(event) && other.admits(event))
    }

    /// Passes what either passes.
    pub fn or(self, other: Self) -> Self {
        Self::of(move |event| self.admits(event) || other.admits(event))
    }

    /// Whether this change passes.
    pub fn passes(&self, change: &Change<K>) -> bool {
        self.admits(&SourceEvent::Change(change))
    }

    pub(crate) fn of(test: impl Fn(&SourceEvent<K>) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(test))
    }

    pub(crate) fn admits(&self, event: &SourceEvent<K>) -> bool {
        (self.0)(event)
    }
}

impl<K: Resource + 'static> Not for Predicate<K> {
    type Output = Self;

    fn not(self) -> Self {
        Self::of(move |event| !self.admits(event))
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
    fn each_constructor_drops_only_its_own_kind_of_event() {
        let changes = [Change::Created(Arc::default()), update_to(json!({})), Change::Deleted(Arc::default())];
        let dropped = |predicate: Predicate<ConfigMap>| {
            let generic = predicate.admits(&SourceEvent::Generic(&ConfigMap::default()));
            let passed = changes.iter().map(|change| predicate.passes(change)).chain([generic]);
            passed.enumerate().filter(|(_, passes)| !passes).map(|(index, _)| index).collect::<Vec<_>>()
        };
        assert_eq!(dropped(Predicate::on_create(|_| false)), [0]);
        assert_eq!(dropped(Predicate::on_update(|_, _| false)), [1]);
        assert_eq!(dropped(Predicate::on_delete(|_| false)), [2]);
        assert_eq!(dropped(Predicate::on_generic(|_| false)), [3]);
        assert_eq!(dropped(Predicate::new(|_| false)), [0, 1, 2]);
    }
}
