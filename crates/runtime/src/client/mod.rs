//! Live reads and writes.

mod apply;
mod edits;
mod error;
mod events;
mod merge_patch;
mod writes;

use std::sync::Arc;

use k8s_openapi::api::autoscaling::v1::Scale;
use kube::{
    api::{DeleteParams, GetParams, PostParams, Preconditions},
    core::Request,
};
use regatta_conventions::names;
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};

pub use self::{
    apply::Apply,
    error::{Error, IgnoreNotFound},
    events::Event,
};
pub(crate) use self::{
    events::{EventQueue, EventSender},
    writes::Writes,
};
use crate::{
    Key, Leadership, Object, Scope,
    cache::{Caches, Collection, is_namespaced},
    request_timeout::with_request_timeout,
};

/// Talks to the API server. For cheap reads, use a [`Cache`](crate::Cache).
///
/// A change to an object is conditional on the version that the caller saw, and fails with a
/// conflict if the object has moved on. A reconciler can simply return that error: it runs again.
/// A request that has no answer after 65 seconds fails.
#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    component: Arc<str>,
    caches: Caches,
    events: EventQueue,
    /// Present within a reconciler's run.
    writes: Option<Writes>,
    /// Present in a controller, which may write only while it leads.
    fence: Option<Leadership>,
}

impl Client {
    pub(crate) fn new(kube: kube::Client, component: &str, caches: Caches, events: EventQueue) -> Self {
        Self { kube, component: component.into(), caches, events, writes: None, fence: None }
    }

    pub(crate) fn fenced_by(self, leadership: Leadership) -> Self {
        Self { fence: Some(leadership), ..self }
    }

    /// A client for one run, and the record of what it writes.
    pub(crate) fn for_run(&self) -> (Self, Writes) {
        let writes = Writes::default();
        (Self { writes: Some(writes.clone()), ..self.clone() }, writes)
    }

    /// The underlying client. A key's next run does not wait for writes made through it.
    pub fn kube(&self) -> &kube::Client {
        &self.kube
    }

    /// Reads an object from the API server, past any cache.
    pub async fn get_live<K: Object>(&self, key: &Key) -> Result<Option<K>, Error> {
        // The API would answer 404, as if the object did not exist.
        if is_namespaced::<K>() && key.namespace().is_none() {
            return Err(Error::NoNamespace(key.clone()));
        }
        let get = if K::metadata_api() { Request::get_metadata } else { Request::get };
        let request = get(&collection::<K>(key.namespace()), key.name(), &GetParams::default())?;
        with_request_timeout(self.kube.request(request)).await.map_err(Error::from).ignore_not_found()
    }

    /// Lists objects from the API server, past any cache. The manager's namespaces do not apply.
    pub async fn list_live<K: Object>(&self, scope: Scope) -> Result<Vec<K>, Error> {
        let (scope, mut listed) = (scope.resolved::<K>(&Scope::all()), Vec::new());
        for namespace in scope.parts() {
            let collection = Collection::of::<K>(self.kube.clone(), &scope, namespace.as_deref());
            collection.list(|object| listed.push(object)).await?;
        }
        let listed: Result<Vec<K>, _> = listed.into_iter().collect();
        listed.map_err(|bad| Error::Decode(format!("{} {}: {}", K::kind(&()), bad.key, bad.error)))
    }

    /// Creates an object.
    ///
    /// A `generateName` is completed here, so that a request that is sent twice makes one object.
    pub async fn create<K: Object>(&self, mut object: K) -> Result<K, Error> {
        let meta = object.meta_mut();
        if meta.name.is_none() {
            meta.name = meta.generate_name.as_deref().map(|prefix| names::generate(prefix, fastrand::usize));
        }
        let collection = collection::<K>(object.meta().namespace.as_deref());
        self.write(collection.create(&PostParams::default(), serde_json::to_vec(&object)?)?).await
    }

    /// Applies a JSON merge patch, if the object is still as `seen`. Fields that `K` lacks are kept.
    pub async fn patch<K: Object>(&self, seen: &K, mut patch: Value) -> Result<K, Error> {
        let metadata = patch.as_object_mut().map(|fields| fields.entry("metadata").or_insert_with(|| json!({})));
        let Some(Value::Object(metadata)) = metadata else { return Err(Error::MalformedPatch) };
        metadata.insert("resourceVersion".into(), version(seen)?.into());
        self.write(patch_request(seen, "", "application/merge-patch+json", &patch)?).await
    }

