//! Long runs of the simulations, on an optimized build.

use anyhow::Result;
use xtask::{command, workspace};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the tests whose names hold one of these.
    filters: Vec<String>,
    #[arg(long, value_name = "FROM..TO", default_value = "0..1000")]
    seeds: String,
    /// Measure how many seeds a second a small controller gets through, and run no tests.
    #[arg(long, conflicts_with_all = ["filters", "seeds"])]
    speed: bool,
}

pub(crate) fn run(Options { filters, seeds, speed }: &Options) -> Result<()> {
    let mut cargo = workspace::command("cargo");
    // Both name the same packages, so that they share one build.
    cargo.args(["test", "--release", "--package=regatta-simulation", "--package=regatta-orchestrator"]);
    if *speed {
        cargo.arg("--bench=seeds");
    } else {
        cargo
            .args([
                "--test=simulation",
                "--test=simulated",
                "--no-fail-fast",
                "--",
                "--include-ignored",
                "--skip=print_summary",
            ])
            .args(filters);
        cargo.env("REGATTA_SEEDS", seeds);
    }
    command::run(&mut cargo)
}
