//! Names what a Pod asks for and a plain process cannot give.
//!
//! The lists hold what is honoured or makes no difference, so a field that Kubernetes adds is named
//! until somebody decides otherwise.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::{containers, liveness};

const POD_FIELDS: &[&str] = &[
    "automountServiceAccountToken",
    "containers",
    "dnsPolicy",
    "enableServiceLinks",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostname",
    "imagePullSecrets",
    "initContainers",
    "nodeName",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "restartPolicy",
    "schedulerName",
    "serviceAccount",
    "serviceAccountName",
    "shareProcessNamespace",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
    // Named where they are mounted.
    "volumes",
];
const CONTAINER_FIELDS: &[&str] = &[
    "args",
    "command",
    "env",
    "envFrom",
    "image",
    "imagePullPolicy",
    "name",
    "ports",
    "restartPolicy",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "workingDir",
];

pub(crate) fn ignored_fields(spec: &PodSpec) -> Vec<String> {
    // A preference is met as well as it can be on the only node.
    let only_prefers = !json!(spec.affinity).to_string().contains("requiredDuringScheduling");
    let mut ignored =
        set_fields(json!(spec), |field| POD_FIELDS.contains(&field) || (field == "affinity" && only_prefers));
    for (_, container) in containers(spec) {
        let fields = set_fields(json!(container), |field| match field {
            "livenessProbe" => liveness(spec, container).is_some(),
            "volumeMounts" => only_hides_token(container),
            _ => CONTAINER_FIELDS.contains(&field),
        });
        let unresolved = container.env.iter().flatten().filter(|variable| {
            let from = variable.value_from.as_ref();
            from.is_some_and(|from| {
                from.field_ref.is_none() && from.config_map_key_ref.is_none() && from.secret_key_ref.is_none()
            })
        });
        let fields = fields.into_iter().chain(unresolved.map(|variable| format!("env {}", variable.name)));
        ignored.extend(fields.map(|field| format!("{field} of container {}", container.name)));
    }
    ignored
}

fn set_fields(object: Value, is_honoured: impl Fn(&str) -> bool) -> Vec<String> {
    let is_empty = |value: &Value| [json!({}), json!([]), json!(""), json!(false)].contains(value);
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(name, value)| !is_empty(value) && !is_honoured(name)).map(|(name, _)| name.clone()).collect()
}

/// A process gets no such token in the first place.
fn only_hides_token(container: &Container) -> bool {
    let mut mounts = container.volume_mounts.iter().flatten();
    mounts.all(|mount| mount.mount_path == "/var/run/secrets/kubernetes.io/serviceaccount")
}
