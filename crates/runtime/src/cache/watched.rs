use std::borrow::Cow;

use kube::{
    Resource,
    core::{DeserializeGuard, DynamicResourceScope, ObjectMeta},
};
use serde::Deserialize;

use crate::Object;

/// An object as a watch delivers it: perhaps undecodable, and of a kind that may or may not have
/// namespaces. kube decides the second by type, which would keep generic code from naming one.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent, bound = "K: Object")]
pub(super) struct Watched<K>(pub(super) DeserializeGuard<K>);

impl<K: Object> Resource for Watched<K> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind(unit: &()) -> Cow<'_, str> {
        K::kind(unit)
    }

    fn group(unit: &()) -> Cow<'_, str> {
        K::group(unit)
    }

    fn version(unit: &()) -> Cow<'_, str> {
        K::version(unit)
    }

    fn plural(unit: &()) -> Cow<'_, str> {
        K::plural(unit)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
