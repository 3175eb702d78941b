//! The paths that describe the server: health, version, storage, groups and resources.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Api, ApiResponse, openapi, pod_metrics,
    response::{self, TEXT},
};
use crate::{
    Storage,
    catalog::{Catalog, Resource},
    data_dir::is_disk_full,
    resource_ids::{NAMESPACES, PODS},
    status_error::{self, ApiResult},
};

/// The Kubernetes release whose behaviour the conformance tests were checked against.
const MINOR_VERSION: &str = "34";

pub(super) fn serve(path: &str, api: &Api) -> ApiResult<ApiResponse> {
    let (catalog, has_metrics) = (&api.registry.catalog(), api.pod_metrics.is_some());
    let path = path.trim_matches('/');
    let under = |root: &str| catalog.resources().filter(|r| r.root() == root).collect::<Vec<_>>();
    let document = match *path.split('/').collect::<Vec<_>>() {
        ["healthz" | "livez" | "readyz"] => return Ok(response::whole(TEXT, "ok")),
        ["openapi", "v2"] => return Ok(openapi::empty_v2()),
        ["openapi", "v3"] => Some(openapi::index(catalog)),
        ["openapi", "v3", ref root @ ..] => openapi::document(&under(&root.join("/"))),
        ["version"] => Some(version()),
        ["storage"] => api.registry.store.storage.as_deref().map(storage),
        ["api"] => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        ["apis"] => {
            let groups: Value = groups(catalog, has_metrics).into_values().collect();
            Some(json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": groups}))
        }
        ["apis", group] => groups(catalog, has_metrics).remove(group),
        ["apis", pod_metrics::GROUP, pod_metrics::VERSION] if has_metrics => Some(pod_metrics::resource_list()),
        _ => resource_list(&under(path)),
    };
    document.as_ref().map(response::ok).ok_or_else(status_error::no_such_path)
}

fn version() -> Value {
    json!({
        "major": "1",
        "minor": MINOR_VERSION,
        "gitVersion": format!("v1.{MINOR_VERSION}.0+regatta.{}", env!("CARGO_PKG_VERSION")),
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}

/// Kubernetes has no such path. It is for Regatta's own commands.
fn storage(storage: &Storage) -> Value {
    let failure = storage.probe().err().map(|error| match is_disk_full(&error) {
        true => format!("the disk is full: {error}"),
        false => format!("its folder cannot be written to: {error}"),
    });
    json!({"database": storage.database().to_string_lossy(), "bytes": storage.bytes(), "failure": failure})
}

fn groups(catalog: &Catalog, has_metrics: bool) -> BTreeMap<&str, Value> {
    let mut versions = BTreeMap::<&str, BTreeSet<&str>>::new();
    for resource in catalog.resources().filter(|resource| !resource.group.is_empty()) {
        versions.entry(&resource.group).or_default().insert(&resource.version);
    }
    versions.extend(has_metrics.then(|| (pod_metrics::GROUP, [pod_metrics::VERSION].into())));
    let describe = |name: &str, versions: BTreeSet<&str>| {
        let mut versions = Vec::from_iter(versions);
        versions.sort_by_key(|version| std::cmp::Reverse(kube::core::Version::parse(version).priority()));
        let entry = |version| json!({"groupVersion": format!("{name}/{version}"), "version": version});
        let versions: Value = versions.into_iter().map(entry).collect();
        json!({
            "apiVersion": "v1", "kind": "APIGroup", "name": name,
            "preferredVersion": versions[0], "versions": versions,
        })
    };
    versions.into_iter().map(|(name, versions)| (name, describe(name, versions))).collect()
}

fn resource_list(resources: &[&Resource]) -> Option<Value> {
    Some(json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": resources.first()?.api_version(),
        "resources": resources.iter().flat_map(|resource| entries(resource)).collect::<Value>(),
    }))
}

/// The resource and its subresources.
fn entries(resource: &Resource) -> Vec<Value> {
    let Resource { plural, kind, namespaced, .. } = resource;
    let mut verbs = vec!["create"];
    if !resource.is_action() {
        verbs.extend(["delete", "get", "list", "patch", "update", "watch"]);
        verbs.extend((!resource.is(NAMESPACES)).then_some("deletecollection"));
    }
    let mut entries = vec![json!({
        "name": plural, "singularName": resource.singular, "namespaced": namespaced, "kind": kind,
        "verbs": verbs, "shortNames": resource.short_names, "categories": resource.categories,
    })];
    let subresource = |name: &str, kind: &str, verbs: &[&str]| {
        let name = format!("{plural}/{name}");
        json!({"name": name, "singularName": "", "namespaced": namespaced, "kind": kind, "verbs": verbs})
    };
    if resource.has_status {
        entries.push(subresource("status", kind, &["get", "patch", "update"]));
    }
    if resource.scale.is_some() {
        let mut scale = subresource("scale", "Scale", &["get", "patch", "update"]);
        json_patch::merge(&mut scale, &json!({"group": "autoscaling", "version": "v1"}));
        entries.push(scale);
    }
    if resource.is(PODS) {
        entries.push(subresource("binding", "Binding", &["create"]));
        entries.push(subresource("log", kind, &["get"]));
    }
    entries
}
