//! The project's development tasks, run as `cargo xtask`.

mod e2e;
mod simulate;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::Parser;
use xtask::images::{self, Destination, binary};
use xtask::{command, workspace};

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
        /// How the images are optimized.
        #[arg(long, default_value = "release")]
        profile: images::Profile,
    },
    /// Push the archives that `images` wrote on several machines, as one image of all their architectures for each name.
    Push {
        #[arg(value_name = "REGISTRY[/PREFIX]")]
        destination: Destination,
        #[arg(required = true)]
        archives: Vec<PathBuf>,
    },
    /// Install the chart in a real cluster, and test it there. Starting a cluster needs root.
    E2e(e2e::Options),
    /// Play many seeds of the simulations, or measure their speed.
    Simulate(simulate::Options),
    /// Measure Regatta, beside Agones if you bring it, and write the table of docs/performance.md. It needs root.
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Check the public crates against the last release: `api` or `controllers`.
    #[command(disable_help_flag = true)]
    Compat {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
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
        Task::Generate => generate(),
        Task::Images { push, with_example, profile } => images::build(push.as_ref(), with_example, profile).map(drop),
        Task::Push { destination, archives } => images::push_archives(&archives, &destination),
        Task::E2e(options) => e2e::run(&options),
        Task::Simulate(options) => simulate::run(&options),
        Task::Bench { arguments } => bench(&arguments),
        Task::Compat { arguments } => compat(&arguments),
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

/// A program of its own, so that the other tasks need not wait for the Kubernetes types to compile.
fn generate() -> Result<()> {
    command::run(workspace::command("cargo").args(["run", "--quiet", "--package=xtask", "--example=generate"]))
}

fn compat(arguments: &[OsString]) -> Result<()> {
    let run = ["run", "--quiet", "--package=xtask", "--features=compat", "--bin=compat", "--"];
    command::run(workspace::command("cargo").args(run).args(arguments))
}

/// Hands this process over to the lab, which then gets the signals and can clean up.
fn bench(arguments: &[OsString]) -> Result<()> {
    let lab = binary::LAB.compile()?;
    Err(Command::new(lab).arg("bench").args(arguments).exec()).context("cannot start the lab")
}
