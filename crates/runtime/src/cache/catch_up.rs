//! Waits until a cache is as new as the API.

use std::time::Duration;

use tokio::time::timeout;

use super::{Cache, Collection, decode};
use crate::{Client, Error, Object};

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

impl<K: Object> Cache<K> {
    /// Waits until the cache shows every creation and update that the API had stored before this call.
    ///
    /// It costs one list of the kind, so use it rarely, such as on becoming the leader.
    pub async fn catch_up(&self, client: &Client) -> Result<(), Error> {
        for watch in &self.0.watches {
            let collection = Collection::of::<K>(client.kube().clone(), &self.0.scope, watch.namespace.as_deref());
            loop {
                // A list's own version may never show in a watch, but those of its objects do.
                let mut newest = 0;
                collection.list::<K>(|object| newest = newest.max(decode::number(decode::version(&object)))).await?;
                // If the watch lists again after that object is deleted, it never gets there. Hence the loop.
                let reached = watch.wait_for(|progress| progress.synced && progress.version >= newest);
                if timeout(CATCH_UP_TIMEOUT, reached).await.is_ok() {
                    break;
                }
            }
        }
        Ok(())
    }
}
