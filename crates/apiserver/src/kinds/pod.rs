//! Pods.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use regatta_conventions::names;
use regatta_determinism::HashSet;
use serde_json::{Value, json};

use super::describe::{describe, words};
use crate::{
    catalog::{Column, Resource, Strategy},
    field_error::{self, FieldError},
    json::{self, entries, items, text},
};

const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];

pub(super) fn resource() -> Resource {
    let strategy = Strategy { set_defaults, prepare, validate, has_generation: true, ..Strategy::of::<Pod>() };
    Resource {
        short_names: words("po"),
        categories: words("all"),
        has_status: true,
        selectable: words(
            "spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName \
             status.nominatedNodeName status.phase status.podIP",
        ),
        columns: vec![
            Column::computed("Ready", "string", ready_count),
            Column::computed("Status", "string", summary),
            Column::computed("Restarts", "integer", restarts),
            Column::age(),
            Column::text("IP", "status.podIP").wide(),
            Column::text("Node", "spec.nodeName").wide(),
        ],
        ..describe::<Pod>(strategy)
    }
}

/// The seconds that a Pod's processes get to stop. A Pod that has none running needs none.
pub(crate) fn grace_period(pod: &Value, requested: Option<i64>) -> i64 {
    if text(&pod["spec"]["nodeName"]).is_empty() || has_finished(pod) {
        return 0;
    }
    match requested.or(pod["spec"]["terminationGracePeriodSeconds"].as_i64()).unwrap_or_default() {
        ..0 => 1,
        seconds => seconds,
    }
}

/// Assigns the Pod to a node, or says why it cannot be.
pub(crate) fn bind(pod: &mut Value, node: &str, now: Timestamp) -> Result<(), String> {
    let name = text(&pod["metadata"]["name"]);
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return Err(format!("pod {name} is being deleted, cannot be assigned to a host"));
    }
    if let Some(assigned) = pod["spec"]["nodeName"].as_str().filter(|node| !node.is_empty()) {
        return Err(format!("pod {name} is already assigned to node {assigned:?}"));
    }
    if !items(&pod["spec"]["schedulingGates"]).is_empty() {
        return Err(format!("pod {name} has non-empty .spec.schedulingGates"));
    }
    let mut conditions = items(&pod["status"]["conditions"]).to_vec();
    conditions.retain(|condition| condition["type"] != "PodScheduled");
    let time = json::time(now);
    conditions.push(json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": time}));
    json::set(pod, "status.conditions", conditions);
    json::set(pod, "spec.nodeName", node);
    Ok(())
}

/// The container that a log request means.
pub(crate) fn choose_container(pod: &Value, requested: Option<&str>) -> Result<String, String> {
    let name = text(&pod["metadata"]["name"]);
    let all = CONTAINER_LISTS.iter().flat_map(|list| items(&pod["spec"][list]));
    let all: Vec<_> = all.map(|container| text(&container["name"])).collect();
    match (requested, items(&pod["spec"]["containers"])) {
        (Some(container), _) if all.contains(&container) => Ok(container.into()),
        (Some(container), _) => Err(format!("container {container} is not valid for pod {name}")),
        (None, [only]) => Ok(text(&only["name"]).into()),
        (None, _) => {
            Err(format!("a container name must be specified for pod {name}, choose one of: [{}]", all.join(" ")))
        }
    }
}

fn has_finished(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

fn items_mut<'a>(value: &'a mut Value, field: &str) -> impl Iterator<Item = &'a mut Value> {
    value.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten()
}

fn set_defaults(pod: &mut Value) {
    json::set_default(pod, "spec.restartPolicy", "Always");
    json::set_default(pod, "spec.terminationGracePeriodSeconds", 30);
    let Some(spec) = pod.get_mut("spec") else { return };
    for list in CONTAINER_LISTS {
        for port in items_mut(spec, list).flat_map(|container| items_mut(container, "ports")) {
            json::set_default(port, "protocol", "TCP");
        }
    }
}

fn prepare(pod: &mut Value, old: Option<&Value>) {
    if old.is_none() {
        json::set(pod, "status.phase", "Pending");
    }
}

