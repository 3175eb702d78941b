//! The real controllers, allocator and SDK server under `regatta-simulation`. Only the kubelet and the games are fakes.
#![allow(clippy::unwrap_used)]

mod bad_builds;
mod cluster;
mod fleets;
mod game;
mod joins;
mod kubelet;
mod named_seats;
mod planted;
mod reserve;
#[path = "../flows/transport.rs"]
mod transport;
