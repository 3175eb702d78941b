//! Where events come from, and how they become keys in a queue.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use kube::api::DynamicObject;
use parking_lot::Mutex;

use super::{queue::Priority, workers::SharedQueue};
use crate::{Cache, Change, Key, Object, Predicate, predicate::SourceEvent};

/// The events of a cache or a stream, perhaps filtered. A plain `&Cache` is one too.
pub struct Source<K> {
    origin: Origin<K>,
    predicate: Predicate<K>,
}

enum Origin<K> {
    Cache(Cache<K>),
    Stream(BoxStream<'static, K>),
}

/// What a controller asks of all its sources.
pub(super) struct SourceOptions {
    pub(super) queue: Arc<SharedQueue>,
    pub(super) filter: Option<Predicate<DynamicObject>>,
    pub(super) resync: Option<Duration>,
}

impl<K: Object> Cache<K> {
    /// The events of this cache that pass `predicate`.
    pub fn filter(&self, predicate: Predicate<K>) -> Source<K> {
        Source::from(self).filter(predicate)
    }
}

impl<K: Object> From<&Cache<K>> for Source<K> {
    fn from(cache: &Cache<K>) -> Self {
        Self { origin: Origin::Cache(cache.clone()), predicate: Predicate::of(|_| true) }
    }
}

impl<K: Object> Source<K> {
    /// A generic event for each object that a stream yields. For bare keys, see
    /// [`Controller::triggered_by`](crate::Controller::triggered_by).
    pub fn stream(objects: impl Stream<Item = K> + Send + 'static) -> Self {
        Self { origin: Origin::Stream(objects.boxed()), predicate: Predicate::of(|_| true) }
    }

    /// Only the events that also pass `predicate`.
    pub fn filter(self, predicate: Predicate<K>) -> Self {
        Self { predicate: self.predicate.and(predicate), ..self }
    }

    pub(super) fn cache(&self) -> Option<&Cache<K>> {
        match &self.origin {
            Origin::Cache(cache) => Some(cache),
            Origin::Stream(_) => None,
        }
    }

    /// Feeds the queue from now on. The future feeds it generic events, and must be polled.
    pub(super) fn connect(
        self,
        options: &SourceOptions,
        keys_of: impl Fn(&K) -> Vec<Key> + Send + 'static,
    ) -> BoxFuture<'static, ()> {
        let predicate = options.filter.clone().map(on_metadata).into_iter().fold(self.predicate, Predicate::and);
        let queue = options.queue.clone();
        let keys_of = Mutex::new(keys_of);
        let handle = Arc::new(move |event: SourceEvent<K>, priority| {
            if predicate.admits(&event) {
                let keys_of = keys_of.lock();
                let keys = match event {
                    SourceEvent::Change(change) => {
                        change.before().into_iter().chain(change.after()).flat_map(|it| keys_of(it)).collect()
                    }
                    SourceEvent::Generic(object) => keys_of(object),
                };
                queue.add(keys, priority);
            }
        });
        match self.origin {
            Origin::Stream(objects) => Box::pin(objects.for_each(move |object| {
                handle(SourceEvent::Generic(&object), Priority::Fresh);
                async {}
            })),
            Origin::Cache(cache) => {
                let on_change = handle.clone();
                let resync = options.resync;
                cache.observe_with_origin(move |change, is_listed| {
                    on_change(SourceEvent::Change(change), if is_listed { Priority::Backlog } else { Priority::Fresh });
                });
                Box::pin(async move {
                    while let Some(period) = resync {
                        tokio::time::sleep(period).await;
                        cache.list().iter().for_each(|object| handle(SourceEvent::Generic(object), Priority::Backlog));
                    }
                })
            }
        }
    }
}

/// A predicate for any kind, as one for `K`.
fn on_metadata<K: Object>(predicate: Predicate<DynamicObject>) -> Predicate<K> {
    let bare = |object: &K| {
        let types = Some(kube::api::TypeMeta::resource::<K>());
        Arc::new(DynamicObject { types, metadata: object.meta().clone(), data: Default::default() })
    };
    Predicate::of(move |event| match event {
        SourceEvent::Generic(object) => predicate.admits(&SourceEvent::Generic(&bare(object))),
        SourceEvent::Change(Change::Created(new)) => predicate.passes(&Change::Created(bare(new))),
        SourceEvent::Change(Change::Updated { old, new }) => {
            predicate.passes(&Change::Updated { old: bare(old), new: bare(new) })
        }
        SourceEvent::Change(Change::Deleted(old)) => predicate.passes(&Change::Deleted(bare(old))),
    })
}
