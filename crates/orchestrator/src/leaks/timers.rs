//! How long an Allocated server has been so, and how long its counters have been at zero and its seats empty.
//!
//! The timers are monotonic and live in memory. Where a start was not seen they err late, never early.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, keys};
use regatta_model::seats;
use regatta_runtime::Change;
use tokio::time::Instant;

use crate::options::FleetOptions;

#[derive(Clone)]
pub(super) struct LeakTimers {
    /// The version that the timers describe. An ending must be conditional on just this one.
    pub(super) server: Arc<GameServer>,
    first_seen: Instant,
    /// The time Allocated before `first_seen`.
    allocated_before: Duration,
    zero_since: BTreeMap<String, Instant>,
    /// Only for a room.
    empty_since: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub(super) enum LeakStatus {
    Unlimited,
    Within(Duration),
    /// The limit's annotation, and what happened.
    Leaked(&'static str, String),
}

impl LeakTimers {
    /// The timers after a change. `None` for a server that is not Allocated.
    pub(super) fn after(
        earlier: Option<Self>,
        change: &Change<GameServer>,
        now: Instant,
        wall: Timestamp,
    ) -> Option<Self> {
        let server =
            change.after().filter(|server| server.state() == GameServerState::Allocated && !server.is_leaving())?;
        let earlier = earlier.filter(|earlier| earlier.server.metadata.uid == server.metadata.uid);
        let (first_seen, allocated_before) = match (&earlier, change) {
            (Some(earlier), _) => (earlier.first_seen, earlier.allocated_before),
            (None, Change::Created(_)) => (now, age_of_last_allocation(server, wall).unwrap_or_default()),
            (None, _) => (now, Duration::ZERO),
        };
        // A further allocation means that players are on their way.
        let idle = earlier.filter(|earlier| last_allocation(&earlier.server) == last_allocation(server));
        let since = |name| idle.as_ref().and_then(|idle| idle.zero_since.get(name).copied()).unwrap_or(now);
        let at_zero =
            server.status.iter().flat_map(|status| &status.counters).filter(|(_, counter)| counter.count == 0);
        let zero_since = at_zero.map(|(name, _)| (name.clone(), since(name))).collect();
        let seats = seats::list_name(server.annotations()).and_then(|name| server.status.as_ref()?.lists.get(name));
        let is_empty = seats.is_some_and(|seats| seats.values.is_empty());
        let empty_since = is_empty.then(|| idle.and_then(|idle| idle.empty_since).unwrap_or(now));
        Some(Self { server: server.clone(), first_seen, allocated_before, zero_since, empty_since })
    }

    pub(super) fn status(&self, options: &FleetOptions, now: Instant) -> LeakStatus {
        let allocated = options.max_allocated_time.map(|limit| {
            let left = limit.saturating_sub(self.allocated_before + (now - self.first_seen));
            (left, keys::MAX_ALLOCATED_TIME, format!("The server was Allocated for {limit:?}"))
        });
        let idle = options.max_idle_time.as_ref().and_then(|(counter, limit)| {
            let left = limit.saturating_sub(now - *self.zero_since.get(counter)?);
            Some((left, keys::MAX_IDLE_TIME, format!("The counter {counter} was at zero for {limit:?}")))
        });
        let empty = options.close_empty_after.zip(self.empty_since).map(|(limit, since)| {
            (limit.saturating_sub(now - since), keys::CLOSE_EMPTY_AFTER, format!("The room was empty for {limit:?}"))
        });
        match allocated.into_iter().chain(idle).chain(empty).min() {
            None => LeakStatus::Unlimited,
            Some((Duration::ZERO, key, what)) => LeakStatus::Leaked(key, format!("{what}, the limit that {key} sets")),
            Some((left, ..)) => LeakStatus::Within(left),
        }
    }
}

fn last_allocation(server: &GameServer) -> Option<&String> {
    server.annotations().get(keys::LAST_ALLOCATED)
}

fn age_of_last_allocation(server: &GameServer, wall: Timestamp) -> Option<Duration> {
    wall.duration_since(last_allocation(server)?.parse().ok()?).try_into().ok()
}

#[cfg(test)]
mod tests {
    use GameServerState::{Allocated, Ready};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, changed, server_on};

    /// At which second a server is in which state, with how many players, last allocated at which second.
    type Step = (u64, GameServerState, i64, i64);

    /// The status at the last step, with limits of 100 s Allocated and 10 s idle. The first step is a start-up.
    fn status(steps: &[Step]) -> LeakStatus {
        let (start, mut timers, mut old) = (Instant::now(), None, None);
        for &(second, state, players, allocated_at) in steps {
            let changes = json!({
                "metadata": {"annotations": {keys::LAST_ALLOCATED: at(allocated_at)}},
                "status": {"counters": {"players": {"count": players}}},
            });
            let new = changed(&server_on("n", "a", state), changes);
            let change =
                old.replace(new.clone()).map_or(Change::Created(new.clone()), |old| Change::Updated { old, new });
            timers = LeakTimers::after(timers, &change, start + Duration::from_secs(second), at(second as i64));
        }
        let options = FleetOptions {
            max_allocated_time: Some(Duration::from_secs(100)),
            max_idle_time: Some(("players".into(), Duration::from_secs(10))),
            ..FleetOptions::of(&Default::default())
        };
        let now = start + Duration::from_secs(steps[steps.len() - 1].0);
        timers.map_or(LeakStatus::Unlimited, |timers| timers.status(&options, now))
    }

    fn within(seconds: u64) -> LeakStatus {
        LeakStatus::Within(Duration::from_secs(seconds))
    }

    #[test]
    fn the_time_allocated_runs_through_further_allocations_and_restarts_with_each_match() {
        let first = [(0, Ready, 0, -500), (10, Allocated, 1, -500), (50, Allocated, 2, 50)];
        assert_eq!(status(&first), within(60));
        let overdue = status(&[&first[..], &[(110, Allocated, 2, 50)]].concat());
        assert!(matches!(overdue, LeakStatus::Leaked(keys::MAX_ALLOCATED_TIME, _)));
        assert_eq!(status(&[&first[..], &[(60, Ready, 0, 50), (200, Allocated, 1, 200)]].concat()), within(100));
    }

    #[test]
    fn a_player_or_an_allocation_restarts_the_idle_time() {
        let empty = (0, Allocated, 0, 0);
        assert!(matches!(status(&[empty, (10, Allocated, 0, 0)]), LeakStatus::Leaked(keys::MAX_IDLE_TIME, _)));
        assert_eq!(status(&[empty, (8, Allocated, 1, 0), (9, Allocated, 0, 0), (12, Allocated, 0, 0)]), within(7));
        assert_eq!(status(&[empty, (9, Allocated, 0, 9)]), within(10));
    }

    #[test]
    fn a_room_is_empty_from_when_its_last_seat_is_free_and_another_server_never_is() {
        let after = |list: &str, steps: &[(u64, &[&str])]| {
            let (start, mut timers) = (Instant::now(), None);
            for (second, players) in steps {
                let changes = json!({
                    "metadata": {"annotations": {keys::SEATS: list}},
                    "status": {"lists": {"players": {"values": players}}},
                });
                let change = Change::Created(changed(&server_on("n", "a", Allocated), changes));
                timers = LeakTimers::after(timers, &change, start + Duration::from_secs(*second), at(0));
            }
            let close_empty_after = Some(Duration::from_secs(10));
            let options = FleetOptions { close_empty_after, ..FleetOptions::of(&Default::default()) };
            timers.unwrap().status(&options, start + Duration::from_secs(20))
        };
        assert!(matches!(after("players", &[(0, &[]), (15, &[])]), LeakStatus::Leaked(keys::CLOSE_EMPTY_AFTER, _)));
        assert_eq!(after("players", &[(0, &[]), (1, &["ann"]), (15, &[])]), within(5));
        assert_eq!(after("players", &[(0, &["ann"])]), LeakStatus::Unlimited);
        assert_eq!(after("other", &[(0, &[])]), LeakStatus::Unlimited);
    }

    #[test]
    fn after_a_restart_the_time_allocated_counts_from_the_latest_allocation() {
        assert_eq!(status(&[(70, Allocated, 1, 0)]), within(30));
        assert_eq!(status(&[(70, Allocated, 1, 9999)]), within(100));
        assert_eq!(status(&[(70, Ready, 0, 0)]), LeakStatus::Unlimited);
    }
}
