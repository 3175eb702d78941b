//! The SDK server: what a game talks to, over gRPC or REST, about its own GameServer.
//!
//! There is one per game, so it is kept small: no Kubernetes client library, one connection to the
//! API, and only the fields that the SDK exposes.

mod api;
mod changes;
mod grpc;
mod health;
mod listen;
mod mirror;
mod rest;
mod sdk;
mod server;
mod writer;

pub use api::{Access, ApiUrl};
pub use listen::Listeners;
pub use sdk::Sidecar;

/// The SDK's messages, and its gRPC client and server.
#[allow(clippy::all, clippy::unwrap_used, unreachable_pub)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/agones.dev.sdk.rs"));
    include!(concat!(env!("OUT_DIR"), "/agones.dev.sdk.serde.rs"));
}
