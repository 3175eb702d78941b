//! Runs the parts of the benchmark round by round, stores their figures, and writes the table from them.

mod results;
mod runs;
mod table;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use xtask::{cluster, command, workspace};

use self::{results::Results, runs::Rig, table::PAGE};
use crate::product::Product;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure. It replaces the earlier results of that part. With none, only the table is written anew.
    parts: Vec<Part>,
    #[arg(long, value_name = "N", default_value_t = 3)]
    rounds: usize,
    /// A folder with Agones' chart in `chart/`, and archives of its images in `images/`.
    #[arg(long, value_name = "DIR", required_if_eq("parts", "beside"))]
    agones: Option<PathBuf>,
    /// Another `regatta`, on which `start` also measures a plain process.
    #[arg(long, value_name = "FILE")]
    earlier: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Regatta and Agones in turn, with 2,000 servers.
    Beside,
    /// Regatta with 1,000 servers and with 10,000.
    Growth,
    /// Seats that games on real Pods claim through the SDK.
    Claims,
    /// `regatta up`, with real games.
    Standalone,
    /// Named seats on `regatta up`, beside anonymous ones.
    Seats,
    /// An autoscaler's goal, in replays and with real games.
    Goals,
    /// One server's start on `regatta up`, as a process and as a container.
    Start,
    /// The dashboard in Chromium and Firefox, with 10,000 servers in 100 Fleets.
    Dashboard,
    /// The allocator and the framework, with no API server.
    Alone,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    command::survive_interrupts()?;
    let mut results = Results::load()?;
    if !options.parts.is_empty() {
        cluster::install_tools()?;
        let measured = measure(&Rig::build(options.agones.as_deref())?, options, &mut results);
        measured.and(cluster::stop())?;
    }
    let table = table::render(&results);
    println!("{table}");
    let path = workspace::path(PAGE);
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read {PAGE}"))?;
    workspace::write(&path, table::replace_in(&page, &table)?.as_bytes())
}

fn measure(rig: &Rig, options: &Options, results: &mut Results) -> Result<()> {
    for part in &options.parts {
        for round in 0..options.rounds {
            let mut record = |run: &str, figures| results.record(run, round, figures);
            match part {
                Part::Beside => {
                    for product in [Product::Regatta, Product::Agones] {
                        record(product.name(), rig.everything(product)?)?;
                    }
                }
                Part::Growth => {
                    for servers in ["1000", "10000"] {
                        record(&format!("regatta-{servers}"), rig.start_of(servers)?)?;
                    }
                }
                Part::Claims => record("claims", rig.claims()?)?,
                Part::Standalone => record("standalone", rig.standalone()?)?,
                Part::Seats => record("seats", rig.seats()?)?,
                Part::Goals => record("goals", rig.goals()?)?,
                Part::Start => record("start", rig.single_starts(options.earlier.as_deref())?)?,
                Part::Dashboard => record("dashboard", rig.dashboard()?)?,
                Part::Alone => {
                    for experiment in [
                        "allocator 1000",
                        "allocator 100000",
                        "framework regatta 5000",
                        "framework regatta 50000",
                        "framework kube 5000",
                        "framework kube 50000",
                    ] {
                        record(&experiment.replace(' ', "-"), rig.alone(experiment)?)?;
                    }
                }
            }
        }
    }
    Ok(())
}
