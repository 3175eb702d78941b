//! What the two ports share.

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use regatta_http::{BodyError, BodyLimiter, Server, response};

/// A review holds the old object and the new, and Kubernetes allows 3 MiB for each.
const MAX_BODY_MIB: usize = 7;

/// Gives `handler` each request with its whole body. Nobody shows a credential here, so any connection may be evicted.
pub(super) async fn serve<F>(
    server: Server,
    stop: impl Future<Output = ()>,
    handler: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
) where
    F: Future<Output = Response<Bytes>> + Send,
{
    let limiter = BodyLimiter::new(MAX_BODY_MIB);
    let serving = server.serve(stop, move |request, _| {
        let handler = handler.clone();
        let limiter = limiter.clone();
        async move {
            let (head, body) = request.into_parts();
            let response = match limiter.read(body).await {
                Ok((body, _permit)) => handler(Request::from_parts(head, body)).await,
                Err(error @ BodyError::Busy) => text(StatusCode::TOO_MANY_REQUESTS, error.to_string()),
                Err(error) => text(StatusCode::BAD_REQUEST, error.to_string()),
            };
            response.map(Full::new)
        }
    });
    serving.await;
}

pub(super) fn text(status: StatusCode, text: impl Into<String>) -> Response<Bytes> {
    response(status, "text/plain; charset=utf-8", text.into() + "\n")
}
