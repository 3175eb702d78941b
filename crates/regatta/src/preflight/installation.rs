//! How a cluster's present product was installed, and the commands that replace it.

use std::collections::BTreeSet;

use k8s_openapi::{apimachinery::pkg::version, kube_aggregator::pkg::apis::apiregistration::v1::APIService};
use kube::{ResourceExt, api::ObjectMeta};
use regatta_api::keys::AGONES_VERSION;
use regatta_orchestrator::takeover::{Finding, Product};
use serde_json::Value;

/// The first with native sidecars.
const OLDEST_KUBERNETES: (u32, u32) = (1, 33);
const DEFAULT_SECRET: &str = "allocator-client.default";

pub(super) struct Installation {
    pub(super) product: Product,
    kubernetes: version::Info,
    /// From the label of Agones' chart.
    agones_version: Option<String>,
    release: Option<Release>,
    release_of_crds: Option<Release>,
}

#[derive(PartialEq)]
struct Release {
    name: String,
    namespace: String,
}

impl Release {
    fn of(object: &ObjectMeta) -> Option<Self> {
        let mark = |part| object.annotations.as_ref()?.get(&format!("meta.helm.sh/release-{part}")).cloned();
        // They are printed in commands, for a shell.
        let name = |part| mark(part).filter(|name| is_plain(name));
        Some(Self { name: name("name")?, namespace: name("namespace")? })
    }
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

impl Installation {
    pub(super) fn new(kubernetes: version::Info, allocation_api: &APIService, crd: &ObjectMeta) -> Self {
        let service = allocation_api.spec.as_ref().and_then(|spec| spec.service.as_ref()?.name.as_deref());
        Self {
            product: if service == Some(regatta_cluster::NAME) { Product::Regatta } else { Product::Agones },
            kubernetes,
            agones_version: allocation_api
                .labels()
                .get("chart")
                .and_then(|chart| Some(chart.strip_prefix("agones-")?.into())),
            release: Release::of(&allocation_api.metadata),
            release_of_crds: Release::of(crd),
        }
    }

    pub(super) fn review(&self, to: Product) -> Vec<Finding> {
        let (mut findings, from) = (Vec::new(), format!("{:?}", self.product));
        // Providers append to the numbers, as in "33+".
        let number = |text: &str| text.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
        if to == Product::Regatta
            && (number(&self.kubernetes.major), number(&self.kubernetes.minor)) < OLDEST_KUBERNETES
        {
            let (subject, (major, minor)) = (format!("Kubernetes {}", self.kubernetes.git_version), OLDEST_KUBERNETES);
            findings.push(Finding::blocker(subject, format!("Regatta needs {major}.{minor} or later")));
        }
        if let Some(other) = self.agones_version.as_deref().filter(|version| *version != AGONES_VERSION) {
            findings.push(Finding::note(&from, format!("it is {other}, and the move is tested with {AGONES_VERSION}")));
        }
        if self.release.is_none() {
            let text = "it is no Helm release; adopt it first, by `helm install --take-ownership` with its own chart";
            findings.push(Finding::blocker(from, text));
        } else if self.release != self.release_of_crds {
            let text = format!("they are not part of the release, so replace them with those of {to:?} yourself");
            findings.push(Finding::note("The CRDs", text));
        }
        findings
    }

    pub(super) fn instructions(&self, to: Product, policies: &[Value]) -> String {
        let Some(Release { name, namespace }) = &self.release else { return String::new() };
        let steps = match to {
            Product::Agones => format!(
                "Find the last revision with Agones' chart, and go back to it:\n\n  \
                 helm history {name} -n {namespace}\n  helm rollback {name} REVISION -n {namespace}"
            ),
            Product::Regatta => format!(
                "Upgrade the release to Regatta's chart:\n\n  \
                 helm upgrade {name} charts/regatta -n {namespace} --reset-then-reuse-values \\\n    \
                 -f charts/regatta/from-agones.yaml --set agones.image.registry=REGISTRY{}",
                secrets_flag(policies)
            ),
        };
        format!("{steps}\n\nNever uninstall Agones' chart: that deletes every game.")
    }
}

/// Agones may read every Secret, and Regatta only those that it is told of.
fn secrets_flag(policies: &[Value]) -> String {
    let named = policies.iter().filter_map(|policy| policy["spec"]["connectionInfo"]["secretName"].as_str());
    let names = BTreeSet::from_iter(named.filter(|name| is_plain(name)).chain([DEFAULT_SECRET]));
    match Vec::from_iter(names).as_slice() {
        [_default] => String::new(),
        names => format!(" \\\n    --set 'multiCluster.secretNames={{{}}}'", names.join(",")),
    }
}

#[cfg(test)]
mod tests {
    use regatta_orchestrator::takeover::Weight::{Blocker, Note};
    use serde_json::{from_value, json};

    use super::*;

    fn by_helm(chart: &str) -> Value {
        let release = json!({"meta.helm.sh/release-name": "games", "meta.helm.sh/release-namespace": "system"});
        json!({"annotations": release, "labels": {"chart": chart}})
    }

    fn installed(minor: &str, metadata: &Value, of_crds: &Value) -> Installation {
        let kubernetes = version::Info { major: "1".into(), minor: minor.into(), ..Default::default() };
        let api = json!({"metadata": metadata, "spec": {"service": {"name": "agones-controller-service"}}});
        Installation::new(kubernetes, &from_value(api).unwrap(), &from_value(of_crds.clone()).unwrap())
    }

    #[test]
    fn only_a_release_on_a_recent_kubernetes_can_move() {
        let weights = |minor, metadata, of_crds| {
            let findings = installed(minor, metadata, of_crds).review(Product::Regatta);
            Vec::from_iter(findings.iter().map(|finding| finding.weight))
        };
        let (tested, older, by_hand) = (by_helm("agones-1.60.0"), by_helm("agones-1.50.0"), json!({}));
        assert_eq!(weights("33+", &tested, &tested), []);
        assert_eq!(weights("32", &tested, &tested), [Blocker]);
        assert_eq!(weights("34", &by_hand, &by_hand), [Blocker]);
        assert_eq!(weights("34", &older, &by_hand), [Note, Note]);
    }

    #[test]
    fn the_command_names_the_release_and_each_policys_secret_unless_a_shell_would_act_on_it() {
        let policies = ["europe", "'; reboot"].map(|name| json!({"spec": {"connectionInfo": {"secretName": name}}}));
        let release = by_helm("agones-1.60.0");
        let text = installed("34", &release, &release).instructions(Product::Regatta, &policies);
        assert!(text.contains("helm upgrade games charts/regatta -n system"), "{text}");
        assert!(text.contains("--set 'multiCluster.secretNames={allocator-client.default,europe}'\n"), "{text}");
    }
}
