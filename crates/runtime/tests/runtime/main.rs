//! The framework against the embedded API.
#![allow(clippy::unwrap_used)]

mod caches;
mod controllers;
mod election;
mod lifecycle;
mod rig;
