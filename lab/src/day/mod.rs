//! A day's load on simulated nodes, which the real cluster autoscaler adds and removes.

mod play;
mod pool;
mod programs;
mod scenario;

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args, value_parser};
use xtask::{
    cluster::{self, Cluster},
    command, workspace,
};

use self::{play::Day, programs::Programs, scenario::Speed};
use crate::product::{Product, SYSTEM_NAMESPACE};

#[derive(Args)]
#[command(group(ArgGroup::new("product").required(true)))]
pub(crate) struct Options {
    /// The cluster autoscaler, built with its kwok provider.
    #[arg(long, value_name = "FILE")]
    autoscaler: PathBuf,
    /// The `regatta` to measure.
    #[arg(long, value_name = "FILE", group = "product")]
    regatta: Option<PathBuf>,
    /// A folder with Agones' chart in `chart/`, and static builds of its `controller` and `extensions` in `bin/`.
    #[arg(long, value_name = "DIR", group = "product")]
    agones: Option<PathBuf>,
    /// Set Regatta's `consolidate-after` to `never`.
    #[arg(long, conflicts_with = "agones")]
    no_consolidation: bool,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many times faster than life the day passes.
    #[arg(long, default_value_t = 120, value_parser = value_parser!(u32).range(1..))]
    speed: u32,
    /// Given to the process that runs beside the control plane.
    #[arg(long, hide = true)]
    inside: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    if options.inside {
        return play(options);
    }
    for path in [&options.autoscaler].into_iter().chain(&options.regatta).chain(&options.agones) {
        fs::metadata(path).with_context(|| format!("cannot find {}", path.display()))?;
    }
    command::survive_interrupts()?;
    cluster::install_tools()?;
    let played = Cluster::start_without_node().and_then(|cluster| {
        install(&cluster, options)?;
        let mut lab = cluster.command(env::current_exe()?);
        command::run(lab.current_dir(env::current_dir()?).args(env::args_os().skip(1)).arg("--inside"))
    });
    played.and(cluster::stop())
}

/// No node could run the chart's Pods, so [`Programs`] runs what they would.
fn install(cluster: &Cluster, options: &Options) -> Result<()> {
    let mut helm = cluster.command("helm");
    // Agones names its certificate's Secret after the release.
    helm.args(["install", "agones", "-n", SYSTEM_NAMESPACE, "--create-namespace", "--server-side=false"]);
    helm.arg("--set=agones.allocator.install=false,agones.ping.install=false");
    // It makes each write cheaper, and the API server is what limits the speed.
    helm.arg("--set=gameservers.podPreserveUnknownFields=true");
    match &options.agones {
        // With any other product, it would ask a cloud's metadata address.
        Some(agones) => helm.arg(fs::canonicalize(agones)?.join("chart")).arg("--set=agones.cloudProduct=generic"),
        None => helm.arg(workspace::path("charts/regatta")),
    };
    command::read(&mut helm)?;
    // For each change of a Pod, Kubernetes would read every server to update this budget, which is too much at this
    // speed. The Pods' annotations must hold the autoscaler off by themselves.
    command::read(cluster.command("kubectl").args(["delete", "poddisruptionbudgets", "--all", "-n", "default"]))?;
    let scale = ["scale", "deployments", "--all", "--replicas=0", "-n", SYSTEM_NAMESPACE];
    command::read(cluster.command("kubectl").args(scale)).map(drop)
}

#[tokio::main]
async fn play(options: &Options) -> Result<()> {
    let client = crate::product::connect().await?;
    let speed = Speed(options.speed);
    let mut programs = Programs::new(client.clone())?;
    let product = match &options.agones {
        Some(agones) => programs.start_agones(&agones.join("bin"), speed).await.map(|()| Product::Agones)?,
        None => {
            programs.start_regatta(options.regatta.as_ref().context("pass --regatta")?).await?;
            Product::Regatta
        }
    };
    programs.start("autoscaler", &mut pool::autoscaler(&client, &options.autoscaler, speed).await?)?;

    let day = Day { client, product, speed, seed: options.seed, consolidates: !options.no_consolidation };
    tokio::select! {
        figures = day.play() => println!("{}", figures?),
        failure = programs.first_exit() => return Err(failure),
    }
    Ok(())
}
