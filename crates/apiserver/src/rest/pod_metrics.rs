//! `PodMetrics`, which metrics-server adds to a cluster. They are not stored: the embedding program measures them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Api, ApiResponse, Query, Route, Verb, list, response};
use crate::{
    hooks::Hook,
    resource_ids::PODS,
    status_error::{self, ApiResult},
    store::Object,
};

pub(super) const GROUP: &str = "metrics.k8s.io";
pub(super) const VERSION: &str = "v1beta1";
const API_VERSION: &str = "metrics.k8s.io/v1beta1";
const KIND: &str = "PodMetrics";

/// Gives the `timestamp`, `window` and `containers` of each running Pod, by its UID.
pub(crate) type Source = Hook<(), BTreeMap<String, Value>>;

pub(super) fn resource_list() -> Value {
    let pods = json!({"name": "pods", "singularName": "", "namespaced": true, "kind": KIND, "verbs": ["get", "list"]});
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": [pods]})
}

pub(super) async fn serve(api: &Api, source: &Source, route: &Route, query: &Query) -> ApiResult<ApiResponse> {
    let is_served = route.version == VERSION && route.target() == "pods";
    let pods = api.registry.catalog().get(PODS).filter(|_| is_served).cloned();
    let pods = pods.ok_or_else(status_error::no_such_path)?;
    let measure = || api.unless_stopped(source(()));
    match (route.verb, &route.namespace, &route.name) {
        (Verb::Get, Some(namespace), Some(name)) => {
            let pod = api.registry.get(&pods, namespace, name)?;
            let not_running = || status_error::new(404, "NotFound", format!("no container of Pod {name:?} is running"));
            Ok(response::ok(&item(&pod, &measure().await?).ok_or_else(not_running)?))
        }
        (Verb::List, ..) => {
            route.selector.check_fields(&pods.selectable)?;
            let page = list::select(&api.registry, &pods, route, query).await?;
            let measured = if page.objects.is_empty() { BTreeMap::new() } else { measure().await? };
            let items: Value = page.objects.iter().filter_map(|pod| item(pod, &measured)).collect();
            let list =
                json!({"apiVersion": API_VERSION, "kind": "PodMetricsList", "metadata": page.metadata, "items": items});
            Ok(response::ok(&list))
        }
        (verb, ..) => Err(status_error::not_allowed(format!("{} is not supported on {KIND}", verb.as_str()))),
    }
}

fn item(pod: &Object, measured: &BTreeMap<String, Value>) -> Option<Value> {
    let metadata = pod.value()["metadata"].take();
    let mut item = measured.get(metadata["uid"].as_str()?)?.clone();
    let metadata = json!({"name": metadata["name"], "namespace": metadata["namespace"], "labels": metadata["labels"]});
    json_patch::merge(&mut item, &json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata}));
    Some(item)
}
