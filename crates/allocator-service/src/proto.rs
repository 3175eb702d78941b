//! The service's messages, and its gRPC client and server.
#![allow(clippy::all, clippy::unwrap_used, unreachable_pub)]

include!(concat!(env!("OUT_DIR"), "/allocation.rs"));
include!(concat!(env!("OUT_DIR"), "/allocation.serde.rs"));
