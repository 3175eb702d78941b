//! The vocabulary that Regatta's parts share: states, well-known keys, limits and seats.
//!
//! Its only outside dependency is serde, because the sidecar links it. Users reach it through `regatta-api`.

mod counters_and_lists;
mod end_reason;
mod excerpt;
pub mod keys;
pub mod outage;
pub mod pod_options;
mod ports;
pub mod seats;
pub mod size;
mod state;

use serde::{Deserialize, Deserializer};

pub use counters_and_lists::{Counter, List, Players};
pub use end_reason::EndReason;
pub use excerpt::excerpt;
pub use ports::{PublicPort, SDK_GRPC_PORT, SDK_HTTP_PORT, SDK_PROBE_PORT};
pub use state::GameServerState;

/// The most selectors, terms in them and priorities in one allocation. Each may be tried on every server.
pub const MAX_CONDITIONS: usize = 1000;

/// For `deserialize_with`: Go writes an empty slice or map as `null`.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(field: D) -> Result<T, D::Error> {
    Option::deserialize(field).map(Option::unwrap_or_default)
}
