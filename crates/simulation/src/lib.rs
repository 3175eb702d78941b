//! Finds a controller's races in `cargo test`.
//!
//! A [`Simulation`] runs your unchanged controllers against a real API server, on one thread and in simulated time. Each
//! seed injects other [`Fault`]s, and gives the same history on every run. A [`Failure`] is shrunk to the faults that
//! it needs, and printed as a story. `docs/simulation.md` is the guide.
//!
//! # Where things are
//!
//! | Module | Holds |
//! |---|---|
//! | `simulation`, `search` | A test's settings, and the order of its runs |
//! | `world`, `context`, `state` | What a test describes, what its workload can do, and what its checks see |
//! | `run`, `panics`, `watchdog` | One run, from an empty API to rest, and what ends it early |
//! | `process`, `network` | Crashes and restarts, and the way of each request and watch event |
//! | `fault`, `schedule` | The faults, and which of them strikes where |
//! | `history` | What has happened in a run, and the checks after each write |
//! | `end_state`, `repeatability` | The comparisons between runs |
//! | `shrink`, `report` | From a failed run to its story |
#![warn(missing_docs)]

mod context;
mod end_state;
mod fault;
mod fields;
mod history;
mod network;
mod panics;
mod process;
mod repeatability;
mod report;
mod run;
mod schedule;
mod search;
mod shrink;
mod simulation;
mod state;
mod violation;
mod watchdog;
mod world;

pub use context::{Context, Process};
pub use fault::Fault;
pub use report::{Failure, Summary};
pub use simulation::Simulation;
pub use state::State;
pub use world::World;

/// Any error, as a workload or a process may return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Compiles and runs the guide's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/simulation.md")]
struct Guide;
