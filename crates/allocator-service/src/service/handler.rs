//! What gRPC and REST share: from a request's message to its answer's.

use std::sync::Arc;

use futures::future::BoxFuture;
use http::{Extensions, HeaderMap, StatusCode};
use regatta_api::allocation::AllocationState;
use regatta_manifest::{Printable, quote};
use regatta_orchestrator::{AllocationRequest, AllocationResult, Parsed};
use tonic::{
    Code, Response, Status,
    metadata::{MetadataMap, MetadataValue},
};

use crate::{proto, wire};

type CallResult = Result<Response<proto::AllocationResponse>, Status>;

#[derive(Clone)]
pub(super) struct Handler {
    pub(super) allocate: Arc<dyn Fn(Arc<AllocationRequest>) -> BoxFuture<'static, AllocationResult> + Send + Sync>,
    pub(super) on_invalid: Arc<dyn Fn() + Send + Sync>,
    pub(super) unallocated: Code,
}

/// The message quotes the request. gRPC sends it in a header, and clients take no more than 8 KiB of those.
pub(super) fn refused(code: Code, message: &str) -> Status {
    Status::new(code, quote::abridge(&Printable(message).to_string(), quote::MAX_LINE_BYTES))
}

fn from_kubernetes(refusal: Box<kube::core::Status>) -> Status {
    let mut status = refused(wire::refusal_code(refusal.code), &refusal.message);
    // The allocator has no other conflict to report: it settles those of its writes itself.
    if refusal.code == StatusCode::CONFLICT {
        status.metadata_mut().insert(wire::PARTY_CONFLICT, MetadataValue::from_static("true"));
    }
    status
}

fn parse(message: proto::AllocationRequest) -> Result<Parsed, Status> {
    let namespace = message.namespace.clone();
    let mut warnings = Vec::new();
    let spec = wire::to_spec(message, &mut warnings)
        .map_err(|error| refused(Code::InvalidArgument, &format!("the request is invalid: {error}")))?;
    let mut parsed = AllocationRequest::from_spec(&namespace, spec).map_err(from_kubernetes)?;
    parsed.warnings.extend(warnings);
    Ok(parsed)
}

impl Handler {
    /// Warnings go in the metadata, of a success or of a failure.
    pub(super) async fn answer(&self, message: proto::AllocationRequest) -> CallResult {
        if message.namespace.is_empty() {
            return self.no_server("no server matches, since the request names no namespace", MetadataMap::new());
        }
        let Parsed { request, mut warnings } = parse(message).inspect_err(|_| (self.on_invalid)())?;
        let response = (self.allocate)(request.into()).await.map_err(from_kubernetes)?;
        // Few clients show the metadata of a failure.
        let unmatched = [&["no server matches the request".into()], &response.warnings[..]].concat().join("; ");
        warnings.extend(response.warnings);
        let mut headers = HeaderMap::new();
        regatta_http::add_warnings(&mut headers, &warnings);
        let metadata = MetadataMap::from_headers(headers);
        let contended = "other writers kept changing the servers; try again";
        match response.status.state {
            AllocationState::Allocated => Ok(Response::from_parts(metadata, response.status.into(), Extensions::new())),
            AllocationState::UnAllocated => self.no_server(&unmatched, metadata),
            AllocationState::Contention => Err(Status::with_metadata(Code::Aborted, contended, metadata)),
        }
    }

    fn no_server(&self, message: &str, mut metadata: MetadataMap) -> CallResult {
        metadata.insert(wire::UNALLOCATED, MetadataValue::from_static("true"));
        match self.unallocated {
            Code::Ok => Ok(Response::from_parts(metadata, Default::default(), Extensions::new())),
            code => Err(Status::with_metadata(code, refused(code, message).message(), metadata)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_invalid_request_is_counted_and_goes_no_further() {
        let (count, counted) = std::sync::mpsc::channel();
        let handler = Handler {
            allocate: Arc::new(|request| panic!("{request:?}")),
            on_invalid: Arc::new(move || count.send(()).unwrap()),
            unallocated: Code::ResourceExhausted,
        };
        let message = proto::AllocationRequest { namespace: "default".into(), scheduling: 9, ..Default::default() };

        assert_eq!(handler.answer(message).await.unwrap_err().code(), Code::InvalidArgument);
        assert_eq!(counted.try_iter().count(), 1);
    }

    #[test]
    fn only_a_conflict_is_marked_as_a_partys() {
        let is_marked = |code| {
            let refusal = kube::core::Status::failure("the party", "").with_code(code).boxed();
            from_kubernetes(refusal).metadata().contains_key(wire::PARTY_CONFLICT)
        };
        assert_eq!([409, 422, 503].map(is_marked), [true, false, false]);
    }

    #[test]
    fn a_refusal_fits_in_a_header_and_keeps_its_cause() {
        let status = refused(Code::InvalidArgument, &format!("{} is too long", "é \x1b".repeat(1 << 18)));
        assert!(status.message().ends_with(r"\u{1b} is too long"));
        assert!(status.into_http::<()>().headers()["grpc-message"].len() < 7 << 10);
    }
}
