//! Responses.

use std::io;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WARNING},
};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use kube::core::Status;
use regatta_manifest::{Printable, quote};
use serde_json::{Value, json};

/// Its body may be a stream, as that of a watch is.
pub type ApiResponse = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

pub(crate) const JSON: &str = "application/json";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

/// Clients cap the number and the size of headers.
const MAX_WARNINGS: usize = 32;
const MAX_WARNING_CHARACTERS: usize = 512;

pub(crate) fn whole(content_type: &'static str, body: impl Into<Bytes>) -> ApiResponse {
    new(content_type, Full::new(body.into()).map_err(|never| match never {}).boxed_unsync())
}

pub(crate) fn stream(
    content_type: &'static str,
    chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> ApiResponse {
    new(content_type, StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync())
}

/// Cuts a stream short when `end` comes, which gives the stream's last item.
pub(super) fn until(
    response: ApiResponse,
    end: impl Future<Output = io::Result<Bytes>> + Send + 'static,
) -> ApiResponse {
    response.map(|body| {
        let chunks = futures::stream::unfold(Some((body.into_data_stream(), Box::pin(end))), |open| async {
            let (mut chunks, mut end) = open?;
            tokio::select! {
                biased;
                last = &mut end => Some((last, None)),
                chunk = chunks.next() => Some((chunk?, Some((chunks, end)))),
            }
        });
        StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
    })
}

pub(super) fn ok(body: &Value) -> ApiResponse {
    whole(JSON, body.to_string())
}

pub(super) fn created(body: impl Into<Bytes>) -> ApiResponse {
    let mut response = whole(JSON, body);
    *response.status_mut() = StatusCode::CREATED;
    response
}

pub(crate) fn error(status: &Status) -> ApiResponse {
    let code = StatusCode::from_u16(status.code).ok().filter(|code| code.as_u16() >= 400);
    let code = code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response = ok(&status_object(&status.clone().with_code(code.as_u16())));
    *response.status_mut() = code;
    if let Some(details) = status.details.as_ref().filter(|d| d.retry_after_seconds > 0) {
        response.headers_mut().insert(RETRY_AFTER, details.retry_after_seconds.into());
    }
    response
}

pub(super) fn status_object(status: &Status) -> Value {
    let mut object = json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure"});
    json_patch::merge(&mut object, &json!(status));
    quote::sanitize_status(&mut object);
    object
}

pub(super) fn with_warnings(mut response: ApiResponse, warnings: &[String]) -> ApiResponse {
    let first_mentions = warnings.iter().enumerate().filter(|&(i, w)| !warnings[..i].contains(w));
    for (_, warning) in first_mentions.take(MAX_WARNINGS) {
        let one_line = format!("{warning:.MAX_WARNING_CHARACTERS$}").replace('\n', " ");
        let text = Printable(one_line).to_string();
        let quoted = text.replace('\\', r"\\").replace('"', r#"\""#);
        if let Ok(value) = HeaderValue::from_bytes(format!("299 - \"{quoted}\"").as_bytes()) {
            response.headers_mut().append(WARNING, value);
        }
    }
    response
}

fn new(content_type: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> ApiResponse {
    let mut response = http::Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
