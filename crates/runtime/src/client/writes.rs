//! Read your own writes: what one run wrote, and the wait until the caches show it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Key, Object,
    cache::{AnyCache, Caches},
    version_of,
};

#[derive(Clone, Default)]
pub(crate) struct Writes(Arc<Mutex<Vec<Expected>>>);

/// With the time of the write's reply.
type Expected = (Arc<dyn AnyCache>, Key, Write, Instant);

#[derive(Clone)]
enum Write {
    Version(u64),
    /// The object with this UID is deleted or out of scope, so the cache may never see the version.
    Removal(u64, Option<String>),
}

impl Writes {
    pub(super) fn record_version<K: Object>(&self, caches: &Caches, written: &K) {
        let Some(version) = version_of(written) else { return };
        self.record(caches, written, |cache| match cache.scope().selects(written) {
            true => Write::Version(version),
            false => Write::Removal(version, written.meta().uid.clone()),
        });
    }

    pub(super) fn record_deletion<K: Object>(&self, caches: &Caches, deleted: &K) {
        self.record(caches, deleted, |_| Write::Removal(u64::MAX, deleted.meta().uid.clone()));
    }

    fn record<K: Object>(&self, caches: &Caches, object: &K, write_for: impl Fn(&dyn AnyCache) -> Write) {
        let (group, plural) = (K::group(&()), K::plural(&()));
        for cache in caches.all().into_iter().filter(|cache| cache.is_of(&group, &plural)) {
            let write = write_for(&*cache);
            self.0.lock().push((cache, Key::of(object), write, Instant::now()));
        }
    }

    /// Whether a cache lacks an object that was written. If that came and went between two lists, no event tells of it.
    pub(crate) fn is_any_missing(&self) -> bool {
        self.0.lock().iter().any(|(cache, key, write, _)| {
            matches!(write, Write::Version(_))
                && cache.watches().iter().any(|watch| watch.covers(key))
                && !cache.holds(key)
        })
    }

    pub(crate) async fn until_cached(&self) {
        let expected = self.0.lock().clone();
        for (cache, key, write, answered_at) in expected {
            let Some(watch) = cache.watches().iter().find(|watch| watch.covers(&key)) else { continue };
            let shown = watch.wait_for(|progress| match &write {
                _ if progress.listed_as_of.is_some_and(|listed| listed > answered_at) => true,
                Write::Version(version) => progress.version >= *version,
                Write::Removal(version, uid) => {
                    progress.version >= *version || !cache.holds_undeleted(&key, uid.as_deref())
                }
            });
            shown.await;
        }
    }
}
