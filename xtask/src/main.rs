//! The project's development tasks, run as `cargo xtask`.

mod generate;
mod workspace;

use clap::Parser;

/// Regatta's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Write the chart's CRDs from the resource types.
    Generate,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Generate => generate::run(),
    }
}
