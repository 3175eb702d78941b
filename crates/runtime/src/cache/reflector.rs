//! Follows the API, and keeps a cache current.

use std::{mem, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use prometheus_client::metrics::counter::Counter;
use regatta_conventions::flow_control::Backoff;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::{Cache, Collection, Encoded, NamespaceWatch};
use crate::{Key, Object, request_timeout::with_request_timeout, version_of};

const BACKOFF: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::from_secs(5) };

pub(super) async fn follow<K: Object>(cache: Cache<K>, watch: NamespaceWatch, client: kube::Client, skipped: Counter) {
    let collection = Collection::of::<K>(client, watch.namespace.clone());
    let mut events = collection.watch(&cache.0.scope);
    let mut reflector = Reflector { cache, watch, skipped, listed: Vec::new(), list_began: Instant::now(), version: 0 };
    let mut failures = 0;
    let mut is_listing = false;
    loop {
        let next = async { Ok(events.next().await) };
        // kube gives up on a silent watch, but not on a silent list.
        let next = if is_listing { with_request_timeout(next).await } else { next.await };
        let Some(event) = next.unwrap_or_else(|silence| Some(Err(watcher::Error::InitialListFailed(silence)))) else {
            return;
        };
        is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
        match event {
            Ok(event) => {
                // `Init` comes before each attempt to list, so it is no sign of success.
                if !matches!(event, Event::Init) {
                    failures = 0;
                }
                reflector.step(event);
            }
            Err(error) => {
                if needs_new_list(&error) {
                    events = collection.watch(&reflector.cache.0.scope);
                    reflector.forget_version();
                }
                let delay = BACKOFF.delay(failures);
                reflector.report(&error, delay == BACKOFF.max);
                // The jitter keeps watchers from all returning at once.
                tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

/// An API that was down may be back from a backup, with lower versions. Kubernetes then takes a watch from a version
/// that it has yet to reach, and says nothing. So only a broken stream resumes, or one that was told to slow down.
fn needs_new_list(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::WatchStartFailed(kube::Error::Api(status)) | watcher::Error::WatchError(status) => {
            status.code != 429
        }
        watcher::Error::WatchFailed(_) => false,
        _ => true,
    }
}

struct Reflector<K> {
    cache: Cache<K>,
    watch: NamespaceWatch,
    /// Counts the objects that cannot be decoded.
    skipped: Counter,
    /// The pages of a list in progress. Readers keep the old state until it is complete.
    listed: Vec<Arc<K>>,
    list_began: Instant,
    /// The highest since the latest list began.
    version: u64,
}

impl<K: Object> Reflector<K> {
    fn step(&mut self, event: Event<Encoded>) {
        match event {
            Event::Init => {
                self.listed.clear();
                self.list_began = Instant::now();
                return self.forget_version();
            }
            Event::InitApply(object) => {
                let decoded = self.decode(&object);
                return self.listed.extend(decoded);
            }
            Event::InitDone => {
                let listed = mem::take(&mut self.listed);
                let began = self.list_began;
                self.cache.apply(|store| store.replace(listed.clone(), |key| self.watch.covers(key)));
                self.cache.0.list_observers.lock().iter_mut().for_each(|observer| observer(&listed, began));
                self.watch.progress.modify(|progress| progress.listed_as_of = Some(began));
            }
            Event::Apply(object) => match self.decode(&object) {
                Some(decoded) => self.cache.apply(|store| store.insert(decoded)),
                None => self.cache.apply(|store| store.remove(&Key::of(&object))),
            },
            Event::Delete(object) => {
                self.advance(&object);
                self.cache.apply(|store| store.remove(&Key::of(&object)));
            }
        }
        self.watch.progress.modify(|progress| {
            progress.synced = true;
            progress.version = self.version;
        });
    }

    /// An object that cannot be decoded is skipped, so that it does not hide the others from a controller.
    fn decode(&mut self, object: &Encoded) -> Option<Arc<K>> {
        self.advance(object);
        let decoded = object.decode::<K>().inspect_err(|error| {
            self.skipped.inc();
            warn!(key = %Key::of(object), %error, "skipping a {} that cannot be decoded", K::kind(&()));
        });
        let mut object = decoded.ok()?;
        self.cache.0.transforms.lock().iter().for_each(|transform| transform(&mut object));
        Some(Arc::new(object))
    }

    /// The next list may have lower versions, and with the old one a write would seem cached when it is not.
    fn forget_version(&mut self) {
        self.version = 0;
        self.watch.progress.modify(|progress| progress.version = 0);
    }

    fn advance(&mut self, object: &Encoded) {
        self.version = self.version.max(version_of(object).unwrap_or(0));
    }

    fn report(&self, error: &watcher::Error, is_persistent: bool) {
        if is_persistent {
            warn!(%error, "cannot watch {}", K::plural(&()));
        } else {
            debug!(%error, "retrying the watch of {}", K::plural(&()));
        }
        self.watch.progress.modify(|progress| progress.last_error = Some(error.to_string()));
    }
}
