use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Notify;

/// A value that tasks can wait on. Clones share it.
///
/// It wakes them in a fixed order. Tokio's `watch` picks one at random, from a source that stable Tokio cannot seed.
#[derive(Debug, Default)]
pub struct Watched<T>(Arc<(RwLock<T>, Notify)>);

impl<T> Watched<T> {
    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.0.0.read())
    }

    pub fn modify<R>(&self, modify: impl FnOnce(&mut T) -> R) -> R {
        let (value, changed) = &*self.0;
        let result = modify(&mut value.write());
        changed.notify_waiters();
        result
    }

    /// Waits until the value passes `test`. It may miss one that passes only between two changes.
    pub async fn until(&self, test: impl Fn(&T) -> bool) {
        loop {
            let changed = self.0.1.notified();
            if self.read(&test) {
                return;
            }
            changed.await;
        }
    }
}

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
