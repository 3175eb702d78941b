//! The resource kinds that Regatta serves: six that are wire-compatible with Agones 1.60, and its own records.
//!
//! Each kind has its defaults and its validation beside it, and [`crds`] gives the
//! CustomResourceDefinitions of the types. The structs may gain fields, so build one from
//! [`Default`] or from a manifest:
//!
//! ```
//! use regatta_api::GameServer;
//!
//! let mut server: GameServer = serde_json::from_value(serde_json::json!({
//!     "metadata": {"name": "arena"},
//!     "spec": {
//!         "ports": [{"name": "game"}],
//!         "template": {"spec": {"containers": [{"name": "game", "image": "arena:1"}]}},
//!     },
//! }))?;
//! server.apply_defaults();
//! assert_eq!(server.validate()[0].field(), "spec.ports[0].containerPort");
//! # Ok::<(), serde_json::Error>(())
//! ```
//!
//! | Module | Kind |
//! |---|---|
//! | [`server`], [`set`], [`fleet`] | GameServer, GameServerSet and Fleet |
//! | [`build`] | What a Fleet's status says of its builds |
//! | [`autoscaler`] | FleetAutoscaler, with its policies |
//! | [`allocation`] | GameServerAllocation, with its selectors |
//! | [`multicluster`] | GameServerAllocationPolicy |
//! | [`record`] | GameServerRecord, and the log that is kept with it |
//! | [`demand`] | DemandRecord |
//! | [`keys`] | The labels and annotations that all of them use |
#![warn(missing_docs)]

pub mod allocation;
pub mod autoscaler;
pub mod build;
mod common;
mod crd;
pub mod demand;
mod field;
pub mod fleet;
pub mod multicluster;
mod pod_template;
pub mod record;
pub mod server;
pub mod set;
mod template;

pub use allocation::GameServerAllocation;
pub use autoscaler::FleetAutoscaler;
pub use common::{Amount, Metadata, Priority, PriorityOrder, PriorityType, Scheduling};
pub use crd::{crds, derive_crds};
pub use demand::DemandRecord;
pub use field::FieldError;
pub use fleet::Fleet;
pub use multicluster::GameServerAllocationPolicy;
pub use pod_template::PodTemplate;
pub use record::GameServerRecord;
pub use regatta_model::{Counter, EndReason, GameServerState, List, Players, PublicPort, keys};
pub use server::GameServer;
pub use set::GameServerSet;
pub use template::GameServerTemplate;
