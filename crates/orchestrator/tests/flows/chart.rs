//! The rights that the chart gives, from the file that its templates read.

use std::{path::Path, sync::LazyLock};

use regatta_apiserver::rbac::Policy;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

static RULES: LazyLock<Value> = LazyLock::new(|| {
    let file = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/regatta/rules.yaml"));
    regatta_manifest::read_file(file).unwrap()[0].value().clone()
});

/// For a release in the namespace `default`.
pub(crate) fn orchestrator() -> Policy {
    Policy::new()
        .cluster_role(role("cluster", None))
        .role(role("ownNamespace", Some("default")))
        .role(role("nodeLeases", Some("kube-node-lease")))
}

/// For a game in the namespace `default`.
pub(crate) fn sidecar() -> Policy {
    Policy::new().role(role("sidecar", Some("default")))
}

fn role<R: DeserializeOwned>(key: &str, namespace: Option<&str>) -> R {
    serde_json::from_value(json!({"metadata": {"namespace": namespace}, "rules": RULES[key]})).unwrap()
}
