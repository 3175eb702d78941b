//! Thousands of servers on simulated nodes, and what they cost the product.

use anyhow::{Context, ensure};
use clap::Args;
use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use regatta_api::Fleet;
use regatta_bench::{Bench, Grpc};
use regatta_tls::Pair;
use serde_json::{Value, json};

use crate::{
    events,
    nodes::{self, PODS_PER_NODE},
    plain_client,
    processes::{Process, total},
    product::{Product, SYSTEM_NAMESPACE},
    tuning,
    writes::Writes,
};

/// The most allocations that the plain client makes.
const MAX_PLAIN_ALLOCATIONS: usize = 100;

#[derive(Args)]
pub(crate) struct Options {
    product: Product,
    servers: usize,
    /// Measure only the start and single allocations.
    #[arg(long)]
    brief: bool,
    /// The allocator service, as `HOST:PORT`, for a burst over gRPC.
    #[arg(long)]
    allocator: Option<String>,
}

pub(crate) async fn run(
    client: kube::Client,
    Options { product, servers, brief, allocator }: Options,
) -> anyhow::Result<Value> {
    // With room for the servers that later phases add.
    nodes::start(&client, (servers * 5 / 4).div_ceil(PODS_PER_NODE), product).await?;
    let mut pod = nodes::placement();
    pod["containers"] = json!([{"name": "game", "image": "simulated"}]);
    let spec = json!({"ports": [{"name": "default", "containerPort": 7654}], "template": {"spec": pod}});
    let model: Fleet = serde_json::from_value(json!({"metadata": {}, "spec": {"template": {"spec": spec}}}))?;
    let mut bench = Bench::new(client.clone(), "default", model.clone(), servers);

    let processes = Process::in_pods(&client, SYSTEM_NAMESPACE, |program| program != "pause").await?;
    let writes_before = Writes::so_far(&client).await?;
    let cpu_before = total(&processes, Process::cpu_seconds)?;
    bench.start().await?;
    let writes = Writes::once_quiet(&client).await? - writes_before;
    let cpu = total(&processes, Process::cpu_seconds)? - cpu_before;
    let mut start = json!({
        "cpu_seconds": cpu,
        "cpu_ms_per_server": 1000.0 * cpu / servers as f64,
        "resident_mb": total(&processes, Process::resident_mb)?,
        "writes_per_server": writes.all / servers as f64,
        "conflict_percent": 100.0 * writes.conflicts / writes.all,
        "events_per_server": writes.events / servers as f64,
    });
    if product == Product::Regatta {
        start["events"] = json!(events::so_far(&client).await?);
    }

    bench.steady(None).await?;
    if !brief {
        let grpc = OptionFuture::from(allocator.as_deref().map(|address| connect(&client, address))).await;
        bench.bursts(grpc.transpose()?.as_ref()).await?;
        bench.joins().await?;
    }
    let mut figures = verified(&bench, product)?;
    figures["start"] = start;
    // A Fleet of its own, since `bench` counts the servers that are taken from its Fleet.
    let mut plain = Bench::new(client.clone(), "default", model, servers.div_ceil(10).min(MAX_PLAIN_ALLOCATIONS));
    plain.start().await?;
    figures["python"] = plain_client::run(&client, plain.fleet_name()).await?;
    if product == Product::Agones {
        tuning::shorten_batches(&client).await?;
        bench.steady(None).await?;
        bench.bursts(None).await?;
        let tuned = &verified(&bench, product)?["phases"];
        figures["tuned"] = json!({"allocation": tuned["allocation"], "burst": tuned["burst"]});
    }
    Ok(figures)
}

/// Agones' faults are recorded, but Regatta's fail the run.
fn verified(bench: &Bench, product: Product) -> anyhow::Result<Value> {
    let report = bench.report();
    eprintln!("{report}");
    if product == Product::Regatta {
        report.verify()?;
        ensure!(report.phases.values().all(|phase| phase.failed == 0), "requests failed");
    }
    Ok(json!(report))
}

async fn connect(client: &kube::Client, address: &str) -> anyhow::Result<Grpc> {
    let entry = async |namespace, name, key| {
        let secret = Api::<Secret>::namespaced(client.clone(), namespace).get(name).await?;
        secret
            .data
            .and_then(|mut data| data.remove(key))
            .map(|bytes| bytes.0)
            .with_context(|| format!("{name} has no {key}"))
    };
    let of_client = async |key| entry("default", "allocator-client.default", key).await;
    let identity = Pair { certificate: of_client("tls.crt").await?, key: of_client("tls.key").await? };
    Grpc::check(address, &entry(SYSTEM_NAMESPACE, "allocator-tls-ca", "tls-ca.crt").await?, Some(&identity)).await
}
