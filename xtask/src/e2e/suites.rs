//! The suites that run against a cluster.

use anyhow::{Context, Result, ensure};
use xtask::cluster::Cluster;
use xtask::{command, workspace};

struct Suite {
    /// Cargo's flag for it.
    target: &'static str,
    modules: &'static [&'static str],
    /// What those would match, but this suite leaves out.
    except: &'static [&'static [&'static str]],
    flags: &'static [&'static str],
}

const PRODUCT: Suite = Suite { target: "--test=product", modules: &[], except: &[], flags: &[] };
const IN_TURN: Suite = Suite { flags: &["--ignored", "--test-threads=1", "--nocapture"], ..PRODUCT };

/// Those of `cluster::` that leave the installation and the nodes alone. They mostly wait.
const HARMLESS: &[&str] =
    &["cluster::access::", "cluster::dashboard::accounts_", "cluster::example::", "cluster::fleets::"];
/// It starts its own replicas in the place of the chart's.
const FAULTS: &[&str] = &["faults::cluster::"];

const SUITES: &[Suite] = &[
    Suite { target: "--test=api", modules: &["conformance::"], ..PRODUCT },
    Suite { modules: &["scenarios::"], ..PRODUCT },
    Suite { target: "--bin=match-records", modules: &["tests::"], ..PRODUCT },
    Suite { target: "--bin=greeter", modules: &["tests::"], flags: &["--ignored"], ..PRODUCT },
    Suite { modules: HARMLESS, flags: &["--ignored", "--test-threads=4"], ..PRODUCT },
    Suite { modules: &["cluster::"], except: &[HARMLESS, FAULTS, THOROUGH.modules, UPGRADE.modules], ..IN_TURN },
    Suite { modules: FAULTS, ..IN_TURN },
];

const THOROUGH: Suite = Suite {
    modules: &[
        "cluster::nodes::taints::",
        "cluster::nodes::placement::",
        "cluster::nodes::cut_off::until_",
        "cluster::dashboard::every_",
    ],
    ..IN_TURN
};

const UPGRADE: Suite = Suite { modules: &["cluster::last_release::"], ..IN_TURN };

impl Suite {
    /// `--workspace` picks the features that `cargo test --workspace` does, and so reuses its build.
    fn cargo_arguments(&self) -> [&str; 3] {
        ["test", "--workspace", self.target]
    }

    fn tests_in(&self, listing: &str, filters: &[String]) -> Result<Vec<String>> {
        let is_in = |modules: &[&str], name: &str| modules.iter().any(|module| name.contains(module));
        let mut tests = Vec::from_iter(listing.lines().filter_map(|line| line.strip_suffix(": test")));
        // Or a renamed module would go untested unnoticed.
        for module in self.modules {
            ensure!(tests.iter().any(|name| name.contains(module)), "there are no {module} tests");
        }
        tests.retain(|name| is_in(self.modules, name) && !self.except.iter().any(|modules| is_in(modules, name)));
        let is_picked = |name: &&str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
        Ok(tests.into_iter().filter(is_picked).map(String::from).collect())
    }
}

/// All of a suite, or some of its tests.
pub(super) struct Selection {
    suite: &'static Suite,
    tests: Vec<String>,
}

impl Selection {
    pub(super) fn run(&self, cluster: &Cluster, image: &str) -> Result<()> {
        let mut cargo = cluster.command("cargo");
        cargo.args(self.suite.cargo_arguments()).args(["--offline", "--", "--exact"]);
        command::run(cargo.args(self.suite.flags).args(&self.tests).env("REGATTA_TEST_IMAGE", image))
            .with_context(|| format!("the {} tests did not pass", self.suite.modules.join(", ")))
    }
}

/// Builds the suites while the network is in reach, and gives those with a test that matches.
pub(super) fn compile(filters: &[String], is_thorough: bool) -> Result<Vec<Selection>> {
    let suites = SUITES.iter().chain(is_thorough.then_some(&THOROUGH));
    let mut selections = suites.map(|suite| select(suite, filters)).collect::<Result<Vec<_>>>()?;
    // With no names, libtest would run everything.
    selections.retain(|selection| !selection.tests.is_empty());
    let hint = if is_thorough { "" } else { "; some need --thorough" };
    ensure!(!selections.is_empty(), "no test's name contains `{}`{hint}", filters.join("` or `"));
    Ok(selections)
}

pub(super) fn compile_upgrade() -> Result<Vec<Selection>> {
    Ok(vec![select(&UPGRADE, &[])?])
}

fn select(suite: &'static Suite, filters: &[String]) -> Result<Selection> {
    let mut cargo = workspace::command("cargo");
    cargo.args(suite.cargo_arguments()).args(["--", "--list"]).args(suite.flags);
    Ok(Selection { suite, tests: suite.tests_in(&command::read(&mut cargo)?, filters)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "cluster::outage: test\ncluster::upgrade: test\nfaults::cluster::all: test\nother: test\n\n4 tests, 0 benchmarks\n";
    const SUITE: Suite = Suite { modules: &["cluster::"], except: &[FAULTS], ..PRODUCT };

    #[test]
    fn a_suite_has_its_modules_tests_and_a_filter_picks_among_them() {
        assert_eq!(SUITE.tests_in(LISTING, &[]).unwrap(), ["cluster::outage", "cluster::upgrade"]);
        assert_eq!(SUITE.tests_in(LISTING, &["grade".into(), "none".into()]).unwrap(), ["cluster::upgrade"]);
        assert_eq!(SUITE.tests_in(LISTING, &["other".into()]).unwrap(), [""; 0]);
    }

    #[test]
    fn a_module_with_no_tests_is_an_error() {
        let renamed = Suite { modules: &["cluster::", "nodes::"], ..SUITE };
        assert_eq!(renamed.tests_in(LISTING, &[]).unwrap_err().to_string(), "there are no nodes:: tests");
    }
}
