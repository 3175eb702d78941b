//! The servers that can be allocated, and the choice among them.

mod index;
mod search;
#[cfg(test)]
mod tests;

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use regatta_api::{GameServer, GameServerState, Scheduling};
use regatta_determinism::HashMap;
use regatta_runtime::{Key, version_of};

use self::{
    index::{Index, Slot},
    search::Search,
};
use super::{
    request::AllocationRequest,
    routing::{Access, Routes},
    selector::CompiledSelector,
};
use crate::totals::rank;

/// What a server's Pod and node say of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Eligibility {
    Eligible,
    NodeLeaving,
    /// Its node is not Ready, or its Lease is overdue.
    NodeSuspect,
    /// It takes nobody new, but its match goes on.
    Draining,
    /// It is still Ready or Allocated, but soon will not be.
    Ineligible,
}

impl Eligibility {
    pub(super) fn takes_newcomers(self) -> bool {
        !matches!(self, Self::Draining | Self::Ineligible)
    }
}

/// The version of a server whose new state is only assumed, which is later than any that is stored.
const ASSUMED: Option<u64> = Some(u64::MAX);

type Servers = BTreeMap<Position, Arc<GameServer>>;

/// Within a namespace, servers queue in the order in which they entered their state. So Fleets that share a label get matches
/// by their sizes, and joins fill the oldest room.
#[derive(PartialEq, Eq)]
struct Position {
    key: Key,
    version: Option<u64>,
}

impl Position {
    fn namespace(&self) -> &str {
        self.key.namespace().unwrap_or_default()
    }
}

impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.namespace(), self.version, self.key.name()).cmp(&(other.namespace(), other.version, other.key.name()))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

struct Member {
    server: Arc<GameServer>,
    /// The one at which it entered its state.
    version: Option<u64>,
    slot: Slot,
}

impl Member {
    fn position(&self, key: &Key) -> Position {
        Position { key: key.clone(), version: self.version }
    }
}

#[derive(Default)]
pub(super) struct Pool {
    members: HashMap<Key, Member>,
    index: Index,
    nodes: HashMap<Arc<str>, NodeServers>,
    /// The nodes that have a server in that state, in the order in which that scheduling tries them.
    orders: HashMap<(GameServerState, Scheduling), BTreeSet<NodeRank>>,
}

/// One node's servers.
#[derive(Default)]
struct NodeServers {
    ready: Servers,
    allocated: Servers,
}

/// A node's rank, and its name.
type NodeRank = ([i64; 3], Arc<str>);

impl NodeServers {
    fn of(&self, state: GameServerState) -> &Servers {
        if state == GameServerState::Ready { &self.ready } else { &self.allocated }
    }

    fn rank(&self, node: &str, scheduling: Scheduling) -> [i64; 3] {
        let ready = self.ready.len() as i64;
        let allocated = self.allocated.len() as i64;
        match scheduling {
            Scheduling::Packed => [node.is_empty().into(), -allocated, -ready],
            Scheduling::Distributed => [allocated, 0, 0],
        }
    }

    fn ranks_of(&self, node: &Arc<str>) -> impl Iterator<Item = ((GameServerState, Scheduling), NodeRank)> {
        let ranks = [Scheduling::Packed, Scheduling::Distributed].map(|it| (it, self.rank(node, it)));
        let states = [GameServerState::Ready, GameServerState::Allocated].into_iter();
        let present = states.filter(|state| !self.of(*state).is_empty());
        present.flat_map(move |state| ranks.map(|(scheduling, rank)| ((state, scheduling), (rank, node.clone()))))
    }
}

impl Pool {
    pub(super) fn get(&self, key: &Key) -> Option<&Arc<GameServer>> {
        self.members.get(key).map(|member| &member.server)
    }

    pub(super) fn ready(&self) -> impl Iterator<Item = &Arc<GameServer>> {
        self.nodes.values().flat_map(|node| node.ready.values())
    }

    /// Replaces what is known under `key`.
    pub(super) fn set(&mut self, key: &Key, server: Option<Arc<GameServer>>) {
        let old = self.take(key);
        let Some(server) = server.filter(|server| is_candidate(server)) else {
            return old.into_iter().for_each(|old| self.index.set(old.slot, None));
        };
        let slot = old.as_ref().map_or_else(|| self.index.take_slot(), |old| old.slot);
        self.index.set(slot, Some(server.clone()));
        let unmoved = old.filter(|old| old.server.state() == server.state() && old.version != ASSUMED);
        let version = unmoved.map_or_else(|| version_of(&*server), |old| old.version);
        self.put(key, Member { server, version, slot });
    }

