//! Counters, lists and players: one server's numbers, and their sums.

use std::collections::BTreeMap;

use regatta_api::{
    Counter, GameServer, GameServerState, List, Priority, PriorityOrder, PriorityType,
    server::GameServerSpec,
    set::{GameServerSetStatus, PlayerTotals, Totals},
};

/// A counter, or a list by its length.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub(crate) count: i64,
    pub(crate) capacity: i64,
}

impl Usage {
    pub(crate) fn of(server: &GameServer, kind: PriorityType, key: &str) -> Option<Self> {
        let status = server.status.as_ref()?;
        match kind {
            PriorityType::Counter => status.counters.get(key).map(Self::from),
            PriorityType::List => status.lists.get(key).map(Self::from),
        }
    }

    /// What a server from this spec starts with.
    pub(crate) fn at_start(spec: &GameServerSpec, kind: PriorityType, key: &str) -> Option<Self> {
        match kind {
            PriorityType::Counter => spec.counters.get(key).map(Self::from),
            PriorityType::List => spec.lists.get(key).map(Self::from),
        }
    }

    pub(crate) fn free(self) -> i64 {
        self.capacity.saturating_sub(self.count)
    }

    fn totals(self, is_allocated: bool) -> Totals {
        let mut totals = Totals::default();
        totals.count = self.count;
        totals.capacity = self.capacity;
        if is_allocated {
            totals.allocated_count = self.count;
            totals.allocated_capacity = self.capacity;
        }
        totals
    }
}

impl From<&Counter> for Usage {
    fn from(counter: &Counter) -> Self {
        Self { count: counter.count, capacity: counter.capacity }
    }
}

impl From<&List> for Usage {
    fn from(list: &List) -> Self {
        let count = list.values.len().try_into().unwrap_or(i64::MAX);
        // A locked room has more players than its capacity, which must not cancel the free seats of others.
        Self { count, capacity: list.capacity.max(count) }
    }
}

/// The totals in the status of a set or a Fleet. They saturate.
pub(crate) struct Sums {
    pub(crate) counters: BTreeMap<String, Totals>,
    pub(crate) lists: BTreeMap<String, Totals>,
    pub(crate) players: PlayerTotals,
}

impl Sums {
    /// The template's keys show even with no server.
    pub(crate) fn new(template: &GameServerSpec) -> Self {
        let zero = |key: &String| (key.clone(), Totals::default());
        Self {
            counters: template.counters.keys().map(zero).collect(),
            lists: template.lists.keys().map(zero).collect(),
            players: PlayerTotals::default(),
        }
    }

    pub(crate) fn add_server(&mut self, server: &GameServer) {
        let Some(status) = &server.status else { return };
        let state = server.state();
        let totals = |usage: Usage| usage.totals(state == GameServerState::Allocated);
        add(&mut self.counters, status.counters.iter().map(|(key, counter)| (key, totals(counter.into()))));
        add(&mut self.lists, status.lists.iter().map(|(key, list)| (key, totals(list.into()))));
        if let Some(players) = status.players.as_ref().filter(|_| state == GameServerState::Ready || state.is_in_use())
        {
            self.add_players(players.count, players.capacity);
        }
    }

    pub(crate) fn add_set(&mut self, set: &GameServerSetStatus) {
        add(&mut self.counters, set.counters.iter().map(|(key, totals)| (key, *totals)));
        add(&mut self.lists, set.lists.iter().map(|(key, totals)| (key, *totals)));
        if let Some(players) = set.players {
            self.add_players(players.count, players.capacity);
        }
    }

    fn add_players(&mut self, count: i64, capacity: i64) {
        self.players.count = self.players.count.saturating_add(count);
        self.players.capacity = self.players.capacity.saturating_add(capacity);
    }
}

fn add<'a>(sums: &mut BTreeMap<String, Totals>, parts: impl Iterator<Item = (&'a String, Totals)>) {
    for (key, part) in parts {
        let sum = sums.entry(key.clone()).or_default();
        sum.count = sum.count.saturating_add(part.count);
        sum.capacity = sum.capacity.saturating_add(part.capacity);
        sum.allocated_count = sum.allocated_count.saturating_add(part.allocated_count);
        sum.allocated_capacity = sum.allocated_capacity.saturating_add(part.allocated_capacity);
    }
}

/// Sorts a server by free capacity, priority by priority. One that lacks a key comes last.
pub(crate) fn rank(server: &GameServer, priorities: &[Priority]) -> Vec<i128> {
    let rank = |priority: &Priority| match Usage::of(server, priority.kind, &priority.key) {
        Some(usage) if priority.order == PriorityOrder::Ascending => usage.free().into(),
        Some(usage) => -i128::from(usage.free()),
        None => i128::MAX,
    };
    priorities.iter().map(rank).collect()
}
