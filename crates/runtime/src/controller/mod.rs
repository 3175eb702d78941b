//! Controllers: which events wake which key, and the reconciler that is called for it.

mod queue;
mod rate_limiter;
mod reconciler;
mod source;
mod workers;

use std::{sync::Arc, time::Duration};

use futures::{
    Stream, StreamExt,
    future::{BoxFuture, join_all},
};
use kube::{ResourceExt, api::DynamicObject};

use self::{
    queue::Priority,
    rate_limiter::RateLimiter,
    source::SourceOptions,
    workers::{SharedQueue, Workers},
};
pub use self::{
    reconciler::{Outcome, ReconcileError, Reconciler},
    source::Source,
};
use crate::{Cache, Client, Key, Metrics, Object, Predicate, Shutdown};

/// Says which events wake a reconciler of the kind `K`. Give it to [`Manager::add`](crate::Manager::add).
#[must_use]
pub struct Controller<K> {
    pub(crate) name: String,
    primary: Option<Cache<K>>,
    /// Connected at the start, or a standby would queue every key that it ever saw.
    sources: Vec<Connect>,
    filter: Option<Predicate<DynamicObject>>,
    resync: Option<Duration>,
    rate_limiter: RateLimiter,
    workers: usize,
    timeout: Duration,
}

type Connect = Box<dyn FnOnce(&SourceOptions) -> BoxFuture<'static, ()> + Send>;

impl<K: Object> Controller<K> {
    /// A controller that reconciles each object of `primary` when it changes.
    ///
    /// The name appears in logs and metrics, as the source of its events, and as its field manager.
    pub fn new(name: impl Into<String>, primary: impl Into<Source<K>>) -> Self {
        let source = primary.into();
        let controller = Self {
            name: name.into(),
            primary: source.cache().cloned(),
            sources: Vec::new(),
            filter: None,
            resync: None,
            rate_limiter: RateLimiter::default(),
            workers: 1,
            timeout: Duration::MAX,
        };
        controller.watches(source, |object| [Key::of(object)])
    }

    /// Also reconciles an object when one that it [controls](crate::set_controller) changes.
    ///
    /// The owner is looked up by UID in the primary cache, so the primary source must be a cache.
    pub fn owns<D: Object>(self, dependents: impl Into<Source<D>>) -> Self {
        let primary = self.primary.clone();
        self.watches(dependents, move |dependent| owner_of(dependent, primary.as_ref()?))
    }

    /// Also reconciles the keys that `keys_of` gives for a changed object, as it was and as it is.
    ///
    /// The function runs as a cache's observer: see [`Cache::observe`].
    pub fn watches<D: Object, I: IntoIterator<Item = Key>>(
        mut self,
        source: impl Into<Source<D>>,
        keys_of: impl Fn(&D) -> I + Send + 'static,
    ) -> Self {
        let source = source.into();
        self.sources.push(Box::new(|options| source.connect(options, move |object| Vec::from_iter(keys_of(object)))));
        self
    }

    /// Also reconciles each key that a stream yields, for news from outside Kubernetes. No predicate applies.
    pub fn triggered_by(mut self, keys: impl Stream<Item = Key> + Send + 'static) -> Self {
        self.sources.push(Box::new(|options| {
            let queue = options.queue.clone();
            Box::pin(keys.for_each(move |key| {
                queue.add(vec![key], Priority::Fresh);
                async {}
            }))
        }));
        self
    }

    /// Filters the events of all sources. The predicate sees only each object's type and metadata.
    pub fn filter_all(mut self, predicate: Predicate<DynamicObject>) -> Self {
        self.filter = Some(self.filter.into_iter().fold(predicate, Predicate::and));
        self
    }

    /// Replays every source's cache at this interval, as generic events. By default, never.
    ///
    /// It does not list again. Use it for a world outside Kubernetes that can drift unseen.
    pub fn resync(mut self, interval: Duration) -> Self {
        self.resync = Some(interval).filter(|interval| !interval.is_zero());
        self
    }

    /// How many keys may be reconciled at once. The default, and the least, is 1.
    pub fn workers(mut self, count: usize) -> Self {
        self.workers = count.max(1);
        self
    }

    /// How long a run may take before it is dropped and retried. By default, for ever.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    /// How long a key waits after its first failure, and at most as that doubles. The default is 5 ms and 1000 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.rate_limiter.set_backoff(first, longest);
        self
    }

    /// How many failed keys may be retried in a second, after a burst. The default is 10, after 100.
    pub fn retry_rate(mut self, per_second: u32, burst: u32) -> Self {
        self.rate_limiter.set_rate(per_second, burst);
        self
    }

    /// Its metrics show from this call on, and it runs from the first poll.
    pub(crate) fn run<R: Reconciler>(
        self,
        reconciler: R,
        client: Client,
        metrics: &Metrics,
        shutdown: Shutdown,
    ) -> impl Future<Output = ()> + use<K, R> {
        let Self { name, sources, filter, resync, rate_limiter, workers, timeout, .. } = self;
        let queue = SharedQueue::new(&name, rate_limiter, workers, metrics);
        let workers =
            Workers { name, queue: queue.clone(), count: workers, timeout, reconciler: Arc::new(reconciler), client };
        async move {
            let options = SourceOptions { queue, filter, resync };
            let feeds = join_all(sources.into_iter().map(|connect| connect(&options)));
            let feeding = async {
                feeds.await;
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = feeding => {}
                () = workers.run(shutdown) => {}
            }
        }
    }
}

/// The key of the object in `owners` that controls `dependent`. A namesake of the owner is not it.
fn owner_of<K: Object>(dependent: &impl Object, owners: &Cache<K>) -> Option<Key> {
    let reference = dependent.owner_references().iter().find(|owner| owner.controller == Some(true))?;
    let candidates = [Key::of(dependent).sibling(&reference.name), Key::cluster(&reference.name)];
    // An owner that the cache has yet to see is reconciled when it arrives.
    candidates
        .into_iter()
        .find(|key| owners.get(key).is_some_and(|owner| owner.meta().uid.as_ref() == Some(&reference.uid)))
}
