//! The framework against the embedded API.
#![allow(clippy::unwrap_used)]

mod caches;
mod clients;
mod controllers;
mod conversion;
mod election;
mod lifecycle;
mod rig;
mod serving;
mod silence;
mod timing;
