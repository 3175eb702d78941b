//! The framework against the embedded API.
#![allow(clippy::unwrap_used)]

mod caches;
mod controllers;
mod lifecycle;
mod rig;
