//! The allocator's view of the servers, and its choice among them. No I/O happens here.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use regatta_api::{GameServer, GameServerState, Scheduling};
use regatta_runtime::{Key, version_of};

/// What a request will accept, best first.
pub(super) struct Query {
    pub(super) namespace: String,
    pub(super) selectors: Vec<(GameServerState, Selector)>,
    pub(super) scheduling: Scheduling,
}

#[derive(Debug, PartialEq)]
pub(super) enum Choice {
    Server(Arc<GameServer>),
    /// The matches are all being written to. Ask again once a claim ends.
    Busy,
    Nothing,
}

#[derive(Default)]
pub(super) struct Pool {
    /// The newest known version of each server, which may be ahead of the cache.
    servers: HashMap<Key, Arc<GameServer>>,
    /// Servers with a write in flight.
    claimed: HashSet<Key>,
    nodes: HashMap<String, Shelves>,
}

/// One node's candidates, in name order.
#[derive(Default)]
struct Shelves {
    ready: BTreeSet<Key>,
    /// Claimed servers count too, so that a burst of requests sees where its earlier ones went.
    allocated: BTreeSet<Key>,
}

impl Pool {
    /// Takes a server from the cache, unless a newer version is known.
    pub(super) fn observe(&mut self, server: Arc<GameServer>) {
        let key = Key::of(&*server);
        if self.servers.get(&key).is_none_or(|known| version_of(&**known) <= version_of(&*server)) {
            self.reshelve(&key, |pool| drop(pool.servers.insert(key.clone(), server)));
        }
    }

    pub(super) fn forget(&mut self, server: &GameServer) {
        let key = Key::of(server);
        if self.holds(&key, server) {
            self.reshelve(&key, |pool| drop(pool.servers.remove(&key)));
        }
    }

    /// The best server for `query`, among those that `is_sound` vouches for.
    pub(super) fn choose(&self, query: &Query, is_sound: impl Fn(&GameServer) -> bool) -> Choice {
        let mut nodes: Vec<_> = self.nodes.iter().collect();
        match query.scheduling {
            Scheduling::Packed => {
                nodes.sort_by_key(|(name, node)| {
                    (name.is_empty(), Reverse((node.allocated.len(), node.ready.len())), *name)
                });
            }
            Scheduling::Distributed => nodes.sort_by_key(|(name, node)| (node.allocated.len(), *name)),
        }

        let first_in_namespace = Key::new(&query.namespace, "");
        for (state, labels) in &query.selectors {
            let shelves = nodes
                .iter()
                .map(|(_, node)| if *state == GameServerState::Ready { &node.ready } else { &node.allocated });
            let candidates = shelves.flat_map(|shelf| {
                shelf.range(&first_in_namespace..).take_while(|key| key.namespace() == Some(&query.namespace))
            });
            let mut matches = candidates
                .filter(|key| labels.matches(self.servers[key].labels()) && is_sound(&self.servers[key]))
                .peekable();
            if matches.peek().is_some() {
                let free = matches.find(|key| !self.claimed.contains(key));
                return free.map_or(Choice::Busy, |key| Choice::Server(self.servers[key].clone()));
            }
        }
        Choice::Nothing
    }

    /// Keeps other requests off a server until [`Pool::release`].
    pub(super) fn claim(&mut self, server: &GameServer) {
        let key = Key::of(server);
        self.reshelve(&key, |pool| _ = pool.claimed.insert(key.clone()));
    }

    /// Ends a claim. `latest` is the server as the write left it, or as a read then found it.
    pub(super) fn release(&mut self, latest: Arc<GameServer>) {
        let key = Key::of(&*latest);
        // The cache may have reported the server's deletion meanwhile, and will not do so again.
        if self.holds(&key, &latest) {
            self.observe(latest);
        }
        self.reshelve(&key, |pool| _ = pool.claimed.remove(&key));
    }

    fn holds(&self, key: &Key, server: &GameServer) -> bool {
        self.servers.get(key).is_some_and(|known| known.metadata.uid == server.metadata.uid)
    }

    /// Keeps the shelves right across a change that concerns `key`.
    fn reshelve(&mut self, key: &Key, change: impl FnOnce(&mut Self)) {
        if let Some(name) = self.servers.get(key).map(|server| server.node_name().unwrap_or_default())
            && let Some(node) = self.nodes.get_mut(name)
        {
            node.ready.remove(key);
            node.allocated.remove(key);
            if node.ready.is_empty() && node.allocated.is_empty() {
                self.nodes.remove(name);
            }
        }
        change(self);
        if let Some(server) = self.servers.get(key).filter(|server| is_candidate(server)) {
            let node = self.nodes.entry(server.node_name().unwrap_or_default().into()).or_default();
            let is_free = server.state() == GameServerState::Ready && !self.claimed.contains(key);
            if is_free { &mut node.ready } else { &mut node.allocated }.insert(key.clone());
        }
    }
}

