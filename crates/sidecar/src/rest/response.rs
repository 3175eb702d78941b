//! Replies, in the forms that Agones' gateway gives them.

use std::convert::Infallible;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::call::truncated;

pub(crate) type HttpResponse = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub(super) fn json(body: &Value) -> HttpResponse {
    typed("application/json", Full::from(body.to_string()).boxed_unsync())
}

pub(super) fn lines(lines: impl Stream<Item = String> + Send + 'static) -> HttpResponse {
    let frames = lines.map(|line| Ok(Frame::data((line + "\n").into())));
    typed("application/json", StreamBody::new(frames).boxed_unsync())
}

pub(super) fn text(code: StatusCode, text: &'static str) -> HttpResponse {
    with_code(code, typed("text/plain", Full::from(text).boxed_unsync()))
}

pub(super) fn error(error: Status) -> HttpResponse {
    let error = truncated(error);
    let code = match error.code() {
        Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    with_code(code, json(&json!({"code": error.code() as i32, "message": error.message(), "details": []})))
}

fn with_code(code: StatusCode, mut response: HttpResponse) -> HttpResponse {
    *response.status_mut() = code;
    response
}

fn typed(content_type: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> HttpResponse {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
