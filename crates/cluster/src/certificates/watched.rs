use std::sync::Arc;

use anyhow::Context;
use regatta_runtime::{Cache, Key, Manager, Object, Scope};
use tokio::sync::Notify;

/// One object that is followed through a cache of its own.
pub(super) struct Watched<K> {
    pub(super) key: Key,
    cache: Cache<K>,
}

impl<K: Object> Watched<K> {
    pub(super) fn new(manager: &mut Manager, key: Key, changed: &Arc<Notify>) -> Self {
        let cache = manager.scoped_cache(Scope::object(key.clone()));
        let changed = changed.clone();
        cache.observe(move |_| changed.notify_one());
        Self { key, cache }
    }

    pub(super) fn get(&self) -> anyhow::Result<Arc<K>> {
        self.cache.get(&self.key).with_context(|| format!("the {} {} does not exist", K::kind(&()), self.key))
    }
}
