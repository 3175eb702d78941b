//! The `/scale` view of a custom resource.

use k8s_openapi::api::autoscaling::v1::Scale;
use serde_json::{Value, json};

use crate::{
    catalog::{Resource, ScalePaths},
    failure::{self, Outcome},
    fault, json,
    kinds::typed,
    metadata,
};

pub(crate) fn of(object: &Value, paths: &ScalePaths) -> Value {
    let replicas = |path| json::at(object, path).as_i64().unwrap_or_default();
    let mut scale = json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "spec": {"replicas": replicas(&paths.spec_replicas)},
        "status": {"replicas": replicas(&paths.status_replicas)},
    });
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        json::copy(object, &format!("metadata.{field}"), &mut scale);
    }
    if let Some(path) = &paths.selector {
        json::set(&mut scale, "status.selector", json::at(object, path).as_str());
    }
    scale
}

/// The object with the replicas, the name and the preconditions of `scale`.
pub(super) fn apply(mut scale: Value, old: &Value, paths: &ScalePaths, resource: &Resource) -> Outcome<Value> {
    typed::decode::<Scale>(&mut scale)
        .map_err(|why| failure::bad_request(format!("the body is not a Scale: {why}")))?;
    let replicas = scale["spec"]["replicas"].as_i64().unwrap_or_default();
    if replicas < 0 {
        let fault = fault::invalid(&paths.spec_replicas, replicas, "should be a non-negative integer");
        return Err(failure::invalid(resource, metadata::name(old), vec![fault]));
    }
    let mut object = old.clone();
    json::set(&mut object, &paths.spec_replicas, replicas);
    for field in ["metadata.name", "metadata.uid", "metadata.resourceVersion"] {
        json::copy(&scale, field, &mut object);
    }
    Ok(object)
}
