use std::{borrow::Borrow, hash::Hash, sync::Arc};

use kube::ResourceExt;
use parking_lot::RwLock;
use regatta_determinism::HashMap;

use super::{
    Cache, Change,
    objects::{Entry, Objects},
};
use crate::Object;

/// Finds a cache's objects by a value of type `V`. A lookup costs the matches, not the cache.
pub struct Index<K, V>(Arc<RwLock<Buckets<K, V>>>);

type Buckets<K, V> = HashMap<V, Objects<K>>;

impl<K: Object> Cache<K> {
    /// Indexes the cache by the values that `values_of` gives for an object: none, one or many.
    pub fn index<V, I>(&self, values_of: impl Fn(&K) -> I + Send + 'static) -> Index<K, V>
    where
        V: Eq + Hash + Send + Sync + 'static,
        I: IntoIterator<Item = V>,
    {
        let index = Index(Arc::default());
        let buckets = index.0.clone();
        let keep_current = move |change: &Change<K>| reindex(&mut buckets.write(), change, &values_of);
        // Ahead of other observers, so that a controller never wakes to an index that lags.
        self.replay(&keep_current).insert(0, Box::new(keep_current));
        index
    }

    /// Indexes the cache by the UID of each object's controlling owner.
    pub fn index_by_owner(&self) -> Index<K, String> {
        self.index(|object| {
            object.owner_references().iter().find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.clone())
        })
    }
}

fn reindex<K: Object, V: Eq + Hash, I: IntoIterator<Item = V>>(
    buckets: &mut Buckets<K, V>,
    change: &Change<K>,
    values_of: impl Fn(&K) -> I,
) {
    if let Some(old) = change.before() {
        let entry = Entry(old.clone());
        for value in values_of(old) {
            let Some(bucket) = buckets.get_mut(&value) else { continue };
            bucket.remove(&entry);
            if bucket.is_empty() {
                buckets.remove(&value);
            }
        }
    }
    if let Some(new) = change.after() {
        for value in values_of(new) {
            buckets.entry(value).or_default().replace(Entry(new.clone()));
        }
    }
}

impl<K, V: Eq + Hash> Index<K, V> {
    /// The objects that have this value, in no set order.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> Vec<Arc<K>>
    where
        V: Borrow<Q>,
    {
        self.0.read().get(value).map(|bucket| bucket.iter().map(|entry| entry.0.clone()).collect()).unwrap_or_default()
    }

    /// How many objects have this value.
    pub fn count<Q: Eq + Hash + ?Sized>(&self, value: &Q) -> usize
    where
        V: Borrow<Q>,
    {
        self.0.read().get(value).map_or(0, Objects::len)
    }
}

impl<K, V> Clone for Index<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
