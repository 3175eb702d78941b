//! Events. The store keeps them off disk, and drops the oldest.

use k8s_openapi::api::core::v1::Event;
use regatta_conventions::names;
use serde_json::Value;

use super::describe::{describe, words};
use crate::{
    catalog::{Column, Resource, Strategy},
    json::{self, text},
};

pub(super) fn resource() -> Resource {
    Resource {
        short_names: words("ev"),
        selectable: words(
            "involvedObject.apiVersion involvedObject.fieldPath involvedObject.kind \
             involvedObject.name involvedObject.namespace involvedObject.resourceVersion \
             involvedObject.uid reason reportingComponent source type",
        ),
        columns: vec![
            Column::computed("Last Seen", "date", last_seen),
            Column::text("Type", "type"),
            Column::text("Reason", "reason"),
            Column::computed("Object", "string", subject),
            Column::text("Source", "source.component").wide(),
            Column::text("Message", "message"),
            Column::text("Count", "count").wide(),
        ],
        ..describe::<Event>(Strategy { check_name: names::check_path_segment, ..Strategy::of::<Event>() })
    }
}

fn last_seen(event: &Value) -> Value {
    ["series.lastObservedTime", "lastTimestamp", "eventTime", "metadata.creationTimestamp"]
        .into_iter()
        .find_map(|path| json::at(event, path).as_str())
        .into()
}

fn subject(event: &Value) -> Value {
    let object = &event["involvedObject"];
    format!("{}/{}", text(&object["kind"]).to_lowercase(), text(&object["name"])).into()
}