fn is_candidate(server: &GameServer) -> bool {
    matches!(server.state(), GameServerState::Ready | GameServerState::Allocated) && !server.is_leaving()
}

#[cfg(test)]
mod tests {
    use GameServerState::{Allocated, Ready, Reserved};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{CREATED, changed, server_on};

    fn pool(servers: impl IntoIterator<Item = Arc<GameServer>>) -> Pool {
        let mut pool = Pool::default();
        servers.into_iter().for_each(|server| pool.observe(server));
        pool
    }

    fn query(scheduling: Scheduling, states: &[GameServerState]) -> Query {
        let selectors = states.iter().map(|state| (*state, Selector::default())).collect();
        Query { namespace: "ns".into(), selectors, scheduling }
    }

    /// Claims until nothing is left.
    fn drain(pool: &mut Pool, query: &Query) -> Vec<String> {
        let mut names = Vec::new();
        while let Choice::Server(server) = pool.choose(query, |_| true) {
            pool.claim(&server);
            names.push(server.name_any());
        }
        names
    }

    fn two_nodes() -> Pool {
        let servers =
            [("n1", "a", Ready), ("n1", "b", Ready), ("n2", "c", Ready), ("n2", "d", Ready), ("n2", "e", Allocated)];
        pool(servers.map(|(node, name, state)| server_on(node, name, state)))
    }

    #[test]
    fn packed_fills_the_busiest_node_first() {
        assert_eq!(drain(&mut two_nodes(), &query(Scheduling::Packed, &[Ready])), ["c", "d", "a", "b"]);
    }

    #[test]
    fn distributed_evens_out_the_nodes() {
        assert_eq!(drain(&mut two_nodes(), &query(Scheduling::Distributed, &[Ready])), ["a", "b", "c", "d"]);
        let mut level =
            pool([("n1", "a"), ("n1", "b"), ("n2", "c"), ("n2", "d")].map(|(node, name)| server_on(node, name, Ready)));
        assert_eq!(drain(&mut level, &query(Scheduling::Distributed, &[Ready])), ["a", "c", "b", "d"]);
    }

    #[test]
    fn reserved_leaving_foreign_and_dead_servers_are_no_candidates() {
        let pool = pool([
            server_on("n", "reserved", Reserved),
            changed(&server_on("n", "leaving", Ready), json!({"metadata": {"deletionTimestamp": CREATED}})),
            changed(&server_on("n", "foreign", Ready), json!({"metadata": {"namespace": "other"}})),
            server_on("n", "dead", Ready),
        ]);
        assert_eq!(
            pool.choose(&query(Scheduling::Packed, &[Ready]), |server| server.name_any() != "dead"),
            Choice::Nothing
        );
    }

    #[test]
    fn a_request_waits_for_a_claimed_match_instead_of_falling_to_the_next_selector() {
        let running = server_on("n", "running", Allocated);
        let mut pool = pool([running.clone(), server_on("n", "spare", Ready)]);
        let join = query(Scheduling::Packed, &[Allocated, Ready]);

        pool.claim(&running);
        assert_eq!(pool.choose(&join, |_| true), Choice::Busy);
        pool.release(running.clone());
        assert_eq!(pool.choose(&join, |_| true), Choice::Server(running));
    }

    #[test]
    fn a_lagging_cache_does_not_bring_an_allocated_server_back() {
        let ready = server_on("n", "a", Ready);
        let mut pool = pool([ready.clone()]);
        pool.claim(&ready);
        pool.release(changed(&ready, json!({"metadata": {"resourceVersion": "10"}, "status": {"state": "Allocated"}})));
        pool.observe(changed(&ready, json!({"metadata": {"resourceVersion": "9"}})));
        assert_eq!(pool.choose(&query(Scheduling::Packed, &[Ready]), |_| true), Choice::Nothing);
    }

    #[test]
    fn a_late_reply_does_not_bring_a_deleted_server_back() {
        let ready = server_on("n", "a", Ready);
        let mut pool = pool([ready.clone()]);
        pool.claim(&ready);
        pool.forget(&ready);
        pool.release(ready);
        assert_eq!(pool.choose(&query(Scheduling::Packed, &[Ready, Allocated]), |_| true), Choice::Nothing);
    }
}
