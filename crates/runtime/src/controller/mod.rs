//! Controllers: which changes wake which key, and the reconciler that is called for it.

mod queue;
mod rate_limit;
mod reconciler;
mod workers;

use std::sync::Arc;

use futures::{Stream, StreamExt, stream::BoxStream};
use kube::ResourceExt;

pub use self::reconciler::{Outcome, ReconcileError, Reconciler};
use self::workers::SharedQueue;
use crate::{Cache, Change, Client, Key, Object, Predicate, Shutdown};

/// A cache's changes, perhaps filtered. A plain `&Cache` is one too.
pub struct Source<K> {
    cache: Cache<K>,
    predicate: Predicate<K>,
}

impl<K: Object> Cache<K> {
    /// The changes of this cache that pass `predicate`.
    pub fn filter(&self, predicate: Predicate<K>) -> Source<K> {
        Source { cache: self.clone(), predicate }
    }
}

impl<K: Object> From<&Cache<K>> for Source<K> {
    fn from(cache: &Cache<K>) -> Self {
        cache.filter(Predicate::new(|_| true))
    }
}

/// Says which changes wake a reconciler of the kind `K`. Give it to [`Manager::add`](crate::Manager::add).
#[must_use]
pub struct Controller<K> {
    name: String,
    primary: Cache<K>,
    /// Connected at the start, or a standby would queue every key that it ever saw.
    sources: Vec<Connect>,
    triggers: Vec<BoxStream<'static, Key>>,
    workers: usize,
}

type Connect = Box<dyn FnOnce(Arc<SharedQueue>) + Send>;

impl<K: Object> Controller<K> {
    /// A controller that reconciles each object of `primary` when it changes.
    ///
    /// The name appears in logs, and as the source of its events.
    pub fn new(name: impl Into<String>, primary: impl Into<Source<K>>) -> Self {
        let source = primary.into();
        let primary = source.cache.clone();
        Self { name: name.into(), primary, sources: Vec::new(), triggers: Vec::new(), workers: 1 }
            .watches(source, |object| [Key::of(object)])
    }

    /// Also reconciles an object when one that it controls changes.
    pub fn owns<D: Object>(self, dependents: impl Into<Source<D>>) -> Self {
        let primary = self.primary.clone();
        self.watches(dependents, move |dependent| owner_of(dependent, &primary))
    }

    /// Also reconciles the keys that `keys_of` gives for a changed object, as it was and as it is.
    ///
    /// The function runs as a cache's observer: see [`Cache::observe`].
    pub fn watches<D: Object, I: IntoIterator<Item = Key>>(
        mut self,
        source: impl Into<Source<D>>,
        keys_of: impl Fn(&D) -> I + Send + 'static,
    ) -> Self {
        let Source { cache, predicate } = source.into();
        self.sources.push(Box::new(move |queue| {
            cache.observe(move |change: &Change<D>| {
                if predicate.passes(change) {
                    let states = change.before().into_iter().chain(change.after());
                    queue.add(states.flat_map(|object| keys_of(object)).collect());
                }
            });
        }));
        self
    }

    /// Also reconciles each key that a stream yields, for news from outside Kubernetes.
    pub fn triggered_by(mut self, keys: impl Stream<Item = Key> + Send + 'static) -> Self {
        self.triggers.push(keys.boxed());
        self
    }

    /// How many keys may be reconciled at once. The default, and the least, is 1.
    pub fn workers(mut self, count: usize) -> Self {
        self.workers = count.max(1);
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) async fn run(self, reconciler: impl Reconciler, client: Client, shutdown: Shutdown) {
        let queue = Arc::<SharedQueue>::default();
        self.sources.into_iter().for_each(|connect| connect(queue.clone()));
        let triggers = futures::stream::select_all(self.triggers);
        workers::run(&self.name, &queue, triggers, self.workers, reconciler, client, shutdown).await;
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
