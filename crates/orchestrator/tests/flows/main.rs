//! The orchestrator on the embedded API, with the test as scheduler, kubelet and game. That allows
//! what a whole installation cannot show: several nodes, lost replies, and controllers that are down.
#![allow(clippy::unwrap_used)]

mod allocation;
mod autoscaling;
mod builds;
mod chart;
mod costs;
mod demand;
mod drains;
mod fakes;
mod lifecycle;
mod metrics;
mod nodes;
mod policies;
mod records;
mod retries;
mod rig;
mod rollouts;
mod sidecar;
mod takeover;
mod transport;
