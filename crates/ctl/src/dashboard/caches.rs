//! The objects that the page shows, how fresh they are, and their recent past.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::anyhow;
use jiff::Timestamp;
use parking_lot::Mutex;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerSet};
use regatta_runtime::{Cache, Client, Key, Manager};
use tokio::time::{Instant, sleep, timeout};

use super::views::Sample;
use crate::{
    kinds::FLEET,
    session::{Session, with_query},
};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// A quarter of an hour.
const MAX_SAMPLES: usize = 450;

pub(super) struct Caches {
    /// `None` stands for all.
    pub(super) namespace: Option<String>,
    pub(super) fleets: Cache<Fleet>,
    pub(super) sets: Cache<GameServerSet>,
    pub(super) servers: Cache<GameServer>,
    pub(super) autoscalers: Cache<FleetAutoscaler>,
    /// Grows with each change to a server, so that the page fetches the long list only when it must.
    pub(super) server_changes: Arc<AtomicU64>,
    pub(super) connectivity: Mutex<Connectivity>,
    pub(super) histories: Mutex<HashMap<Key, VecDeque<Sample>>>,
}

#[derive(Clone, Default)]
pub(super) struct Connectivity {
    /// When the caches were last known to be up to date. `None` until they have filled.
    pub(super) fresh_at: Option<Instant>,
    pub(super) error: Option<String>,
}

impl Caches {
    pub(super) fn install(manager: &mut Manager, session: &Session, namespace: Option<String>) -> Arc<Self> {
        let servers = manager.cache::<GameServer>();
        servers.transform(|server| {
            server.metadata.managed_fields = None;
            server.spec.template = Default::default();
        });
        let server_changes = Arc::<AtomicU64>::default();
        let changes = server_changes.clone();
        servers.observe(move |_| {
            changes.fetch_add(1, Relaxed);
        });
        let caches = Arc::new(Self {
            namespace,
            fleets: manager.cache(),
            sets: manager.cache(),
            servers,
            autoscalers: manager.cache(),
            server_changes,
            connectivity: Mutex::default(),
            histories: Mutex::default(),
        });
        let monitored = caches.clone();
        let session = session.clone();
        let client = manager.client("regatta-dashboard");
        manager.add_task("heartbeat", |shutdown| async move {
            tokio::select! {
                never = monitored.monitor(&session, &client) => Err(never),
                () = shutdown.requested() => Ok(()),
            }
        });
        caches
    }

    async fn monitor(&self, session: &Session, client: &Client) -> Infallible {
        loop {
            let silence = || anyhow!("{} does not answer", session.title);
            let mut outcome = timeout(PROBE_TIMEOUT, self.probe(session)).await.unwrap_or_else(|_| Err(silence()));
            // A watch may take a while to return after an outage, and until then the caches show the past.
            if outcome.is_ok() && self.connectivity.lock().error.is_some() {
                outcome = self.catch_up(client).await;
            }
            match outcome {
                Ok(()) => {
                    *self.connectivity.lock() = Connectivity { fresh_at: Some(Instant::now()), error: None };
                    self.sample(Timestamp::now());
                }
                Err(error) => self.connectivity.lock().error = Some(format!("{error:#}")),
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn probe(&self, session: &Session) -> anyhow::Result<()> {
        session.read(&with_query(&FLEET.collection(self.namespace.as_deref())?, &[("limit", "1")])).await.map(drop)
    }

    async fn catch_up(&self, client: &Client) -> anyhow::Result<()> {
        tokio::try_join!(
            self.fleets.catch_up(client),
            self.sets.catch_up(client),
            self.servers.catch_up(client),
            self.autoscalers.catch_up(client),
        )?;
        Ok(())
    }

    fn sample(&self, now: Timestamp) {
        let mut histories = self.histories.lock();
        histories.retain(|key, _| self.fleets.get(key).is_some());
        for fleet in self.fleets.list() {
            let history = histories.entry(Key::of(&*fleet)).or_default();
            history.push_back(Sample::of(&fleet, now));
            history.drain(..history.len().saturating_sub(MAX_SAMPLES));
        }
    }
}
