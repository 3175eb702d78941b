//! The paths of the HTTPS port, and who may call each.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use hyper::body::Incoming;
use regatta_http::{BodyError, BodyLimiter, ConnectionHandle, Permit};
use regatta_runtime::Webhook;

use crate::{
    allocations::{Allocations, Caller},
    discovery::{self, GROUP, RESOURCE},
    logs::{self, Logs},
    response::{self, JsonResponse, StatusError, bad_request, status_error},
    tls::CurrentCredentials,
    webhooks,
};

/// A review holds the old object and the new, and Kubernetes allows 3 MiB for each.
const MAX_BODY_MIB: usize = 7;

pub(crate) struct Routes {
    allocations: Allocations,
    logs: Logs,
    credentials: CurrentCredentials,
    mutating: Webhook,
    validating: Webhook,
    /// Apart from `requests`, since anyone may send a review.
    reviews: BodyLimiter,
    requests: BodyLimiter,
}

impl Routes {
    pub(crate) fn new(allocations: Allocations, logs: Logs, credentials: CurrentCredentials) -> Self {
        Self {
            allocations,
            logs,
            credentials,
            mutating: webhooks::mutating(),
            validating: webhooks::validating(),
            reviews: BodyLimiter::new(MAX_BODY_MIB),
            requests: BodyLimiter::new(MAX_BODY_MIB),
        }
    }

    pub(crate) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        connection: ConnectionHandle,
    ) -> JsonResponse {
        let answer = match (request.method(), request.uri().path()) {
            // No webhook can tell the API server from another client. They only answer about the object that is sent.
            (&Method::POST, "/mutate") => self.review(&self.mutating, request.into_body()).await,
            (&Method::POST, "/validate") => self.review(&self.validating, request.into_body()).await,
            _ => self.aggregated_api(request, &connection).await,
        };
        answer.unwrap_or_else(|error| response::from_error(&error))
    }

    async fn review(&self, webhook: &Webhook, body: Incoming) -> Result<JsonResponse, StatusError> {
        let (body, _permit) = read(body, &self.reviews).await?;
        let review = regatta_manifest::json(&body).map_err(|error| bad_request(error.to_string()))?;
        let mut response = response::json(StatusCode::OK, &webhook.review(review).await);
        // The API server pools these connections by Service. If this node died, each would hold up a write for 10 s.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        Ok(response)
    }

    fn authenticate(&self, headers: &HeaderMap, connection: &ConnectionHandle) -> Option<Caller> {
        let credentials = self.credentials.borrow().clone()?;
        match credentials.front_proxy.authenticate(connection.common_name(), headers) {
            Some(user) => Some(Caller::User(user)),
            None => credentials.is_from_peer(headers).then_some(Caller::Peer),
        }
    }

    async fn aggregated_api(
        &self,
        request: Request<Incoming>,
        connection: &ConnectionHandle,
    ) -> Result<JsonResponse, StatusError> {
        let (head, body) = request.into_parts();
        let Some(caller) = self.authenticate(&head.headers, connection) else {
            let message = "call this API through the Kubernetes API server";
            return Err(status_error(StatusCode::UNAUTHORIZED, "Unauthorized", message));
        };
        connection.mark_authenticated();

        let not_found = |message: &str| Err(status_error(StatusCode::NOT_FOUND, "NotFound", message));
        let path: Vec<_> = head.uri.path().trim_matches('/').split('/').collect();
        let document = match (&head.method, &path[..]) {
            (&Method::POST, ["apis", GROUP, "v1", "namespaces", namespace, RESOURCE]) => {
                let (body, _permit) = read(body, &self.requests).await?;
                return self.allocations.create(caller, namespace, &head, body).await;
            }
            // It shares the group, since each APIService that is down keeps all namespaces from being deleted.
            (&Method::GET, ["apis", GROUP, "v1", "namespaces", namespace, logs::RESOURCE, name])
                if let Caller::User(user) = &caller =>
            {
                return self.logs.get(user.clone(), namespace, name).await;
            }
            // `kubectl apply` creates only after a 404.
            (&Method::GET | &Method::DELETE, ["apis", GROUP, "v1", "namespaces", _, RESOURCE, name]) => {
                return not_found(&format!("{RESOURCE}.{GROUP} {name:?} not found"));
            }
            (_, ["apis", GROUP, "v1", "namespaces", _, RESOURCE, ..] | ["apis", GROUP, "v1", RESOURCE]) => {
                let message = "a GameServerAllocation can only be created, in a namespace; it is not stored";
                return Err(status_error(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message));
            }
            (&Method::GET, ["apis", GROUP, "v1"]) => discovery::resources(),
            (&Method::GET, ["openapi", "v3"]) => discovery::openapi_index(),
            (&Method::GET, ["openapi", "v3", "apis", GROUP, "v1"]) => discovery::openapi(),
            // That goes for `/apis` too. Any other answer there would keep the API server from falling
            // back to the group's own path, and namespaces from being deleted.
            _ => return not_found("the server could not find the requested resource"),
        };
        Ok(response::json(StatusCode::OK, &document))
    }
}

async fn read(body: Incoming, limiter: &BodyLimiter) -> Result<(Bytes, Permit), StatusError> {
    limiter.read(body).await.map_err(|error| match error {
        BodyError::Busy => status_error(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", error.to_string()),
        BodyError::TooLarge { .. } => {
            status_error(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", error.to_string())
        }
        BodyError::TooSlow => status_error(StatusCode::REQUEST_TIMEOUT, "Timeout", error.to_string()),
        BodyError::Broken(_) => bad_request(error.to_string()),
    })
}

#[cfg(test)]
mod tests;
