//! What the changes to one Fleet's servers say of its demand and its load time.

use std::collections::VecDeque;

use GameServerState::{Allocated, Ready};
use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, PriorityType, keys};
use regatta_determinism::HashMap;
use regatta_runtime::Change;

use super::Reading;
use crate::{
    autoscaler::goal::{Flows, Unit},
    totals::Usage,
};

const LOAD_SAMPLES: usize = 15;
/// A canary and the stable build start servers side by side, and so may the builds of a rollout.
const MAX_LOADS: usize = 4 * LOAD_SAMPLES;

#[derive(Default)]
pub(super) struct FleetMeter {
    tallies: HashMap<Unit, Tally>,
    /// When each server that is still loading was first seen.
    loading: HashMap<String, f64>,
    /// The latest load times, each with its set.
    loads: VecDeque<(Option<String>, f64)>,
}

#[derive(Default)]
pub(super) struct Tally {
    flows: Flows,
    asked: f64,
    /// Counted already, when its request found nothing. So it is not counted again once it is taken.
    pub(super) expected: f64,
}

impl Tally {
    pub(super) fn ask(&mut self, amount: f64, now: f64) {
        self.asked += amount;
        self.flows.asked.add(amount, now);
    }

    fn take(&mut self, amount: f64, now: f64) {
        let expected = self.expected.min(amount);
        self.expected -= expected;
        if amount > expected {
            self.ask(amount - expected, now);
        }
    }
}

impl FleetMeter {
    pub(super) fn observe(&mut self, change: &Change<GameServer>, now: f64) {
        match change {
            Change::Created(server) if server.state().is_before_ready() && ready_at(server).is_none() => {
                self.loading.insert(server.name_any(), now);
            }
            Change::Created(server) => self.note_load(server, stored_load_seconds(server)),
            Change::Updated { old, new } => {
                if ready_at(new).is_some() && !self.loading.is_empty() {
                    let since = self.loading.remove(&new.name_any());
                    self.note_load(new, since.map(|since| now - since));
                }
                if old.state() == Allocated || new.state() == Allocated {
                    self.note_flows(old, new, now);
                }
            }
            Change::Deleted(server) => _ = self.loading.remove(&server.name_any()),
        }
    }

    pub(super) fn tally(&mut self, unit: Unit) -> &mut Tally {
        self.tallies.entry(unit).or_default()
    }

    pub(super) fn read(&self, unit: &Unit) -> Reading {
        let (flows, asked) = self.tallies.get(unit).map(|tally| (tally.flows.clone(), tally.asked)).unwrap_or_default();
        Reading { flows, asked, load_seconds: self.load_seconds() }
    }

    /// The median for the build that last started a server, so that one wait for a node does not count for much.
    fn load_seconds(&self) -> Option<f64> {
        let (latest_set, _) = self.loads.back()?;
        let mut times: Vec<_> = self.loads.iter().filter(|(set, _)| set == latest_set).map(|(_, time)| *time).collect();
        times.sort_by(f64::total_cmp);
        times.get(times.len() / 2).copied()
    }

    fn note_load(&mut self, server: &GameServer, seconds: Option<f64>) {
        let Some(seconds) = seconds else { return };
        let set = server.labels().get(keys::GAME_SERVER_SET);
        let newest_first = (0..self.loads.len()).rev();
        if let Some(oldest) = newest_first.filter(|place| self.loads[*place].0.as_ref() == set).nth(LOAD_SAMPLES - 1) {
            self.loads.remove(oldest);
        }
        self.loads.push_back((set.cloned(), seconds));
        self.loads.drain(..self.loads.len().saturating_sub(MAX_LOADS));
    }

    /// A room that ends takes its free seats with it, which must be made up for like seats that were asked for.
    fn note_flows(&mut self, old: &GameServer, new: &GameServer, now: f64) {
        let is_free = |server: &GameServer| i64::from(server.state() != Allocated && !has_ended(server));
        self.note_change(|| Unit::Servers, is_free(new) - is_free(old), now);
        let Some(status) = &new.status else { return };
        let counters = status.counters.keys().map(|key| (PriorityType::Counter, key));
        for (kind, key) in counters.chain(status.lists.keys().map(|key| (PriorityType::List, key))) {
            let free = |server: &GameServer| {
                Usage::of(server, kind, key).filter(|_| !has_ended(server)).map_or(0, Usage::free)
            };
            self.note_change(|| Unit::Capacity(kind, key.clone()), free(new).saturating_sub(free(old)), now);
        }
    }

