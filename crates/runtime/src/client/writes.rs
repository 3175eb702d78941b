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

type Expected = (Arc<dyn AnyCache>, Key, Write);

#[derive(Clone)]
enum Write {
    Version(u64),
    /// A deletion's reply does not always carry a version, so this has the object's UID.
    Deletion(Option<String>),
}

impl Writes {
    pub(super) fn record_version<K: Object>(&self, caches: &Caches, written: &K) {
        if let Some(version) = version_of(written) {
            self.record(caches, written, &Write::Version(version));
        }
    }

    pub(super) fn record_deletion<K: Object>(&self, caches: &Caches, deleted: &K) {
        self.record(caches, deleted, &Write::Deletion(deleted.meta().uid.clone()));
    }

    fn record<K: Object>(&self, caches: &Caches, object: &K, write: &Write) {
        let (group, plural) = (K::group(&()), K::plural(&()));
        // A cache never shows an object outside its scope.
        let showing =
            caches.all().into_iter().filter(|cache| cache.is_of(&group, &plural) && cache.scope().selects(object));
        self.0.lock().extend(showing.map(|cache| (cache, Key::of(object), write.clone())));
    }

    pub(crate) async fn until_cached(self) {
        let expected = mem::take(&mut *self.0.lock());
        for (cache, key, write) in expected {
            let Some(lane) = cache.lanes().iter().find(|lane| lane.carries(&key)) else { continue };
            let shown = lane.reaches(|progress| match &write {
                Write::Version(version) => progress.version >= *version,
                Write::Deletion(uid) => !cache.holds_undeleted(&key, uid.as_deref()),
            });
            shown.await;
        }
    }
}
