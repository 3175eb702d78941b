//! The fields that a Pod's annotation says to run without.
//!
//! A field is a path with dots. It starts at the Pod's spec, or at a container's name, and names an item of a list by
//! that item's name: `nodeSelector`, `game.securityContext.privileged`, `game.env.CORES`.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use regatta_model::keys;
use serde_json::{Value, json};

use super::probes::allow_for_startup;
use crate::machine::listed;

pub(crate) fn without_ignored(pod: &Pod) -> Cow<'_, Pod> {
    let (spec, removed) = remove_ignored(pod);
    if removed.is_empty() { Cow::Borrowed(pod) } else { Cow::Owned(Pod { spec, ..pod.clone() }) }
}

/// The spec that is left, and the fields that it really had.
pub(super) fn remove_ignored(pod: &Pod) -> (Option<PodSpec>, Vec<String>) {
    let mut fields = listed(pod, keys::IGNORED_FIELDS).peekable();
    let Some(mut spec) = fields.peek().and_then(|_| pod.spec.clone()) else { return (None, Vec::new()) };
    let fields: Vec<_> = fields.collect();
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        if let (Some(liveness), Some(startup)) = (&mut container.liveness_probe, &container.startup_probe)
            && fields.contains(&&*format!("{}.startupProbe", container.name))
        {
            allow_for_startup(liveness, startup);
        }
    }
    let mut spec = json!(spec);
    let removed = fields.into_iter().filter(|field| remove_field(&mut spec, field)).map(str::to_owned).collect();
    // k8s-openapi gives a missing field its default, so what is left is a spec still.
    (serde_json::from_value(spec).ok(), removed)
}

fn remove_field(spec: &mut Value, field: &str) -> bool {
    let in_container = field.contains('.')
        && ["containers", "initContainers"].iter().any(|list| remove(spec, &format!("{list}.{field}")));
    in_container || remove(spec, field)
}

/// A name may have dots itself, so the whole path is tried as one before it is split.
fn remove(value: &mut Value, path: &str) -> bool {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    let child = match value {
        Value::Object(fields) if fields.contains_key(path) => return fields.remove(path).is_some(),
        Value::Object(fields) => fields.get_mut(first),
        Value::Array(items) if items.iter().any(|item| item["name"] == path) => {
            items.retain(|item| item["name"] != path);
            return true;
        }
        Value::Array(items) => items.iter_mut().find(|item| item["name"] == first),
        _ => None,
    };
    child.is_some_and(|child| remove(child, rest))
}
