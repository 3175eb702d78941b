//! Runs the parts of the benchmark round by round, stores their figures, and writes the tables from them.

mod machine_table;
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
    /// What to measure. It replaces the earlier results of that part. With none, only the tables are written anew.
    parts: Vec<Part>,
    #[arg(long, value_name = "N", default_value_t = 3)]
    rounds: usize,
    /// A folder with Agones' chart in `chart/`, and archives of its images in `images/`.
    #[arg(long, value_name = "DIR", required_if_eq("parts", "beside"))]
    agones: Option<PathBuf>,
    /// A `regatta` that is built already, for the parts that need no cluster.
    #[arg(long, value_name = "FILE")]
    regatta: Option<PathBuf>,
    /// Another `regatta`, which `machine` measures too, and on which `start` measures a plain process.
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
    /// Writes, allocations, restarts, wakes, joins and queues on `regatta up`.
    Machine,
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
        let needs_images = options.parts.iter().any(|part| matches!(part, Part::Beside | Part::Growth | Part::Claims));
        let rig = Rig::build(options.agones.as_deref(), options.regatta.as_deref(), needs_images)?;
        let measured = measure(&rig, options, &mut results);
        measured.and(cluster::stop())?;
    }
    println!("{}\n{}", table::render(&results), machine_table::render(&results).unwrap_or_default());
    let path = workspace::path(PAGE);
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read {PAGE}"))?;
    workspace::write(&path, with_tables(&page, &results)?.as_bytes())
}

/// The page, with each table written anew.
fn with_tables(page: &str, results: &Results) -> Result<String> {
    let page = table::replace_in(page, table::MARKER, &table::render(results))?;
    match machine_table::render(results) {
        Some(table) => table::replace_in(&page, machine_table::MARKER, &table),
        None => Ok(page),
    }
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
                Part::Machine => {
                    for (run, figures) in rig.machine(options.earlier.as_deref(), round)? {
                        record(run, figures)?;
                    }
                }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_shows_the_stored_results() {
        let page = fs::read_to_string(workspace::path(PAGE)).unwrap();
        assert_eq!(page, with_tables(&page, &Results::load().unwrap()).unwrap(), "run `cargo xtask bench`");
    }
}
