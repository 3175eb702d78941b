//! The tests that need a real cluster, from building the images to cleaning up.

mod release;
mod suites;
mod upgrade;

use std::path::{Path, PathBuf};

use anyhow::Result;
use xtask::cluster::{self, Cluster};
use xtask::command::{self, Interrupted};
use xtask::images::{self, Destination, Profile};

use self::release::Release;
use self::suites::Selection;

const CHART: &str = "charts/regatta";
/// One for each replica, and one to spare.
const NODES: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Use this cluster instead of starting one. It must have neither Regatta nor Agones.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Push the images there. Without it, that cluster's nodes must already have them.
    #[arg(long, value_name = "REGISTRY[/PREFIX]", requires = "kubeconfig")]
    registry: Option<Destination>,
    /// Leave the cluster and the release in place afterwards.
    #[arg(long)]
    keep: bool,
    /// How the images are optimized.
    #[arg(long, default_value = "quick")]
    profile: Profile,
    /// Also run the tests of nodes and of the dashboard that CI has no time for.
    #[arg(long)]
    thorough: bool,
    /// Instead of the other tests, build and install the last release, and upgrade from it.
    #[arg(long, conflicts_with_all = ["kubeconfig", "thorough", "filters"])]
    upgrade: bool,
    /// Run only the tests whose names contain one of these.
    filters: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    command::survive_interrupts()?;
    match &options.kubeconfig {
        Some(kubeconfig) => on_named_cluster(&Cluster::named(kubeconfig)?, options),
        None => on_own_cluster(options),
    }
}

fn on_own_cluster(options: &Options) -> Result<()> {
    let suites =
        if options.upgrade { suites::compile_upgrade()? } else { suites::compile(&options.filters, options.thorough)? };
    cluster::install_tools()?;
    let outcome = start_and_test(&suites, options);
    if options.keep {
        println!("Kept the cluster. Use it with `xtask/cluster run`, and end it with `xtask/cluster down`.");
        return outcome;
    }
    first_failure(outcome, cluster::stop())
}

fn start_and_test(suites: &[Selection], options: &Options) -> Result<()> {
    // So that the build has the machine to itself.
    cluster::stop()?;
    let images = images::build(None, true, options.profile)?;
    let (mut chart, mut values, mut archives) = (PathBuf::from(CHART), Vec::new(), images.archives.clone());
    if options.upgrade {
        let last = upgrade::build()?;
        chart = last.chart;
        values.push(format!("agones.image.tag={}", upgrade::TAG));
        archives.extend(last.archives);
    }
    let cluster = Cluster::start_nodes(NODES, &archives)?;
    install_and_test(&Release::plan(&cluster)?, &chart, &values, suites, &images)
}

fn on_named_cluster(cluster: &Cluster, options: &Options) -> Result<()> {
    let release = Release::plan(cluster)?;
    let suites = suites::compile(&options.filters, options.thorough)?;
    let images = images::build(options.registry.as_ref(), true, options.profile)?;
    let values = Vec::from_iter(options.registry.iter().map(|registry| format!("agones.image.registry={registry}")));
    let outcome = install_and_test(&release, Path::new(CHART), &values, &suites, &images);
    if options.keep {
        println!("Kept the release.");
        return outcome;
    }
    first_failure(outcome, release.remove())
}

fn install_and_test(
    release: &Release,
    chart: &Path,
    values: &[String],
    suites: &[Selection],
    images: &images::Built,
) -> Result<()> {
    let test = || suites.iter().try_for_each(|suite| suite.run(release.cluster, &images.orchestrator));
    release.install(chart, values).and_then(|()| test()).inspect_err(|error| {
        if !error.is::<Interrupted>() {
            release.print_diagnostics();
        }
    })
}

/// A cleanup that fails must be heard of, but must not hide why the run failed.
fn first_failure(run: Result<()>, cleanup: Result<()>) -> Result<()> {
    if let (Err(_), Err(error)) = (&run, &cleanup) {
        eprintln!("error: {error:#}");
    }
    run.and(cleanup)
}
