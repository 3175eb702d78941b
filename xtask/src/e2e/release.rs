//! The chart's installation in the cluster under test.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use xtask::cluster::Cluster;
use xtask::command;

const NAME: &str = "regatta";
const NAMESPACE: &str = "agones-system";
const TIMEOUT: &str = "--timeout=5m";

pub(super) struct Release<'a> {
    pub(super) cluster: &'a Cluster,
    owns_namespace: bool,
}

impl<'a> Release<'a> {
    /// Refuses a cluster that is in use, since removing the CRDs afterwards would end its games.
    pub(super) fn plan(cluster: &'a Cluster) -> Result<Self> {
        let read = |program, arguments: &[&str]| command::read(cluster.command(program).args(arguments));
        if read("helm", &["list", "--all-namespaces", "--short"])?.lines().any(|release| release == NAME) {
            bail!("the cluster already has a release named {NAME}; the tests need one without");
        }
        let definitions = read("kubectl", &["get", "customresourcedefinitions", "--output=name"])?;
        if let Some(definition) = definitions.lines().find(|name| name.ends_with(".agones.dev")) {
            bail!("the cluster already has {definition}; the tests need one without Agones' CRDs");
        }
        let namespace = read("kubectl", &["get", "namespace", NAMESPACE, "--ignore-not-found", "--output=name"])?;
        Ok(Self { cluster, owns_namespace: namespace.is_empty() })
    }

    pub(super) fn install(&self, chart: &Path, values: &[String]) -> Result<()> {
        let mut helm = self.helm(&["install", NAME, "--create-namespace", "--wait"]);
        helm.arg(chart).args(values.iter().map(|value| format!("--set={value}")));
        // So that one small node fits many servers.
        helm.arg("--set=agones.image.sdk.cpuRequest=1m");
        // `--wait` would wait for load balancers, which a test cluster may not have.
        let services = ["allocator.service", "ping.http", "ping.udp"];
        helm.args(services.map(|service| format!("--set=agones.{service}.serviceType=NodePort")));
        helm.args(cfg!(target_arch = "aarch64").then_some("--set=architectures={arm64}"));
        // For the test of one number on several nodes.
        helm.arg("--set=gameservers.additionalPortRanges.single={9000,9000}");
        command::run(&mut helm)?;
        let allocation_api = "apiservice/v1.allocation.agones.dev";
        command::run(&mut self.kubectl(&["wait", "--for=condition=Available", allocation_api, TIMEOUT]))
    }

    pub(super) fn print_diagnostics(&self) {
        let print = |title, lines, arguments: &[&str]| {
            let output = command::read(self.kubectl(arguments).arg("--request-timeout=20s"));
            let output = output.unwrap_or_else(|error| format!("{error:#}"));
            eprintln!("\n--- {title} ---\n{}", abridged(&output, lines));
        };
        print("Pods", 100, &["get", "pods", "--all-namespaces", "--output=wide"]);
        // The script's cluster has no DNS, which its kubelet laments for every Pod.
        let relevant = "--field-selector=reason!=MissingClusterDNS";
        print("Recent events", 60, &["get", "events", "--all-namespaces", relevant, "--sort-by=.lastTimestamp"]);
        let pods = command::read(&mut self.kubectl(&["get", "pods", "-n", NAMESPACE, "--output=name"]));
        for pod in pods.as_deref().unwrap_or_default().lines() {
            print(pod, 200, &["logs", "-n", NAMESPACE, pod, "--all-containers"]);
        }
    }

    /// Removes all that the run made, including what the chart keeps so as not to end a match.
    pub(super) fn remove(&self) -> Result<()> {
        // The tests' namespaces go first, while Regatta is there to lift its finalizers.
        let steps = [
            command::run(&mut self.delete(&["namespaces", "--selector=regatta.dev/test"])),
            self.uninstall(),
            if self.owns_namespace { command::run(&mut self.delete(&["namespace", NAMESPACE])) } else { Ok(()) },
        ];
        steps.into_iter().collect::<Result<()>>().context("cannot clean up the cluster")
    }

    fn uninstall(&self) -> Result<()> {
        if !command::read(&mut self.helm(&["list", "--short"]))?.lines().any(|release| release == NAME) {
            return Ok(());
        }
        let manifest = command::read(&mut self.helm(&["get", "manifest", NAME]))?;
        command::run(&mut self.helm(&["uninstall", NAME, "--wait"]))?;
        let mut kept = tempfile::tempfile().context("cannot make a temporary file")?;
        kept.write_all(kept_objects(&manifest).as_bytes())?;
        kept.rewind()?;
        command::run(self.delete(&["--filename=-"]).stdin(kept))
    }

    fn helm(&self, arguments: &[&str]) -> Command {
        let mut helm = self.cluster.command("helm");
        helm.args(arguments).args(["-n", NAMESPACE]);
        helm
    }

    fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut kubectl = self.cluster.command("kubectl");
        kubectl.args(arguments);
        kubectl
    }

    fn delete(&self, objects: &[&str]) -> Command {
        self.kubectl(&[&["delete", "--ignore-not-found", TIMEOUT], objects].concat())
    }
}

/// The documents of a release's manifest that `helm uninstall` leaves behind.
fn kept_objects(manifest: &str) -> String {
    let kept = manifest.split("\n---\n").filter(|document| document.contains("helm.sh/resource-policy"));
    kept.collect::<Vec<_>>().join("\n---\n")
}

/// The first line, which may be a table's heading, and the last `count`.
fn abridged(text: &str, count: usize) -> String {
    let mut lines: Vec<_> = text.lines().collect();
    if lines.len() > count + 1 {
        lines.splice(1..lines.len() - count, ["..."]);
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_helm_keeps_is_left_to_delete() {
        let kept = "kind: ServiceAccount\nmetadata: {annotations: {helm.sh/resource-policy: keep}}";
        assert_eq!(kept_objects(&format!("---\nkind: Service\n---\n{kept}\n---\nkind: Deployment\n")), kept);
    }

    #[test]
    fn long_output_keeps_its_heading_and_its_end() {
        assert_eq!(abridged("NAME\na\nb\nc\nd", 2), "NAME\n...\nc\nd");
        assert_eq!(abridged("NAME\na\nb", 2), "NAME\na\nb");
    }
}
