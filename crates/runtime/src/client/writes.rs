//! Read your own writes: what one run wrote, and the wait until the caches show it.

use std::{mem, sync::Arc};

use parking_lot::Mutex;

use crate::{
    Key, Object,
    cache::{AnyCache, Caches},
    version_of,
};

#[derive(Clone, Default)]
pub(crate) struct Writes(Arc<Mutex<Vec<Expected>>>);

type Expected = (Box<dyn AnyCache>, Write);

#[derive(Clone)]
enum Write {
    Version(u64),
    /// A deletion's reply does not always carry a version.
    Deletion {
        key: Key,
        uid: Option<String>,
    },
}

impl Writes {
    pub(super) fn record_version<K: Object>(&self, caches: &Caches, written: &K) {
        if let Some(version) = version_of(written) {
            self.record(caches, written, &Write::Version(version));
        }
    }

    pub(super) fn record_deletion<K: Object>(&self, caches: &Caches, deleted: &K) {
        self.record(caches, deleted, &Write::Deletion { key: Key::of(deleted), uid: deleted.meta().uid.clone() });
    }

    fn record<K: Object>(&self, caches: &Caches, object: &K, write: &Write) {
        // A cache never shows an object outside its scope.
        for cache in caches.of_kind::<K>().into_iter().filter(|cache| cache.scope().covers(object)) {
            self.0.lock().push((Box::new(cache), write.clone()));
        }
    }

    pub(crate) async fn until_cached(self) {
        let expected = mem::take(&mut *self.0.lock());
        for (cache, write) in expected {
            let mut progress = cache.progress();
            let shown = progress.wait_for(|progress| match &write {
                Write::Version(version) => progress.version >= *version,
                Write::Deletion { key, uid } => !cache.holds_undeleted(key, uid.as_deref()),
            });
            // The wait cannot fail: `cache` keeps the sender alive.
            _ = shown.await;
        }
    }
}
