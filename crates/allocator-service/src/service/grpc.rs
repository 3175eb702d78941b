//! The service over gRPC.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Version, header, request::Parts};
use http_body_util::Full;
use tokio::time::timeout;
use tonic::{Status, body::Body};
use tonic_health::{
    pb::health_server::{self, HealthServer},
    server::{HealthReporter, HealthService},
};
use tower::ServiceExt;

use super::handler::Handler;
use crate::proto::{
    AllocationRequest, AllocationResponse,
    allocation_service_server::{AllocationService, AllocationServiceServer},
};

pub(super) fn is_call(head: &Parts) -> bool {
    let content_type = head.headers.get(header::CONTENT_TYPE);
    head.version == Version::HTTP_2 && content_type.is_some_and(|name| name.as_bytes().starts_with(b"application/grpc"))
}

pub(super) async fn answer(handler: Handler, health: HealthReporter, head: Parts, body: Bytes) -> Response<Body> {
    let request = Request::from_parts(head, Full::new(body));
    let Ok(reply) = if request.uri().path().split('/').nth(1) == Some(health_server::SERVICE_NAME) {
        HealthServer::new(HealthService::from_health_reporter(health)).oneshot(request).await
    } else {
        AllocationServiceServer::new(handler).oneshot(request).await
    };
    reply
}

#[tonic::async_trait]
impl AllocationService for Handler {
    async fn allocate(
        &self,
        request: tonic::Request<AllocationRequest>,
    ) -> Result<tonic::Response<AllocationResponse>, Status> {
        // A client cancels the call at its deadline, but that news may be late or lost.
        let limit = request.metadata().get("grpc-timeout").and_then(|value| parse_timeout(value.to_str().ok()?));
        let answer = timeout(limit.unwrap_or(Duration::MAX), self.answer(request.into_inner())).await;
        answer.map_err(|_| Status::deadline_exceeded("the call's deadline has passed"))?
    }
}

fn parse_timeout(text: &str) -> Option<Duration> {
    let (amount, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_hours(1),
        "M" => Duration::from_mins(1),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(amount.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_a_number_and_a_unit() {
        let millis = |text| parse_timeout(text).map(|limit| limit.as_millis());
        assert_eq!(["2M", "3S", "250m", "9999999u"].map(millis), [120_000, 3000, 250, 9999].map(Some));
        assert_eq!(["", "S", "5", "5s", "-1S", "5é"].map(millis), [None; 6]);
    }
}
