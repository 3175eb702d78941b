//! What each Fleet's warm pool costs: the waits of its requests, and the time that its servers spend Ready.

use std::{fmt, time::Duration};

use prometheus_client::metrics::{counter::ConstCounter, histogram::Histogram};
use regatta_api::{GameServer, GameServerState};
use regatta_determinism::HashMap;
use regatta_runtime::{Change, Key};
use tokio::time::Instant;

use super::scrape::{Scrape, fleet_labels, with};
use crate::{options::MAX_WAIT, ownership::fleet_of};

const WAIT_SECONDS: [f64; 15] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1., 2., 3., 5., 7.5, 10., 15., 20., 30., MAX_WAIT.as_secs_f64()];

#[derive(Default)]
pub(crate) struct Pools {
    /// Just the Fleets that exist.
    pools: HashMap<Key, Pool>,
    /// Apart from the pools, since a server may be seen before its Fleet, and outlast it.
    ready: HashMap<Key, u32>,
    is_leading: bool,
}

struct Pool {
    served: Histogram,
    unserved: Histogram,
    has_served: bool,
    misses: u64,
    idle: Duration,
    /// Up to when `idle` has been summed.
    summed_at: Instant,
}

impl Pools {
    pub(super) fn add(&mut self, fleet: Key, now: Instant) {
        let [served, unserved] = [WAIT_SECONDS; 2].map(Histogram::new);
        self.pools.insert(
            fleet,
            Pool { served, unserved, has_served: false, misses: 0, idle: Duration::ZERO, summed_at: now },
        );
    }

    pub(super) fn forget(&mut self, fleet: &Key) {
        self.pools.remove(fleet);
    }

    /// Every replica sees the same servers, so only the leader's time counts.
    pub(super) fn set_leading(&mut self, is_leading: bool, now: Instant) {
        self.sum_all(now);
        self.is_leading = is_leading;
    }

    pub(super) fn follow(&mut self, change: &Change<GameServer>, now: Instant) {
        let [was, is] = [change.before(), change.after()].map(|server| {
            fleet_of(server.filter(|server| server.state() == GameServerState::Ready && !server.is_leaving())?)
        });
        if was == is {
            return;
        }
        for (fleet, more) in [(was, -1), (is, 1)] {
            let Some(fleet) = fleet else { continue };
            let ready = self.ready.remove(&fleet).unwrap_or(0);
            if let Some(pool) = self.pools.get_mut(&fleet) {
                pool.sum(if self.is_leading { ready } else { 0 }, now);
            }
            self.ready.extend(Some((fleet, ready.saturating_add_signed(more))).filter(|(_, ready)| *ready > 0));
        }
    }

    pub(crate) fn count_miss(&mut self, fleet: &Key) {
        self.pools.get_mut(fleet).into_iter().for_each(|pool| pool.misses += 1);
    }

    pub(crate) fn count_wait(&mut self, fleet: &Key, is_served: bool, wait: Duration) {
        if let Some(pool) = self.pools.get_mut(fleet) {
            pool.has_served |= is_served;
            if is_served { &pool.served } else { &pool.unserved }.observe(wait.as_secs_f64());
        }
    }

    fn sum_all(&mut self, now: Instant) {
        for (fleet, pool) in &mut self.pools {
            pool.sum(self.ready.get(fleet).copied().filter(|_| self.is_leading).unwrap_or(0), now);
        }
    }

    /// `waiting` has the Fleets for which requests wait.
    pub(super) fn write(&mut self, scrape: &mut Scrape, waiting: &HashMap<Key, i64>, now: Instant) -> fmt::Result {
        self.sum_all(now);
        let (mut waits, mut queues, mut misses, mut idle) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        // A standby serves requests while no leader answers.
        for (fleet, pool) in self.pools.iter().filter(|(_, pool)| self.is_leading || pool.has_served) {
            let labels = fleet_labels(fleet);
            waits.push((with(&labels, "status", "Allocated"), pool.served.clone()));
            waits.push((with(&labels, "status", "UnAllocated"), pool.unserved.clone()));
            queues.push((labels.clone(), waiting.get(fleet).copied().unwrap_or(0)));
            misses.push((labels.clone(), pool.misses));
            idle.push((labels, ConstCounter::new(pool.idle.as_secs_f64())));
        }
        scrape.family("regatta_fleet_wait_seconds", "Time that a request waited for a server.", waits)?;
        scrape.gauges("regatta_fleet_waiting_requests", "Requests that wait for a server of a Fleet.", queues)?;
        scrape.counters("regatta_fleet_missed_requests", "Requests that found no Ready server.", misses)?;
        scrape.family("regatta_fleet_idle_server_seconds", "Time that a Fleet's servers have spent Ready.", idle)
    }
}

impl Pool {
    fn sum(&mut self, ready: u32, now: Instant) {
        self.idle += (now - self.summed_at) * ready;
        self.summed_at = self.summed_at.max(now);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use GameServerState::{Allocated, Ready, Scheduled};
    use regatta_api::keys;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, changed, server_on};

    fn member(state: GameServerState) -> Arc<GameServer> {
        changed(&server_on("n", "a", state), json!({"metadata": {"labels": {keys::FLEET: "fleet"}}}))
    }

    #[test]
    fn idle_time_is_summed_between_changes_while_leading_and_starts_anew_with_a_namesake() {
        let (mut pools, fleet, start) = (Pools::default(), Key::new("ns", "fleet"), Instant::now());
        let time = |millis| start + Duration::from_millis(millis);
        let idle_at = |pools: &mut Pools, millis| {
            pools.sum_all(time(millis));
            pools.pools[&fleet].idle.as_millis()
        };
        let update = |old, new| Change::Updated { old: member(old), new: member(new) };
        pools.follow(&Change::Created(member(Ready)), time(0));
        pools.add(fleet.clone(), time(0));
        pools.follow(&update(Scheduled, Ready), time(500));
        pools.set_leading(true, time(1000));
        assert_eq!(idle_at(&mut pools, 2000), 2000);

        pools.follow(&update(Ready, Ready), time(2100));
        pools.follow(&update(Ready, Allocated), time(2250));
        pools.follow(&update(Allocated, Ready), time(3000));
        let deleted = changed(&member(Ready), json!({"metadata": {"deletionTimestamp": at(0)}}));
        pools.follow(&Change::Updated { old: member(Ready), new: deleted.clone() }, time(3001));
        pools.follow(&Change::Deleted(deleted), time(3500));
        assert_eq!(idle_at(&mut pools, 4000), 2000 + 2 * 250 + 750 + 2 + 999);

        pools.forget(&fleet);
        pools.add(fleet.clone(), time(5000));
        pools.follow(&Change::Deleted(member(Ready)), time(5300));
        assert_eq!(idle_at(&mut pools, 9000), 300);
        assert!(pools.ready.is_empty());
    }
}
