//! Sends a request about a resource to the code for its verb.

use std::sync::Arc;

use kube::core::Status;

use super::{Api, ApiResponse, Call, Route, delete, list, logs, pod_metrics, response, route::Verb, view::View, watch};
use crate::{
    auth::Caller,
    catalog::{Resource, ResourceType},
    registry::{Applied, Apply, Edit, Target, WriteRequest, scale},
    resource_ids::{NAMESPACES, PODS, resource_id},
    status_error::{self, ApiResult, StatusError},
};

pub(super) async fn serve(call: Call<'_>, caller: &Caller, warnings: &mut Vec<String>) -> ApiResult<ApiResponse> {
    let Call { api, headers, route, query, body } = call;
    if let Some(source) = api.pod_metrics.as_ref().filter(|_| route.group == pod_metrics::GROUP) {
        return pod_metrics::serve(api, source, route, query).await;
    }
    let resource = find_resource(api, route)?;
    route.selector.check_fields(&resource.selectable)?;
    let plain = WriteRequest::new(&resource, route.namespace.as_deref().unwrap_or_default());
    let mut request = WriteRequest {
        caller,
        manager: query.manager(headers)?.unwrap_or(plain.manager),
        dry_run: query.dry_run()?,
        field_validation: query.field_validation()?,
        ..plain
    };
    let view = View::negotiate(call, &resource);
    let outcome = match (&resource.resource_type, &route.name) {
        (ResourceType::Action { handler, .. }, None) if route.verb == Verb::Create => {
            let review = request.review(body.unambiguous_object().await?.into(), None);
            api.unless_stopped(handler(review)).await.map(|reply| {
                request.warnings = reply.warnings;
                response::created(reply.json)
            })
        }
        // Nothing is stored. `kubectl apply` creates only after a 404.
        (ResourceType::Action { .. }, Some(name)) if matches!(route.verb, Verb::Get | Verb::Delete) => {
            Err(resource.not_found(name))
        }
        (ResourceType::Action { .. }, _) => Err(unsupported(route)),
        (_, Some(name)) if route.verb != Verb::Watch => on_object(call, &mut request, name, view).await,
        _ => on_collection(call, &mut request, view?).await,
    };
    *warnings = resource.deprecation.iter().cloned().chain(request.warnings).collect();
    outcome
}

fn find_resource(api: &Api, route: &Route) -> ApiResult<Arc<Resource>> {
    let is_addressed = |resource: &&Arc<Resource>| {
        let scope_fits = match route.namespace {
            Some(_) => resource.namespaced,
            None => !resource.namespaced || route.name.is_none(),
        };
        // An id alone is ambiguous: `a.b` in the group `c` is `a` in the group `b.c`.
        scope_fits && resource.group == route.group
    };
    let catalog = api.registry.catalog();
    let found = catalog.served(&resource_id(&route.group, &route.plural), &route.version).filter(is_addressed);
    let resource = found.ok_or_else(status_error::no_such_path)?;
    if resource.namespaced && route.namespace.is_none() && !matches!(route.verb, Verb::List | Verb::Watch) {
        return Err(status_error::not_allowed(format!("{} needs a namespace", route.verb.as_str())));
    }
    Ok(resource.clone())
}

async fn on_collection(call: Call<'_>, request: &mut WriteRequest<'_>, view: View) -> ApiResult<ApiResponse> {
    let Call { api, route, query, body, .. } = call;
    match route.verb {
        Verb::List => {
            let page = list::select(&api.registry, request.resource, route, query).await?;
            Ok(view.many(page.objects, &page.metadata))
        }
        Verb::Watch => watch::serve(api, route, query, view),
        Verb::Create => {
            api.registry.create(request, body.object().await?).await.map(|new| response::created(view.item(&new)))
        }
        Verb::DeleteCollection if !request.resource.is(NAMESPACES) => delete::collection(call, request, view).await,
        _ => Err(unsupported(route)),
    }
}

/// `view` may be a refusal, which matters only if the reply is a stored object.
async fn on_object(
    call: Call<'_>,
    request: &mut WriteRequest<'_>,
    name: &str,
    view: ApiResult<View>,
) -> ApiResult<ApiResponse> {
    let Call { api, route, query, body, .. } = call;
    let WriteRequest { resource, namespace, .. } = *request;
    request.target = match (route.subresource.as_deref(), &resource.scale) {
        (None, _) => Target::Whole,
        (Some("status"), _) if resource.has_status => Target::Status,
        (Some("scale"), Some(paths)) => Target::Scale(paths),
        (Some("log"), _) if resource.is(PODS) && route.verb == Verb::Get => {
            return logs::serve(api, resource, namespace, name, query).await;
        }
        (Some("binding"), _) if resource.is(PODS) && route.verb == Verb::Create => {
            api.registry.bind(request, name, body.object().await?).await?;
            let success = response::status_object(&Status::success().with_code(201));
            return Ok(response::created(success.to_string()));
        }
        _ => {
            let message =
                format!("the embedded API server does not serve {} on {}", route.verb.as_str(), route.target());
            return Err(status_error::new(404, "NotFound", message));
        }
    };
    let view = view?;
    let object = match (route.verb, request.target) {
        (Verb::Get, _) => api.registry.present(resource, api.registry.get(resource, namespace, name)?).await?,
        (Verb::Update, _) => api.registry.update(request, name, &Edit::Put(body.object().await?)).await?,
        (Verb::Patch, _) if body.is_apply() => {
            let apply = Apply { force: query.force(true)?, configuration: body.yaml().await? };
            match api.registry.apply(request, name, apply).await? {
                Applied::Created(object) => return Ok(response::created(view.item(&object))),
                Applied::Updated(object) => object,
            }
        }
        (Verb::Patch, _) => {
            query.force(false)?;
            api.registry.update(request, name, &Edit::Patch(body.patch(resource)?)).await?
        }
        (Verb::Delete, Target::Whole) => return delete::one(call, request, name, &view).await,
        _ => return Err(unsupported(route)),
    };
    Ok(match request.target {
        Target::Scale(paths) => response::ok(&scale::of(&object.value(), paths)),
        Target::Whole | Target::Status => response::whole(response::JSON, view.one(&object)),
    })
}

fn unsupported(route: &Route) -> StatusError {
    status_error::not_allowed(format!("{} is not supported on {}", route.verb.as_str(), route.target()))
}
