//! What Kubernetes' servers and clients agree on: the syntax of names, and the pace of retries.
//!
//! It has no dependencies, because the sidecar links it.

pub mod flow_control;
pub mod names;
