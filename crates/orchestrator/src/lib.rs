//! Regatta's controllers, allocation and admission.
//!
//! A Fleet owns GameServerSets, a set owns GameServers, and a server owns one Pod. Each controller
//! reads its caches, calls a pure `plan`, and writes. Nothing here knows whether the API is
//! Kubernetes or the embedded one.

pub mod admission;
mod allocation;
#[cfg(test)]
mod fixtures;
mod fleet;
mod ownership;
mod server;
mod set;
mod settings;

pub use allocation::Allocator;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::core::Expression;
use regatta_api::{Fleet, GameServer, GameServerSet, keys};
use regatta_runtime::{Cache, Index, Manager, Scope};
pub use settings::Settings;

/// The caches that the controllers and the allocator share.
struct Caches {
    fleets: Cache<Fleet>,
    sets: Cache<GameServerSet>,
    servers: Cache<GameServer>,
    servers_by_owner: Index<GameServer, String>,
    pods: Cache<Pod>,
    nodes: Cache<Node>,
}

/// Adds the controllers to `manager`. The allocator answers while the manager runs.
pub fn install(manager: &mut Manager, settings: Settings) -> Allocator {
    let game_pods = Scope::all().labels(Expression::Equal(keys::ROLE.into(), keys::ROLE_GAME_SERVER.into()));
    let servers = manager.cache();
    let caches = Caches {
        fleets: manager.cache(),
        sets: manager.cache(),
        servers_by_owner: servers.index_by_owner(),
        servers,
        pods: manager.scoped_cache(game_pods),
        nodes: manager.cache(),
    };
    server::install(manager, &caches, settings);
    set::install(manager, &caches);
    fleet::install(manager, &caches);
    Allocator::new(manager, &caches)
}
