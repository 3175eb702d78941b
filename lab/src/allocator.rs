//! How the allocator's own time grows with the number of servers.

use std::{future::pending, time::Instant};

use anyhow::{anyhow, ensure};
use regatta_api::{allocation::AllocationState, keys};
use regatta_bench::Timing;
use regatta_orchestrator::{AllocationRequest, Settings};
use regatta_runtime::{Election, Manager};
use serde_json::{Value, json};

use crate::{
    canned::{self, Kind, metadata},
    nodes::PODS_PER_NODE,
};

const ALLOCATIONS: usize = 500;
const ADDRESS: &str = "192.0.2.1";

pub(crate) async fn run(servers: usize) -> anyhow::Result<Value> {
    let api = canned::client(vec![
        Kind { plural: "gameservers", count: servers, make: Box::new(server) },
        Kind { plural: "pods", count: servers, make: Box::new(pod) },
        Kind { plural: "nodes", count: servers.div_ceil(PODS_PER_NODE), make: Box::new(node) },
    ]);
    // It never gets the Lease, so its controllers stay out of the way.
    let mut manager = Manager::with_election(api, Election::new("default", "lab", "lab"));
    let allocator = regatta_orchestrator::install(&mut manager, Settings::default());
    tokio::spawn(manager.run(pending()));

    let body = json!({"spec": {"selectors": [{"matchLabels": {keys::FLEET: "arena"}}]}});
    let allocate = async |dry_run| {
        let start = Instant::now();
        let mut request = AllocationRequest::parse("default", body.clone()).map_err(|no| anyhow!(no.message))?.request;
        request.dry_run = dry_run;
        let response = allocator.allocate(request.into()).await.map_err(|no| anyhow!(no.message))?;
        ensure!(response.status.state == AllocationState::Allocated, "no server was free");
        Ok(start.elapsed())
    };
    // It waits for the caches.
    allocate(true).await?;
    let start = Instant::now();
    let mut times = Vec::new();
    for _ in 0..ALLOCATIONS {
        times.push(allocate(false).await?);
    }
    Ok(json!(Timing::of(times, start.elapsed())))
}

fn server(number: usize) -> Value {
    let mut metadata = metadata(number);
    metadata["labels"] = json!({keys::FLEET: "arena"});
    let status = json!({"state": "Ready", "address": ADDRESS, "nodeName": (number / PODS_PER_NODE).to_string()});
    json!({"metadata": metadata, "spec": {"template": {}}, "status": status})
}

fn pod(number: usize) -> Value {
    let mut metadata = metadata(number);
    metadata["ownerReferences"] = json!([{"uid": number.to_string()}]);
    json!({"metadata": metadata, "status": {"phase": "Running"}})
}

fn node(number: usize) -> Value {
    let mut metadata = metadata(number);
    metadata["namespace"].take();
    json!({"metadata": metadata, "status": {"addresses": [{"type": "ExternalIP", "address": ADDRESS}]}})
}
