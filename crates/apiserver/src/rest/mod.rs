//! The HTTP face of the server.

mod access_review;
mod body;
mod delete;
mod discovery;
mod limits;
mod list;
pub(crate) mod listener;
mod logs;
mod openapi;
pub(crate) mod pod_metrics;
mod protobuf;
mod query;
pub(crate) mod response;
mod route;
mod tokens;
mod verbs;
mod view;
pub(crate) mod watch;

use std::{fmt::Display, io, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, header::AUTHORIZATION};
use http_body_util::BodyExt;
use tokio_util::sync::CancellationToken;

pub use self::route::Verb;
pub(crate) use self::{limits::RequestLimits, query::Query, response::ApiResponse, route::Route};
use crate::{
    auth::{Caller, Claims, NamedTokens, Tokens},
    hooks::{Hook, LogRequest, LogStream},
    kubeconfig::Cluster,
    registry::Registry,
    status_error::{self, ApiResult},
};

pub(crate) struct Api {
    pub(crate) registry: Arc<Registry>,
    pub(crate) tokens: Tokens,
    pub(crate) named_tokens: Arc<NamedTokens>,
    /// How a client on another machine reaches the server, if one can.
    pub(crate) advertised: Cluster,
    pub(crate) pod_logs: Option<Hook<LogRequest, LogStream>>,
    pub(crate) pod_metrics: Option<pod_metrics::Source>,
    pub(crate) network_limits: RequestLimits,
    pub(crate) in_process_limits: RequestLimits,
    pub(crate) stop: CancellationToken,
}

/// How a request reached the server.
pub(crate) enum Origin {
    /// With the caller, or why its token is not valid.
    Network(ApiResult<Caller>),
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
            Origin::Network(caller) => (caller?, &self.network_limits),
        };
        if self.stop.is_cancelled() {
            return Err(status_error::stopping());
        }
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let read_body = self.unless_stopped(body::Payload::read(&head.headers, body, &limits.limiter));
        if let ["tokens", ref name @ ..] = *Vec::from_iter(path.trim_matches('/').splitn(2, '/')) {
            ensure_admin(&caller)?;
            let (body, _permit) = read_body.await?;
            return tokens::serve(self, &head.method, name.first().copied(), &body).await;
        }
        if path == access_review::PATH && head.method == Method::POST {
            let (body, _permit) = read_body.await?;
            return access_review::serve(&caller, &body).await;
        }
        let query = Query::parse(head.uri.query().unwrap_or_default());
        let Some(route) = Route::parse(&head.method, path, &query)? else {
            return match (&caller, &head.method) {
                (Caller::Pod(_), method) => {
                    Err(status_error::forbidden(format!("forbidden: a Pod cannot {method} {path:?}")))
                }
                (Caller::Admin | Caller::Named(_), &Method::GET) => discovery::serve(path, self),
                (Caller::Admin | Caller::Named(_), method) => {
                    Err(status_error::not_allowed(format!("{method} is not supported on {path:?}")))
                }
            };
        };
        route.authorise(&caller)?;
        let (body, mut permit) = read_body.await?;
        if route.verb == Verb::Watch {
            let too_many = || status_error::too_many_requests("too many watches are open");
            permit = limits.watches.try_acquire().ok_or_else(too_many)?;
        }
        let call = Call { api: self, headers: &head.headers, route: &route, query: &query, body: &body };
        let response = verbs::serve(call, &caller, warnings).await?;
        let response = ending_with_token(response, &route, caller);
        Ok(permit.until_sent(response).map(BodyExt::boxed_unsync))
    }

    pub(super) fn authenticate(&self, headers: &HeaderMap) -> ApiResult<Caller> {
        let unknown = || status_error::unauthorized("Unauthorized");
        let token = bearer_token(headers).ok_or_else(unknown)?;
        match self.tokens.verify(token).ok_or_else(unknown)? {
            Claims::Admin => Ok(Caller::Admin),
            Claims::Pod(grant) if grant.pod_exists(&self.registry.store) => Ok(Caller::Pod(grant)),
            Claims::Pod(_) => Err(unknown()),
            Claims::Named(claims) => {
                self.named_tokens.find(token, &claims, regatta_determinism::now()).map(Caller::Named)
            }
        }
    }

    /// For work that may wait on someone else for as long as they like.
    async fn unless_stopped<T>(&self, work: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
        self.stop.run_until_cancelled(work).await.ok_or_else(status_error::stopping)?
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn ensure_admin(caller: &Caller) -> ApiResult<()> {
    let who = match caller {
        Caller::Admin => return Ok(()),
        Caller::Pod(_) => "a Pod".into(),
        Caller::Named(token) => token.to_string(),
    };
    Err(status_error::forbidden(format!("only the administrator may manage tokens, and this is {who}")))
}

/// A watch or a log ends when its caller's named token expires or is revoked.
fn ending_with_token(response: ApiResponse, route: &Route, caller: Caller) -> ApiResponse {
    let Caller::Named(token) = caller else { return response };
    let invalidated = token.invalidated();
    match (route.verb, route.subresource.as_deref()) {
        (Verb::Watch, _) => response::until(response, async { Ok(watch::error_event(&*invalidated.await)) }),
        // A log has no place for an error, and a clean end would look like the container's.
        (_, Some("log")) => response::until(response, async { Err(io::Error::other(invalidated.await.message)) }),
        _ => response,
    }
}
