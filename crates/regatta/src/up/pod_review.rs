//! Admission's warnings about what one machine cannot do for a Pod.
//!
//! They refuse nothing, since the same manifest may be meant for a cluster, and a machine may gain what it lacks.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::keys;
use regatta_apiserver::Review;
use regatta_node::Machine;
use regatta_orchestrator::preview_pod;
use serde_json::Value;

pub(super) fn warnings(write: &Review, machine: &Machine) -> Vec<String> {
    let Some(pod) = pod_of(&write.object, write.old_object.as_deref()) else { return Vec::new() };
    let regatta_node::Review { unsupported, ignored } = regatta_node::review(&pod, machine);
    let mut warnings = Vec::new();
    if !unsupported.is_empty() {
        warnings.push(format!(
            "on one machine, this does not start with {}; remove that, or list it in the Pod annotation {}",
            unsupported.join(", "),
            keys::IGNORED_FIELDS
        ));
    }
    let local = pod.annotations().get(keys::LOCAL_IMAGES).filter(|list| !list.is_empty());
    let losses = [
        local.map(|images| format!("as a plain process, and not in {images}")),
        (!ignored.is_empty()).then(|| format!("without {}", ignored.join(", "))),
    ];
    warnings.extend(losses.into_iter().flatten().map(|loss| format!("on one machine, this runs {loss}")));
    if is_migrated(&write.object) && write.object["kind"] == "Fleet" {
        let name = write.object["metadata"]["name"].as_str().unwrap_or_default();
        warnings
            .push(format!("an upgrade kept this Fleet as it ran before; `regatta rollout enforce {name}` ends that"));
    }
    warnings.extend(machine.isolation_warning());
    warnings
}

fn is_migrated(object: &Value) -> bool {
    let mut owners = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    owners.any(|owner| owner["manager"] == super::migration::FIELD_MANAGER)
}

/// The Pod that a person's write asks for. What Regatta's controllers make was judged as its owner's template.
pub(super) fn pod_of(object: &Value, stored: Option<&Value>) -> Option<Pod> {
    let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    if owners.any(|owner| owner["apiVersion"] == "agones.dev/v1") {
        return None;
    }
    let server = match object["kind"].as_str()? {
        "Fleet" | "GameServerSet" if !stored.is_some_and(|stored| is_other_edit(object, stored)) => {
            &object["spec"]["template"]
        }
        // The spec of these two counts only at their start.
        "GameServer" if stored.is_none() => object,
        "Pod" if stored.is_none() => return serde_json::from_value(object.clone()).ok(),
        _ => return None,
    };
    if server["metadata"]["annotations"][keys::DEV_ADDRESS].is_string() {
        return None;
    }
    preview_pod(serde_json::from_value(server["spec"].clone()).ok()?)
}

/// Such as a scale or a pause. A manifest that is applied again changes nothing, and gets its warnings again.
fn is_other_edit(object: &Value, stored: &Value) -> bool {
    let is_same = |path| object.pointer(path) == stored.pointer(path);
    is_same("/spec/template") && !(is_same("/spec") && is_same("/metadata/annotations"))
}
