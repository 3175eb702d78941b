//! The suites that run against a cluster.

use anyhow::{Context, Result, ensure};
use xtask::cluster::Cluster;
use xtask::{command, workspace};

struct Suite {
    /// Cargo's flag for it.
    target: &'static str,
    module: &'static str,
    flags: &'static [&'static str],
}

/// It starts its own replicas and simulates its nodes, so it needs a control plane to itself.
const FAULTS: Suite =
    Suite { target: "--test=product", module: "faults::cluster::", flags: &["--ignored", "--nocapture"] };

const SUITES: &[Suite] = &[
    Suite { target: "--test=api", module: "conformance::", flags: &[] },
    Suite { target: "--test=product", module: "scenarios::", flags: &[] },
    Suite { target: "--bin=match-records", module: "tests::", flags: &[] },
    Suite { target: "--bin=greeter", module: "tests::", flags: &["--ignored"] },
    // These disturb the one installation, so they take turns.
    Suite {
        target: "--test=product",
        module: "cluster::",
        flags: &["--ignored", "--test-threads=1", "--skip=faults::"],
    },
];

impl Suite {
    /// `--workspace` picks the features that `cargo test --workspace` does, and so reuses its build.
    fn cargo_arguments(&self) -> [&str; 3] {
        ["test", "--workspace", self.target]
    }
}

/// All of a suite, or some of its tests.
pub(super) struct Selection {
    suite: &'static Suite,
    filters: Vec<String>,
}

impl Selection {
    pub(super) fn run(&self, cluster: &Cluster, image: &str) -> Result<()> {
        let mut cargo = cluster.command("cargo");
        cargo.args(self.suite.cargo_arguments()).args(["--offline", "--"]).args(self.suite.flags).args(&self.filters);
        command::run(cargo.env("REGATTA_TEST_IMAGE", image))
            .with_context(|| format!("the {} tests did not pass", self.suite.module))
    }
}

/// The suites with a test that matches.
pub(super) struct Selections {
    pub(super) faults: Option<Selection>,
    /// Those that test an installation of the images.
    pub(super) installed: Vec<Selection>,
}

/// Builds the suites while the network is in reach.
pub(super) fn compile(filter: Option<&str>) -> Result<Selections> {
    let installed = SUITES.iter().filter_map(|suite| select(suite, filter).transpose()).collect::<Result<Vec<_>>>()?;
    let faults = select(&FAULTS, filter)?;
    ensure!(faults.is_some() || !installed.is_empty(), "no test's name contains `{}`", filter.unwrap_or_default());
    Ok(Selections { faults, installed })
}

fn select(suite: &'static Suite, filter: Option<&str>) -> Result<Option<Selection>> {
    let mut cargo = workspace::command("cargo");
    cargo.args(suite.cargo_arguments()).args(["--", "--list", suite.module]).args(suite.flags);
    let listing = command::read(&mut cargo)?;
    // libtest passes when it finds nothing, so a renamed module would go untested unnoticed.
    ensure!(filter.is_some() || names(&listing).next().is_some(), "there are no {} tests", suite.module);
    let filters = filter.map_or_else(|| Some(vec![suite.module.into()]), |filter| narrowed(&listing, filter));
    Ok(filters.map(|filters| Selection { suite, filters }))
}

/// libtest runs what matches any one of its filters, so to narrow a module its tests must be named.
fn narrowed(listing: &str, filter: &str) -> Option<Vec<String>> {
    let matches: Vec<_> = names(listing).filter(|name| name.contains(filter)).collect();
    (!matches.is_empty()).then(|| ["--exact"].into_iter().chain(matches).map(String::from).collect())
}

fn names(listing: &str) -> impl Iterator<Item = &str> {
    listing.lines().filter_map(|line| line.strip_suffix(": test"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "cluster::outage: test\ncluster::upgrade: test\n\n2 tests, 0 benchmarks\n";

    #[test]
    fn a_filter_picks_tests_by_name() {
        assert_eq!(narrowed(LISTING, "grade").unwrap(), ["--exact", "cluster::upgrade"]);
    }

    #[test]
    fn a_suite_with_no_match_is_left_out_rather_than_run_whole() {
        assert_eq!(narrowed(LISTING, "benchmarks"), None);
    }
}
