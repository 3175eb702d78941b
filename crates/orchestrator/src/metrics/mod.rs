//! The `agones_*` metrics, and Regatta's own.
//!
//! `gauges` are read off the caches at each scrape, and the `tally` counts what happens between scrapes. Only the leader
//! reports either, so that a sum over the replicas is right.

mod gauges;
mod page;
mod tally;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};
use regatta_api::FleetAutoscaler;
use regatta_runtime::{Cache, Change, Key, Leadership, Manager};
use tokio::time::Instant;

pub use self::tally::Answered;
pub(crate) use self::tally::Tally;
use self::{gauges::Snapshot, page::Page};
use crate::{Allocator, Caches, fleet::fleet_of, set::StartsBySet};

pub(crate) type SharedTally = Arc<Mutex<Tally>>;

/// A tally that follows the servers, and forgets each Fleet that is deleted.
pub(crate) fn tally(manager: &Manager, caches: &Caches) -> SharedTally {
    let shared = SharedTally::default();
    let (tally, fleets) = (shared.clone(), caches.fleets.clone());
    caches.fleets.observe(move |change| {
        if let Change::Deleted(fleet) = change {
            let has_namesake = fleets.list().iter().any(|other| other.metadata.name == fleet.metadata.name);
            tally.lock().forget(&Key::of(&**fleet), has_namesake);
        }
    });
    let (tally, fleets, leadership) = (shared.clone(), caches.fleets.clone(), manager.leadership());
    caches.servers.observe(move |change| {
        let mut tally = tally.lock();
        let Some(step) = tally.follow(change, Instant::now()) else { return };
        // A deleted Fleet's servers outlive it for a while, and must not bring its series back.
        if leadership.is_leader() && fleet_of(step.server).is_none_or(|fleet| fleets.get(&fleet).is_some()) {
            tally.count(&step);
        }
    });
    shared
}

pub(crate) fn install(
    manager: &mut Manager,
    caches: &Caches,
    tally: SharedTally,
    allocator: Allocator,
    starts: StartsBySet,
) {
    let (autoscalers, leadership) = (manager.cache(), manager.leadership());
    let exporter = Exporter { caches: caches.clone(), autoscalers, allocator, starts, tally, leadership };
    manager.metrics().register_collector(exporter);
}

struct Exporter {
    caches: Caches,
    autoscalers: Cache<FleetAutoscaler>,
    allocator: Allocator,
    starts: StartsBySet,
    tally: SharedTally,
    leadership: Leadership,
}

impl Exporter {
    fn snapshot(&self) -> Snapshot {
        let (sets, now) = (self.caches.sets.list(), Timestamp::now());
        let delays = {
            let starts = self.starts.lock();
            sets.iter().filter_map(|set| Some((set.uid()?, starts.get(&set.uid()?)?.delay(now)?))).collect()
        };
        Snapshot {
            fleets: self.caches.fleets.list(),
            sets,
            servers: self.caches.servers.list(),
            autoscalers: self.autoscalers.list(),
            nodes: self.caches.nodes.list(),
            waiting: self.allocator.waiting_by_namespace(),
            delays,
        }
    }
}

impl Collector for Exporter {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        let snapshot = self.leadership.is_leader().then(|| self.snapshot());
        snapshot.iter().try_for_each(|snapshot| snapshot.write(&mut page))?;
        let mut tally = self.tally.lock();
        snapshot.iter().for_each(|snapshot| tally.sample_nodes(snapshot.servers_per_node()));
        tally.write(&mut page)
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exporter").finish_non_exhaustive()
    }
}
