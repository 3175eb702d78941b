//! Finds the first server that a selector accepts.
//!
//! It scans the servers in order, which ends at once if many match. As the misses mount, it asks the index for a *shortlist* that
//! is cheaper than they were. So a search costs about as much as the better of the two ways.

use std::{
    cell::{Cell, OnceCell},
    sync::Arc,
};

use regatta_api::{GameServer, Scheduling};
use regatta_runtime::Key;

use super::{NodeServers, Pool, Position, index::Scope};
use crate::{
    allocation::{
        condition::{ANY, Attribute, Condition},
        request::AllocationRequest,
        selector::CompiledSelector,
    },
    totals::rank,
};

/// The index is asked after so many misses, and again whenever they have doubled.
pub(super) const FIRST_LOOKUP: usize = 64;
/// A server on a shortlist must be fetched and ranked, which costs about so many misses.
const MISSES_PER_CANDIDATE: usize = 4;

pub(super) struct Search<'pool, 'request> {
    pool: &'pool Pool,
    request: &'request AllocationRequest,
    selector: &'request CompiledSelector,
    /// The servers and the nodes that the scan has looked at in vain.
    pub(super) misses: Cell<usize>,
    /// All servers that match, in order.
    pub(super) shortlist: OnceCell<Vec<&'pool Arc<GameServer>>>,
}

impl<'pool, 'request> Search<'pool, 'request> {
    pub(super) fn new(
        pool: &'pool Pool,
        request: &'request AllocationRequest,
        selector: &'request CompiledSelector,
    ) -> Self {
        Self { pool, request, selector, misses: Cell::new(0), shortlist: OnceCell::new() }
    }

    /// Packed puts the node before the priorities, and Distributed after them.
    pub(super) fn first(&self, is_fit: &dyn Fn(&GameServer) -> bool) -> Option<&'pool Arc<GameServer>> {
        let scanned = self.scan(is_fit);
        match self.shortlist.get() {
            Some(shortlist) => shortlist.iter().copied().find(|server| is_fit(server)),
            None => scanned,
        }
    }

    /// It breaks off once there is a shortlist.
    fn scan(&self, is_fit: &dyn Fn(&GameServer) -> bool) -> Option<&'pool Arc<GameServer>> {
        let (pool, state, namespace) = (self.pool, self.selector.state(), self.request.namespace());
        let scheduling = self.request.spec().scheduling;
        let priorities = &self.request.spec().priorities;
        let goes_on = || self.shortlist.get().is_none();
        let ranks = pool.orders.get(&(state, scheduling))?.iter().take_while(|_| goes_on());
        let mut nodes = ranks.map(|(_, name)| &pool.nodes[name]);
        let first_in_namespace = Position { key: Key::new(namespace, ""), version: None };
        let matches_on = |node: &'pool NodeServers| {
            let servers = node.of(state).range(&first_in_namespace..);
            let mut in_namespace = servers.take_while(|(position, _)| position.namespace() == namespace).peekable();
            self.note_look(in_namespace.peek().is_some());
            let servers = in_namespace.map(|(_, server)| server).take_while(|_| goes_on());
            servers.filter(|server| self.note_look(self.matches(server)) && is_fit(server))
        };
        let by_priority = |server: &&Arc<GameServer>| rank(server, priorities);
        match scheduling {
            _ if priorities.is_empty() => nodes.flat_map(matches_on).next(),
            Scheduling::Packed => nodes.find_map(|node| matches_on(node).min_by_key(by_priority)),
            Scheduling::Distributed => nodes.flat_map(matches_on).min_by_key(by_priority),
        }
    }

    fn matches(&self, server: &GameServer) -> bool {
        self.request.has_seats_free_on(server) && self.selector.accepts(server)
    }

    /// Gives `is_hit` back.
    fn note_look(&self, is_hit: bool) -> bool {
        if !is_hit {
            let misses = self.misses.get() + 1;
            self.misses.set(misses);
            if misses >= FIRST_LOOKUP
                && misses.is_power_of_two()
                && let Some(shortlist) = self.look_up(misses / MISSES_PER_CANDIDATE)
            {
                self.shortlist.get_or_init(|| shortlist);
            }
        }
        is_hit
    }

    fn look_up(&self, limit: usize) -> Option<Vec<&'pool Arc<GameServer>>> {
        let (pool, spec, namespace) = (self.pool, self.request.spec(), self.request.namespace());
        let scope = Scope { namespace, state: self.selector.state(), fleet: self.selector.fleet().map(String::as_str) };
        let mut conditions = self.selector.conditions();
        conditions.extend(self.request.parties.iter().filter_map(|party| party.condition()));
        if conditions.is_empty() {
            conditions.push(Condition::within(Attribute::Existence, "", ANY));
        }
        let candidates = pool.index.candidates(&scope, &conditions, limit)?;
        let candidates = candidates.iter().filter_map(|key| pool.members.get_key_value(key));
        let mut matches: Vec<_> =
            candidates.filter(|(key, it)| key.namespace() == Some(namespace) && self.matches(&it.server)).collect();
        matches.sort_by_cached_key(|(key, member)| {
            let node = member.server.node_name().unwrap_or_default();
            let by_node = (pool.nodes[node].rank(node, spec.scheduling), node.to_owned());
            let before_priorities = (spec.scheduling == Scheduling::Packed).then(|| by_node.clone());
            (before_priorities, rank(&member.server, &spec.priorities), by_node, member.position(key))
        });
        Some(matches.into_iter().map(|(_, member)| &member.server).collect())
    }
}
