//! One kind's objects, kept current by one watch and shared by all readers.

mod index;
mod reflector;
mod scope;
mod store;
mod watched;

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use self::store::Store;
pub use self::{index::Index, scope::Scope};
use crate::{Client, Error, Key, Object};

const LONGEST_CATCH_UP: Duration = Duration::from_secs(10);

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
/// A read costs no request and copies no object, but may lag behind the API.
pub struct Cache<K>(Arc<Shared<K>>);

struct Shared<K> {
    scope: Scope,
    store: RwLock<Store<K>>,
    /// Held for the whole of each change, so that every observer sees every change once, in order.
    observers: Mutex<Vec<Observer<K>>>,
    progress: watch::Sender<Progress>,
}

type Observer<K> = Box<dyn FnMut(&Change<K>) + Send>;

/// How far a cache has followed the API.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    pub(crate) synced: bool,
    pub(crate) version: u64,
    pub(crate) last_error: Option<String>,
}

impl<K: Object> Cache<K> {
    pub(crate) fn new(scope: Scope) -> Self {
        let progress = watch::Sender::default();
        Self(Arc::new(Shared { scope, store: RwLock::new(Store::new()), observers: Mutex::default(), progress }))
    }

    /// The object with this key.
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.0.store.read().get(key).cloned()
    }

    /// Every object, in no set order. To find a few among many, use an [`Index`].
    pub fn list(&self) -> Vec<Arc<K>> {
        self.0.store.read().objects().cloned().collect()
    }

    /// Waits for the first complete list. Controllers start only after it.
    pub async fn synced(&self) {
        // The wait cannot fail: `self` keeps the sender alive.
        _ = self.0.progress.subscribe().wait_for(|progress| progress.synced).await;
    }

    /// Waits until the cache shows every creation and update that the API had stored before this call.
    ///
    /// It costs one list of the kind, so use it rarely, such as on becoming the leader.
    pub async fn catch_up(&self, client: &Client) -> Result<(), Error> {
        loop {
            let newest = reflector::newest_version::<K>(client.kube().clone(), &self.0.scope).await?;
            let mut progress = self.0.progress.subscribe();
            let reached = progress.wait_for(|progress| progress.synced && progress.version >= newest);
            // If the watch starts anew after that object has gone, its version never comes.
            if tokio::time::timeout(LONGEST_CATCH_UP, reached).await.is_ok() {
                return Ok(());
            }
        }
    }

    /// Calls `observer` for each object that the cache holds, and then for every change.
    ///
    /// It runs on the task that follows the watch, so it must be quick. It may read any cache or
    /// index, but must not add an observer or an index to this one.
    pub fn observe(&self, observer: impl FnMut(&Change<K>) + Send + 'static) {
        self.attach(Box::new(observer), Vec::push);
    }

    fn attach(&self, mut observer: Observer<K>, place: fn(&mut Vec<Observer<K>>, Observer<K>)) {
        let mut observers = self.0.observers.lock();
        for object in self.list() {
            observer(&Change::Created(object));
        }
        place(&mut observers, observer);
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

/// A cache of any kind, as the manager and the client need it.
pub(crate) trait AnyCache: std::any::Any + Send + Sync {
    fn kind(&self) -> String;
    fn scope(&self) -> &Scope;
    fn progress(&self) -> watch::Receiver<Progress>;
    /// Whether the object with this key and UID is there, and not yet being deleted.
    fn holds_undeleted(&self, key: &Key, uid: Option<&str>) -> bool;
    fn follow(&self, client: kube::Client) -> BoxFuture<'static, ()>;
}

impl<K: Object> AnyCache for Cache<K> {
    fn kind(&self) -> String {
        K::kind(&()).into_owned()
    }

    fn scope(&self) -> &Scope {
        &self.0.scope
    }

    fn progress(&self) -> watch::Receiver<Progress> {
        self.0.progress.subscribe()
    }

    fn holds_undeleted(&self, key: &Key, uid: Option<&str>) -> bool {
        self.get(key).is_some_and(|held| held.meta().uid.as_deref() == uid && held.meta().deletion_timestamp.is_none())
    }

    fn follow(&self, client: kube::Client) -> BoxFuture<'static, ()> {
        Box::pin(reflector::follow(self.clone(), client))
    }
}

/// All of a manager's caches.
#[derive(Clone, Default)]
pub(crate) struct Caches(Arc<RwLock<Vec<Arc<dyn AnyCache>>>>);

impl Caches {
    pub(crate) fn get_or_insert<K: Object>(&self, scope: Scope) -> Cache<K> {
        if let Some(shared) = self.of_kind::<K>().into_iter().find(|cache| *cache.scope() == scope) {
            return shared;
        }
        let cache = Cache::new(scope);
        self.0.write().push(Arc::new(cache.clone()));
        cache
    }

    pub(crate) fn of_kind<K: Object>(&self) -> Vec<Cache<K>> {
        self.0.read().iter().filter_map(|cache| (&**cache as &dyn std::any::Any).downcast_ref().cloned()).collect()
    }

    pub(crate) fn all(&self) -> Vec<Arc<dyn AnyCache>> {
        self.0.read().clone()
    }
}
