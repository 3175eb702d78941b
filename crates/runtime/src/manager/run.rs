//! Starts the servers, the caches and then the controllers, and stops them in the opposite order.

use std::{io, pin::pin, time::Duration};

use regatta_determinism::HashSet;
use tokio::{task::JoinSet, time::timeout};

use super::{Manager, Task};
use crate::{
    BoxError, Shutdown,
    cache::{Caches, NamespaceWatch},
    election::Elector,
};

/// For the last events and requests.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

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
    /// Two controllers have this name, and would share their metrics and their field manager.
    #[error("two controllers are named {0:?}")]
    DuplicateName(String),
    /// The process cannot listen for signals.
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    /// Work was still in progress at the drain's deadline, and was dropped.
    #[error("work was still in progress {0:?} after the request to stop")]
    Drain(Duration),
}

impl Manager {
    /// Runs until SIGTERM or Ctrl-C, and then drains the work in progress.
    pub async fn run_until_signal(self) -> Result<(), ManagerError> {
        self.run(termination().map_err(ManagerError::Signals)?).await
    }

    /// Runs until `stop` completes or a task fails, and then drains the work in progress.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), ManagerError> {
        let mut names = HashSet::default();
        if let Some(name) = self.controller_names.iter().find(|name| !names.insert(*name)) {
            return Err(ManagerError::DuplicateName(name.clone()));
        }
        let mut stop = pin!(stop);
        // These outlive the tasks, which use them while they drain.
        let mut services = JoinSet::from_iter(self.servers);
        services.spawn(self.event_sender.run(self.drained.clone()));
        let caches = self.caches.all().into_iter();
        let mut watches: JoinSet<()> =
            caches.flat_map(|cache| cache.follow(&self.kube, self.metrics.instruments())).collect();

        tokio::select! {
            biased;
            synced = wait_for_sync(&self.caches, self.sync_timeout) => synced?,
            Some(Err(panic)) = watches.join_next() => return Err(panic.into()),
            () = &mut stop => return Ok(()),
        }

        let mut tasks = JoinSet::from_iter(self.tasks);
        tasks.spawn(lead(self.controllers, self.elector, self.shutdown.clone()));
        let ran = tokio::select! {
            biased;
            Err(failure) = join_all(&mut tasks) => Err(failure),
            Some(Err(panic)) = watches.join_next() => Err(panic.into()),
            () = stop => Ok(()),
            // A leader's task has failed, and the drain will tell of it.
            () = self.shutdown.requested() => Ok(()),
        };

        self.shutdown.0.cancel();
        let drain = timeout(self.drain_timeout, drain(&mut tasks)).await;
        self.drained.0.cancel();
        // What has not finished by then is dropped.
        _ = timeout(FLUSH_TIMEOUT, async { while services.join_next().await.is_some() {} }).await;
        ran.and(drain.unwrap_or(Err(ManagerError::Drain(self.drain_timeout))))
    }
}

/// Runs the controllers, and hands the lease over as soon as they have drained.
async fn lead(controllers: Vec<Task>, elector: Option<Elector>, shutdown: Shutdown) -> Result<(), ManagerError> {
    let mut controllers = JoinSet::from_iter(controllers);
    let work = async {
        let ran = join_all(&mut controllers).await;
        if ran.is_err() {
            shutdown.0.cancel();
        }
        shutdown.requested().await;
        ran.and(drain(&mut controllers).await)
    };
    let Some(mut elector) = elector else { return work.await };
    let ended = tokio::select! {
        biased;
        worked = work => worked,
        () = elector.run_until_lost() => Err(ManagerError::LeaseLost),
    };
    controllers.shutdown().await;
    elector.release().await;
    ended
}

async fn wait_for_sync(caches: &Caches, limit: Duration) -> Result<(), ManagerError> {
    let caches = caches.all();
    let watches = caches.iter().flat_map(|cache| cache.watches().iter().map(|watch| (cache.kind(), watch.clone())));
    let wait_for_sync = |(kind, watch): (String, NamespaceWatch)| async move {
        timeout(limit, watch.wait_for(|progress| progress.synced)).await.map_err(|_| {
            let cause = watch.progress.read(|progress| progress.last_error.clone());
            ManagerError::Sync { kind, cause: cause.unwrap_or_else(|| "the API server did not answer".into()) }
        })
    };
    let fills: Vec<_> = watches.map(wait_for_sync).collect();
    futures::future::try_join_all(fills).await.map(drop)
}

/// Waits for all tasks, or for the first that fails.
async fn join_all(tasks: &mut JoinSet<Result<(), ManagerError>>) -> Result<(), ManagerError> {
    while let Some(joined) = tasks.join_next().await {
        joined??;
    }
    Ok(())
}

/// Waits for all tasks, whatever fails, and gives the first failure.
async fn drain(tasks: &mut JoinSet<Result<(), ManagerError>>) -> Result<(), ManagerError> {
    let mut first = Ok(());
    while !tasks.is_empty() {
        first = first.and(join_all(tasks).await);
    }
    first
}

#[cfg(unix)]
fn termination() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn termination() -> io::Result<impl Future<Output = ()>> {
    // If Ctrl-C cannot be listened for, the manager stops as well.
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
