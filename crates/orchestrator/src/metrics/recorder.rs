//! The counters and histograms, kept by Fleet so that a deleted Fleet's can go.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use regatta_api::{GameServer, GameServerState, Scheduling, allocation::AllocationState};
use regatta_determinism::HashMap;
use regatta_runtime::{Change, Key};
use tokio::time::Instant;

use super::{
    pools::Pools,
    scrape::{Labels, NO_FLEET, STATES, Scrape, fleet_labels, labels, with},
    seats::SeatCounts,
};
use crate::ownership::fleet_of;

/// Agones' bounds, after three for answers that are quicker than its first.
const ALLOCATION_SECONDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1., 2., 3.];

pub(crate) type SharedRecorder = Arc<Mutex<Recorder>>;

/// How a request for a server ended, for the metrics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AllocationSample {
    /// `None` if it failed.
    pub state: Option<AllocationState>,
    /// The Fleet of this cluster that gave the server.
    pub fleet: Option<Key>,
    pub scheduling: Scheduling,
    pub is_multicluster: bool,
    pub took: Duration,
}

/// A server's change of state.
pub(super) struct Transition<'a> {
    pub(super) server: &'a Arc<GameServer>,
    left: GameServerState,
    /// Unknown for a state that was entered before this process started.
    duration: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Recorder {
    entered_at: HashMap<Key, Instant>,
    fleets: HashMap<Key, OfFleet>,
    /// Their first label is the Fleet's name. Agones gives them no namespace.
    allocations_by_labels: HashMap<Labels, Histogram>,
    servers_per_node: Option<Histogram>,
    pub(crate) pools: Pools,
}

#[derive(Default)]
struct OfFleet {
    entries: HashMap<GameServerState, u64>,
    durations: HashMap<GameServerState, Histogram>,
    leaks: HashMap<&'static str, u64>,
    /// Only a Fleet of rooms has these series.
    seats: Option<SeatCounts>,
}

