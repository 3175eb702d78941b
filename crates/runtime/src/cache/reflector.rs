//! Follows the API, and keeps a cache current.

use std::{io, sync::Arc, time::Duration};

use futures::StreamExt;
use prometheus_client::metrics::counter::Counter;
use regatta_conventions::flow_control::Backoff;
use tokio::time::{Instant, timeout};
use tracing::{debug, warn};

use super::{
    Cache, Collection, NamespaceWatch,
    collection::Lines,
    decode::{self, Decoded, WatchEvent},
};
use crate::{Key, Object, request_timeout::REQUEST_TIMEOUT};

const BACKOFF: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::from_secs(5) };
/// A watch that was open for this long has worked, even if it had nothing to tell. It is client-go's figure.
const MIN_WORKING_WATCH: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum WatchError {
    #[error("the list failed: {0}")]
    List(kube::Error),
    #[error("the API gave no resourceVersion to watch from")]
    NoVersion,
    #[error("the watch failed: {0}")]
    Watch(kube::Error),
    #[error("the watch broke off: {0}")]
    Broken(io::Error),
    #[error("an event cannot be read: {0}")]
    Garbled(serde_json::Error),
}

impl WatchError {
    /// An API that was down may be back from a backup, with lower versions. Kubernetes then takes a watch from a version
    /// that it has yet to reach, and says nothing. So only a broken stream resumes, or one that was told to slow down.
    fn needs_new_list(&self) -> bool {
        match self {
            Self::Watch(kube::Error::Api(status)) => status.code != 429,
            Self::Broken(_) => false,
            _ => true,
        }
    }
}

pub(super) async fn follow<K: Object>(cache: Cache<K>, watch: NamespaceWatch, client: kube::Client, skipped: Counter) {
    let collection = Collection::of::<K>(client, &cache.0.scope, watch.namespace.as_deref());
    let mut reflector = Reflector { cache, watch, skipped, resume_from: None, failures: 0 };
    loop {
        let outcome = match reflector.resume_from.clone() {
            None => reflector.list(&collection).await,
            Some(version) => reflector.watch(&collection, &version).await,
        };
        if let Err(error) = outcome {
            let delay = reflector.fail(&error);
            // The jitter keeps watchers from all returning at once.
            tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }
}

struct Reflector<K> {
    cache: Cache<K>,
    watch: NamespaceWatch,
    /// Counts the objects that cannot be decoded.
    skipped: Counter,
    /// `None` while a list is needed.
    resume_from: Option<String>,
    /// Since a watch last worked. A list does not count, or a refused watch would mean ten lists a second.
    failures: u32,
}

impl<K: Object> Reflector<K> {
    /// Readers keep the old state until the list is complete.
    async fn list(&mut self, collection: &Collection) -> Result<(), WatchError> {
        let began = Instant::now();
        let (mut listed, mut newest) = (Vec::new(), 0);
        let take = |object| {
            newest = newest.max(decode::number(decode::version(&object)));
            listed.extend(self.admit(object).ok());
        };
        let version = collection.list(take).await.map_err(WatchError::List)?;
        self.resume_from = Some(version.ok_or(WatchError::NoVersion)?);

        self.cache.apply(|store| store.replace(listed.clone(), |key| self.watch.covers(key)));
        self.cache.0.list_observers.lock().iter_mut().for_each(|observer| observer(&listed, began));
        self.watch.progress.modify(|progress| {
            progress.synced = true;
            progress.listed_as_of = Some(began);
            progress.version = newest;
        });
        Ok(())
    }

    async fn watch(&mut self, collection: &Collection, version: &str) -> Result<(), WatchError> {
        let lines = collection.watch(version).await.map_err(WatchError::Watch)?;
        let opened = Instant::now();
        let outcome = self.read(lines).await;
        if opened.elapsed() >= MIN_WORKING_WATCH {
            self.failures = 0;
        } else if outcome.is_ok() && self.resume_from.as_deref() == Some(version) {
            return Err(WatchError::Broken(io::Error::other("it ended at once")));
        }
        outcome
    }

    /// Returns when the watch ends, or has been silent for longer than the server would keep it open.
    async fn read(&mut self, mut lines: Lines) -> Result<(), WatchError> {
        while let Ok(Some(line)) = timeout(REQUEST_TIMEOUT, lines.next()).await {
            match decode::event(&line.map_err(WatchError::Broken)?) {
                Ok(event) => self.apply(event)?,
                Err(error) if error.is_eof() => return Err(WatchError::Broken(error.into())),
                Err(error) => return Err(WatchError::Garbled(error)),
            }
        }
        Ok(())
    }

    fn apply(&mut self, event: WatchEvent<K>) -> Result<(), WatchError> {
        let version = match event {
            WatchEvent::Applied(object) => {
                let version = decode::version(&object).map(str::to_owned);
                match self.admit(object) {
                    Ok(object) => self.cache.apply(|store| store.insert(object)),
                    Err(key) => self.cache.apply(|store| store.remove(&key)),
                }
                version
            }
            WatchEvent::Deleted(key, version) => {
                self.cache.apply(|store| store.remove(&key));
                version
            }
            WatchEvent::Bookmark(version) => version,
            WatchEvent::Failed(status) => return Err(WatchError::Watch(kube::Error::Api(status))),
        };
        let version = version.filter(|version| !version.is_empty()).ok_or(WatchError::NoVersion)?;
        self.watch.progress.modify(|progress| progress.version = progress.version.max(decode::number(Some(&version))));
        self.resume_from = Some(version);
        self.failures = 0;
        Ok(())
    }

    /// The object as the cache keeps it, or the key of one that is skipped.
    fn admit(&self, object: Decoded<K>) -> Result<Arc<K>, Key> {
        let mut object = object.map_err(|bad| {
            self.skipped.inc();
            warn!(key = %bad.key, error = %bad.error, "skipping a {} that cannot be decoded", K::kind(&()));
            bad.key
        })?;
        self.cache.0.transforms.lock().iter().for_each(|transform| transform(&mut object));
        Ok(Arc::new(object))
    }

    /// Returns how long to wait.
    fn fail(&mut self, error: &WatchError) -> Duration {
        if error.needs_new_list() {
            self.resume_from = None;
            // The next list may have lower versions, and with the old one a write would seem cached when it is not.
            self.watch.progress.modify(|progress| progress.version = 0);
        }
        let delay = BACKOFF.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        if delay == BACKOFF.max {
            warn!(%error, "cannot watch {}", K::plural(&()));
        } else {
            debug!(%error, "retrying the watch of {}", K::plural(&()));
        }
        self.watch.progress.modify(|progress| progress.last_error = Some(error.to_string()));
        delay
    }
}
