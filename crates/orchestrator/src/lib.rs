//! Regatta's controllers, allocation and admission.
//!
//! An autoscaler sizes a Fleet, which owns GameServerSets, which own GameServers, which own one Pod
//! each. A controller reads its caches, calls a pure `plan`, and writes. Nothing here knows whether the API is
//! Kubernetes or the embedded one.
//!
//! | Module | Does |
//! |---|---|
//! | `autoscaler`, `fleet`, `set`, `server` | The controller of that kind |
//! | `leaks`, `drain` | End servers that outstay a limit or stay empty, and delete what has drained |
//! | `nodes` | Tells which nodes are leaving, silent or worth emptying |
//! | `meter` | Measures each Fleet's demand and load time |
//! | [`replay`] | Plays recorded demand against an autoscaler |
//! | `records` | Writes down how servers have ended and each Fleet's demand, within bounds |
//! | `allocation` | Answers an [`AllocationRequest`] |
//! | [`admission`] | Defaults and validates what is written |
//! | `metrics` | The `agones_*` metrics |
//! | [`takeover`] | Checks a move from Agones, or back |
#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]

pub mod admission;
mod allocation;
mod autoscaler;
mod caches;
mod cause;
mod conditions;
mod debounce;
mod decode;
mod digest;
mod drain;
#[cfg(test)]
mod fixtures;
mod fleet;
mod game_pod;
mod leaks;
mod log_tail;
mod meter;
mod metrics;
mod node_affinity;
mod nodes;
mod options;
mod outage;
mod ownership;
mod platform;
mod records;
mod recreate;
mod removal;
pub mod replay;
mod server;
mod set;
mod settings;
#[cfg(test)]
mod simulation;
pub mod takeover;
mod totals;
mod transform;
mod unknown_fields;

use std::sync::Arc;

pub use allocation::{AllocationRequest, AllocationResponse, AllocationResult, Allocator, Parsed};
pub use autoscaler::goal::Goal;
use caches::Caches;
pub use fleet::forecast::Forecast;
pub use game_pod::GamePod;
pub use metrics::recorder::AllocationSample;
pub use nodes::NodeMonitor;
use regatta_runtime::Manager;
pub use server::{preview::preview_pod, terminate};
pub use settings::Settings;
pub use unknown_fields::UnknownFields;

/// Adds the controllers to `manager`. The allocator answers for as long as that runs.
pub fn install(manager: &mut Manager, settings: Settings) -> Allocator {
    let caches = Caches::new(manager);
    let recorder = metrics::recorder(manager, &caches);
    let outages = outage::OutageDetector::new(settings.may_follow_outage);
    let nodes = NodeMonitor::install(manager, &caches);
    let meter = meter::Meter::install(&caches);
    let (allocator, demand) =
        Allocator::install(manager, &caches, nodes.clone(), meter.clone(), recorder.clone(), outages.clone());
    let ports = Arc::new(server::PortAllocator::new(&caches, settings.port_ranges.clone()));
    let holds = server::install(manager, &caches, ports.clone(), nodes.clone(), settings.clone());
    records::install(manager, &caches, holds, &settings);
    records::demand::install(manager, &caches, meter.clone(), &settings);
    let preview = autoscaler::install(manager, &caches, allocator.clone(), meter, demand);
    let backoff = set::install(manager, &caches, ports, nodes, preview);
    fleet::install(manager, &caches, allocator.clone(), settings.min_ready);
    drain::install(manager, &caches);
    leaks::install(manager, &caches, recorder.clone(), outages, settings.may_follow_outage);
    metrics::install(manager, &caches, recorder, allocator.clone(), backoff);
    allocator
}
