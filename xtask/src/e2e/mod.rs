//! The tests that need a real cluster, from building the images to cleaning up.

mod release;
mod suites;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xtask::cluster::{self, Cluster};
use xtask::command::{self, Interrupted};
use xtask::images::{self, Destination, Profile};

use self::release::Release;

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
    /// Run only the tests whose names contain this.
    filter: Option<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    command::survive_interrupts()?;
    match &options.kubeconfig {
        Some(kubeconfig) => on_named_cluster(&Cluster::named(kubeconfig)?, options),
        None => on_own_cluster(options),
    }
}

fn on_own_cluster(options: &Options) -> Result<()> {
    let suites = suites::compile(options.filter.as_deref())?;
    cluster::install_tools()?;
    let outcome = test_faults(suites.faults.as_ref()).and_then(|()| test_images(&suites.installed, options.profile));
    if options.keep {
        println!("Kept the cluster. Use it with `xtask/cluster run`, and end it with `xtask/cluster down`.");
        return outcome;
    }
    first_failure(outcome, cluster::stop())
}

fn test_faults(suite: Option<&suites::Selection>) -> Result<()> {
    let Some(suite) = suite else { return Ok(()) };
    let cluster = Cluster::start_without_node()?;
    Release::plan(&cluster)?.install_without_pods()?;
    // No node pulls it.
    suite.run(&cluster, "simulated")
}

fn test_images(suites: &[suites::Selection], profile: Profile) -> Result<()> {
    if suites.is_empty() {
        return Ok(());
    }
    // So that the build has the machine to itself.
    cluster::stop()?;
    let images = images::build(None, true, profile)?;
    install_and_test(&Release::plan(&Cluster::start(&images.archives)?)?, suites, &images, None)
}

fn on_named_cluster(cluster: &Cluster, options: &Options) -> Result<()> {
    let release = Release::plan(cluster)?;
    let suites = suites::compile(options.filter.as_deref())?.installed;
    ensure!(!suites.is_empty(), "the fault harness needs a control plane of its own; leave out --kubeconfig");
    let images = images::build(options.registry.as_ref(), true, options.profile)?;
    let outcome = install_and_test(&release, &suites, &images, options.registry.as_ref());
    if options.keep {
        println!("Kept the release.");
        return outcome;
    }
    first_failure(outcome, release.remove())
}

fn install_and_test(
    release: &Release,
    suites: &[suites::Selection],
    images: &images::Built,
    registry: Option<&Destination>,
) -> Result<()> {
    let test = || suites.iter().try_for_each(|suite| suite.run(release.cluster, &images.orchestrator));
    release.install(registry).and_then(|()| test()).inspect_err(|error| {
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
