//! Follows the API, and mirrors it into a cache.

use std::{mem, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api,
    api::ListParams,
    runtime::watcher::{self, Event},
};
use tracing::{debug, warn};

use super::{Cache, Scope, watched::Watched};
use crate::{Key, Object, version_of};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

fn api<K: Object>(client: kube::Client, scope: &Scope) -> Api<Watched<K>> {
    match scope.namespace() {
        Some(namespace) => Api::namespaced_with(client, namespace, &()),
        None => Api::all(client),
    }
}

/// The highest version among the stored objects. A list's own version may never show in a watch.
pub(super) async fn newest_version<K: Object>(client: kube::Client, scope: &Scope) -> kube::Result<u64> {
    let (api, watcher::Config { label_selector, field_selector, page_size, .. }) =
        (api::<K>(client, scope), scope.selectors());
    let (mut page, mut newest) =
        (ListParams { label_selector, field_selector, limit: page_size, ..Default::default() }, 0);
    loop {
        let listed = api.list(&page).await?;
        newest = listed.iter().filter_map(version_of).fold(newest, u64::max);
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(newest);
        }
    }
}

pub(super) async fn follow<K: Object>(cache: Cache<K>, client: kube::Client) {
    let api = api::<K>(client, &cache.0.scope);
    let mut events = pin!(watcher::watcher(api, cache.0.scope.selectors()));
    let mut reflector = Reflector { cache, listed: Vec::new(), version: 0 };
    let mut retry = FIRST_RETRY;
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                // `Init` comes before each attempt to list, so it is no sign of success.
                if !matches!(event, Event::Init) {
                    retry = FIRST_RETRY;
                }
                reflector.step(event);
            }
            Err(error) => {
                reflector.report(&error, retry == LONGEST_RETRY);
                tokio::time::sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                retry = LONGEST_RETRY.min(retry * 2);
            }
        }
    }
}

struct Reflector<K> {
    cache: Cache<K>,
    /// The pages of a list in progress. Readers keep the old state until it is complete.
    listed: Vec<K>,
    version: u64,
}

impl<K: Object> Reflector<K> {
    fn step(&mut self, event: Event<Watched<K>>) {
        match event {
            Event::Init => return self.listed.clear(),
            Event::InitApply(object) => {
                let decoded = self.decode(object);
                return self.listed.extend(decoded);
            }
            Event::InitDone => self.cache.apply(|store| store.replace(mem::take(&mut self.listed))),
            Event::Apply(object) => {
                let key = Key::of(&object);
                match self.decode(object) {
                    Some(object) => self.cache.apply(|store| store.insert(object)),
                    None => self.cache.apply(|store| store.remove(&key)),
                }
            }
            Event::Delete(object) => {
                self.advance(&object);
                self.cache.apply(|store| store.remove(&Key::of(&object)));
            }
        }
        self.cache.0.progress.send_modify(|progress| {
            progress.synced = true;
            progress.version = self.version;
        });
    }

    /// One bad object must not blind a controller to the others.
    fn decode(&mut self, object: Watched<K>) -> Option<K> {
        self.advance(&object);
        let key = Key::of(&object);
        object.0.0.inspect_err(|error| warn!(%key, %error, "skipping a {} that cannot be decoded", K::kind(&()))).ok()
    }

    fn advance(&mut self, object: &Watched<K>) {
        self.version = self.version.max(version_of(object).unwrap_or(0));
    }

    fn report(&self, error: &watcher::Error, is_lasting: bool) {
        if is_lasting {
            warn!(%error, "cannot watch {}", K::plural(&()));
        } else {
            debug!(%error, "retrying the watch of {}", K::plural(&()));
        }
        self.cache.0.progress.send_modify(|progress| progress.last_error = Some(error.to_string()));
    }
}