    /// Replaces the status through its subresource, if the object is still as `seen`.
    pub async fn set_status<K: Object>(&self, seen: &K, status: &impl Serialize) -> Result<K, Error> {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version(seen)?},
            {"op": "add", "path": "/status", "value": serde_json::to_value(status)?},
        ]);
        self.write(patch_request(seen, "/status", "application/json-patch+json", &patch)?).await
    }

    /// Sets an object's replicas through its scale subresource, whatever its version.
    ///
    /// So it never conflicts with the writes of a busy status.
    pub async fn scale<K: Object>(&self, object: &K, replicas: i32) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": object.meta().uid}, "spec": {"replicas": replicas}});
        let request = patch_request(object, "/scale", "application/merge-patch+json", &patch)?;
        self.check_fence()?;
        let scale = with_request_timeout(self.kube.request::<Scale>(request)).await?;
        if let Some(writes) = &self.writes {
            let mut written = object.clone();
            written.meta_mut().resource_version = scale.metadata.resource_version;
            writes.record_version(&self.caches, &written);
        }
        Ok(())
    }

    /// Deletes an object, if it is still as `seen`. Its dependents follow in the background.
    pub async fn delete<K: Object>(&self, seen: &K) -> Result<(), Error> {
        let unchanged = Preconditions { uid: seen.meta().uid.clone(), resource_version: Some(version(seen)?.into()) };
        self.delete_with(seen, DeleteParams::background().preconditions(unchanged)).await
    }

    /// Deletes an object as `options` say. Unless they hold preconditions, any version of it goes,
    /// but never another object of the same name.
    pub async fn delete_with<K: Object>(&self, object: &K, mut options: DeleteParams) -> Result<(), Error> {
        let key = Key::of(object);
        options.preconditions.get_or_insert(Preconditions { uid: object.meta().uid.clone(), resource_version: None });
        let request = collection::<K>(key.namespace()).delete(key.name(), &options)?;
        self.check_fence()?;
        with_request_timeout(self.kube.request::<IgnoredAny>(request)).await?;
        if let Some(writes) = &self.writes {
            writes.record_deletion(&self.caches, object);
        }
        Ok(())
    }

    /// Reports an event about an object. It is sent in the background, and dropped if 4,096 of its like wait already.
    pub fn record<K: Object>(&self, object: &K, event: Event) {
        self.events.push(self.component.clone(), object, event);
    }

    /// A process that was frozen past its lease may get here before the election notices.
    fn check_fence(&self) -> Result<(), Error> {
        if self.fence.as_ref().is_none_or(Leadership::is_leader) { Ok(()) } else { Err(Error::NotLeader) }
    }

    async fn write<K: Object>(&self, request: http::Request<Vec<u8>>) -> Result<K, Error> {
        self.check_fence()?;
        let written = with_request_timeout(self.kube.request::<K>(request)).await?;
        if let Some(writes) = &self.writes {
            writes.record_version(&self.caches, &written);
        }
        Ok(written)
    }
}

fn version(seen: &impl Object) -> Result<&str, Error> {
    seen.meta().resource_version.as_deref().ok_or(Error::Unversioned)
}

fn collection<K: Object>(namespace: Option<&str>) -> Request {
    Request::new(K::url_path(&(), namespace))
}

fn patch_request<K: Object>(
    object: &K,
    subresource: &str,
    content_type: &str,
    patch: &Value,
) -> Result<http::Request<Vec<u8>>, Error> {
    let key = Key::of(object);
    // Borrows the path of a GET, which checks and escapes the name.
    let target = collection::<K>(key.namespace()).get(key.name(), &GetParams::default())?;
    let request = http::Request::patch(format!("{}{subresource}", target.uri().path()));
    let request = request.header(http::header::CONTENT_TYPE, content_type).body(serde_json::to_vec(patch)?);
    Ok(request.map_err(kube::core::request::Error::BuildRequest)?)
}
