//! Responses in Kubernetes' form.

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::Full;
use kube::core::Status;
use serde_json::{Value, json};

pub(crate) type JsonResponse = Response<Full<Bytes>>;
pub(crate) type StatusError = Box<Status>;

pub(crate) fn json(code: StatusCode, body: &Value) -> JsonResponse {
    regatta_http::response(code, "application/json", body.to_string())
}

pub(crate) fn status_error(code: StatusCode, reason: &str, message: impl AsRef<str>) -> StatusError {
    Status::failure(message.as_ref(), reason).with_code(code.as_u16()).boxed()
}

pub(crate) fn bad_request(message: impl AsRef<str>) -> StatusError {
    status_error(StatusCode::BAD_REQUEST, "BadRequest", message)
}

pub(crate) fn from_error(error: &Status) -> JsonResponse {
    let mut body = json!(error);
    body["apiVersion"] = "v1".into();
    body["kind"] = "Status".into();
    regatta_manifest::quote::sanitize_status(&mut body);
    json(StatusCode::from_u16(error.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), &body)
}
