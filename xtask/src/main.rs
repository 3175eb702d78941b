//! The project's development tasks, run as `cargo xtask`.

mod bench;
mod cluster;
mod command;
mod e2e;
mod generate;
mod images;
mod oci;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::images::Destination;

/// Regatta's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Write the chart's CRDs from the resource types.
    Generate,
    /// Build the orchestrator's and the sidecar's images into target/images.
    Images {
        /// Also push them there, with skopeo and the credentials from `skopeo login`.
        #[arg(long, value_name = "REGISTRY[/PREFIX]")]
        push: Option<Destination>,
        /// Also build that of the example controller `auto-restart`.
        #[arg(long)]
        with_example: bool,
    },
    /// Install the chart in a real cluster, and test it there. Starting a cluster needs root.
    E2e(e2e::Options),
    /// Measure Regatta, beside Agones if you bring it, and write the table and the chart. It needs root.
    Bench(bench::Options),
    /// Archive a static executable as the image `localhost/<its file name>:<TAG>`.
    Pack {
        executable: PathBuf,
        #[arg(long)]
        tag: String,
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
    },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Generate => generate::run(),
        Task::Images { push, with_example } => images::build(push.as_ref(), with_example).map(drop),
        Task::E2e(options) => e2e::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Pack { executable, tag, output } => images::pack(&executable, &tag, &output),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
