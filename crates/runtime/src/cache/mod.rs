//! One kind's objects, kept current by one watch and shared by all readers.

mod catch_up;
mod collection;
mod decode;
mod index;
mod namespace_watch;
mod objects;
mod reflector;
mod registry;
mod scope;
mod store;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::time::Instant;

use self::store::Store;
use crate::{Key, Object};

pub(crate) use self::{
    collection::Collection,
    namespace_watch::NamespaceWatch,
    registry::{AnyCache, Caches, ObserverGuard},
    scope::is_namespaced,
};
pub use self::{index::Index, scope::Scope};

/// What happened to one object.
#[derive(Debug)]
pub enum Change<K> {
    /// The object entered the cache. Objects found at start-up count too.
    Created(Arc<K>),
    /// The object changed.
    Updated {
        /// As it was.
        old: Arc<K>,
        /// As it is.
        new: Arc<K>,
    },
    /// The object left the cache. This is its last known state.
    Deleted(Arc<K>),
}

impl<K> Change<K> {
    /// The object before the change, if it existed.
    pub fn before(&self) -> Option<&Arc<K>> {
        match self {
            Self::Created(_) => None,
            Self::Updated { old, .. } | Self::Deleted(old) => Some(old),
        }
    }

    /// The object after the change, if it still exists.
    pub fn after(&self) -> Option<&Arc<K>> {
        match self {
            Self::Created(new) | Self::Updated { new, .. } => Some(new),
            Self::Deleted(_) => None,
        }
    }
}

/// A read-only view of one kind. Clones share it.
///
/// A read costs no request and copies no object, but may lag behind the API. A cache of
/// [`PartialObjectMeta<K>`](kube::core::PartialObjectMeta) gets only metadata from the API server.
pub struct Cache<K>(Arc<Shared<K>>);

struct Shared<K> {
    scope: Scope,
    store: RwLock<Store<K>>,
    /// Held for the whole of each change, so that every observer sees every change once, in order.
    observers: Mutex<Vec<Observer<K>>>,
    list_observers: Mutex<Vec<ListObserver<K>>>,
    transforms: Mutex<Vec<Transform<K>>>,
    watches: Vec<NamespaceWatch>,
}

type Transform<K> = Box<dyn Fn(&mut K) + Send>;

type Observer<K> = Box<dyn FnMut(&Change<K>) + Send>;

type ListObserver<K> = Box<dyn FnMut(&[Arc<K>], Instant) + Send>;

impl<K: Object> Cache<K> {
    pub(crate) fn new(scope: Scope) -> Self {
        let watch = |namespace| NamespaceWatch { namespace, progress: Default::default() };
        let watches = scope.parts().into_iter().map(watch).collect();
        Self(Arc::new(Shared {
            scope,
            store: RwLock::new(Store::new()),
            observers: Mutex::default(),
            list_observers: Mutex::default(),
            transforms: Mutex::default(),
            watches,
        }))
    }

    /// Trims each object before it is stored, to save memory. Call it before the manager runs.
    ///
    /// All who share the cache get the trimmed objects. What the framework reads is always kept: name,
    /// namespace, UID, version, generation, finalizers, owners and the time of deletion.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # fn trim(manager: &mut regatta_runtime::Manager) {
    /// manager.cache::<Pod>().transform(|pod| pod.metadata.managed_fields = None);
    /// # }
    /// ```
    pub fn transform(&self, trim: impl Fn(&mut K) + Send + 'static) {
        self.0.transforms.lock().push(Box::new(move |object| {
            let meta = object.meta();
            let identity = (meta.name.clone(), meta.namespace.clone(), meta.uid.clone());
            let version = (meta.resource_version.clone(), meta.generation);
            let life = (meta.finalizers.clone(), meta.owner_references.clone(), meta.deletion_timestamp.clone());
            trim(object);
            let meta = object.meta_mut();
            (meta.name, meta.namespace, meta.uid) = identity;
            (meta.resource_version, meta.generation) = version;
            (meta.finalizers, meta.owner_references, meta.deletion_timestamp) = life;
        }));
    }

    /// The object with this key. One that is out of scope, or does not fit `K`, is absent like a deleted one.
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.0.store.read().get(key).cloned()
    }

    /// Every object, in no set order. To find a few among many, use an [`Index`].
    pub fn list(&self) -> Vec<Arc<K>> {
        self.0.store.read().objects().cloned().collect()
    }

    /// Waits for the first complete list. Controllers start only after it.
    pub async fn synced(&self) {
        for watch in &self.0.watches {
            watch.wait_for(|progress| progress.synced).await;
        }
    }

    /// Calls `observer` for each object that the cache holds, and then for every change.
    ///
    /// It runs on the task that follows the watch, so it must be quick. It may read any cache or
    /// index, but must not add an observer or an index to this one.
    pub fn observe(&self, mut observer: impl FnMut(&Change<K>) + Send + 'static) {
        self.replay(&mut observer).push(Box::new(observer));
    }

    /// Calls `observer` after each list that the cache takes, with its objects and the time when it was asked for.
    ///
    /// It is for those who keep versions from the replies to their writes. The list replaces all that they learned
    /// before that time, even with lower versions: the API may have been restored from a backup.
    pub fn observe_lists(&self, observer: impl FnMut(&[Arc<K>], Instant) + Send + 'static) {
        self.0.list_observers.lock().push(Box::new(observer));
    }

    /// Like [`Cache::observe`], and tells the observer whether a change is only the first list.
    pub(crate) fn observe_with_origin(&self, mut observer: impl FnMut(&Change<K>, bool) + Send + 'static) {
        self.replay(|change| observer(change, true)).push(Box::new(move |change| observer(change, false)));
    }

    /// Shows `observer` each object as created. No change follows until the returned lock is dropped.
    fn replay(&self, mut observer: impl FnMut(&Change<K>)) -> MutexGuard<'_, Vec<Observer<K>>> {
        let observers = self.0.observers.lock();
        self.list().into_iter().for_each(|object| observer(&Change::Created(object)));
        observers
    }

    fn apply<C: IntoIterator<Item = Change<K>>>(&self, edit: impl FnOnce(&mut Store<K>) -> C) {
        let mut observers = self.0.observers.lock();
        let changes = edit(&mut self.0.store.write());
        for change in changes {
            observers.iter_mut().for_each(|observer| observer(&change));
        }
    }
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
