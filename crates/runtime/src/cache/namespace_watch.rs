//! One of a cache's watches, and how far it has come.

use regatta_determinism::Watched;
use tokio::time::Instant;

use crate::Key;

/// One watch: of a namespace, or of all.
#[derive(Clone)]
pub(crate) struct NamespaceWatch {
    pub(super) namespace: Option<String>,
    pub(crate) progress: Watched<Progress>,
}

/// How far a watch has followed the API.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    pub(crate) synced: bool,
    /// It starts anew with each list, since a restored API goes back to lower versions.
    pub(crate) version: u64,
    /// When the latest complete list was asked for. It shows every write that was answered before.
    pub(crate) listed_as_of: Option<Instant>,
    pub(crate) last_error: Option<String>,
}

impl NamespaceWatch {
    pub(crate) fn covers(&self, key: &Key) -> bool {
        self.namespace.is_none() || self.namespace.as_deref() == key.namespace()
    }

    pub(crate) async fn wait_for(&self, test: impl Fn(&Progress) -> bool) {
        self.progress.until(test).await;
    }
}
