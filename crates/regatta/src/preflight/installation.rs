//! How a cluster's present product was installed.

use std::slice;

use k8s_openapi::{apimachinery::pkg::version, kube_aggregator::pkg::apis::apiregistration::v1::APIService};
use kube::{ResourceExt, api::ObjectMeta};
use regatta_api::keys::AGONES_VERSION;
use regatta_orchestrator::takeover::{Finding, Product};

/// The first with native sidecars.
const MIN_KUBERNETES: (u32, u32) = (1, 33);

pub(super) struct Installation {
    pub(super) product: Product,
    kubernetes: version::Info,
    /// From the label of Agones' chart.
    agones_version: Option<String>,
    pub(super) release: Option<Release>,
    parts: Parts,
}

/// What a release may leave to its user to install.
pub(super) struct Parts {
    /// That of GameServers.
    pub(super) crd: ObjectMeta,
    pub(super) accounts: Vec<ObjectMeta>,
    pub(super) cluster_roles: Vec<ObjectMeta>,
}

#[derive(PartialEq)]
pub(super) struct Release {
    pub(super) name: String,
    pub(super) namespace: String,
}

impl Release {
    fn of(object: &ObjectMeta) -> Option<Self> {
        let mark = |part| object.annotations.as_ref()?.get(&format!("meta.helm.sh/release-{part}")).cloned();
        // They become words of commands.
        let name = |part| mark(part).filter(|name| is_plain(name));
        Some(Self { name: name("name")?, namespace: name("namespace")? })
    }

    pub(super) fn rollback_instructions(&self) -> String {
        let Self { name, namespace } = self;
        format!(
            "Find the last revision with Agones' chart, and go back to it:\n\n  \
             helm history {name} -n {namespace}\n  helm rollback {name} REVISION -n {namespace}"
        )
    }
}

pub(super) fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

impl Installation {
    pub(super) fn new(kubernetes: version::Info, allocation_api: &APIService, parts: Parts) -> Self {
        let service = allocation_api.spec.as_ref().and_then(|spec| spec.service.as_ref()?.name.as_deref());
        let chart = allocation_api.labels().get("chart");
        Self {
            product: if service == Some(regatta_cluster::NAME) { Product::Regatta } else { Product::Agones },
            kubernetes,
            agones_version: chart.and_then(|chart| chart.strip_prefix("agones-")).map(str::to_owned),
            release: Release::of(&allocation_api.metadata),
            parts,
        }
    }

    pub(super) fn review(&self, to: Product) -> Vec<Finding> {
        let mut findings = Vec::new();
        let from = format!("{:?}", self.product);
        // Providers append to the numbers, as in "33+".
        let number = |text: &str| text.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
        if to == Product::Regatta && (number(&self.kubernetes.major), number(&self.kubernetes.minor)) < MIN_KUBERNETES {
            let subject = format!("Kubernetes {}", self.kubernetes.git_version);
            let (major, minor) = MIN_KUBERNETES;
            findings.push(Finding::blocker(subject, format!("Regatta needs {major}.{minor} or later")));
        }
        if let Some(other) = self.agones_version.as_deref().filter(|version| *version != AGONES_VERSION) {
            findings.push(Finding::note(&from, format!("it is {other}, and the move is tested with {AGONES_VERSION}")));
        }
        if self.release.is_none() {
            let text = "it is no Helm release; adopt it first, by `helm install --take-ownership` with its own chart";
            findings.push(Finding::blocker(from, text));
        } else {
            findings.extend(self.missing_parts(to));
        }
        findings
    }

    /// Those that Helm would not bring along. Without one, Regatta would replace Agones and then not work.
    fn missing_parts(&self, to: Product) -> impl Iterator<Item = Finding> {
        let Parts { crd, accounts, cluster_roles } = &self.parts;
        let is_covered = move |part: &ObjectMeta| {
            let product = part.labels.as_ref().and_then(|labels| labels.get("app.kubernetes.io/name"));
            Release::of(part) == self.release
                || (to == Product::Regatta && product.is_some_and(|name| name == "regatta"))
        };
        let parts = [("The CRDs", slice::from_ref(crd)), ("The accounts", accounts), ("The roles", cluster_roles)];
        parts.into_iter().filter(move |(_, parts)| !parts.iter().any(is_covered)).map(move |(subject, _)| match to {
            Product::Regatta => Finding::blocker(
                subject,
                "they are not part of the release, so first apply Regatta's, as `helm template` gives them",
            ),
            Product::Agones => Finding::note(subject, "they are not part of the release, so put Agones' back yourself"),
        })
    }
}

#[cfg(test)]
mod tests {
    use regatta_orchestrator::takeover::Severity::{Blocker, Note};
    use serde_json::{Value, from_value, json};

    use super::*;

    fn by_helm(chart: &str) -> Value {
        let release = json!({"meta.helm.sh/release-name": "games", "meta.helm.sh/release-namespace": "system"});
        json!({"annotations": release, "labels": {"chart": chart}})
    }

    fn installed(minor: &str, metadata: &Value, of_parts: &Value) -> Installation {
        let kubernetes = version::Info { major: "1".into(), minor: minor.into(), ..Default::default() };
        let api = json!({"metadata": metadata, "spec": {"service": {"name": "agones-controller-service"}}});
        let part: ObjectMeta = from_value(of_parts.clone()).unwrap();
        let parts = Parts { accounts: vec![part.clone()], cluster_roles: vec![part.clone()], crd: part };
        Installation::new(kubernetes, &from_value(api).unwrap(), parts)
    }

    #[test]
    fn only_a_release_on_a_recent_kubernetes_can_move() {
        let weights = |minor, metadata, of_parts| {
            let findings = installed(minor, metadata, of_parts).review(Product::Regatta);
            Vec::from_iter(findings.iter().map(|finding| finding.severity))
        };
        let (tested, older, by_hand) = (by_helm("agones-1.60.0"), by_helm("agones-1.50.0"), json!({}));
        let applied = json!({"labels": {"app.kubernetes.io/name": "regatta"}});
        assert_eq!(weights("33+", &tested, &tested), []);
        assert_eq!(weights("32", &tested, &tested), [Blocker]);
        assert_eq!(weights("34", &by_hand, &by_hand), [Blocker]);
        assert_eq!(weights("34", &older, &by_hand), [Note, Blocker, Blocker, Blocker]);
        assert_eq!(weights("34", &tested, &applied), []);
    }
}
