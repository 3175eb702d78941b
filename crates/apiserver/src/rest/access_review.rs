//! SelfSubjectAccessReview, by which a client asks what it may do.

use k8s_openapi::api::authorization::v1::{SelfSubjectAccessReview, SubjectAccessReviewStatus};
use serde_json::json;

use super::{ApiResponse, body::Payload, response};
use crate::{
    auth::{Access, Caller},
    status_error::{self, ApiResult},
};

pub(super) const PATH: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

pub(super) async fn serve(caller: &Caller, body: &Payload) -> ApiResult<ApiResponse> {
    let mut review: SelfSubjectAccessReview =
        serde_json::from_value(body.object().await?).map_err(status_error::bad_request)?;
    let asked = review.spec.resource_attributes.as_ref();
    let asked = asked.ok_or_else(|| status_error::unprocessable("only spec.resourceAttributes can be reviewed"))?;
    let resource = given(&asked.resource).unwrap_or_default();
    let plural = match given(&asked.subresource) {
        Some(subresource) => format!("{resource}/{subresource}"),
        None => resource.into(),
    };
    let refusal = caller.authorise(&Access {
        verb: given(&asked.verb).unwrap_or_default(),
        group: given(&asked.group).unwrap_or_default(),
        plural: &plural,
        namespace: given(&asked.namespace),
        name: given(&asked.name),
    });
    let reason = refusal.err().map(|refusal| refusal.message);
    review.status = Some(SubjectAccessReviewStatus { allowed: reason.is_none(), reason, ..Default::default() });
    Ok(response::created(json!(review).to_string()))
}

fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}
