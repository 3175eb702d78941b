//! The SDK server: what a game talks to, over gRPC or REST, about its own GameServer.
//!
//! There is one per game, so it is kept small: no Kubernetes client library, one connection to the
//! API, and only the fields that the SDK exposes.
//!
//! 1. `grpc` and `rest` turn a request into a method call on `sdk`, which holds what each call means.
//! 2. A `Call`, such as a change of state or of a counter, waits in `pending` until it is stored, and is checked again against each
//!    new version. A label or an annotation cannot lose a race, so it is queued as a `Change` and answered at once.
//! 3. In a [`Sidecar`], the `writer` sends what is pending as one `patch`. In [`Local`] mode it applies at once.
//! 4. Each stored version reaches the game's watches through the `broadcaster`.
//!
//! CONTRIBUTING.md lists the steps that add a call.
#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]

mod api;
mod broadcaster;
mod call;
mod changes;
mod grpc;
mod health;
mod listen;
mod local;
mod patch;
mod pending;
mod port_readiness;
mod rest;
mod sdk;
mod server;
mod sidecar;
mod writer;

pub use api::{Access, ApiUrl, transport};
pub use local::{Local, Manifest};
pub use port_readiness::{GameWithoutSdk, Network};
pub use sidecar::{Listeners, Sidecar};

/// The SDK's messages and gRPC clients.
#[allow(clippy::all, clippy::unwrap_used, unreachable_pub)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/agones.dev.sdk.rs"));
    include!(concat!(env!("OUT_DIR"), "/agones.dev.sdk.serde.rs"));

    /// Player tracking.
    pub mod alpha {
        include!(concat!(env!("OUT_DIR"), "/agones.dev.sdk.alpha.rs"));
        include!(concat!(env!("OUT_DIR"), "/agones.dev.sdk.alpha.serde.rs"));
    }

    /// Counters and lists.
    pub mod beta {
        include!(concat!(env!("OUT_DIR"), "/agones.dev.sdk.beta.rs"));
        include!(concat!(env!("OUT_DIR"), "/agones.dev.sdk.beta.serde.rs"));
    }
}
