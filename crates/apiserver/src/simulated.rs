//! The server as a simulation runs it: with no port, no certificates and no database, and showing each write.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use kube::Resource;
use tokio_util::sync::DropGuard;

use crate::{
    Builder, StartError, Verb,
    kubeconfig::Cluster,
    registry::Transition,
    resource_ids::resource_id,
    rest::{Api, Origin, Query, Route},
    store::{Key, Object},
};
pub use crate::{registry::Snapshot, rest::response::ApiResponse};

/// It stops when it is dropped.
pub struct Server {
    api: Arc<Api>,
    _stop_on_drop: DropGuard,
}

/// One version of an object.
#[derive(Clone, Debug)]
pub struct Written {
    /// `plural.group`, or `plural` in the core group.
    pub resource: Arc<str>,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
    pub json: Bytes,
    pub is_removed: bool,
}

/// What a request is about.
#[derive(Clone, Debug)]
pub struct Target {
    pub verb: Verb,
    pub resource: Arc<str>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub subresource: Option<String>,
    /// It is a list that any replica's cache may answer, however far behind that is.
    pub accepts_any_version: bool,
}

impl Server {
    /// `observer` runs in the task that asked for the write, once that is stored.
    pub async fn start(
        builder: Builder,
        from: Option<Snapshot>,
        observer: impl Fn(Written) + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let observer = move |object: &Object, is_removed| {
            let Key { resource, namespace, name } = object.key.clone();
            observer(Written { resource, namespace, name, json: object.json.clone(), is_removed });
        };
        let from = from.unwrap_or_else(|| Snapshot::of(Default::default()));
        let unreachable = Cluster { url: String::new(), ca_pem: String::new() };
        let (api, _, _stop_on_drop) = builder.start_api(None, from, unreachable, Some(Arc::new(observer))).await?;
        Ok(Self { api, _stop_on_drop })
    }

    pub async fn handle(&self, request: http::Request<Bytes>) -> ApiResponse {
        self.api.handle(request.map(Full::new), Origin::InProcess).await
    }

    /// A server that starts from it need not check and compile its definitions again, which is slow for large ones.
    pub fn snapshot(&self) -> Snapshot {
        let registry = &self.api.registry;
        let catalog = registry.catalog();
        Snapshot { contents: registry.store.read().contents(), catalog }
    }

    /// The version of the latest write.
    pub fn version(&self) -> u64 {
        self.api.registry.store.read().version()
    }

    /// Gives the object a new version, and changes nothing else. It does nothing if there is no such object.
    pub async fn touch(&self, target: &Target) {
        let [namespace, name] = [&target.namespace, &target.name].map(|part| part.as_deref().unwrap_or_default());
        let registry = &self.api.registry;
        if let Some(object) = registry.store.get(&Key::new(target.resource.clone(), namespace, name)) {
            // If another write comes first, that gives the new version.
            _ = registry.compare_and_swap(&object, Transition::Replace(object.value()), false).await;
        }
    }
}

impl Target {
    /// `None` if the path is not that of a resource.
    pub fn of<B>(request: &http::Request<B>) -> Option<Self> {
        let query = Query::parse(request.uri().query().unwrap_or_default());
        let route = Route::parse(request.method(), request.uri().path(), &query).ok()??;
        Some(Self {
            verb: route.verb,
            resource: resource_id(&route.group, &route.plural),
            namespace: route.namespace,
            name: route.name,
            subresource: route.subresource,
            accepts_any_version: route.verb == Verb::List && query.get("resourceVersion") == Some("0"),
        })
    }

    pub fn verb(&self) -> &'static str {
        self.verb.as_str()
    }
}

/// The name of `K` in [`Written::resource`].
pub fn resource_of<K: Resource<DynamicType = ()>>() -> Arc<str> {
    resource_id(&K::group(&()), &K::plural(&()))
}
