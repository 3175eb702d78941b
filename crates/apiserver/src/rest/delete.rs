//! Delete and deletecollection.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Preconditions;
use kube::core::Status;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiResponse, Call, list, query::parse_dry_run, response, view::View};
use crate::{
    registry::{DeleteOptions, Propagation, WriteRequest},
    resource_ids::PODS,
    status_error::{self, ApiResult},
};

/// Enough deletes in flight to share commits.
const CONCURRENCY: usize = 128;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeleteOptionsBody {
    dry_run: Option<Vec<String>>,
    grace_period_seconds: Option<i64>,
    orphan_dependents: Option<bool>,
    propagation_policy: Option<Propagation>,
    preconditions: Option<Preconditions>,
}

pub(super) async fn one(
    call: Call<'_>,
    request: &mut WriteRequest<'_>,
    name: &str,
    view: &View,
) -> ApiResult<ApiResponse> {
    let options = read_options(call, request).await?;
    let written = call.api.registry.delete(request, name, &options).await?;
    let resource = request.resource;
    if !written.removed || resource.is(PODS) {
        let object = call.api.registry.present(resource, written.object).await?;
        return Ok(response::whole(response::JSON, view.item(&object.json)));
    }
    let mut status = response::status_object(&Status::success());
    let uid = &written.object.meta.uid;
    status["details"] = json!({"name": name, "group": resource.group, "kind": resource.plural, "uid": uid});
    Ok(response::ok(&status))
}

pub(super) async fn collection(call: Call<'_>, request: &mut WriteRequest<'_>, view: View) -> ApiResult<ApiResponse> {
    let options = read_options(call, request).await?;
    let registry = &call.api.registry;
    let page = list::select(registry, request.resource, call.route, call.query).await?;
    let request = &*request;
    let delete = async |index: usize| match registry.delete(request, &page.objects[index].key.name, &options).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    };
    let deletes = stream::iter(0..page.objects.len()).map(delete);
    deletes.buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
    Ok(view.many(page.objects, &page.metadata))
}

/// The options come in the body, or else in the query.
async fn read_options(call: Call<'_>, request: &mut WriteRequest<'_>) -> ApiResult<DeleteOptions> {
    let Call { query, body, .. } = call;
    let sent: Value = match body.is_empty() {
        false => body.object().await?,
        true => json!({
            "gracePeriodSeconds": query.parsed::<i64>("gracePeriodSeconds")?,
            "orphanDependents": query.parsed::<bool>("orphanDependents")?,
            "propagationPolicy": query.get("propagationPolicy"),
        }),
    };
    let sent: DeleteOptionsBody = serde_path_to_error::deserialize(sent)
        .map_err(|error| status_error::unprocessable(format!("DeleteOptions is invalid: {error}")))?;
    for value in sent.dry_run.iter().flatten() {
        request.dry_run |= parse_dry_run(value)?;
    }
    let propagation = match (sent.propagation_policy, sent.orphan_dependents) {
        (policy, None) => policy,
        (None, Some(true)) => Some(Propagation::Orphan),
        (None, Some(false)) => Some(Propagation::Background),
        (Some(_), Some(_)) => {
            let message = "orphanDependents and propagationPolicy cannot be both set";
            return Err(status_error::unprocessable(message));
        }
    };
    Ok(DeleteOptions { propagation, grace_period: sent.grace_period_seconds, preconditions: json!(sent.preconditions) })
}
