//! Nodes.

use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use super::describe::{describe, words};
use crate::{
    catalog::{Column, Resource, Strategy},
    json::items,
};

pub(super) fn resource() -> Resource {
    Resource {
        short_names: words("no"),
        namespaced: false,
        has_status: true,
        selectable: words("spec.unschedulable"),
        columns: vec![
            Column::computed("Status", "string", readiness),
            Column::age(),
            Column::text("Version", "status.nodeInfo.kubeletVersion"),
            address("Internal-IP", "InternalIP"),
            address("External-IP", "ExternalIP"),
        ],
        ..describe::<Node>(Strategy { keeps_initial_status: true, ..Strategy::of::<Node>() })
    }
}

fn readiness(node: &Value) -> Value {
    let ready = match of_type(&node["status"]["conditions"], "Ready") {
        Some(condition) if condition["status"] == "True" => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    let cordoned = if node["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" };
    format!("{ready}{cordoned}").into()
}

fn address(heading: &str, wanted: &'static str) -> Column {
    let read = move |node: &Value| {
        let found = of_type(&node["status"]["addresses"], wanted);
        found.map_or("<none>".into(), |entry| entry["address"].clone())
    };
    Column::computed(heading, "string", read).wide()
}

fn of_type<'a>(list: &'a Value, wanted: &str) -> Option<&'a Value> {
    items(list).iter().find(|item| item["type"] == wanted)
}
