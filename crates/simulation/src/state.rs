use std::{
    any::Any,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use regatta_apiserver::simulated::{Written, resource_of};
use regatta_runtime::{Key, Object};

/// What the API server holds at one moment. Unlike a cache, it is never behind.
#[derive(Default)]
pub struct State(BTreeMap<Arc<str>, BTreeMap<(String, String), Stored>>);

/// One version of an object.
pub(crate) struct Stored {
    pub(crate) json: Bytes,
    /// Checks read the same objects after every write.
    decoded: OnceLock<Arc<dyn Any + Send + Sync>>,
}

impl State {
    /// All objects of a kind, by namespace and name.
    pub fn list<K: Object>(&self) -> Vec<Arc<K>> {
        self.0.get(&resource_of::<K>()).into_iter().flat_map(BTreeMap::values).map(Stored::decode).collect()
    }

    /// The object with this key.
    pub fn get<K: Object>(&self, key: &Key) -> Option<Arc<K>> {
        self.stored(&resource_of::<K>(), key.namespace().unwrap_or_default(), key.name()).map(Stored::decode)
    }

    pub(crate) fn stored(&self, resource: &str, namespace: &str, name: &str) -> Option<&Stored> {
        self.0.get(resource)?.get(&(namespace.into(), name.into()))
    }

    /// Gives the version before.
    pub(crate) fn apply(&mut self, written: &Written) -> Option<Stored> {
        let objects = self.0.entry(written.resource.clone()).or_default();
        let key = (written.namespace.clone(), written.name.clone());
        if written.is_removed {
            objects.remove(&key)
        } else {
            objects.insert(key, Stored { json: written.json.clone(), decoded: OnceLock::new() })
        }
    }

    /// Each object, after the name of its resource.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&Arc<str>, &Bytes)> {
        self.0.iter().flat_map(|(resource, objects)| objects.values().map(move |stored| (resource, &stored.json)))
    }
}

impl Stored {
    /// A panic fails the run, as it should if an object does not fit the type that a check names.
    pub(crate) fn decode<K: Object>(&self) -> Arc<K> {
        let decode = || match serde_json::from_slice::<K>(&self.json) {
            Ok(object) => Arc::new(object),
            Err(error) => panic!("a stored {} does not fit the check's type: {error}", K::kind(&())),
        };
        // Two types may stand for one kind, such as a whole object and its metadata.
        self.decoded.get_or_init(|| decode()).clone().downcast().unwrap_or_else(|_| decode())
    }
}
