//! What the development tasks share with the benchmarks in `lab`: images, a cluster, and running other programs.

pub mod cluster;
pub mod command;
pub mod images;
pub mod last_release;
mod oci;
pub mod workspace;
