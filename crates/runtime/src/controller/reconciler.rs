use std::{fmt, time::Duration};

use crate::{BoxError, Client, Error, Key};

/// Brings the world in line with one object. Any `Fn(Key, Client) -> impl Future` is one.
pub trait Reconciler: Send + Sync + 'static {
    /// Called when the object, or something that it depends on, may have changed or gone.
    ///
    /// Several changes can lead to one call, and one change to several. So read the present state,
    /// and do whatever it still lacks.
    fn reconcile(&self, key: Key, client: Client) -> impl Future<Output = Result<Outcome, ReconcileError>> + Send;
}

impl<F, Run> Reconciler for F
where
    F: Fn(Key, Client) -> Run + Send + Sync + 'static,
    Run: Future<Output = Result<Outcome, ReconcileError>> + Send,
{
    fn reconcile(&self, key: Key, client: Client) -> impl Future<Output = Result<Outcome, ReconcileError>> + Send {
        self(key, client)
    }
}

/// How a successful run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Nothing is left to do until the next change.
    Done,
    /// Run again after this long, or at the next change if that comes first.
    RequeueAfter(Duration),
}

/// Why a run failed. Any error converts into one with `?`, and is retried with backoff.
#[derive(Debug)]
pub struct ReconcileError {
    cause: BoxError,
    is_terminal: bool,
}

impl ReconcileError {
    /// A failure that no retry can mend. The key runs again at its next change.
    pub fn terminal(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), is_terminal: true }
    }

    /// Whether it is not retried.
    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// The error that it was made from.
    pub fn cause(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// Whether the API server had no disk space for a write.
    pub(super) fn is_full_disk(&self) -> bool {
        self.status().is_some_and(|status| status.code == 507)
    }

    /// Whether another writer merely came first, which is routine. A conflict with a field manager is not.
    pub(super) fn is_lost_race(&self) -> bool {
        let Some(status) = self.status() else { return false };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        status.is_conflict() && causes.all(|cause| cause.reason != "FieldManagerConflict")
    }

    fn status(&self) -> Option<&kube::core::Status> {
        self.cause.downcast_ref::<Error>()?.status()
    }
}

impl<E: Into<BoxError>> From<E> for ReconcileError {
    fn from(cause: E) -> Self {
        Self { cause: cause.into(), is_terminal: false }
    }
}

impl fmt::Display for ReconcileError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.cause.to_string();
        for source in std::iter::successors(self.cause.source(), |error| error.source()).map(ToString::to_string) {
            // Many errors repeat their source in their own text.
            if !text.contains(&source) {
                text = format!("{text}: {source}");
            }
        }
        formatter.write_str(&text)
    }
}
