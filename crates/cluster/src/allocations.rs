//! Creates a GameServerAllocation, for the aggregated API.

use std::sync::Arc;

use bytes::Bytes;
use http::{StatusCode, header, request::Parts};
use regatta_http::add_warnings;
use regatta_orchestrator::{AllocationRequest, Parsed};
use serde_json::{Value, json};

use crate::{
    authorize::{Action, Authorizer},
    dispatch::Dispatcher,
    front_proxy::User,
    response::{self, JsonResponse, StatusError, bad_request, status_error},
};

pub(crate) enum Caller {
    User(User),
    /// Another replica, which has checked its own caller.
    Peer,
}

pub(crate) struct Allocations {
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) authorizer: Arc<Authorizer>,
}

impl Allocations {
    pub(crate) async fn create(
        &self,
        caller: Caller,
        namespace: &str,
        head: &Parts,
        body: Bytes,
    ) -> Result<JsonResponse, StatusError> {
        let is_from_peer = matches!(caller, Caller::Peer);
        if let Caller::User(user) = caller {
            self.authorizer.check(user, Action::Allocate, namespace).await?;
        }
        let parsed = AllocationRequest::parse(namespace, decode(head, body).await?);
        let dry_run = is_dry_run(head)?;
        if parsed.is_err() && !dry_run {
            self.dispatcher.clusters.record_invalid();
        }
        let Parsed { mut request, mut warnings } = parsed?;
        request.dry_run = dry_run;
        let request = Arc::new(request);
        let response = if is_from_peer {
            // Never passed on, so two replicas that disagree cannot bounce it.
            self.dispatcher.allocate_here(request.clone()).await?
        } else {
            self.dispatcher.allocate(request.clone()).await?
        };
        warnings.extend(response.warnings);
        let mut created = response::json(StatusCode::CREATED, &json!(request.with_status(response.status)));
        add_warnings(created.headers_mut(), &warnings);
        Ok(created)
    }
}

async fn decode(head: &Parts, body: Bytes) -> Result<Value, StatusError> {
    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let decoded = match content_type.split(';').next().unwrap_or_default().trim() {
        "" | "application/json" => regatta_manifest::unambiguous_json(&body),
        "application/yaml" => regatta_manifest::read_body(body).await,
        other => {
            let message = format!("the body must be application/json or application/yaml, not {other}");
            return Err(status_error(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message));
        }
    };
    decoded.map_err(|cause| bad_request(format!("cannot read the body: {cause}")))
}

fn is_dry_run(head: &Parts) -> Result<bool, StatusError> {
    match form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).find(|(name, _)| name == "dryRun") {
        None => Ok(false),
        Some((_, value)) if value == "All" => Ok(true),
        Some((_, value)) => Err(bad_request(format!("dryRun must be All, not {value:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(target: &str, content_type: &str) -> Parts {
        http::Request::post(target).header(header::CONTENT_TYPE, content_type).body(()).unwrap().into_parts().0
    }

    #[tokio::test]
    async fn a_body_is_json_or_yaml() {
        let read = async |content_type, body: &'static str| {
            decode(&head("/", content_type), body.into()).await.map_err(|refusal| refusal.code)
        };
        assert_eq!(read("application/json; charset=utf-8", r#"{"spec": {}}"#).await, Ok(json!({"spec": {}})));
        assert_eq!(read("application/yaml", "spec: {}").await, Ok(json!({"spec": {}})));
        assert_eq!([read("application/json", "{").await, read("text/plain", "{}").await], [Err(400), Err(415)]);
        for content_type in ["application/json", "application/yaml"] {
            assert_eq!(read(content_type, r#"{"spec": {"selectors": [{}], "selectors": []}}"#).await, Err(400));
        }
    }

    #[test]
    fn a_misspelt_dry_run_is_refused_rather_than_run_for_real() {
        let read = |target| is_dry_run(&head(target, "")).map_err(|refusal| refusal.code);
        assert_eq!([read("/"), read("/?a=b&dryRun=All"), read("/?dryRun=true")], [Ok(false), Ok(true), Err(400)]);
    }
}
