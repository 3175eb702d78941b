//! How the allocator's own time grows with the number of servers.

use std::{future::pending, time::Instant};

use anyhow::{anyhow, ensure};
use kube::core::Status;
use regatta_api::{allocation::AllocationState, keys};
use regatta_bench::Timing;
use regatta_orchestrator::{AllocationRequest, Allocator, Settings};
use regatta_runtime::{Election, Manager};
use serde_json::{Value, json};

use crate::{
    canned::{self, Kind, metadata},
    nodes::PODS_PER_NODE,
};

const ALLOCATIONS: usize = 500;
const ADDRESS: &str = "192.0.2.1";
/// Each waits 30 s for the caches, and for the end of a pause that their loading has caused.
const MAX_FIRST_REQUESTS: usize = 10;

pub(crate) async fn run(servers: usize) -> anyhow::Result<Value> {
    let arena = json!({keys::FLEET: "arena"});
    let allocator = start(servers, server).await?;
    let mut figures = json!(time(&allocator, json!({"matchLabels": arena}), false).await?);

    // The last one that a scan would reach. It is only found and not taken, so that it stays the one match.
    let last_node = (0..servers).map(|number| number / PODS_PER_NODE).max_by_key(ToString::to_string).unwrap_or(0);
    let rare = servers.min((last_node + 1) * PODS_PER_NODE).saturating_sub(1);
    let allocator = start(servers, move |number| room(number, number == rare)).await?;
    for (name, mut selector) in [
        ("label", json!({"matchLabels": {"match": rare.to_string()}})),
        ("list_value", json!({"lists": {"players": {"containsValue": format!("player-{rare}")}}})),
        ("free_seats", json!({"lists": {"players": {"minAvailable": 1}}})),
    ] {
        selector["gameServerState"] = "Allocated".into();
        selector["matchLabels"][keys::FLEET] = "arena".into();
        let Timing { p50_ms, max_ms, .. } = time(&allocator, selector, true).await?;
        figures[format!("by_{name}_p50_ms")] = p50_ms.into();
        // The first request builds the index.
        figures[format!("by_{name}_max_ms")] = max_ms.into();
    }
    Ok(figures)
}

async fn start(servers: usize, make: impl Fn(usize) -> Value + Send + Sync + 'static) -> anyhow::Result<Allocator> {
    let api = canned::client(vec![
        Kind { plural: "gameservers", count: servers, make: Box::new(make) },
        Kind { plural: "pods", count: servers, make: Box::new(pod) },
        Kind { plural: "nodes", count: servers.div_ceil(PODS_PER_NODE), make: Box::new(node) },
    ]);
    // It never gets the Lease, so its controllers stay out of the way.
    let mut manager = Manager::with_election(api, Election::new("default", "lab", "lab"));
    let allocator = regatta_orchestrator::install(&mut manager, Settings::default());
    tokio::spawn(manager.run(pending()));
    for _ in 0..MAX_FIRST_REQUESTS {
        if allocate(&allocator, &json!({}), false).await.is_ok() {
            return Ok(allocator);
        }
    }
    Err(anyhow!("the caches have not loaded {servers} servers"))
}

async fn time(allocator: &Allocator, selector: Value, dry_run: bool) -> anyhow::Result<Timing> {
    let start = Instant::now();
    let mut times = Vec::new();
    for _ in 0..ALLOCATIONS {
        let sent = Instant::now();
        let state = allocate(allocator, &selector, dry_run).await.map_err(|no| anyhow!(no.message))?;
        times.push(sent.elapsed());
        ensure!(state == AllocationState::Allocated, "no server matched {selector}");
    }
    Ok(Timing::of(times, start.elapsed()))
}

async fn allocate(allocator: &Allocator, selector: &Value, dry_run: bool) -> Result<AllocationState, Box<Status>> {
    let mut request = AllocationRequest::parse("default", json!({"spec": {"selectors": [selector]}}))?.request;
    request.dry_run = dry_run;
    Ok(allocator.allocate(request.into()).await?.status.state)
}

/// A match with a label and a player of its own.
fn room(number: usize, has_free_seat: bool) -> Value {
    let mut room = server(number);
    room["metadata"]["labels"]["match"] = number.to_string().into();
    room["status"]["state"] = "Allocated".into();
    let capacity = 1 + u8::from(has_free_seat);
    room["status"]["lists"]["players"] = json!({"capacity": capacity, "values": [format!("player-{number}")]});
    room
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