impl Recorder {
    pub(super) fn follow<'a>(&mut self, change: &'a Change<GameServer>, now: Instant) -> Option<Transition<'a>> {
        match change {
            Change::Updated { old, new } if old.state() != new.state() => {
                let duration = self.entered_at.insert(Key::of(&**new), now).map(|since| now - since);
                return Some(Transition { server: new, left: old.state(), duration });
            }
            Change::Created(server) if server.state().is_before_ready() => {
                self.entered_at.insert(Key::of(&**server), now);
            }
            Change::Deleted(server) => {
                self.entered_at.remove(&Key::of(&**server));
            }
            Change::Created(_) | Change::Updated { .. } => {}
        }
        None
    }

    pub(super) fn count(&mut self, transition: &Transition) {
        let fleet = self.fleets.entry(series_owner(transition.server)).or_default();
        *fleet.entries.entry(transition.server.state()).or_default() += 1;
        if let Some(duration) = transition.duration {
            let new = || Histogram::new(exponential_buckets(1., 2., 15));
            fleet.durations.entry(transition.left).or_insert_with(new).observe(duration.as_secs_f64());
        }
    }

    pub(super) fn count_seats(&mut self, room: &GameServer, counts: SeatCounts) {
        *self.fleets.entry(series_owner(room)).or_default().seats.get_or_insert_default() += counts;
    }

    /// A counter that first shows at 1 hides that step from `rate`.
    pub(super) fn start_at_zero(&mut self, fleet: Key) {
        let entries = &mut self.fleets.entry(fleet).or_default().entries;
        STATES.into_iter().for_each(|state| _ = entries.entry(state).or_default());
    }

    pub(crate) fn count_leak(&mut self, fleet: Key, limit: &'static str) {
        *self.fleets.entry(fleet).or_default().leaks.entry(limit).or_default() += 1;
    }

    pub(crate) fn count_allocation(&mut self, sample: &AllocationSample) {
        let labels = labels([
            ("fleet_name", &sample.fleet.as_ref().map_or(NO_FLEET, Key::name)),
            ("cluster_name", &"none"),
            ("is_multicluster", &sample.is_multicluster),
            ("scheduling_strategy", &format!("{:?}", sample.scheduling)),
            ("status", &sample.state.map_or("error".into(), |state| format!("{state:?}"))),
        ]);
        let histogram = self.allocations_by_labels.entry(labels).or_insert_with(|| Histogram::new(ALLOCATION_SECONDS));
        histogram.observe(sample.took.as_secs_f64());
    }

    /// Boards read this histogram's shape through `rate`, so it does not matter how often it is sampled.
    pub(super) fn sample_nodes(&mut self, loads: Vec<u32>) {
        let bounds = (0..=16).chain([32]).chain((40..=120).step_by(10)).map(|bound| f64::from(bound) + 0.00001);
        let histogram = self.servers_per_node.get_or_insert_with(|| Histogram::new(bounds));
        loads.into_iter().for_each(|load| histogram.observe(load.into()));
    }

    pub(super) fn forget(&mut self, fleet: &Key, is_name_in_use: bool) {
        self.fleets.remove(fleet);
        self.pools.forget(fleet);
        self.allocations_by_labels.retain(|labels, _| is_name_in_use || labels[0].1 != fleet.name());
    }

    pub(super) fn write(&self, scrape: &mut Scrape) -> fmt::Result {
        let mut entries = Vec::new();
        let mut allocations = Vec::new();
        let mut durations = Vec::new();
        let mut leaks = Vec::new();
        for (key, fleet) in &self.fleets {
            let of_fleet = fleet_labels(key);
            let of_state = |state| with(&of_fleet, "type", state);
            entries.extend(fleet.entries.iter().map(|(state, count)| (of_state(state), *count)));
            durations.extend(fleet.durations.iter().map(|(state, histogram)| (of_state(state), histogram.clone())));
            leaks.extend(fleet.leaks.iter().map(|(limit, count)| (with(&of_fleet, "limit", limit), *count)));
            allocations.push((of_fleet, fleet.entries.get(&GameServerState::Allocated).copied().unwrap_or(0)));
        }
        let loads = self.servers_per_node.iter().map(|loads| (Labels::new(), loads.clone())).collect();
        let latencies = self.allocations_by_labels.clone().into_iter().collect();
        scrape.counters("agones_gameservers", "Servers that entered a state.", entries)?;
        scrape.counters("agones_gameservers_allocations", "Servers that turned Allocated.", allocations)?;
        scrape.family("agones_gameserver_state_duration", "Seconds that servers spent in a state.", durations)?;
        scrape.family("agones_gameserver_allocations_duration_seconds", "Time to answer a request.", latencies)?;
        scrape.family("agones_gameservers_node_count", "Servers on a node, sampled at each scrape.", loads)?;
        scrape.counters("regatta_leak_limit_endings", "Allocated servers that a leak limit ended.", leaks)?;
        self.write_seats(scrape)
    }

    fn write_seats(&self, scrape: &mut Scrape) -> fmt::Result {
        let mut write = |name: &str, help: &str, read: fn(SeatCounts) -> u64| {
            let series = self.fleets.iter().filter_map(|(key, fleet)| Some((fleet_labels(key), read(fleet.seats?))));
            scrape.counters(name, help, series.collect())
        };
        write("regatta_seats_held", "Seats that were held for a player.", |counts| counts.held)?;
        write("regatta_seats_admitted", "Held seats whose player arrived.", |counts| counts.admitted)?;
        write("regatta_seats_expired", "Seats whose hold or grace period ran out.", |counts| counts.expired)
    }
}

pub(super) fn series_owner(server: &GameServer) -> Key {
    fleet_of(server).unwrap_or_else(|| Key::of(server).sibling(NO_FLEET))
}
