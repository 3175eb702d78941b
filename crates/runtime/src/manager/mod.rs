//! What a program adds to its manager.

mod run;

use std::time::Duration;

use futures::future::BoxFuture;

use crate::{
    BoxError, Cache, Client, Controller, Election, Endpoints, Leadership, Metrics, Object, Reconciler, Scope, Shutdown,
    Webhooks,
    cache::{Caches, NamespaceWatch, ObserverGuard},
    client::{EventQueue, EventSender},
    election::Elector,
};

pub use self::run::ManagerError;

/// Owns the caches, the controllers and other tasks of one program.
pub struct Manager {
    kube: kube::Client,
    scope: Scope,
    caches: Caches,
    _observers: ObserverGuard,
    metrics: Metrics,
    events: EventQueue,
    event_sender: EventSender,
    controllers: Vec<Task>,
    controller_names: Vec<String>,
    tasks: Vec<Task>,
    servers: Vec<BoxFuture<'static, ()>>,
    leadership: Leadership,
    elector: Option<Elector>,
    shutdown: Shutdown,
    /// Requested once the controllers and tasks have ended.
    drained: Shutdown,
    sync_timeout: Duration,
    drain_timeout: Duration,
}

type Task = BoxFuture<'static, Result<(), ManagerError>>;

impl Manager {
    /// A manager with no caches and no controllers.
    pub fn new(kube: kube::Client) -> Self {
        let metrics = Metrics::new();
        let (events, event_sender) = EventSender::new(kube.clone(), metrics.instruments().events.clone());
        let caches = Caches::default();
        Self {
            kube,
            scope: Scope::all(),
            _observers: ObserverGuard(caches.clone()),
            caches,
            metrics,
            events,
            event_sender,
            controllers: Vec::new(),
            controller_names: Vec::new(),
            tasks: Vec::new(),
            servers: Vec::new(),
            leadership: Leadership::without_election(),
            elector: None,
            shutdown: Shutdown::new(),
            drained: Shutdown::new(),
            sync_timeout: Duration::from_secs(120),
            drain_timeout: Duration::from_secs(30),
        }
    }

    /// A manager whose controllers run only while it holds the election's Lease.
    ///
    /// Its caches and tasks run on a standby too, so that a takeover starts warm.
    pub fn with_election(kube: kube::Client, election: Election) -> Self {
        let mut manager = Self::new(kube);
        let leases = manager.scoped_cache(Scope::object(election.lease.clone()));
        let leads = manager.metrics.instruments().leads.get_or_create_owned(&[("name", election.lease.name().into())]);
        let (elector, leadership) = Elector::new(election, leases, manager.client("leader-election"));
        let shown = leadership.clone();
        manager.metrics.before_scrape(move || {
            leads.set(shown.is_leader().into());
        });
        Self { elector: Some(elector), leadership, ..manager }
    }

    /// Says who leads. Without an election, this process always does.
    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Confines the caches that are asked for from now on to these namespaces. By default they span all.
    ///
    /// So call it first. An empty list means no namespace, and empty caches.
    pub fn namespaces(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.scope = Scope::all().namespaces(names);
        self
    }

    /// How long the caches may take to fill at the start. The default is two minutes.
    pub fn sync_timeout(mut self, limit: Duration) -> Self {
        self.sync_timeout = limit;
        self
    }

    /// How long work in progress may take to finish at the end. The default is 30 seconds.
    pub fn drain_timeout(mut self, limit: Duration) -> Self {
        self.drain_timeout = limit;
        self
    }

    /// The cache of all objects of a kind. It is empty until the manager runs.
    pub fn cache<K: Object>(&mut self) -> Cache<K> {
        self.scoped_cache(Scope::all())
    }

    /// The cache of a kind's objects in a scope. All who ask for the same share one watch.
    pub fn scoped_cache<K: Object>(&mut self, scope: Scope) -> Cache<K> {
        self.caches.get_or_insert(scope.resolved::<K>(&self.scope))
    }

    /// A client for use outside a reconciler. `component` is the source of its events, and its field manager.
    pub fn client(&self, component: &str) -> Client {
        Client::new(self.kube.clone(), component, self.caches.clone(), self.events.clone())
    }

    /// Adds a controller. It starts once all caches have filled and this process leads.
    pub fn add<K: Object>(&mut self, controller: Controller<K>, reconciler: impl Reconciler) {
        let client = self.client(&controller.name).fenced_by(self.leadership());
        self.controller_names.push(controller.name.clone());
        let run = controller.run(reconciler, client, &self.metrics, self.shutdown.clone());
        self.add_while_leading(Box::pin(async move {
            run.await;
            Ok(())
        }));
    }

    /// The metrics, to which you can add your own.
    pub fn metrics(&self) -> Metrics {
        self.metrics.clone()
    }

    /// Serves probes and metrics, leader or not, from before the caches fill until all else has drained.
    pub fn serve(&mut self, endpoints: Endpoints) {
        let caches = self.caches.clone();
        let shutdown = self.shutdown.clone();
        let are_synced = move || {
            let is_filling = |watch: &NamespaceWatch| watch.progress.read(|progress| !progress.synced);
            let empty = caches.all().into_iter().find(|cache| cache.watches().iter().any(is_filling));
            empty.map_or(Ok(()), |cache| Err(format!("that of {} is not filled yet", cache.kind())))
        };
        let is_running = move || if shutdown.is_requested() { Err("it is stopping") } else { Ok(()) };
        let endpoints = endpoints.readiness("caches", are_synced).readiness("manager", is_running);
        self.servers.push(Box::pin(endpoints.serve(self.metrics(), self.drained.clone())));
    }

    /// Serves admission webhooks for just as long. A handler that reads a cache must [wait](Cache::synced) for it.
    pub fn serve_webhooks(&mut self, webhooks: Webhooks) {
        self.servers.push(Box::pin(webhooks.serve(self.metrics(), self.drained.clone())));
    }

    /// Adds a task that starts once all caches have filled, leader or not. If it fails, the manager stops.
    pub fn add_task<Run, E>(&mut self, name: impl Into<String>, task: impl FnOnce(Shutdown) -> Run)
    where
        Run: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.tasks.push(named(name.into(), task(self.shutdown.clone())));
    }

    /// Adds a task that starts once this process leads. The lease is handed over only after it has ended.
    ///
    /// If the lease is lost instead, the task is dropped.
    pub fn add_leader_task<Run, E>(&mut self, name: impl Into<String>, task: impl FnOnce(Shutdown) -> Run)
    where
        Run: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.add_while_leading(named(name.into(), task(self.shutdown.clone())));
    }

    fn add_while_leading(&mut self, task: Task) {
        let leadership = self.leadership();
        let shutdown = self.shutdown.clone();
        self.controllers.push(Box::pin(async move {
            match shutdown.0.run_until_cancelled(leadership.acquired()).await {
                Some(()) => task.await,
                None => Ok(()),
            }
        }));
    }
}

fn named<E: Into<BoxError>>(name: String, run: impl Future<Output = Result<(), E>> + Send + 'static) -> Task {
    Box::pin(async { run.await.map_err(|cause| ManagerError::Task { name, cause: cause.into() }) })
}
