//! The allocator service over gRPC and REST, and multi-cluster allocation.
//!
//! ```text
//! Kubernetes API ─┐                                                ┌─ the orchestrator's allocator
//! gRPC ─┬ Service ┴─ AllocationRequest ─ (to the leader) ─ Clusters ┤
//! REST ─┘                                                          └─ other clusters' services
//! ```
//!
//! `wire` turns a message into an [`AllocationRequest`](regatta_orchestrator::AllocationRequest), and every request
//! ends in [`Clusters::allocate`]. Nothing on the way spawns a task for it, so a caller that leaves cancels all that
//! is done on its behalf.

mod multicluster;
pub mod proto;
mod service;
mod wire;

pub use multicluster::{Clusters, connection::Connection};
pub use service::Service;
