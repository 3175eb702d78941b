//! Measures each Fleet's demand, and the time that its servers take to load.
//!
//! What is taken shows in the servers' cache, so a standby knows it too, and it includes what games take themselves. The allocator
//! adds the requests that found nothing, through an [`Attempt`].

mod attempt;
mod fleet;

use std::sync::Arc;

use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::Fleet;
use regatta_determinism::HashMap;
use regatta_runtime::{Change, Index, Key};
use tokio::time::Instant;

pub(crate) use self::attempt::Attempt;
use self::{attempt::RecentIds, fleet::FleetMeter};
use crate::{
    Caches,
    autoscaler::goal::{Flows, Unit},
    ownership::fleet_of,
};

/// Clones share one meter.
#[derive(Clone)]
pub(crate) struct Meter(Arc<Shared>);

struct Shared {
    caches: Caches,
    fleets_by_namespace: Index<Fleet, String>,
    started: Instant,
    fleets: Mutex<HashMap<Key, FleetMeter>>,
    missed_ids: Mutex<RecentIds>,
}

/// One Fleet's figures for one unit.
#[derive(Default)]
pub(crate) struct Reading {
    pub(crate) flows: Flows,
    /// All that was asked for since this process started, served or not.
    pub(crate) asked: f64,
    /// `None` until one of its servers has turned Ready.
    pub(crate) load_seconds: Option<f64>,
}

impl Meter {
    pub(crate) fn install(caches: &Caches) -> Self {
        let meter = Self(Arc::new(Shared {
            caches: caches.clone(),
            fleets_by_namespace: caches.fleets.index(ResourceExt::namespace),
            started: Instant::now(),
            fleets: Mutex::default(),
            missed_ids: Mutex::default(),
        }));
        let for_servers = meter.clone();
        caches.servers.observe(move |change| {
            let Some(key) = change.after().or(change.before()).and_then(|server| fleet_of(server)) else { return };
            let mut fleets = for_servers.0.fleets.lock();
            fleets.entry(key.clone()).or_default().observe(change, for_servers.now());
            // A Fleet's servers outlast it, and any name can be a server's label.
            if matches!(change, Change::Deleted(_)) && for_servers.0.caches.fleets.get(&key).is_none() {
                fleets.remove(&key);
            }
        });
        let for_fleets = meter.clone();
        caches.fleets.observe(move |change| {
            if let Change::Deleted(fleet) = change {
                for_fleets.0.fleets.lock().remove(&Key::of(&**fleet));
            }
        });
        meter
    }

    /// In seconds, on the clock of its readings.
    pub(crate) fn now(&self) -> f64 {
        self.0.started.elapsed().as_secs_f64()
    }

    pub(crate) fn read(&self, fleet: &Key, unit: &Unit) -> Reading {
        self.0.fleets.lock().get(fleet).map(|meter| meter.read(unit)).unwrap_or_default()
    }
}
