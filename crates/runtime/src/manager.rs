//! Starts the caches and then the controllers, and stops them in the opposite order.

use std::{pin::pin, time::Duration};

use futures::future::BoxFuture;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    BoxError, Cache, Client, Controller, Election, Leadership, Object, Reconciler, Scope,
    cache::Caches,
    client::{EventQueue, EventSender},
    election::Elector,
};

const LONGEST_EVENT_FLUSH: Duration = Duration::from_secs(2);

/// Owns the caches, the controllers and other tasks of one program.
pub struct Manager {
    kube: kube::Client,
    caches: Caches,
    events: EventQueue,
    event_sender: EventSender,
    controllers: Vec<Task>,
    tasks: Vec<Task>,
    leadership: Leadership,
    elector: Option<Elector>,
    shutdown: Shutdown,
    sync_timeout: Duration,
    drain_timeout: Duration,
}

type Task = BoxFuture<'static, Result<(), ManagerError>>;

/// Tells a task that it should finish.
#[derive(Clone, Debug)]
pub struct Shutdown(CancellationToken);

impl Shutdown {
    /// Waits until the manager is stopping.
    pub async fn requested(&self) {
        self.0.cancelled().await;
    }

    /// Whether the manager is stopping.
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }
}

/// Why a manager stopped other than cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ManagerError {
    /// A cache did not get its first list in time.
    #[error("the {kind} cache did not fill in time: {cause}")]
    #[non_exhaustive]
    Sync {
        /// The cache's kind.
        kind: String,
        /// Its latest error, which names a missing right or definition.
        cause: String,
    },
    /// A task failed.
    #[error("{name} failed: {cause}")]
    #[non_exhaustive]
    Task {
        /// The task's name.
        name: String,
        /// Its error.
        cause: BoxError,
    },
    /// A task, or a function that a cache calls, panicked.
    #[error("{0}")]
    Panic(#[from] tokio::task::JoinError),
    /// The lease ran out, or another process took it. The program should exit, and start again.
    #[error("lost the leader's lease")]
    LeaseLost,
    /// Work was still in progress at the drain's deadline, and was dropped.
    #[error("work was still in progress {0:?} after the request to stop")]
    Drain(Duration),
}

impl Manager {
    /// A manager with no caches and no controllers.
    pub fn new(kube: kube::Client) -> Self {
        let (events, event_sender) = EventSender::new(kube.clone());
        Self {
            kube,
            caches: Caches::default(),
            events,
            event_sender,
            controllers: Vec::new(),
            tasks: Vec::new(),
            leadership: Leadership::unopposed(),
            elector: None,
            shutdown: Shutdown(CancellationToken::new()),
            sync_timeout: Duration::from_secs(120),
            drain_timeout: Duration::from_secs(30),
        }
    }

    /// A manager whose controllers run only while it holds the election's Lease.
    ///
    /// Its caches and tasks run on a standby too, so that a takeover starts warm.
    pub fn with_election(kube: kube::Client, election: Election) -> Self {
        let mut manager = Self::new(kube);
        let leases = manager.scoped_cache(Scope::object(election.lease().clone()));
        let (elector, leadership) = Elector::new(election, leases, manager.client("leader-election"));
        Self { elector: Some(elector), leadership, ..manager }
    }

    /// Says who leads. Without an election, this process always does.
    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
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
        self.caches.get_or_insert(scope)
    }

    /// A client for use outside a reconciler. `component` is the source of its events.
    pub fn client(&self, component: &str) -> Client {
        Client::new(self.kube.clone(), component, self.caches.clone(), self.events.clone())
    }

    /// Adds a controller. It starts once all caches have filled and this process leads.
    pub fn add<K: Object>(&mut self, controller: Controller<K>, reconciler: impl Reconciler) {
        let client = self.client(controller.name()).fenced_by(self.leadership());
        let shutdown = self.shutdown.clone();
        self.add_while_leading(Box::pin(async move {
            controller.run(reconciler, client, shutdown).await;
            Ok(())
        }));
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
        let (leadership, shutdown) = (self.leadership(), self.shutdown.clone());
        self.controllers.push(Box::pin(async move {
            match shutdown.0.run_until_cancelled(leadership.acquired()).await {
                Some(()) => task.await,
                None => Ok(()),
            }
        }));
    }

    /// Runs until `stop` completes or a task fails, and then drains the work in progress.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), ManagerError> {
        let mut stop = pin!(stop);
        // Caches and events outlive the tasks, which use them while they drain.
        let mut watches: JoinSet<()> = self.caches.all().iter().map(|cache| cache.follow(self.kube.clone())).collect();
        let drained = Shutdown(CancellationToken::new());
        let mut events = JoinSet::from_iter([self.event_sender.run(drained.clone())]);

        tokio::select! {
            synced = fill(&self.caches, self.sync_timeout) => synced?,
            Some(Err(panic)) = watches.join_next() => return Err(panic.into()),
            () = &mut stop => return Ok(()),
        }

        let mut tasks = JoinSet::from_iter(self.tasks);
        tasks.spawn(lead(self.controllers, self.elector, self.shutdown.clone()));
        let ran = tokio::select! {
            Err(failure) = join_all(&mut tasks) => Err(failure),
            Some(Err(panic)) = watches.join_next() => Err(panic.into()),
            () = stop => Ok(()),
        };

        self.shutdown.0.cancel();
        let drain = timeout(self.drain_timeout, join_all(&mut tasks)).await;
        drained.0.cancel();
        _ = timeout(LONGEST_EVENT_FLUSH, events.join_next()).await;
        ran.and(drain.unwrap_or(Err(ManagerError::Drain(self.drain_timeout))))
    }
}

fn named<E: Into<BoxError>>(name: String, run: impl Future<Output = Result<(), E>> + Send + 'static) -> Task {
    Box::pin(async { run.await.map_err(|cause| ManagerError::Task { name, cause: cause.into() }) })
}

/// Runs the controllers, and hands the lease over as soon as they have drained.
async fn lead(controllers: Vec<Task>, elector: Option<Elector>, shutdown: Shutdown) -> Result<(), ManagerError> {
    let mut controllers = JoinSet::from_iter(controllers);
    let work = async {
        join_all(&mut controllers).await?;
        shutdown.requested().await;
        Ok(())
    };
    let Some(mut elector) = elector else { return work.await };
    let ended = tokio::select! {
        worked = work => worked,
        () = elector.campaign_until_lost() => Err(ManagerError::LeaseLost),
    };
    controllers.shutdown().await;
    elector.resign().await;
    ended
}

async fn fill(caches: &Caches, limit: Duration) -> Result<(), ManagerError> {
    let fills = caches.all().into_iter().map(|cache| async move {
        let mut progress = cache.progress();
        if timeout(limit, progress.wait_for(|progress| progress.synced)).await.is_ok() {
            return Ok(());
        }
        let cause = progress.borrow().last_error.clone().unwrap_or_else(|| "the API server did not answer".into());
        Err(ManagerError::Sync { kind: cache.kind(), cause })
    });
    futures::future::try_join_all(fills).await.map(drop)
}

/// Waits for all tasks, or for the first that fails.
async fn join_all(tasks: &mut JoinSet<Result<(), ManagerError>>) -> Result<(), ManagerError> {
    while let Some(joined) = tasks.join_next().await {
        joined??;
    }
    Ok(())
}
