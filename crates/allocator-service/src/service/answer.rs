//! What gRPC and REST share: from a request's message to its answer's.

use std::sync::Arc;

use futures::future::BoxFuture;
use http::HeaderMap;
use regatta_api::allocation::AllocationState;
use regatta_manifest::{Printable, quote};
use regatta_model::MAX_CONDITIONS;
use tonic::{
    Code, Response, Status,
    metadata::{MetadataMap, MetadataValue},
};

use crate::{
    Outcome, Request,
    proto::{AllocationRequest, AllocationResponse},
    wire,
};

#[derive(Clone)]
pub(super) struct Answerer {
    pub(super) allocate: Arc<dyn Fn(Request) -> BoxFuture<'static, Outcome> + Send + Sync>,
    pub(super) unallocated: Code,
}

/// The message quotes the request. gRPC sends it in a header, and clients take no more than 8 KiB of those.
pub(super) fn refused(code: Code, message: &str) -> Status {
    Status::new(code, quote::abridge(&Printable(message).to_string(), quote::MAX_LINE_BYTES))
}

impl Answerer {
    /// Warnings go in the metadata, of a success or of a failure.
    pub(super) async fn answer(&self, request: AllocationRequest) -> Result<Response<AllocationResponse>, Status> {
        if request.namespace.is_empty() {
            return self.no_server("no server matches, since the request names no namespace", MetadataMap::new());
        }
        // The allocator would refuse it too, but only after each empty entry had become kilobytes of JSON.
        let selectors = request.game_server_selectors.iter().chain(&request.preferred_game_server_selectors);
        let selectors = selectors.chain(&request.required_game_server_selector);
        let entries: usize = selectors.map(|selector| 1 + selector.match_expressions.len()).sum();
        if entries + request.priorities.len() > MAX_CONDITIONS {
            return Err(Status::invalid_argument(format!("a request may have at most {MAX_CONDITIONS} conditions")));
        }
        if request.loses_its_id() {
            let cause = "metadata replaces metaPatch, whose request id would be lost; move it to metadata.annotations";
            return Err(Status::invalid_argument(cause));
        }
        let outcome = (self.allocate)(request.into()).await;
        let (answer, warnings) =
            outcome.map_err(|refusal| refused(wire::refusal_code(refusal.code), &refusal.message))?;
        let mut headers = HeaderMap::new();
        regatta_http::add_warnings(&mut headers, &warnings);
        let (status, metadata) = (answer.status.unwrap_or_default(), MetadataMap::from_headers(headers));
        match status.state {
            AllocationState::Allocated => Ok(Response::from_parts(metadata, status.into(), Default::default())),
            AllocationState::UnAllocated => self.no_server("no server matches the request", metadata),
            AllocationState::Contention => Err(Status::with_metadata(
                Code::Aborted,
                "other writers kept changing the servers; try again",
                metadata,
            )),
        }
    }

    fn no_server(&self, message: &str, mut metadata: MetadataMap) -> Result<Response<AllocationResponse>, Status> {
        metadata.insert(wire::UNALLOCATED, MetadataValue::from_static("true"));
        match self.unallocated {
            Code::Ok => Ok(Response::from_parts(metadata, AllocationResponse::default(), Default::default())),
            code => Err(Status::with_metadata(code, message, metadata)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_fits_in_a_header_and_keeps_its_cause() {
        let status = refused(Code::InvalidArgument, &format!("{} is too long", "é \x1b".repeat(1 << 18)));
        assert!(status.message().ends_with(r"\u{1b} is too long"));
        assert!(status.into_http::<()>().headers()["grpc-message"].len() < 7 << 10);
    }
}
