//! The service over REST.

use bytes::Bytes;
use http::{Method, Response, request::Parts};
use http_body_util::Full;
use serde_json::json;
use tonic::{Code, Status, body::Body};

use super::handler::{Handler, refused};
use crate::{proto::AllocationRequest, wire};

const PATH: &str = "/gameserverallocation";

pub(super) async fn answer(handler: &Handler, head: &Parts, body: Result<Bytes, Status>) -> Response<Body> {
    let (answer, warnings) = match read(head, body) {
        Ok((request, warnings)) => (handler.answer(request).await, warnings),
        Err(refusal) => (Err(refusal), Vec::new()),
    };
    let (code, metadata, json) = match &answer {
        Ok(answer) => (Code::Ok, answer.metadata(), json!(answer.get_ref())),
        Err(error) => {
            let json = json!({"code": i32::from(error.code()), "message": error.message(), "details": []});
            (error.code(), error.metadata(), json)
        }
    };
    let mut reply = regatta_http::response::<Full<Bytes>>(wire::http_code(code), "application/json", json.to_string());
    reply.headers_mut().extend(metadata.clone().into_headers());
    regatta_http::add_warnings(reply.headers_mut(), &warnings);
    reply.map(Body::new)
}

fn read(head: &Parts, body: Result<Bytes, Status>) -> Result<(AllocationRequest, Vec<String>), Status> {
    match (head.uri.path(), &head.method) {
        (PATH, &Method::POST) => {
            AllocationRequest::from_json(&body?).map_err(|why| refused(Code::InvalidArgument, &why))
        }
        (PATH, _) => Err(Status::unimplemented(format!("{PATH} takes POST"))),
        _ => Err(Status::not_found(format!("the only route is POST {PATH}"))),
    }
}
