//! Behaviour that does not depend on where Regatta runs. It uses the API and UDP alone.

mod admission;
mod allocation;
mod fleets;
mod servers;

use crate::{daemon::Daemon, world::World};

/// A world of the test's own, which lasts as long as the guard.
async fn world() -> (Daemon, World) {
    Daemon::started(&[]).await
}