fn validate(pod: &Value, old: Option<&Value>) -> Vec<FieldError> {
    let spec = &pod["spec"];
    let mut errors = Vec::new();
    if items(&spec["containers"]).is_empty() {
        errors.push(field_error::required("spec.containers"));
    }
    let mut seen = HashSet::default();
    for list in CONTAINER_LISTS {
        for (index, container) in items(&spec[list]).iter().enumerate() {
            let at = format!("spec.{list}[{index}]");
            validate_container(container, &at, &mut errors);
            if !seen.insert(&container["name"]) {
                errors.push(field_error::duplicate(format!("{at}.name"), &container["name"]));
            }
        }
    }
    let policies = ["Always", "OnFailure", "Never"];
    errors.extend(field_error::unless_among("spec.restartPolicy", &spec["restartPolicy"], &policies));
    if let Some(old) = old {
        validate_change(spec, &old["spec"], &mut errors);
    }
    errors
}

fn validate_container(container: &Value, at: &str, errors: &mut Vec<FieldError>) {
    match text(&container["name"]) {
        "" => errors.push(field_error::required(format!("{at}.name"))),
        name => errors.extend(field_error::check(format!("{at}.name"), name, names::check_dns_label)),
    }
    if text(&container["image"]).is_empty() {
        errors.push(field_error::required(format!("{at}.image")));
    }
    for (index, port) in items(&container["ports"]).iter().enumerate() {
        let at = |field| format!("{at}.ports[{index}].{field}");
        if port["containerPort"] == 0 {
            errors.push(field_error::required(at("containerPort")));
        }
        for field in ["containerPort", "hostPort"] {
            if let Some(number) = port[field].as_i64().filter(|&n| u16::try_from(n).is_err()) {
                let why = "must be between 1 and 65535, inclusive";
                errors.push(field_error::invalid(at(field), number, why));
            }
        }
        let protocols = ["SCTP", "TCP", "UDP"];
        errors.extend(field_error::unless_among(at("protocol"), &port["protocol"], &protocols));
    }
}

fn validate_change(spec: &Value, old: &Value, errors: &mut Vec<FieldError>) {
    if spec == old {
        return;
    }
    let within = |part: &Value, whole: &Value| items(part).iter().all(|i| items(whole).contains(i));
    if !within(&old["tolerations"], &spec["tolerations"]) {
        errors.push(field_error::forbidden("spec.tolerations", "existing tolerations cannot be changed"));
    }
    if !within(&spec["schedulingGates"], &old["schedulingGates"]) {
        errors.push(field_error::forbidden("spec.schedulingGates", "only deletion is allowed"));
    }
    let deadline = |spec: &Value| spec["activeDeadlineSeconds"].as_i64().unwrap_or(i64::MAX);
    if deadline(spec) > deadline(old) {
        let field = "spec.activeDeadlineSeconds";
        let why = "must not be raised or removed";
        errors.push(field_error::invalid(field, spec["activeDeadlineSeconds"].clone(), why));
    }
    if immutable_part(spec) != immutable_part(old) {
        let why = "pod updates may not change fields other than `spec.containers[*].image`, \
            `spec.initContainers[*].image`, `spec.activeDeadlineSeconds`, \
            `spec.tolerations` (only additions) and `spec.schedulingGates` (only removals)";
        errors.push(field_error::forbidden("spec", why));
    }
}

fn immutable_part(spec: &Value) -> Value {
    let mut spec = spec.clone();
    for field in ["activeDeadlineSeconds", "schedulingGates", "tolerations"] {
        json::set(&mut spec, field, Value::Null);
    }
    for list in CONTAINER_LISTS {
        items_mut(&mut spec, list).for_each(|container| json::set(container, "image", Value::Null));
    }
    without_empties(&spec)
}

/// A Go client writes `resources: {}` where the stored Pod has nothing, and that is no change.
fn without_empties(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_empties).collect(),
        Value::Object(_) => entries(value)
            .map(|(name, value)| (name.clone(), without_empties(value)))
            .filter(|(_, value)| !json::is_empty(value))
            .collect(),
        scalar => scalar.clone(),
    }
}

fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["status"]["containerStatuses"]).iter()
}

fn ready_count(pod: &Value) -> Value {
    let ready = statuses(pod).filter(|status| status["ready"] == true).count();
    format!("{ready}/{}", items(&pod["spec"]["containers"]).len()).into()
}

fn restarts(pod: &Value) -> Value {
    statuses(pod).filter_map(|status| status["restartCount"].as_i64()).sum::<i64>().into()
}

fn summary(pod: &Value) -> Value {
    if !pod["metadata"]["deletionTimestamp"].is_null() && !has_finished(pod) {
        return "Terminating".into();
    }
    let states = statuses(pod).flat_map(|status| entries(&status["state"]));
    let reasons = states.map(|(_, state)| &state["reason"]);
    reasons.chain([&pod["status"]["reason"], &pod["status"]["phase"]]).find_map(Value::as_str).into()
}
