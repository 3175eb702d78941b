//! The `/scale` view of a custom resource.

use k8s_openapi::api::autoscaling::v1::Scale;
use serde_json::{Value, json};

use crate::{
    catalog::ScalePaths,
    field_error::{self, FieldError},
    json,
    status_error::{self, ApiResult},
    typed,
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
pub(super) fn apply(mut scale: Value, old: &Value, paths: &ScalePaths) -> ApiResult<Value> {
    typed::decode::<Scale>(&mut scale)
        .map_err(|why| status_error::bad_request(format!("the body is not a Scale: {why}")))?;
    let replicas = scale["spec"]["replicas"].as_i64().unwrap_or_default();
    let mut object = old.clone();
    json::set(&mut object, &paths.spec_replicas, replicas);
    for field in ["metadata.name", "metadata.uid", "metadata.resourceVersion"] {
        json::copy(&scale, field, &mut object);
    }
    Ok(object)
}

/// Whatever the schema allows, the counts must fit in a `Scale`.
pub(super) fn validate(object: &Value, paths: &ScalePaths, errors: &mut Vec<FieldError>) {
    for path in [&paths.spec_replicas, &paths.status_replicas] {
        let count = json::at(object, path);
        let fits = count.as_u64().is_some_and(|count| i32::try_from(count).is_ok());
        if !fits && !count.is_null() && errors.iter().all(|known| known.field != *path) {
            errors.push(field_error::invalid(path, count.clone(), "should be a non-negative 32-bit integer"));
        }
    }
}
