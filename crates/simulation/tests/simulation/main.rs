//! Small controllers with one planted bug each, and the simulation's own promises.
#![allow(clippy::unwrap_used)]

mod classic_bugs;
mod repeatability;
mod reports;
mod sieve_bugs;
mod support;
