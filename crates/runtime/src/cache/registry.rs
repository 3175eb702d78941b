//! A manager's caches, whatever their kinds.

use std::{any::Any, mem, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::RwLock;

use super::{Cache, NamespaceWatch, Scope, reflector};
use crate::{Key, Object, metrics::Instruments};

pub(crate) trait AnyCache: Any + Send + Sync {
    fn kind(&self) -> String;
    /// The group and the plural, which a metadata-only cache shares with a whole one.
    fn is_of(&self, group: &str, plural: &str) -> bool;
    fn scope(&self) -> &Scope;
    fn watches(&self) -> &[NamespaceWatch];
    fn holds(&self, key: &Key) -> bool;
    /// Whether the object with this key and UID is there, and not yet being deleted.
    fn holds_undeleted(&self, key: &Key, uid: Option<&str>) -> bool;
    fn drop_observers(&self);
    /// One task for each watch.
    fn follow(&self, client: &kube::Client, instruments: &Instruments) -> Vec<BoxFuture<'static, ()>>;
}

impl<K: Object> AnyCache for Cache<K> {
    fn kind(&self) -> String {
        K::kind(&()).into_owned()
    }

    fn is_of(&self, group: &str, plural: &str) -> bool {
        K::group(&()) == group && K::plural(&()) == plural
    }

    fn scope(&self) -> &Scope {
        &self.0.scope
    }

    fn watches(&self) -> &[NamespaceWatch] {
        &self.0.watches
    }

    fn holds(&self, key: &Key) -> bool {
        self.get(key).is_some()
    }

    fn holds_undeleted(&self, key: &Key, uid: Option<&str>) -> bool {
        self.get(key).is_some_and(|held| held.meta().uid.as_deref() == uid && held.meta().deletion_timestamp.is_none())
    }

    fn drop_observers(&self) {
        // Outside the locks, since what an observer holds may use this cache as it is dropped.
        let observers = mem::take(&mut *self.0.observers.lock());
        let list_observers = mem::take(&mut *self.0.list_observers.lock());
        drop((observers, list_observers));
    }

    fn follow(&self, client: &kube::Client, instruments: &Instruments) -> Vec<BoxFuture<'static, ()>> {
        let skipped = instruments.undecodable.get_or_create_owned(&[("kind", self.kind())]);
        let follow = |watch: &NamespaceWatch| {
            Box::pin(reflector::follow(self.clone(), watch.clone(), client.clone(), skipped.clone())) as _
        };
        self.watches().iter().map(follow).collect()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Caches(Arc<RwLock<Vec<Arc<dyn AnyCache>>>>);

/// Drops the caches' observers when it is dropped. One that holds a client holds its own cache, and neither would be freed.
pub(crate) struct ObserverGuard(pub(crate) Caches);

impl Drop for ObserverGuard {
    fn drop(&mut self) {
        self.0.all().iter().for_each(|cache| cache.drop_observers());
    }
}

impl Caches {
    pub(crate) fn get_or_insert<K: Object>(&self, scope: Scope) -> Cache<K> {
        let mut all = self.0.write();
        let mut alike = all.iter().filter(|cache| *cache.scope() == scope);
        alike.find_map(|cache| (&**cache as &dyn Any).downcast_ref().cloned()).unwrap_or_else(|| {
            let cache = Cache::new(scope);
            all.push(Arc::new(cache.clone()));
            cache
        })
    }

    pub(crate) fn all(&self) -> Vec<Arc<dyn AnyCache>> {
        self.0.read().clone()
    }
}
