//! Reads a request's body, and tells gRPC from REST.

use bytes::Bytes;
use http::{Request, Response, request::Parts};
use hyper::body::Incoming;
use regatta_http::{BodyError, BodyLimiter};
use tonic::{Status, body::Body};
use tonic_health::server::HealthReporter;

use super::{grpc, handler::Handler, rest};

#[derive(Clone)]
pub(super) struct Routes {
    pub(super) handler: Handler,
    pub(super) limiter: BodyLimiter,
    pub(super) health: HealthReporter,
}

impl Routes {
    pub(super) async fn answer(self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        match self.limiter.read(body).await {
            Ok((body, permit)) => permit.until_sent(self.route(head, Ok(body)).await).map(Body::new),
            Err(error @ BodyError::Busy) => self.route(head, Err(Status::resource_exhausted(error.to_string()))).await,
            Err(error) => self.route(head, Err(Status::invalid_argument(error.to_string()))).await,
        }
    }

    async fn route(self, head: Parts, body: Result<Bytes, Status>) -> Response<Body> {
        if grpc::is_call(&head) {
            grpc::answer(self.handler, self.health, head, body).await.unwrap_or_else(Status::into_http)
        } else {
            rest::answer(&self.handler, &head, body).await
        }
    }
}
