use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, core::Expression};
use parking_lot::Mutex;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use regatta_runtime::{Cache, Index, Manager, Scope};

use crate::{GamePod, options::is_draining, ownership::owner_in, transform};

/// The caches that the controllers and the allocator share.
#[derive(Clone)]
pub(crate) struct Caches {
    pub(crate) fleets: Cache<Fleet>,
    pub(crate) sets: Cache<GameServerSet>,
    pub(crate) sets_by_owner: Index<GameServerSet, String>,
    pub(crate) servers: Cache<GameServer>,
    pub(crate) servers_by_owner: Index<GameServer, String>,
    /// The Ready and Allocated servers of all sets.
    pub(crate) active_by_node: Index<GameServer, String>,
    pub(crate) servers_by_node: Index<GameServer, String>,
    pub(crate) pods: Cache<GamePod>,
    pub(crate) nodes: Cache<Node>,
}

impl Caches {
    pub(crate) fn new(manager: &mut Manager) -> Self {
        let game_pods = Scope::all().labels(Expression::Equal(keys::ROLE.into(), keys::ROLE_GAME_SERVER.into()));
        let sets = manager.cache();
        let servers = manager.cache::<GameServer>();
        let pods = manager.scoped_cache(game_pods);
        let nodes = manager.cache();
        let templates = Mutex::new(transform::Templates::default());
        servers.transform(move |server| templates.lock().trim(server));
        pods.transform(transform::pod);
        nodes.transform(transform::node);
        Self {
            fleets: manager.cache(),
            sets_by_owner: sets.index_by_owner(),
            sets,
            servers_by_owner: servers.index_by_owner(),
            active_by_node: servers.index(|server| {
                let is_active = matches!(server.state(), GameServerState::Ready | GameServerState::Allocated);
                server.node_name().filter(|_| is_active).map(str::to_owned)
            }),
            servers_by_node: servers.index(|server| server.node_name().map(str::to_owned)),
            servers,
            pods,
            nodes,
        }
    }

    pub(crate) fn servers_of(&self, fleet: &Fleet) -> Vec<Arc<GameServer>> {
        let sets = self.sets_by_owner.get(&fleet.uid().unwrap_or_default());
        sets.iter().flat_map(|set| self.servers_by_owner.get(&set.uid().unwrap_or_default())).collect()
    }

    /// Whether a server's set or Fleet is draining.
    pub(crate) fn has_draining_owner(&self, server: &GameServer) -> bool {
        owner_in(&self.sets, server).is_some_and(|set| {
            is_draining(&*set) || owner_in(&self.fleets, &*set).is_some_and(|fleet| is_draining(&*fleet))
        })
    }
}
