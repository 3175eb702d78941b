//! The `helm upgrade` that moves a release to Regatta, and a dry run of it.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io,
    path::Path,
    process::{Command, Stdio},
};

use regatta_orchestrator::takeover::Finding;
use serde_json::Value;

use super::installation::{Release, is_plain};

const DEFAULT_SECRET: &str = "allocator-client.default";
const SUBJECT: &str = "The release's values";

pub(super) struct Upgrade<'a> {
    pub(super) release: &'a Release,
    pub(super) chart: &'a str,
    pub(super) architectures: &'a [String],
    /// The cluster's allocation policies.
    pub(super) policies: &'a [Value],
    /// More of Helm's flags, from the user.
    pub(super) flags: &'a [String],
}

impl Upgrade<'_> {
    /// Helm's arguments, in the lines in which they are printed.
    fn arguments(&self) -> Vec<Vec<String>> {
        let Self { release: Release { name, namespace }, chart, .. } = self;
        let line = |words: &[&str]| Vec::from_iter(words.iter().map(|word| word.to_string()));
        let mut lines = vec![
            line(&["upgrade", name, chart, "-n", namespace, "--reset-then-reuse-values"]),
            line(&["-f", &format!("{chart}/from-agones.yaml"), "--set", "agones.image.registry=REGISTRY"]),
            line(&["--set", &format!("architectures={{{}}}", self.architectures.join(","))]),
        ];
        // Agones may read every Secret, and Regatta only those that it is told of.
        let named = self.policies.iter().filter_map(|policy| policy["spec"]["connectionInfo"]["secretName"].as_str());
        let secrets = Vec::from_iter(BTreeSet::from_iter(named.filter(|name| is_plain(name)).chain([DEFAULT_SECRET])));
        if secrets.len() > 1 {
            lines.push(line(&["--set", &format!("multiCluster.secretNames={{{}}}", secrets.join(","))]));
        }
        lines.extend((!self.flags.is_empty()).then(|| self.flags.to_vec()));
        lines
    }

    pub(super) fn instructions(&self) -> String {
        // Only a NUL cannot be quoted, and no argument holds one.
        let quoted = |line: &Vec<String>| shlex::try_join(line.iter().map(String::as_str)).unwrap_or_default();
        let lines = Vec::from_iter(self.arguments().iter().map(quoted));
        format!("Upgrade the release to Regatta's chart:\n\n  helm {}", lines.join(" \\\n    "))
    }

    /// Only the chart knows which values it refuses, so Helm is asked. `cluster` has the flags that name the cluster.
    pub(super) fn review(&self, helm: impl AsRef<OsStr>, cluster: &[&OsStr]) -> Vec<Finding> {
        let unchecked = |why| vec![Finding::note(SUBJECT, format!("only the upgrade will check them, since {why}"))];
        if !Path::new(self.chart).join("Chart.yaml").is_file() {
            return unchecked(format!("{} is no chart's folder; pass --chart", self.chart));
        }
        // The manifests that it prints hold Secrets.
        match self.dry_run(helm, cluster).stdout(Stdio::null()).output() {
            Ok(output) if output.status.success() => Vec::new(),
            Ok(output) => {
                let error = String::from_utf8_lossy(&output.stderr).replace('\n', " ");
                vec![Finding::blocker(SUBJECT, format!("a dry run of the upgrade failed. {}", error.trim()))]
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => unchecked("helm is not installed".into()),
            Err(error) => vec![Finding::blocker(SUBJECT, format!("cannot run helm: {error}"))],
        }
    }

    fn dry_run(&self, helm: impl AsRef<OsStr>, cluster: &[&OsStr]) -> Command {
        const DRY_RUN: &str = "--dry-run=server";
        let mut arguments = self.arguments().concat();
        // Twice: a flag of the user's could undo the first, or take the last for its own value.
        arguments.insert(1, DRY_RUN.into());
        let mut command = Command::new(helm);
        command.args(arguments).args(cluster).arg(DRY_RUN);
        command
    }
}

#[cfg(test)]
mod tests {
    use regatta_orchestrator::takeover::Severity::{Blocker, Note};
    use serde_json::json;

    use super::*;

    fn release() -> Release {
        Release { name: "games".into(), namespace: "system".into() }
    }

    #[test]
    fn the_command_names_the_release_and_each_policys_secret_unless_a_shell_would_act_on_it() {
        let policies = ["europe", "'; reboot"].map(|name| json!({"spec": {"connectionInfo": {"secretName": name}}}));
        let upgrade = Upgrade {
            release: &release(),
            chart: "charts/regatta",
            architectures: &["amd64".into(), "arm64".into()],
            policies: &policies,
            flags: &["--set".into(), "a=it's".into()],
        };
        let text = upgrade.instructions();
        let words = shlex::split(&text.split_once("\n\n").unwrap().1.replace("\\\n", "")).unwrap();
        let expected = "helm upgrade games charts/regatta -n system --reset-then-reuse-values \
            -f charts/regatta/from-agones.yaml --set agones.image.registry=REGISTRY --set architectures={amd64,arm64} \
            --set multiCluster.secretNames={allocator-client.default,europe} --set a=it's";
        assert_eq!(words, Vec::from_iter(expected.split(' ')));
    }

    #[test]
    fn the_users_flags_cannot_make_the_dry_run_a_real_one() {
        let flags = ["--description".into()];
        let upgrade = Upgrade { release: &release(), chart: "chart", architectures: &[], policies: &[], flags: &flags };
        let command = upgrade.dry_run("helm", &[]);
        let arguments = Vec::from_iter(command.get_args());
        assert_eq!(arguments[..2], ["upgrade", "--dry-run=server"]);
        assert_eq!(arguments[arguments.len() - 2..], ["--description", "--dry-run=server"]);
    }

    #[test]
    fn a_dry_run_that_fails_blocks_the_move_and_one_that_cannot_be_made_is_noted() {
        let folder = tempfile::tempdir().unwrap();
        let chart = folder.path().to_str().unwrap();
        let upgrade = Upgrade { release: &release(), chart, architectures: &[], policies: &[], flags: &[] };
        let weights = |helm: &str| Vec::from_iter(upgrade.review(helm, &[]).iter().map(|finding| finding.severity));

        assert_eq!(weights("false"), [Note]);
        std::fs::write(folder.path().join("Chart.yaml"), "").unwrap();
        assert_eq!(weights("true"), []);
        assert_eq!(weights("false"), [Blocker]);
        assert_eq!(weights("/no/such/helm"), [Note]);
    }
}
