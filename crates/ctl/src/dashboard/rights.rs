//! Which of the page's buttons the user may use.

use serde_json::json;

use crate::{
    kinds::{ALLOCATION, FLEET, Kind},
    session::{ApiError, Session},
};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

pub(super) async fn forbidden_buttons(session: &Session, fleet: &str) -> anyhow::Result<Vec<&'static str>> {
    let may_scale = is_allowed(session, "patch", &FLEET, "scale", fleet).await?;
    let may_allocate = is_allowed(session, "create", &ALLOCATION, "", "").await?;
    let may_edit = is_allowed(session, "patch", &FLEET, "", fleet).await?;
    let buttons = [("scale", may_scale), ("allocate", may_allocate), ("pause", may_edit), ("undo", may_edit)];
    Ok(buttons.into_iter().filter_map(|(button, is_allowed)| (!is_allowed).then_some(button)).collect())
}

async fn is_allowed(session: &Session, verb: &str, kind: &Kind, subresource: &str, name: &str) -> anyhow::Result<bool> {
    let group = kind.api_version.split_once('/').map_or("", |(group, _)| group);
    let access = json!({
        "verb": verb, "group": group, "resource": kind.plural, "subresource": subresource,
        "namespace": session.namespace, "name": name,
    });
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": access},
    });
    match session.post(REVIEWS, &review).await {
        Ok(reply) => Ok(reply.body["status"]["allowed"] == true),
        // This API does not tell, so the button stays, and a click finds out.
        Err(error) if matches!(ApiError::code(&error), Some(403 | 404)) => Ok(true),
        Err(error) => Err(error),
    }
}
