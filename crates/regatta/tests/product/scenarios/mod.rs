//! Behaviour that does not depend on where Regatta runs. It uses the API and UDP alone.

mod admission;
mod allocation;
mod autoscalers;
mod fleets;
mod rollouts;
mod seats;
mod servers;
mod tallies;
mod waiting;

use std::any::Any;

pub(crate) use self::allocation::share_out_a_hundred;
use crate::{cluster, daemon::Daemon, world::World};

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
