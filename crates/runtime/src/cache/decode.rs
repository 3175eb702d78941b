use std::borrow::Cow;

use kube::{
    Api, Resource,
    core::{DeserializeGuard, DynamicResourceScope, ObjectMeta, error_boundary::InvalidObject},
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_transcode::Transcoder;

use crate::{Object, Scope, request_timeout::with_request_timeout};

/// An object as a watch delivers it: perhaps undecodable, and of a kind that may or may not have
/// namespaces. kube decides the second by type, which would keep generic code from naming one.
#[derive(Clone, Debug)]
pub(crate) struct MaybeDecoded<K>(pub(crate) DeserializeGuard<K>);

/// To read the metadata after a failure needs a copy of the object. A copy as text takes one allocation, where
/// the tree that `DeserializeGuard` builds takes hundreds.
impl<'de, K: Object> Deserialize<'de> for MaybeDecoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct AnyObject {
            #[serde(default)]
            metadata: ObjectMeta,
        }

        let text = serde_json::to_string(&Transcoder::new(deserializer)).map_err(D::Error::custom)?;
        let decoded = match serde_json::from_str(&text) {
            Ok(object) => Ok(object),
            Err(error) => {
                let AnyObject { metadata } = serde_json::from_str(&text).map_err(D::Error::custom)?;
                Err(InvalidObject { error: error.to_string(), metadata })
            }
        };
        Ok(Self(DeserializeGuard(decoded)))
    }
}

pub(super) fn api<K: Object>(client: kube::Client, namespace: Option<&str>) -> Api<MaybeDecoded<K>> {
    match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &()),
        None => Api::all(client),
    }
}

/// Lists the part of `scope` that is in `namespace`.
pub(crate) async fn for_each_page<K: Object>(
    client: &kube::Client,
    namespace: Option<&str>,
    scope: &Scope,
    mut take: impl FnMut(Vec<MaybeDecoded<K>>),
) -> kube::Result<()> {
    let api = api::<K>(client.clone(), namespace);
    let mut page = scope.first_page();
    loop {
        let listed = with_request_timeout(api.list(&page)).await?;
        take(listed.items);
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}

impl<K: Object> Resource for MaybeDecoded<K> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn metadata_api() -> bool {
        K::metadata_api()
    }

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
