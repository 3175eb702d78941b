//! The project's own benchmarks, run as `cargo xtask bench`.
//!
//! The [`driver`] sets a product up, and starts this program again for each experiment. So an experiment has a
//! fresh process, which can be put in the cluster's network. It prints its figures as one JSON object.

mod allocator;
mod bare_game;
mod canned;
mod claims;
mod day;
mod demo_fleet;
mod driver;
mod events;
mod framework;
mod goals;
mod machine;
mod nodes;
mod plain_client;
mod processes;
mod product;
mod scale;
mod seats;
mod sidecars;
mod start;
mod tuning;
mod up;
mod writes;

use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};
use serde_json::Value;
use tokio::time::timeout;

use crate::product::connect;

const EXPERIMENT_TIMEOUT: Duration = Duration::from_mins(20);

#[derive(Parser)]
enum Command {
    /// Measure Regatta, beside Agones if you bring it, and write the table of docs/performance.md. It needs root.
    Bench(driver::Options),
    /// Play a day's load under the cluster autoscaler, and count the node-hours. It needs root.
    Day(day::Options),
    #[command(flatten)]
    Experiment(Experiment),
    #[command(flatten)]
    Machine(machine::Experiment),
}

#[derive(Subcommand)]
enum Experiment {
    /// Run `regatta bench`'s phases on simulated nodes, and measure the product meanwhile.
    Scale(scale::Options),
    /// Start real Pods of the demo game, and measure their sidecars.
    Sidecars { image: String },
    /// Start real Pods of the demo game, and time the seats that they claim.
    Claims { image: String },
    /// Time named joins beside anonymous ones, and the search for one player among many.
    Seats { image: String },
    /// Replay seeded traces under a goal, and under the best fixed and percentage buffers.
    Hindsight,
    /// Play a rising load under a goal, on real games of this `regatta`, and replay it.
    Ramp { regatta: PathBuf },
    /// Time this `regatta`'s replay of a week.
    Week { regatta: PathBuf },
    /// Time single starts on `regatta up`, of a process and of an image, beside bare runc. It needs root.
    Start(start::Options),
    /// Time the allocator with no API server behind it.
    Allocator { servers: usize },
    /// Reconcile so many objects once, and look some up.
    Framework { framework: framework::Framework, objects: usize },
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Bench(options) => driver::run(&options),
        Command::Day(options) => day::run(&options),
        Command::Experiment(experiment) => print_figures(experiment),
        Command::Machine(experiment) => machine::run(experiment).map(|figures| println!("{figures}")),
    }
}

#[tokio::main]
async fn print_figures(experiment: Experiment) -> anyhow::Result<()> {
    println!("{}", timeout(EXPERIMENT_TIMEOUT, run(experiment)).await??);
    Ok(())
}

async fn run(experiment: Experiment) -> anyhow::Result<Value> {
    match experiment {
        Experiment::Scale(options) => scale::run(connect().await?, options).await,
        Experiment::Sidecars { image } => sidecars::run(connect().await?, &image).await,
        Experiment::Claims { image } => claims::run(connect().await?, &image).await,
        Experiment::Seats { image } => seats::run(connect().await?, &image).await,
        Experiment::Hindsight => goals::hindsight::run(),
        Experiment::Ramp { regatta } => goals::ramp::run(connect().await?, &regatta).await,
        Experiment::Week { regatta } => goals::week::run(&regatta),
        Experiment::Start(options) => start::run(options).await,
        Experiment::Allocator { servers } => allocator::run(servers).await,
        Experiment::Framework { framework, objects } => framework::run(framework, objects).await,
    }
}
