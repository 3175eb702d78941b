//! Which of the page's buttons the user may use.

use serde_json::json;

use crate::{
    kinds::{ALLOCATION, FLEET, Kind, REVISION},
    session::{ApiError, Session},
};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

pub(super) async fn allowed_actions(session: &Session, fleet: &str) -> anyhow::Result<Vec<&'static str>> {
    let (may_scale, may_allocate, may_edit, may_read_history) = tokio::try_join!(
        is_allowed(session, "patch", FLEET, "scale", fleet),
        is_allowed(session, "create", ALLOCATION, "", ""),
        is_allowed(session, "patch", FLEET, "", fleet),
        is_allowed(session, "list", REVISION, "", ""),
    )?;
    let actions = [
        ("scale", may_scale),
        ("allocate", may_allocate),
        ("pause", may_edit),
        ("resume", may_edit),
        ("promote", may_edit),
        ("undo", may_edit && may_read_history),
    ];
    Ok(actions.into_iter().filter_map(|(action, is_allowed)| is_allowed.then_some(action)).collect())
}

async fn is_allowed(session: &Session, verb: &str, kind: Kind, subresource: &str, name: &str) -> anyhow::Result<bool> {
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