    /// For a change that leaves the server Ready or Allocated, and that [`Self::set`] soon follows.
    ///
    /// Copies the server only if others share it, so that a run of joins does not copy a long list for each.
    pub(super) fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut GameServer)) {
        let Some(mut member) = self.take(key) else { return };
        let state = member.server.state();
        edit(Arc::make_mut(&mut member.server));
        if member.server.state() != state {
            member.version = ASSUMED;
        }
        self.index.note_edit(member.slot);
        self.put(key, member);
    }

    fn take(&mut self, key: &Key) -> Option<Member> {
        let member = self.members.remove(key)?;
        let position = member.position(key);
        self.edit_node_of(&member.server, |node| {
            node.ready.remove(&position);
            node.allocated.remove(&position);
        });
        Some(member)
    }

    fn put(&mut self, key: &Key, member: Member) {
        let server = &member.server;
        self.edit_node_of(server, |node| {
            let servers = if server.state() == GameServerState::Ready { &mut node.ready } else { &mut node.allocated };
            servers.insert(member.position(key), server.clone());
        });
        self.members.insert(key.clone(), member);
    }

    fn edit_node_of(&mut self, server: &GameServer, edit: impl FnOnce(&mut NodeServers)) {
        let name = server.node_name().unwrap_or_default();
        let (name, mut node) = self.nodes.remove_entry(name).unwrap_or_else(|| (name.into(), NodeServers::default()));
        for (order, rank) in node.ranks_of(&name) {
            self.orders.entry(order).or_default().remove(&rank);
        }
        edit(&mut node);
        for (order, rank) in node.ranks_of(&name) {
            self.orders.entry(order).or_default().insert(rank);
        }
        if !node.ready.is_empty() || !node.allocated.is_empty() {
            self.nodes.insert(name, node);
        }
    }

    /// The best server for `request`.
    pub(super) fn choose(
        &self,
        request: &AllocationRequest,
        routes: &Routes,
        eligibility: &dyn Fn(&GameServer) -> Eligibility,
    ) -> Option<&Arc<GameServer>> {
        let open = self.choose_among(Access::Open, request, routes, eligibility);
        if open.is_some() || !routes.has_last_resorts() {
            return open;
        }
        self.choose_among(Access::LastResort, request, routes, eligibility)
    }

    /// A leaving node is the last resort, so that its matches can end. Only a player who is in one of them already gets
    /// there in the selector's turn. A server that may be dead comes after all of those.
    fn choose_among(
        &self,
        access: Access,
        request: &AllocationRequest,
        routes: &Routes,
        eligibility: &dyn Fn(&GameServer) -> Eligibility,
    ) -> Option<&Arc<GameServer>> {
        let best = |selector: &CompiledSelector, wanted| {
            let is_fit = |server: &GameServer| {
                routes.access(server, request, selector) == access && eligibility(server) == wanted
            };
            self.best(request, selector, routes, &is_fit)
        };
        let in_turn = |selector: &CompiledSelector| {
            let is_reconnect =
                selector.state() == GameServerState::Allocated && selector.names_a_value() && !selector.asks_for_room();
            best(selector, Eligibility::Eligible)
                .or_else(|| is_reconnect.then(|| best(selector, Eligibility::NodeLeaving)).flatten())
        };
        let any = |wanted| request.selectors.iter().find_map(|selector| best(selector, wanted));
        let first_choice = request.selectors.iter().find_map(in_turn);
        first_choice.or_else(|| any(Eligibility::NodeLeaving)).or_else(|| any(Eligibility::NodeSuspect))
    }

    /// For a new match, the build comes after the priorities. For a join it comes before them, or the fullest room would keep
    /// an old build alive.
    fn best(
        &self,
        request: &AllocationRequest,
        selector: &CompiledSelector,
        routes: &Routes,
        is_fit: &dyn Fn(&GameServer) -> bool,
    ) -> Option<&Arc<GameServer>> {
        let search = Search::new(self, request, selector);
        let first = search.first(is_fit)?;
        if routes.is_preferred(first) {
            return Some(first);
        }
        let priorities = &request.spec().priorities;
        let worst_rank = (selector.state() == GameServerState::Ready).then(|| rank(first, priorities));
        let is_as_good =
            |server: &GameServer| worst_rank.as_ref().is_none_or(|worst| rank(server, priorities) <= *worst);
        let is_better = |server: &GameServer| routes.is_preferred(server) && is_as_good(server) && is_fit(server);
        search.first(&is_better).or(Some(first))
    }
}

fn is_candidate(server: &GameServer) -> bool {
    matches!(server.state(), GameServerState::Ready | GameServerState::Allocated) && !server.is_leaving()
}