    fn note_change(&mut self, unit: impl Fn() -> Unit, more_free: i64, now: f64) {
        match more_free {
            0 => {}
            1.. => self.tally(unit()).flows.returned.add(more_free as f64, now),
            _ => self.tally(unit()).take(more_free.unsigned_abs() as f64, now),
        }
    }
}

fn has_ended(server: &GameServer) -> bool {
    server.is_leaving() || server.state().is_final()
}

fn ready_at(server: &GameServer) -> Option<Timestamp> {
    server.annotations().get(keys::READY_AT)?.parse().ok()
}

/// For a server that turned Ready before this process started, and only once.
fn stored_load_seconds(server: &GameServer) -> Option<f64> {
    let is_unused = server.state() == Ready && !server.annotations().contains_key(keys::LAST_ALLOCATED);
    let seconds = ready_at(server)?.duration_since(server.creation_timestamp()?.0).as_secs_f64();
    (is_unused && seconds >= 0.0).then_some(seconds)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use GameServerState::{RequestReady, Scheduled, Shutdown, Unhealthy};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, changed, server_on};

    /// What was asked of the servers and of the seats, as a server with 8 goes through these states and counts.
    fn asked(meter: &mut FleetMeter, steps: &[(GameServerState, i64)]) -> [f64; 2] {
        let version = |&(state, count): &(_, i64)| {
            changed(
                &server_on("n", "a", state),
                json!({"status": {"counters": {"seats": {"count": count, "capacity": 8}}}}),
            )
        };
        for pair in steps.windows(2) {
            meter.observe(&Change::Updated { old: version(&pair[0]), new: version(&pair[1]) }, 0.0);
        }
        [Unit::Servers, Unit::Capacity(PriorityType::Counter, "seats".into())].map(|unit| meter.read(&unit).asked)
    }

    #[test]
    fn matches_and_joins_count_and_so_do_the_free_seats_of_a_room_that_ends() {
        let of = |steps: &[_]| asked(&mut FleetMeter::default(), steps);
        assert_eq!(of(&[(Ready, 0), (Allocated, 2), (Allocated, 5), (Allocated, 4)]), [1.0, 5.0]);
        assert_eq!(of(&[(Ready, 0), (Allocated, 2), (RequestReady, 0), (Ready, 0), (Allocated, 1)]), [2.0, 3.0]);
        assert_eq!(of(&[(Allocated, 2), (Unhealthy, 2), (Shutdown, 2)]), [0.0, 6.0]);
        assert_eq!(of(&[(Scheduled, 0), (Ready, 0), (Shutdown, 0)]), [0.0, 0.0]);
    }

    #[test]
    fn what_was_counted_when_it_was_missed_is_not_counted_when_it_is_taken() {
        let mut meter = FleetMeter::default();
        meter.tally(Unit::Servers).expected = 1.0;
        assert_eq!([(); 2].map(|()| asked(&mut meter, &[(Ready, 0), (Allocated, 0)])[0]), [0.0, 1.0]);
    }

    fn ready(name: &str, set: &str, second: i64) -> Arc<GameServer> {
        let metadata = json!({"labels": {keys::GAME_SERVER_SET: set}, "annotations": {keys::READY_AT: at(second)}});
        changed(&server_on("n", name, Ready), json!({"metadata": metadata}))
    }

    #[test]
    fn the_load_time_is_the_median_of_the_latest_build_and_is_known_again_after_a_restart() {
        let mut meter = FleetMeter::default();
        assert_eq!(meter.load_seconds(), None);
        [9, 600, 10].into_iter().for_each(|second| meter.observe(&Change::Created(ready("a", "old", second)), 0.0));
        assert_eq!(meter.load_seconds(), Some(10.0));

        let starting = server_on("n", "b", Scheduled);
        meter.observe(&Change::Created(starting.clone()), 100.0);
        for now in [140.0, 999.0] {
            meter.observe(&Change::Updated { old: starting.clone(), new: ready("b", "new", 0) }, now);
        }
        assert_eq!(meter.load_seconds(), Some(40.0));
    }

    #[test]
    fn a_canary_keeps_its_own_starts_among_many_of_the_stable_build() {
        let mut meter = FleetMeter::default();
        for second in [10, 11, 12, 600] {
            (0..LOAD_SAMPLES).for_each(|_| meter.observe(&Change::Created(ready("a", "stable", 5)), 0.0));
            meter.observe(&Change::Created(ready("b", "canary", second)), 0.0);
        }
        assert_eq!((meter.load_seconds(), meter.loads.len()), (Some(12.0), LOAD_SAMPLES + 4));
    }
}
