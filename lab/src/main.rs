//! The measurements of `cargo xtask bench` that need more than a kubeconfig: simulated nodes, a look at the
//! product's processes, or no cluster at all. Each prints one JSON object.

mod allocator;
mod canned;
mod claims;
mod framework;
mod nodes;
mod processes;
mod scale;
mod sidecars;
mod tuning;
mod writes;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use serde_json::Value;
use tokio::time::timeout;

const SYSTEM: &str = "agones-system";
const EXPERIMENT_TIMEOUT: Duration = Duration::from_mins(20);

#[derive(Parser)]
enum Experiment {
    /// Run `regatta bench`'s phases on simulated nodes, and measure the product meanwhile.
    Scale(scale::Options),
    /// Start real Pods of the demo game, and measure their sidecars.
    Sidecars { image: String },
    /// Start real Pods of the demo game, and time the seats that they claim.
    Claims { image: String },
    /// Time the allocator with no API server behind it.
    Allocator { servers: usize },
    /// Reconcile so many objects once, and look some up.
    Framework { framework: framework::Framework, objects: usize },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Product {
    Agones,
    Regatta,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("{}", timeout(EXPERIMENT_TIMEOUT, run(Experiment::parse())).await??);
    Ok(())
}

async fn run(experiment: Experiment) -> anyhow::Result<Value> {
    match experiment {
        Experiment::Scale(options) => scale::run(cluster().await?, options).await,
        Experiment::Sidecars { image } => sidecars::run(cluster().await?, &image).await,
        Experiment::Claims { image } => claims::run(cluster().await?, &image).await,
        Experiment::Allocator { servers } => allocator::run(servers).await,
        Experiment::Framework { framework, objects } => framework::run(framework, objects).await,
    }
}

async fn cluster() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer().await?;
    config.default_retry = false;
    Ok(config.try_into()?)
}
