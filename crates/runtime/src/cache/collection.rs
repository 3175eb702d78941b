//! Lists and watches any kind, and leaves its objects as text.
//!
//! So a program has one copy of kube's watcher. One for each kind would be megabytes of code to compile and to keep resident.

use std::borrow::Cow;

use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use kube::{
    Api, Resource,
    core::{ApiResource, DynamicResourceScope, ObjectMeta},
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer, de::Error};
use serde_transcode::Transcoder;

use crate::{Object, Scope, request_timeout::with_request_timeout};

/// A kind's objects in one namespace, or in all.
pub(crate) struct Collection {
    client: kube::Client,
    resource: ApiResource,
    is_metadata_only: bool,
    namespace: Option<String>,
}

type Events = BoxStream<'static, watcher::Result<Event<Encoded>>>;
type TakePage<'a> = &'a mut (dyn FnMut(Vec<Encoded>) + Send);

impl Collection {
    pub(crate) fn of<K: Object>(client: kube::Client, namespace: Option<String>) -> Self {
        Self { client, resource: ApiResource::erase::<K>(&()), is_metadata_only: K::metadata_api(), namespace }
    }

    pub(super) fn watch(&self, scope: &Scope) -> Events {
        let config = scope.watcher_config();
        if !self.is_metadata_only {
            return watcher::watcher(self.api(), config).boxed();
        }
        let events = watcher::watcher(self.api::<true>(), config).map_ok(|event| match event {
            Event::Init => Event::Init,
            Event::InitApply(object) => Event::InitApply(object.into()),
            Event::InitDone => Event::InitDone,
            Event::Apply(object) => Event::Apply(object.into()),
            Event::Delete(object) => Event::Delete(object.into()),
        });
        events.boxed()
    }

    pub(crate) fn for_each_page<'a>(&'a self, scope: &Scope, take: TakePage<'a>) -> BoxFuture<'a, kube::Result<()>> {
        let mut page = scope.first_page();
        let listing = async move {
            loop {
                let (metadata, objects) = if self.is_metadata_only {
                    let listed = with_request_timeout(self.api::<true>().list(&page)).await?;
                    (listed.metadata, listed.items.into_iter().map(Into::into).collect())
                } else {
                    let listed = with_request_timeout(self.api::<false>().list(&page)).await?;
                    (listed.metadata, listed.items)
                };
                take(objects);
                page.continue_token = metadata.continue_.filter(|token| !token.is_empty());
                if page.continue_token.is_none() {
                    return Ok(());
                }
            }
        };
        listing.boxed()
    }

    fn api<const IS_METADATA_ONLY: bool>(&self) -> Api<Encoded<IS_METADATA_ONLY>> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &self.resource),
            None => Api::all_with(self.client.clone(), &self.resource),
        }
    }
}

/// An object as JSON, which may or may not fit its type. kube decides by type whether to ask for only the metadata.
#[derive(Clone, Debug)]
pub(crate) struct Encoded<const IS_METADATA_ONLY: bool = false> {
    /// Just the name, the namespace and the version.
    metadata: ObjectMeta,
    text: String,
}

impl Encoded {
    pub(crate) fn decode<K: Object>(&self) -> serde_json::Result<K> {
        serde_json::from_str(&self.text)
    }
}

impl From<Encoded<true>> for Encoded {
    fn from(Encoded { metadata, text }: Encoded<true>) -> Self {
        Self { metadata, text }
    }
}

#[derive(Deserialize)]
struct AnyObject {
    #[serde(default)]
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
}

impl<'de, const IS_METADATA_ONLY: bool> Deserialize<'de> for Encoded<IS_METADATA_ONLY> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A `RawValue` would fail on a watch event whose object comes before its type.
        let text = serde_json::to_string(&Transcoder::new(deserializer)).map_err(D::Error::custom)?;
        let AnyObject { metadata } = serde_json::from_str(&text).map_err(D::Error::custom)?;
        let Identity { name, namespace, resource_version } = metadata;
        Ok(Self { metadata: ObjectMeta { name, namespace, resource_version, ..Default::default() }, text })
    }
}

impl<const IS_METADATA_ONLY: bool> Resource for Encoded<IS_METADATA_ONLY> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn metadata_api() -> bool {
        IS_METADATA_ONLY
    }

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
