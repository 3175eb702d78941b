//! The HTTP face of the server.

mod body;
mod delete;
mod discovery;
mod limits;
mod list;
pub(crate) mod listener;
mod logs;
mod openapi;
mod protobuf;
mod query;
pub(crate) mod response;
mod route;
mod verbs;
mod view;
pub(crate) mod watch;

use std::{fmt::Display, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, header::AUTHORIZATION};
use http_body_util::BodyExt;
use tokio_util::sync::CancellationToken;

pub use self::route::Verb;
pub(crate) use self::{limits::RequestLimits, query::Query, response::ApiResponse, route::Route};
use crate::{
    auth::{Caller, Tokens},
    hooks::{Hook, LogRequest, LogStream},
    registry::Registry,
    status_error::{self, ApiResult},
};

pub(crate) struct Api {
    pub(crate) registry: Arc<Registry>,
    pub(crate) tokens: Tokens,
    pub(crate) pod_logs: Option<Hook<LogRequest, LogStream>>,
    pub(crate) network_limits: RequestLimits,
    pub(crate) in_process_limits: RequestLimits,
    pub(crate) stop: CancellationToken,
}

/// How a request reached the server.
pub(crate) enum Origin {
    /// With the caller, if its token is valid.
    Network(Option<Caller>),
    /// From the embedding program, which needs no credential.
    InProcess,
}

/// A request about a resource that has been read and authorised.
#[derive(Clone, Copy)]
struct Call<'a> {
    api: &'a Api,
    headers: &'a HeaderMap,
    route: &'a Route,
    query: &'a Query,
    body: &'a body::Payload,
}

impl Api {
    pub(crate) async fn handle<B>(&self, request: Request<B>, origin: Origin) -> ApiResponse
    where
        B: hyper::body::Body<Data = Bytes, Error: Display>,
    {
        let mut warnings = Vec::new();
        let outcome = self.answer(request, origin, &mut warnings).await;
        let response = outcome.unwrap_or_else(|error| response::error(&error));
        response::with_warnings(response, &warnings)
    }

    async fn answer<B>(&self, request: Request<B>, origin: Origin, warnings: &mut Vec<String>) -> ApiResult<ApiResponse>
    where
        B: hyper::body::Body<Data = Bytes, Error: Display>,
    {
        let (caller, limits) = match origin {
            Origin::InProcess => (Caller::Admin, &self.in_process_limits),
            Origin::Network(caller) => (caller.ok_or_else(status_error::unauthorized)?, &self.network_limits),
        };
        if self.stop.is_cancelled() {
            return Err(status_error::stopping());
        }
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let query = Query::parse(head.uri.query().unwrap_or_default());
        let Some(route) = Route::parse(&head.method, path, &query)? else {
            return match (caller, &head.method) {
                (Caller::Pod(_), method) => {
                    Err(status_error::forbidden(format!("forbidden: a Pod cannot {method} {path:?}")))
                }
                (Caller::Admin, &Method::GET) => discovery::serve(path, &self.registry.catalog()),
                (Caller::Admin, method) => {
                    Err(status_error::not_allowed(format!("{method} is not supported on {path:?}")))
                }
            };
        };
        let grant = if let Caller::Pod(grant) = &caller { Some(grant) } else { None };
        grant.map_or(Ok(()), |grant| route.authorise(grant))?;
        let (body, mut permit) = self.unless_stopped(body::Payload::read(&head.headers, body, &limits.limiter)).await?;
        if route.verb == Verb::Watch {
            let too_many = || status_error::too_many_requests("too many watches are open");
            permit = limits.watches.try_acquire().ok_or_else(too_many)?;
        }
        let call = Call { api: self, headers: &head.headers, route: &route, query: &query, body: &body };
        let response = verbs::serve(call, grant, warnings).await?;
        Ok(permit.until_sent(response).map(BodyExt::boxed_unsync))
    }

    pub(super) fn authenticate(&self, headers: &HeaderMap) -> Option<Caller> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let caller = self.tokens.verify(token.trim()).filter(|_| scheme.eq_ignore_ascii_case("bearer"))?;
        match &caller {
            Caller::Pod(grant) if !grant.pod_exists(&self.registry.store) => None,
            _ => Some(caller),
        }
    }

    /// For work that may wait on someone else for as long as they like.
    async fn unless_stopped<T>(&self, work: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
        self.stop.run_until_cancelled(work).await.ok_or_else(status_error::stopping)?
    }
}
