//! The servers that can be allocated, and the choice among them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use regatta_api::{GameServer, GameServerState, Scheduling};
use regatta_determinism::HashMap;
use regatta_runtime::{Key, version_of};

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

type Servers = BTreeMap<Position, Arc<GameServer>>;

/// Within a namespace, servers queue in the order in which they entered their state. So Fleets that share a label get matches
/// by their sizes, and joins fill the oldest room.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    namespace: String,
    version: Option<u64>,
    name: String,
}

impl Position {
    fn of(key: &Key, version: Option<u64>) -> Self {
        Self { namespace: key.namespace().unwrap_or_default().into(), version, name: key.name().into() }
    }
}

#[derive(Default)]
pub(super) struct Pool {
    /// Each with the version at which it entered its state.
    servers: HashMap<Key, (Arc<GameServer>, Option<u64>)>,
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

    fn ranks_of(&self, node: &Arc<str>) -> impl Iterator<Item = ((GameServerState, Scheduling), NodeRank)> {
        let ready = self.ready.len() as i64;
        let allocated = self.allocated.len() as i64;
        let ranks = [
            (Scheduling::Packed, [node.is_empty().into(), -allocated, -ready]),
            (Scheduling::Distributed, [allocated, 0, 0]),
        ];
        let states = [GameServerState::Ready, GameServerState::Allocated].into_iter();
        let present = states.filter(|state| !self.of(*state).is_empty());
        present.flat_map(move |state| ranks.map(|(scheduling, rank)| ((state, scheduling), (rank, node.clone()))))
    }
}

impl Pool {
    pub(super) fn get(&self, key: &Key) -> Option<&Arc<GameServer>> {
        self.servers.get(key).map(|(server, _)| server)
    }

    /// Replaces what is known under `key`.
    pub(super) fn set(&mut self, key: &Key, server: Option<Arc<GameServer>>) {
        let old = self.take(key).map(|(old, version)| (old.state(), version));
        server.into_iter().for_each(|server| self.put(key, server, old));
    }

    /// Copies the server only if others share it, so that a run of joins does not copy a long list for each.
    pub(super) fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut GameServer)) {
        let Some((mut server, version)) = self.take(key) else { return };
        let old = (server.state(), version);
        edit(Arc::make_mut(&mut server));
        self.put(key, server, Some(old));
    }

    fn take(&mut self, key: &Key) -> Option<(Arc<GameServer>, Option<u64>)> {
        let (server, version) = self.servers.remove(key)?;
        let position = Position::of(key, version);
        self.edit_node_of(&server, |node| {
            node.ready.remove(&position);
            node.allocated.remove(&position);
        });
        Some((server, version))
    }

    /// `old` is the state that it had, with the version at which it entered that.
    fn put(&mut self, key: &Key, server: Arc<GameServer>, old: Option<(GameServerState, Option<u64>)>) {
        if !is_candidate(&server) {
            return;
        }
        let unmoved = old.filter(|(state, _)| *state == server.state());
        let version = unmoved.map_or_else(|| version_of(&*server), |(_, version)| version);
        self.edit_node_of(&server, |node| {
            let servers = if server.state() == GameServerState::Ready { &mut node.ready } else { &mut node.allocated };
            servers.insert(Position::of(key, version), server.clone());
        });
        self.servers.insert(key.clone(), (server, version));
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
        let first = self.first(request, selector, is_fit)?;
        if routes.is_preferred(first) {
            return Some(first);
        }
        let priorities = &request.spec().priorities;
        let worst_rank = (selector.state() == GameServerState::Ready).then(|| rank(first, priorities));
        let is_as_good =
            |server: &GameServer| worst_rank.as_ref().is_none_or(|worst| rank(server, priorities) <= *worst);
        let is_better = |server: &GameServer| routes.is_preferred(server) && is_as_good(server) && is_fit(server);
        self.first(request, selector, &is_better).or(Some(first))
    }

    /// Packed puts the node before the priorities, and Distributed after them.
    fn first<'a>(
        &'a self,
        request: &AllocationRequest,
        selector: &CompiledSelector,
        is_fit: &dyn Fn(&GameServer) -> bool,
    ) -> Option<&'a Arc<GameServer>> {
        let scheduling = request.spec().scheduling;
        let priorities = &request.spec().priorities;
        let mut nodes = self.orders.get(&(selector.state(), scheduling))?.iter().map(|(_, name)| &self.nodes[name]);
        let first_in_namespace = Position::of(&Key::new(request.namespace(), ""), None);
        let matches_on = |node: &'a NodeServers| {
            let servers = node.of(selector.state()).range(&first_in_namespace..);
            let in_namespace = servers.take_while(|(position, _)| position.namespace == request.namespace());
            let with_room = in_namespace.map(|(_, server)| server).filter(|server| request.has_seats_free_on(server));
            with_room.filter(|server| selector.accepts(server) && is_fit(server))
        };
        let by_priority = |server: &&Arc<GameServer>| rank(server, priorities);
        match scheduling {
            _ if priorities.is_empty() => nodes.flat_map(matches_on).next(),
            Scheduling::Packed => nodes.find_map(|node| matches_on(node).min_by_key(by_priority)),
            Scheduling::Distributed => nodes.flat_map(matches_on).min_by_key(by_priority),
        }
    }
}

fn is_candidate(server: &GameServer) -> bool {
    matches!(server.state(), GameServerState::Ready | GameServerState::Allocated) && !server.is_leaving()
}

