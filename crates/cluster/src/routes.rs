//! The paths of the HTTPS port, and who may call each.

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use regatta_http::{BodyError, BodyLimiter, Permit, Visit};
use regatta_orchestrator::admission::{self, Rules};

use crate::{
    allocations::{Allocations, Caller},
    discovery::{self, GROUP, RESOURCE},
    reply::{self, Refusal, Reply, bad_request, refusal},
    tls::Credentials,
    webhooks::{self, Stage},
};

/// A review holds the old object and the new, and Kubernetes allows 3 MiB for each.
const MAX_BODY_MIB: usize = 7;

pub(crate) struct Routes {
    allocations: Allocations,
    rules: [Rules; 4],
    /// Apart from `requests`, since anyone may send a review.
    reviews: BodyLimiter,
    requests: BodyLimiter,
}

impl Routes {
    pub(crate) fn new(allocations: Allocations) -> Self {
        let [reviews, requests] = [MAX_BODY_MIB; 2].map(BodyLimiter::new);
        Self { allocations, rules: admission::rules(), reviews, requests }
    }

    /// `certificate_name` is the common name of the client's verified certificate, if it showed one.
    pub(crate) async fn answer(
        &self,
        request: Request<Incoming>,
        credentials: &Credentials,
        certificate_name: Option<&str>,
        visit: &Visit,
    ) -> Result<Reply, Refusal> {
        let (head, body) = request.into_parts();
        let path: Vec<_> = head.uri.path().trim_matches('/').split('/').collect();

        // The API server does not identify itself to webhooks. They only answer about the object that is sent.
        if let (&Method::POST, [name @ ("mutate" | "validate")]) = (&head.method, &path[..]) {
            let stage = if *name == "mutate" { Stage::Mutate } else { Stage::Validate };
            let (body, _permit) = read(body, &self.reviews).await?;
            let review = regatta_manifest::json(&body).map_err(|error| bad_request(error.to_string()))?;
            return Ok(reply::json(StatusCode::OK, &webhooks::review(stage, &self.rules, &review)?));
        }

        let caller = match credentials.front_proxy.authenticate(certificate_name, &head.headers) {
            Some(user) => Caller::User(user),
            None if credentials.is_from_peer(&head.headers) => Caller::Peer,
            None => {
                return Err(refusal(
                    StatusCode::UNAUTHORIZED,
                    "Unauthorized",
                    "call this API through the Kubernetes API server",
                ));
            }
        };
        visit.trust();
        let document = match (&head.method, &path[..]) {
            (&Method::POST, ["apis", GROUP, "v1", "namespaces", namespace, RESOURCE]) => {
                let (body, _permit) = read(body, &self.requests).await?;
                return self.allocations.create(caller, namespace, &head, body).await;
            }
            // `kubectl apply` creates only after a 404.
            (&Method::GET | &Method::DELETE, ["apis", GROUP, "v1", "namespaces", _, RESOURCE, name]) => {
                return Err(refusal(
                    StatusCode::NOT_FOUND,
                    "NotFound",
                    format!("{RESOURCE}.{GROUP} {name:?} not found"),
                ));
            }
            (_, ["apis", GROUP, "v1", "namespaces", _, RESOURCE, ..] | ["apis", GROUP, "v1", RESOURCE]) => {
                let message = "a GameServerAllocation can only be created, in a namespace; it is not stored";
                return Err(refusal(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message));
            }
            (&Method::GET, ["apis", GROUP, "v1"]) => discovery::resources(),
            (&Method::GET, ["openapi", "v3"]) => discovery::openapi_index(),
            (&Method::GET, ["openapi", "v3", "apis", GROUP, "v1"]) => discovery::openapi(),
            // That goes for `/apis` too. Any other answer there would keep the API server from falling
            // back to the group's own path, and namespaces from being deleted.
            _ => {
                return Err(refusal(
                    StatusCode::NOT_FOUND,
                    "NotFound",
                    "the server could not find the requested resource",
                ));
            }
        };
        Ok(reply::json(StatusCode::OK, &document))
    }
}

async fn read(body: Incoming, limiter: &BodyLimiter) -> Result<(Bytes, Permit), Refusal> {
    limiter.read(body).await.map_err(|error| match error {
        BodyError::Busy => refusal(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", error.to_string()),
        BodyError::TooLarge { .. } => {
            refusal(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", error.to_string())
        }
        BodyError::TooSlow => refusal(StatusCode::REQUEST_TIMEOUT, "Timeout", error.to_string()),
        BodyError::Broken(_) => bad_request(error.to_string()),
    })
}
