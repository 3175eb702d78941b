//! Runs an Extism plug-in in an interpreter, under [`Limits`] of time and memory.
//!
//! A [`Plugin`] gets its input, its config, variables, a log, clocks and random bytes. It has no
//! files, network or environment.

mod blocks;
mod error;
mod extism;
mod host;
mod instance;
mod limits;
mod log;
mod plugin;
mod program;
mod start_section;
mod wasi;

pub use error::Error;
pub use limits::Limits;
pub use plugin::Plugin;
