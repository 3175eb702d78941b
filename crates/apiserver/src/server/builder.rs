//! Configuring and starting a server.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use bytes::Bytes;
use futures::{FutureExt, stream::BoxStream};
use k8s_openapi::{ListableResource, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition};
use kube::core::Status;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{net::TcpListener, sync::mpsc};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{ApiServer, install};
use crate::{
    ActionReply, LogRequest, Review, Role, StartError, Storage, Tokens,
    auth::{Certificates, NamedTokens},
    catalog::{Catalog, Resource},
    garbage_collector,
    hooks::{self, Hook, Hooks, LogStream},
    kinds,
    kubeconfig::Cluster,
    registry::{Registry, Snapshot},
    resource_ids::resource_id,
    rest::{Api, RequestLimits, listener, pod_metrics},
    store::{Database, Observer, Store},
};

/// The settings of an [`ApiServer`].
#[must_use]
pub struct Builder {
    storage: Option<Storage>,
    listen: SocketAddr,
    alias: Option<String>,
    roles: Vec<Role>,
    definitions: Vec<CustomResourceDefinition>,
    inert: Vec<Resource>,
    actions: Vec<(CustomResourceDefinition, hooks::Action)>,
    hooks: Hooks,
    pod_logs: Option<Hook<LogRequest, LogStream>>,
    pod_metrics: Option<pod_metrics::Source>,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            storage: None,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            alias: None,
            roles: Vec::new(),
            definitions: Vec::new(),
            inert: Vec::new(),
            actions: Vec::new(),
            hooks: Hooks::default(),
            pod_logs: None,
            pod_metrics: None,
        }
    }

    /// Keeps the database and the keys in this folder, which is created if it is missing. Only one
    /// server can use it at a time. By default nothing outlives the server.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        self.storage(Storage::new(path))
    }

    /// Like [`data_dir`](Self::data_dir), with a [`Storage`]'s other settings.
    #[doc(hidden)]
    pub fn storage(mut self, storage: Storage) -> Self {
        self.storage = Some(storage);
        self
    }

    /// Listens here, always with TLS. The default is `127.0.0.1:0`.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = address;
        self
    }

    /// Adds an IP address or a host name to the serving certificate, which already covers `localhost`,
    /// loopback and the address listened on. If the server listens on every address, the kubeconfigs
    /// of named tokens point to this one.
    #[doc(hidden)]
    pub fn also_known_as(mut self, host: String) -> Self {
        self.alias = Some(host);
        self
    }

    /// Lets the administrator make named tokens with these roles.
    #[doc(hidden)]
    pub fn roles(mut self, roles: impl IntoIterator<Item = Role>) -> Self {
        self.roles.extend(roles);
        self
    }

    /// Creates or updates this definition at start-up. If it is unchanged, nothing is written.
    pub fn crd(mut self, definition: CustomResourceDefinition) -> Self {
        self.definitions.push(definition);
        self
    }

    /// Like [`crd`](Self::crd), for several.
    pub fn crds(self, definitions: impl IntoIterator<Item = CustomResourceDefinition>) -> Self {
        definitions.into_iter().fold(self, Self::crd)
    }

    /// Also serves `K`, which is any kind in `k8s-openapi`, with `/status` if it has a status.
    ///
    /// Its objects are type-checked, stored, watched and collected as garbage, and that is all: a
    /// Deployment gets no defaults and makes no Pods. A kind that is served anyway stays as it is.
    ///
    /// ```
    /// use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
    ///
    /// let builder = regatta_apiserver::ApiServer::builder().inert::<Deployment>().inert::<Service>();
    /// ```
    pub fn inert<K>(mut self) -> Self
    where
        K: ListableResource<Scope: 'static> + Serialize + DeserializeOwned + JsonSchema,
    {
        self.inert.push(kinds::inert::resource::<K>());
        self
    }

    /// Calls `handler` as a cluster calls a mutating webhook whose rule names `CREATE` and `UPDATE`
    /// of this resource, with the failure policy `Fail`. The core group is `""`.
    ///
    /// It gets an `AdmissionReview` of `admission.k8s.io/v1` and answers with one, which may deny,
    /// warn, or carry a JSON patch. An answer that Kubernetes would reject fails the write with a
    /// 500. It runs after the [`mutate`](Self::mutate) hooks, and sees no subresource. Of a resource with
    /// several versions, it sees the storage version.
    ///
    /// ```
    /// use serde_json::{Value, json};
    ///
    /// async fn warn(review: Value) -> Value {
    ///     let response = json!({"uid": review["request"]["uid"], "allowed": true, "warnings": ["seen"]});
    ///     json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
    /// }
    /// let builder = regatta_apiserver::ApiServer::builder().mutating_webhook("", "configmaps", warn);
    /// ```
    pub fn mutating_webhook<H, F>(mut self, group: &str, plural: &str, handler: H) -> Self
    where
        H: Fn(Value) -> F + Send + Sync + 'static,
        F: Future<Output = Value> + Send + 'static,
    {
        let webhooks = self.hooks.mutating_webhooks.entry(resource_id(group, plural)).or_default();
        webhooks.push(Box::new(move |review| handler(review).boxed()));
        self
    }

    /// Like [`mutating_webhook`](Self::mutating_webhook), for a validating webhook. It sees an object
    /// in its final form, once every other check has passed, and may not answer with a patch.
    ///
    /// ```
    /// use serde_json::{Value, json};
    ///
    /// async fn require_labels(review: Value) -> Value {
    ///     let request = &review["request"];
    ///     let allowed = request["object"]["metadata"]["labels"].is_object();
    ///     let response = json!({"uid": request["uid"], "allowed": allowed, "status": {"message": "no labels"}});
    ///     json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
    /// }
    /// let builder = regatta_apiserver::ApiServer::builder().validating_webhook("", "pods", require_labels);
    /// ```
    pub fn validating_webhook<H, F>(mut self, group: &str, plural: &str, handler: H) -> Self
    where
        H: Fn(Value) -> F + Send + Sync + 'static,
        F: Future<Output = Value> + Send + 'static,
    {
        let webhooks = self.hooks.validating_webhooks.entry(resource_id(group, plural)).or_default();
        webhooks.push(Box::new(move |review| handler(review).boxed()));
        self
    }

    /// Calls `handler` in the place of the conversion webhook that this resource's definition names.
    ///
    /// It gets a `ConversionReview` and answers with one. An answer that Kubernetes would reject fails
    /// the request with a 500, and so does a definition whose conversion strategy is not `Webhook`.
    pub fn conversion_webhook<H, F>(mut self, group: &str, plural: &str, handler: H) -> Self
    where
        H: Fn(Value) -> F + Send + Sync + 'static,
        F: Future<Output = Value> + Send + 'static,
    {
        let webhook = Box::new(move |review| handler(review).boxed());
        self.hooks.conversion_webhooks.insert(resource_id(group, plural), webhook);
        self
    }

    /// Lets `hook` change or refuse each create, update and patch of a resource. The core group
    /// is `""`.
    ///
    /// A write to `/scale` arrives as the whole object; one to `/status` does not arrive. The
    /// object has been pruned and defaulted but not validated. If another write gets in first, the
    /// hook is called again, so it must have no side effects.
    #[doc(hidden)]
    pub fn mutate<F>(mut self, group: &str, plural: &str, hook: impl Fn(Review) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Review, Box<Status>>> + Send + 'static,
    {
        self.hooks.mutating.entry(resource_id(group, plural)).or_default().push(hooks::boxed(hook));
        self
    }

    /// Lets `hook` refuse or warn about the writes that [`mutate`](Self::mutate) sees, in their
    /// final form. Its changes to the object are ignored.
    ///
    /// It is called even when the object has already failed its schema. The causes in its 422 are
    /// added to the schema's, so that one reply names every field at fault.
    #[doc(hidden)]
    pub fn validate<F>(mut self, group: &str, plural: &str, hook: impl Fn(Review) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Review, Box<Status>>> + Send + 'static,
    {
        self.hooks.validating.entry(resource_id(group, plural)).or_default().push(hooks::boxed(hook));
        self
    }

    /// Serves a namespaced kind that can only be created and is never stored, as an aggregated API
    /// would. `description` supplies its names, and a schema that is published but not applied.
    ///
    /// `handler` gets the body as it was sent, and the object that it returns is the 201 reply.
    /// Its future is dropped if the caller leaves.
    #[doc(hidden)]
    pub fn action<H, F>(mut self, description: CustomResourceDefinition, handler: H) -> Self
    where
        H: Fn(Review) -> F + Send + Sync + 'static,
        F: Future<Output = Result<ActionReply, Box<Status>>> + Send + 'static,
    {
        self.actions.push((description, hooks::boxed(handler)));
        self
    }

    /// Supplies `pods/log`. The server applies `limitBytes` to the stream.
    #[doc(hidden)]
    pub fn pod_logs<F>(mut self, source: impl Fn(LogRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<BoxStream<'static, io::Result<Bytes>>, Box<Status>>> + Send + 'static,
    {
        self.pod_logs = Some(hooks::boxed(source));
        self
    }

    /// Serves `PodMetrics`. `source` gives the `timestamp`, `window` and `containers` of each running Pod, by its UID.
    #[doc(hidden)]
    pub fn pod_metrics<F>(mut self, source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<BTreeMap<String, Value>, Box<Status>>> + Send + 'static,
    {
        self.pod_metrics = Some(hooks::boxed(move |()| source()));
        self
    }

    /// Starts the server on the current Tokio runtime. Every definition is served on return.
    pub async fn start(mut self) -> Result<ApiServer, StartError> {
        // First, so that no key is made beside a database that is refused.
        let (database, contents) = self.storage.take().map(Database::open).transpose()?.unzip();
        let folder = database.as_ref().map(|database| &database.folder);
        let storage_health = database.as_ref().map(|database| database.health.clone()).unwrap_or_default();
        let (socket, address) = bind(self.listen).await?;
        let certificates = Certificates::load(folder, &[self.alias.as_slice(), &[address.ip().to_string()]].concat())?;
        let alias = self.alias.take().filter(|_| self.listen.ip().is_unspecified());
        let advertised = Cluster { url: url(address, alias), ca_pem: certificates.authority_pem.clone() };

        let (api, tasks, stop_on_drop) =
            self.start_api(database, Snapshot::of(contents.unwrap_or_default()), advertised, None).await?;
        tasks.spawn(listener::run(socket, certificates.tls, api.clone()));
        Ok(ApiServer { api, address, ca_pem: certificates.authority_pem, storage_health, tasks, stop_on_drop })
    }

    /// Starts all but the port. It runs until the guard is dropped.
    pub(crate) async fn start_api(
        self,
        database: Option<Database>,
        Snapshot { contents, catalog: compiled }: Snapshot,
        advertised: Cluster,
        observer: Option<Observer>,
    ) -> Result<(Arc<Api>, TaskTracker, DropGuard), StartError> {
        let folder = database.as_ref().map(|database| &database.folder);
        let tokens = Tokens::load(folder)?;
        let named_tokens = Arc::new(NamedTokens::load(folder, tokens.clone(), self.roles)?);

        let stop = CancellationToken::new();
        let stop_on_drop = stop.clone().drop_guard();
        let tasks = TaskTracker::new();
        let (feed, changes) = mpsc::unbounded_channel();
        let (store, writer) = Store::new(database, contents, feed, observer, stop.clone());
        tasks.spawn(writer);
        let actions = self.actions.into_iter().map(install::action);
        // The last of a name wins, so asking for a kind that is served anyway changes nothing.
        let catalog = Catalog::new(self.inert.into_iter().chain(kinds::built_in()).chain(actions));
        let registry = Arc::new(Registry::new(store, self.hooks, catalog.with_compiled(&compiled)));
        let api = Api {
            registry: registry.clone(),
            tokens,
            named_tokens,
            advertised,
            pod_logs: self.pod_logs,
            pod_metrics: self.pod_metrics,
            network_limits: RequestLimits::for_network(),
            in_process_limits: RequestLimits::unlimited(),
            stop: stop.clone(),
        };
        if let Err(error) = install::initial_objects(&registry, &self.definitions).await {
            // The database must be closed on return.
            stop.cancel();
            tasks.close();
            tasks.wait().await;
            return Err(error);
        }
        tasks.spawn(stop.run_until_cancelled_owned(garbage_collector::run(registry, changes)));
        Ok((Arc::new(api), tasks, stop_on_drop))
    }
}

fn url(address: SocketAddr, alias: Option<String>) -> String {
    let port = address.port();
    match alias {
        Some(ipv6) if ipv6.contains(':') => format!("https://[{ipv6}]:{port}"),
        Some(host) => format!("https://{host}:{port}"),
        None => format!("https://{address}"),
    }
}

/// The socket, and an address at which it can be reached.
async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let explain = |cause: io::Error| match cause.kind() {
        io::ErrorKind::AddrInUse => StartError::PortInUse { address },
        _ => StartError::Listen { address, cause },
    };
    let socket = TcpListener::bind(address).await.map_err(explain)?;
    let mut reachable = socket.local_addr().map_err(explain)?;
    match reachable.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => reachable.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => reachable.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    Ok((socket, reachable))
}
