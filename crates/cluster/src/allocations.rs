//! The aggregated API's one verb: create a GameServerAllocation.

use bytes::Bytes;
use http::{Request, StatusCode, header, request::Parts};
use regatta_orchestrator::Allocator;
use regatta_runtime::Leadership;
use serde_json::{Value, json};

use crate::{
    authorize::Authorizer,
    forward::{Forwarded, Forwarder},
    front_proxy::User,
    reply::{self, Refusal, Reply, bad_request, refusal},
    tls::Credentials,
};

pub(crate) enum Caller {
    User(User),
    /// Another replica, which has checked its own caller.
    Peer,
}

pub(crate) struct Allocations {
    allocator: Allocator,
    leadership: Leadership,
    authorizer: Authorizer,
    forwarder: Forwarder,
}

impl Allocations {
    pub(crate) fn new(allocator: Allocator, leadership: Leadership, kube: kube::Client) -> Self {
        Self { allocator, leadership, authorizer: Authorizer::new(kube), forwarder: Forwarder::default() }
    }

    pub(crate) async fn create(
        &self,
        caller: Caller,
        credentials: &Credentials,
        namespace: &str,
        head: &Parts,
        body: Bytes,
    ) -> Result<Reply, Refusal> {
        // A peer's request is never passed on, so two replicas that disagree cannot bounce it.
        if let Caller::User(user) = caller {
            self.authorizer.check(user, namespace).await?;
            if let Some(reply) = self.ask_leader(credentials, head, body.clone()).await? {
                return Ok(reply);
            }
        }
        let (answer, warnings) = self.allocator.allocate(namespace, &decode(head, &body)?, is_dry_run(head)?).await?;
        Ok(reply::with_warnings(reply::json(StatusCode::CREATED, &json!(answer)), &warnings))
    }

    /// `None` if this replica should allocate. That is safe beside a leader, and only costs conflicts.
    async fn ask_leader(&self, credentials: &Credentials, head: &Parts, body: Bytes) -> Result<Option<Reply>, Refusal> {
        let Some(leader) = self.leadership.other_leader().and_then(|contact| contact.parse().ok()) else {
            return Ok(None);
        };
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let mut request = Request::post(format!("https://{leader}{target}"))
            .header(header::AUTHORIZATION, &credentials.peer_authorization);
        if let Some(content_type) = head.headers.get(header::CONTENT_TYPE) {
            request = request.header(header::CONTENT_TYPE, content_type);
        }
        let Ok(request) = request.body(body.into()) else { return Ok(None) };

        match self.forwarder.send(leader, credentials, request).await {
            Forwarded::NotSent => Ok(None),
            // The token was replaced, and one of the two has yet to hear of it.
            Forwarded::Answered(reply) if reply.status() == StatusCode::UNAUTHORIZED => Ok(None),
            Forwarded::Answered(reply) => Ok(Some(reply)),
            // Allocating again here could take a second server without the caller's knowledge.
            Forwarded::Unanswered(error) => Err(refusal(
                StatusCode::INTERNAL_SERVER_ERROR,
                "InternalError",
                format!("the leader went away during this request, and may have allocated a server for it: {error}"),
            )),
        }
    }
}

fn decode(head: &Parts, body: &[u8]) -> Result<Value, Refusal> {
    let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let decoded = match content_type.split(';').next().unwrap_or_default().trim() {
        "" | "application/json" => serde_json::from_slice(body).map_err(|error| error.to_string()),
        "application/yaml" => serde_saphyr::from_slice(body).map_err(|error| error.to_string()),
        other => {
            let message = format!("the body must be application/json or application/yaml, not {other}");
            return Err(refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message));
        }
    };
    decoded.map_err(|cause| bad_request(format!("cannot read the body: {cause}")))
}

fn is_dry_run(head: &Parts) -> Result<bool, Refusal> {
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
        Request::post(target).header(header::CONTENT_TYPE, content_type).body(()).unwrap().into_parts().0
    }

    #[test]
    fn a_body_is_json_or_yaml() {
        let read = |content_type, body: &str| {
            decode(&head("/", content_type), body.as_bytes()).map_err(|refusal| refusal.code)
        };
        assert_eq!(read("application/json; charset=utf-8", r#"{"spec": {}}"#), Ok(json!({"spec": {}})));
        assert_eq!(read("application/yaml", "spec: {}"), Ok(json!({"spec": {}})));
        assert_eq!([read("application/json", "{"), read("text/plain", "{}")], [Err(400), Err(415)]);
    }

    #[test]
    fn a_misspelt_dry_run_is_refused_rather_than_run_for_real() {
        let read = |target| is_dry_run(&head(target, "")).map_err(|refusal| refusal.code);
        assert_eq!([read("/"), read("/?a=b&dryRun=All"), read("/?dryRun=true")], [Ok(false), Ok(true), Err(400)]);
    }
}
