//! What Kubernetes' servers and clients agree on: the syntax of names, selectors and quantities, and the pace of retries.
//!
//! It has no dependencies, because the sidecar links it.

pub mod flow_control;
pub mod labels;
pub mod names;
pub mod quantity;
