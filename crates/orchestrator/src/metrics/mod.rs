//! The `agones_*` metrics, and Regatta's own.
//!
//! `gauges` are read off the caches at each scrape, and the `recorder` counts what happens between scrapes. Only the leader
//! reports either, so that a sum over the replicas is right. `pools` has the waits and the idle time of each Fleet.

mod gauges;
mod pools;
pub(crate) mod recorder;
mod scrape;
mod seats;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, fmt};

use kube::ResourceExt;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};
use regatta_api::{FleetAutoscaler, GameServer};
use regatta_runtime::{Cache, Change, Key, Leadership, Manager};
use tokio::time::Instant;

use self::{gauges::Snapshot, recorder::SharedRecorder, scrape::Scrape, seats::SeatCounts};
use crate::{Allocator, Caches, ownership::fleet_of, set::BackoffBySet};

/// A recorder that follows the servers, and forgets each Fleet that is deleted.
pub(crate) fn recorder(manager: &Manager, caches: &Caches) -> SharedRecorder {
    let shared = SharedRecorder::default();
    let recorder = shared.clone();
    let fleets = caches.fleets.clone();
    caches.fleets.observe(move |change| match change {
        Change::Created(fleet) => recorder.lock().pools.add(Key::of(&**fleet), Instant::now()),
        Change::Updated { .. } => {}
        Change::Deleted(fleet) => {
            let is_name_in_use = fleets.list().iter().any(|other| other.metadata.name == fleet.metadata.name);
            recorder.lock().forget(&Key::of(&**fleet), is_name_in_use);
        }
    });
    let recorder = shared.clone();
    let fleets = caches.fleets.clone();
    let leadership = manager.leadership();
    // A deleted Fleet's servers outlive it for a while, and must not bring its series back.
    let is_counted = move |server: &GameServer| {
        leadership.is_leader() && fleet_of(server).is_none_or(|fleet| fleets.get(&fleet).is_some())
    };
    caches.servers.observe(move |change| {
        if let Change::Updated { old, new } = change
            && let Some(counts) = SeatCounts::between(old, new)
            && is_counted(new)
        {
            recorder.lock().count_seats(new, counts);
        }
        let mut recorder = recorder.lock();
        recorder.pools.follow(change, Instant::now());
        let Some(transition) = recorder.follow(change, Instant::now()) else { return };
        if is_counted(transition.server) {
            recorder.count(&transition);
        }
    });
    shared
}

pub(crate) fn install(
    manager: &mut Manager,
    caches: &Caches,
    recorder: SharedRecorder,
    allocator: Allocator,
    backoff: BackoffBySet,
) {
    let while_leading = recorder.clone();
    manager.add_leader_task("idle time", |shutdown| async move {
        while_leading.lock().pools.set_leading(true, Instant::now());
        shutdown.requested().await;
        while_leading.lock().pools.set_leading(false, Instant::now());
        Ok::<_, Infallible>(())
    });
    let autoscalers = manager.cache();
    let leadership = manager.leadership();
    let exporter = Exporter { caches: caches.clone(), autoscalers, allocator, backoff, recorder, leadership };
    manager.metrics().register_collector(exporter);
}

struct Exporter {
    caches: Caches,
    autoscalers: Cache<FleetAutoscaler>,
    allocator: Allocator,
    backoff: BackoffBySet,
    recorder: SharedRecorder,
    leadership: Leadership,
}

impl Exporter {
    fn snapshot(&self) -> Snapshot {
        let sets = self.caches.sets.list();
        let now = regatta_determinism::now();
        let delays = {
            let backoff = self.backoff.lock();
            sets.iter().filter_map(|set| Some((set.uid()?, backoff.get(&set.uid()?)?.delay(now)?))).collect()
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
        let mut scrape = Scrape(encoder);
        if self.leadership.is_leader() {
            let snapshot = self.snapshot();
            snapshot.write(&mut scrape)?;
            let mut recorder = self.recorder.lock();
            recorder.sample_nodes(snapshot.servers_per_node());
            // Listed anew under the lock, so that a Fleet that was just forgotten does not come back.
            self.caches.fleets.list().iter().for_each(|fleet| recorder.start_at_zero(Key::of(&**fleet)));
        }
        let waiting = self.allocator.waiting_by_fleet();
        let mut recorder = self.recorder.lock();
        recorder.pools.write(&mut scrape, &waiting, Instant::now())?;
        recorder.write(&mut scrape)
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exporter").finish_non_exhaustive()
    }
}
