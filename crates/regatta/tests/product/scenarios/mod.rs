//! Behaviour that does not depend on where Regatta runs. It uses the API and UDP alone.

mod admission;
mod allocation;
mod autoscalers;
mod bad_builds;
mod commands;
mod counters_and_lists;
mod fleets;
mod inspection;
mod named_seats;
mod races;
mod rollouts;
mod seats;
mod servers;
mod waiting;

use std::any::Any;

pub(crate) use self::{
    allocation::share_out_a_hundred,
    bad_builds::{assert_log_shows_crash, crash_a_match},
    fleets::play_match,
};
use crate::{cluster, daemon::Daemon, terminal::Terminal, world::World};

/// A world of the test's own, which lasts as long as the guard: a namespace of the cluster that
/// `cargo xtask e2e` names, or else a new `regatta up`.
async fn world() -> (Box<dyn Any>, World) {
    if cluster::is_named() {
        let (namespace, world) = cluster::world().await;
        (Box::new(namespace), world)
    } else {
        let (daemon, world) = Daemon::started(&[]).await;
        (Box::new(daemon), world)
    }
}

/// The same, with a terminal in which `regatta` reaches it.
async fn world_with_terminal() -> (Box<dyn Any>, World, Terminal) {
    let (guard, world) = world().await;
    let kubeconfig = guard.downcast_ref::<Daemon>().map_or_else(|| cluster::kubeconfig().into(), Daemon::kubeconfig);
    let terminal = Terminal::of(kubeconfig, &world.namespace);
    (guard, world, terminal)
}
