//! Which Fleets an apply leaves with servers that started with the old values of a ConfigMap or a Secret.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use regatta_api::{Fleet, GameServerTemplate};
use serde::Deserialize;
use serde_json::Value;

use super::write::Mode;
use crate::{
    kinds::FLEET,
    output::note,
    session::{Session, name_of},
};

/// The fields by which a Pod names an object: its kind, the field, and the key of the name within that.
const REFERENCES: [(&str, &str, &str); 7] = [
    ("ConfigMap", "configMapKeyRef", "name"),
    ("ConfigMap", "configMapRef", "name"),
    ("ConfigMap", "configMap", "name"),
    ("Secret", "secretKeyRef", "name"),
    ("Secret", "secretRef", "name"),
    ("Secret", "secret", "secretName"),
    ("Secret", "secret", "name"),
];

/// What one apply has changed, by namespace.
#[derive(Default)]
pub(super) struct Changes(BTreeMap<String, NamespaceChanges>);

#[derive(Default)]
struct NamespaceChanges {
    /// The kind and the name of each object that has new values.
    values: BTreeSet<(String, String)>,
    /// The Fleets that have a new template, and so get new servers anyway.
    rolled: BTreeSet<String>,
}

impl Changes {
    pub(super) fn add(&mut self, before: Option<&Value>, after: &Value) {
        let namespace = after["metadata"]["namespace"].as_str().unwrap_or_default();
        let changes = self.0.entry(namespace.into()).or_default();
        let template = |fleet: &Value| GameServerTemplate::deserialize(&fleet["spec"]["template"]).ok()?.canonical();
        let has_other_values = |before: &Value| ["data", "binaryData"].iter().any(|key| before[key] != after[key]);
        match after["kind"].as_str() {
            Some(kind @ ("ConfigMap" | "Secret")) if before.is_some_and(has_other_values) => {
                changes.values.insert((kind.into(), name_of(after).into()));
            }
            Some("Fleet") if before.and_then(template) != template(after) => {
                changes.rolled.insert(name_of(after).into());
            }
            _ => {}
        }
    }

    pub(super) async fn report(&self, session: &Session, mode: Mode) {
        let verb = if mode == Mode::Write { "started with" } else { "would keep" };
        for (namespace, changes) in self.0.iter().filter(|(_, changes)| !changes.values.is_empty()) {
            // Whoever may change a ConfigMap need not be allowed to list Fleets, and the apply has succeeded.
            let fleets: Vec<Fleet> = session.within(namespace).all(&FLEET, &[]).await.unwrap_or_default();
            let flag = if *namespace == session.namespace { String::new() } else { format!(" -n {namespace}") };
            for fleet in &fleets {
                let (name, stale) = (fleet.name_any(), changes.stale_in(fleet));
                if !stale.is_empty() {
                    note(format_args!(
                        "The warm servers of {} {verb} the old values of {}. \
                         `regatta rollout restart {name}{flag}` replaces them.",
                        FLEET.tag(&name),
                        stale.join(" and ")
                    ));
                }
            }
        }
    }
}

impl NamespaceChanges {
    /// As in `configmap/rules`.
    fn stale_in(&self, fleet: &Fleet) -> Vec<String> {
        let has_warm = fleet.status.as_ref().is_some_and(|status| status.replicas > status.allocated_replicas);
        if !has_warm || self.rolled.contains(&fleet.name_any()) {
            return Vec::new();
        }
        let pod = fleet.spec.template.spec.template.as_json().get("spec").unwrap_or(&Value::Null);
        let used = self.values.iter().filter(|(kind, name)| refers_to(pod, kind, name));
        used.map(|(kind, name)| format!("{}/{name}", kind.to_lowercase())).collect()
    }
}

fn refers_to(part: &Value, kind: &str, name: &str) -> bool {
    match part {
        Value::Array(items) => items.iter().any(|item| refers_to(item, kind, name)),
        Value::Object(fields) => {
            REFERENCES.iter().any(|(of, field, key)| *of == kind && part[field][key] == name)
                || fields.values().any(|field| refers_to(field, kind, name))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::fleet;

    fn object(kind: &str, value: &str) -> Value {
        json!({"kind": kind, "metadata": {"name": "rules"}, "data": {"map": value}})
    }

    fn stale(kind: &str, new_value: &str, pod: &Value, allocated: i32) -> Vec<String> {
        let mut changes = Changes::default();
        changes.add(Some(&object(kind, "reef")), &object(kind, new_value));
        let status = json!({"replicas": 3, "allocatedReplicas": allocated});
        let spec = json!({"template": {"spec": {"template": {"spec": pod}}}});
        changes.0[""].stale_in(&fleet("Complete", json!({"spec": spec, "status": status})))
    }

    #[test]
    fn variables_and_volumes_hold_old_values_of_their_own_kind() {
        let rules = json!({"name": "rules"});
        for (kind, other, pod) in [
            ("ConfigMap", "Secret", json!({"initContainers": [{"envFrom": [{"configMapRef": rules}]}]})),
            ("ConfigMap", "Secret", json!({"volumes": [{"projected": {"sources": [{"configMap": rules}]}}]})),
            ("Secret", "ConfigMap", json!({"containers": [{"env": [{"valueFrom": {"secretKeyRef": rules}}]}]})),
            ("Secret", "ConfigMap", json!({"volumes": [{"secret": {"secretName": "rules"}}]})),
        ] {
            assert_eq!(stale(kind, "dunes", &pod, 1), [format!("{}/rules", kind.to_lowercase())]);
            let of_none = [stale(other, "dunes", &pod, 1), stale(kind, "reef", &pod, 1), stale(kind, "dunes", &pod, 3)];
            assert!(of_none.iter().all(Vec::is_empty), "{of_none:?}");
        }
    }
}
