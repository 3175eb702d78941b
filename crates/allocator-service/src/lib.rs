//! What surrounds the orchestrator's allocator: the ways in, and the ways on to other clusters.
//!
//! ```text
//! Kubernetes API ─┐                                      ┌─ the orchestrator's allocator
//! gRPC ─┬ Service ┴─ Request ─ (to the leader) ─ Clusters ┤
//! REST ─┘                                                └─ other clusters' services
//! ```
//!
//! Every route makes a [`Request`], and every request ends in [`Clusters::allocate`]. Nothing on the
//! way spawns a task for it, so a caller that leaves cancels all that is done on its behalf.

mod multicluster;
mod request;
mod service;
mod wire;

pub use multicluster::{Clusters, connection::Connection};
pub use request::{Outcome, Request};
pub use service::Service;

/// The service's messages, and its gRPC client and server.
#[allow(clippy::all, clippy::unwrap_used, unreachable_pub)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/allocation.rs"));
    include!(concat!(env!("OUT_DIR"), "/allocation.serde.rs"));
}