#[cfg(test)]
mod tests {
    use GameServerState::{Allocated, Ready, Reserved};
    use kube::ResourceExt;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{CREATED, changed, server_on};

    /// The servers in the order in which they are chosen. A node's name gives its eligibility.
    fn order(servers: impl IntoIterator<Item = Arc<GameServer>>, spec: Value) -> String {
        let (mut pool, request) = (Pool::default(), crate::fixtures::request(spec));
        servers.into_iter().for_each(|server| pool.set(&Key::of(&*server), Some(server)));
        let eligibility = |server: &GameServer| match server.node_name() {
            _ if server.labels().contains_key("taken") => Eligibility::Ineligible,
            Some("draining") => Eligibility::NodeLeaving,
            Some("silent") => Eligibility::NodeSuspect,
            Some("dead") => Eligibility::Ineligible,
            _ => Eligibility::Eligible,
        };
        let mut names = String::new();
        while let Some(server) = pool.choose(&request, &Routes::default(), &eligibility).cloned() {
            let taken = json!({"metadata": {"labels": {"taken": ""}}, "status": {"state": Allocated}});
            pool.set(&Key::of(&*server), Some(changed(&server, taken)));
            names += &server.name_any();
        }
        names
    }

    /// On the busier node `n2`, c has more room than d. On `n1`, a has as much as d, and b the least.
    fn two_nodes() -> [Arc<GameServer>; 5] {
        [
            ("n1", "a", Ready, 5),
            ("n1", "b", Ready, 1),
            ("n2", "c", Ready, 9),
            ("n2", "d", Ready, 5),
            ("n2", "e", Allocated, 0),
        ]
        .map(|(node, name, state, room)| {
            changed(&server_on(node, name, state), json!({"status": {"counters": {"seats": {"capacity": room}}}}))
        })
    }

    #[test]
    fn packed_fills_the_busiest_node_first_and_only_then_asks_the_priorities() {
        assert_eq!(order(two_nodes(), json!({})), "cdab");
        assert_eq!(order(two_nodes(), json!({"priorities": [{"type": "Counter", "key": "seats"}]})), "dcba");
    }

    #[test]
    fn distributed_asks_the_priorities_first_and_evens_out_the_nodes_among_equals() {
        let level =
            || [("n1", "a"), ("n1", "b"), ("n2", "c"), ("n2", "d")].map(|(node, name)| server_on(node, name, Ready));
        let by = |order| json!({"scheduling": "Distributed", "priorities": [{"type": "Counter", "key": "seats", "order": order}]});
        assert_eq!(order(level(), json!({"scheduling": "Distributed"})), "acbd");
        assert_eq!(order(level(), by("Ascending")), "acbd");
        assert_eq!(order(two_nodes(), by("Descending")), "cadb");
    }

    #[test]
    fn servers_go_in_the_order_in_which_they_turned_ready_whatever_they_write_later() {
        let at =
            |name, version| changed(&server_on("n", name, Ready), json!({"metadata": {"resourceVersion": version}}));
        assert_eq!(order([at("c", "7"), at("a", "10"), at("b", "9"), at("c", "11")], json!({})), "cba");
    }

    #[test]
    fn reserved_leaving_foreign_and_dead_servers_are_no_candidates() {
        let servers = [
            server_on("n", "reserved", Reserved),
            changed(&server_on("n", "leaving", Ready), json!({"metadata": {"deletionTimestamp": CREATED}})),
            changed(&server_on("n", "foreign", Ready), json!({"metadata": {"namespace": "other"}})),
            server_on("dead", "dead", Ready),
        ];
        assert_eq!(order(servers, json!({})), "");
    }

    #[test]
    fn a_silent_node_comes_last_even_for_joins() {
        let servers = [("silent", "a", Allocated), ("draining", "b", Ready), ("n", "c", Ready)];
        let servers = servers.map(|(node, name, state)| server_on(node, name, state));
        assert_eq!(order(servers, json!({"selectors": [{"gameServerState": Allocated}, {}]})), "cba");
    }

    #[test]
    fn a_leaving_node_comes_last_for_joins_and_new_matches() {
        let servers =
            [("draining", "a", Ready), ("draining", "b", Allocated), ("n", "c", Ready), ("n", "d", Allocated)];
        let servers = servers.map(|(node, name, state)| server_on(node, name, state));
        assert_eq!(order(servers.clone(), json!({"selectors": [{"gameServerState": Allocated}, {}]})), "dcba");
        assert_eq!(order(servers, json!({"selectors": [{}, {"gameServerState": Allocated}]})), "cdab");
    }

    #[test]
    fn a_player_gets_back_to_a_match_on_a_leaving_node_before_a_new_one() {
        let room = changed(
            &server_on("draining", "a", Allocated),
            json!({"status": {"lists": {"ids": {"values": ["ann"], "capacity": 9}}}}),
        );
        let reconnect = json!({"gameServerState": Allocated, "lists": {"ids": {"containsValue": "ann"}}});
        let by_tag =
            json!({"gameServerState": Allocated, "lists": {"ids": {"containsValue": "ann", "minAvailable": 1}}});
        let servers = [room, server_on("n", "b", Ready)];
        assert_eq!(
            [reconnect, by_tag].map(|first| order(servers.clone(), json!({"selectors": [first, {}]}))),
            ["ab", "ba"]
        );
    }
}
