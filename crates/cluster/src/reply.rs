//! Replies in Kubernetes' form.

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::Full;
use kube::core::Status;
use serde_json::{Value, json};

pub(crate) type Reply = Response<Full<Bytes>>;
pub(crate) type Refusal = Box<Status>;

pub(crate) fn json(code: StatusCode, body: &Value) -> Reply {
    regatta_http::response(code, "application/json", body.to_string())
}

pub(crate) fn refusal(code: StatusCode, reason: &str, message: impl AsRef<str>) -> Refusal {
    Status::failure(message.as_ref(), reason).with_code(code.as_u16()).boxed()
}

pub(crate) fn bad_request(message: impl AsRef<str>) -> Refusal {
    refusal(StatusCode::BAD_REQUEST, "BadRequest", message)
}

pub(crate) fn refused(refusal: &Status) -> Reply {
    let mut body = json!(refusal);
    body["apiVersion"] = "v1".into();
    body["kind"] = "Status".into();
    regatta_manifest::quote::sanitize_status(&mut body);
    json(StatusCode::from_u16(refusal.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), &body)
}
