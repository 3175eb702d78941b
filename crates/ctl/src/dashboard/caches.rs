//! The kinds that the page follows, as far as its user may.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::bail;
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerRecord, GameServerSet};
use regatta_runtime::{Cache, Change, Manager, Object};
use serde::Serialize;

use super::directory::Directory;
use crate::{
    kinds::{AUTOSCALER, FLEET, Kind, NODE, RECORD, SERVER, SET},
    session::{ApiError, Session, with_query},
};

const KINDS: [(Kind, &str); 6] = [
    (FLEET, "Fleets"),
    (SERVER, "Servers"),
    (SET, "Each build's servers"),
    (AUTOSCALER, "Autoscalers"),
    (RECORD, "Ended servers and lost matches"),
    (NODE, "The state of nodes"),
];

/// The kinds that cannot be listed and watched, each with a sentence on why. A cache would wait for them in silence.
#[derive(Default, PartialEq, Serialize)]
pub(super) struct Hidden(BTreeMap<String, String>);

impl Hidden {
    /// Fails if there is nothing to show.
    pub(super) async fn survey(session: &Session, namespace: Option<&str>) -> anyhow::Result<Self> {
        let check = async |(kind, shows): (Kind, &'static str)| {
            let Err(error) = try_watch(session, &kind, namespace.filter(|_| kind != NODE)).await else {
                return Ok(None);
            };
            let why = match ApiError::code(&error) {
                Some(403) => error.to_string(),
                Some(404) => session.unserved(&kind),
                _ => return Err(error),
            };
            Ok(Some((kind.plural.to_string(), format!("{shows} cannot be shown: {why}"))))
        };
        let hidden = Self(try_join_all(KINDS.map(check)).await?.into_iter().flatten().collect());
        match hidden.0.get(&*FLEET.plural) {
            Some(reason) if hidden.has(&SERVER) => bail!("{reason}"),
            _ => Ok(hidden),
        }
    }

    pub(super) fn has(&self, kind: &Kind) -> bool {
        self.0.contains_key(&*kind.plural)
    }
}

async fn try_watch(session: &Session, kind: &Kind, namespace: Option<&str>) -> anyhow::Result<()> {
    let path = kind.collection(namespace)?;
    let page = session.read(&with_query(&path, &[("limit", "1")])).await?;
    let version = page["metadata"]["resourceVersion"].as_str().unwrap_or_default();
    session.stream(&with_query(&path, &[("watch", "true"), ("resourceVersion", version)])).await.map(drop)
}

/// A cache that is empty if its kind is hidden.
pub(super) struct Visible<K>(Option<Cache<K>>);

impl<K> Default for Visible<K> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: Object> Visible<K> {
    fn new(manager: &mut Manager, is_hidden: bool, trim: fn(&mut K)) -> Self {
        let cache = (!is_hidden).then(|| manager.cache::<K>());
        if let Some(cache) = &cache {
            cache.transform(move |object| {
                object.meta_mut().managed_fields = None;
                trim(object);
            });
        }
        Self(cache)
    }

    pub(super) fn list(&self) -> Vec<Arc<K>> {
        self.0.as_ref().map(Cache::list).unwrap_or_default()
    }

    fn observe(&self, observer: impl FnMut(&Change<K>) + Send + 'static) {
        if let Some(cache) = &self.0 {
            cache.observe(observer);
        }
    }

    async fn synced(&self) {
        if let Some(cache) = &self.0 {
            cache.synced().await;
        }
    }
}

#[derive(Default)]
pub(super) struct Caches {
    pub(super) hidden: Hidden,
    pub(super) fleets: Visible<Fleet>,
    pub(super) sets: Visible<GameServerSet>,
    pub(super) servers: Visible<GameServer>,
    pub(super) autoscalers: Visible<FleetAutoscaler>,
    pub(super) records: Visible<GameServerRecord>,
    pub(super) nodes: Visible<Node>,
}

impl Caches {
    /// They keep the directory current too.
    pub(super) fn install(manager: &mut Manager, hidden: Hidden, directory: &Arc<Mutex<Directory>>) -> Self {
        let drop_images = |node: &mut Node| node.status.iter_mut().for_each(|status| status.images = None);
        let drop_template = |server: &mut GameServer| server.spec.template = Default::default();
        let caches = Self {
            fleets: Visible::new(manager, hidden.has(&FLEET), |_| {}),
            sets: Visible::new(manager, hidden.has(&SET), |_| {}),
            servers: Visible::new(manager, hidden.has(&SERVER), drop_template),
            autoscalers: Visible::new(manager, hidden.has(&AUTOSCALER), |_| {}),
            records: Visible::new(manager, hidden.has(&RECORD), |_| {}),
            nodes: Visible::new(manager, hidden.has(&NODE), drop_images),
            hidden,
        };
        let (of_servers, of_records) = (directory.clone(), directory.clone());
        caches.servers.observe(move |change| of_servers.lock().follow_server(change, Timestamp::now()));
        caches.records.observe(move |change| of_records.lock().follow_record(change));
        caches
    }

    pub(super) async fn synced(&self) {
        self.fleets.synced().await;
        self.sets.synced().await;
        self.servers.synced().await;
        self.autoscalers.synced().await;
        self.records.synced().await;
        self.nodes.synced().await;
    }
}
