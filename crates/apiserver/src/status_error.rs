//! The `Status` replies of refused requests, in the words that clients compare.

use std::fmt::Display;

use kube::core::{
    Status,
    response::{StatusDetails, reason},
};

use crate::field_error::FieldError;

pub(crate) type StatusError = Box<Status>;
pub(crate) type ApiResult<T> = Result<T, StatusError>;

pub(crate) fn new(code: u16, reason: &str, message: impl Display) -> StatusError {
    Status::failure(&message.to_string(), reason).with_code(code).boxed()
}

pub(crate) fn bad_request(message: impl Display) -> StatusError {
    new(400, reason::BAD_REQUEST, message)
}

pub(crate) fn unauthorized(message: impl Display) -> StatusError {
    new(401, reason::UNAUTHORIZED, message)
}

pub(crate) fn forbidden(message: impl Display) -> StatusError {
    new(403, reason::FORBIDDEN, message)
}

pub(crate) fn no_such_path() -> StatusError {
    new(404, reason::NOT_FOUND, "the server could not find the requested resource")
}

pub(crate) fn not_allowed(message: impl Display) -> StatusError {
    new(405, reason::METHOD_NOT_ALLOWED, message)
}

pub(crate) fn expired(message: impl Display) -> StatusError {
    new(410, reason::EXPIRED, message)
}

pub(crate) fn too_large(message: impl Display) -> StatusError {
    new(413, reason::REQUEST_ENTITY_TOO_LARGE, format!("Request entity too large: {message}"))
}

pub(crate) fn unsupported_media(message: impl Display) -> StatusError {
    new(415, reason::UNSUPPORTED_MEDIA_TYPE, message)
}

pub(crate) fn unprocessable(message: impl Display) -> StatusError {
    new(422, reason::INVALID, message)
}

pub(crate) fn too_many_requests(message: impl Display) -> StatusError {
    let mut error = new(429, "TooManyRequests", message);
    error.details = Some(StatusDetails { retry_after_seconds: 1, ..details("", "", "") });
    error
}

pub(crate) fn internal(message: impl Display) -> StatusError {
    new(500, reason::INTERNAL_ERROR, format!("Internal error occurred: {message}"))
}

pub(crate) fn stopping() -> StatusError {
    new(503, reason::SERVICE_UNAVAILABLE, "the API server is shutting down")
}

pub(crate) const INSUFFICIENT_STORAGE: u16 = 507;

/// Unlike a 500, it is certain: the write has not happened, and never will.
pub(crate) fn insufficient_storage(message: impl Display) -> StatusError {
    new(INSUFFICIENT_STORAGE, "InsufficientStorage", message)
}

/// Adds a cause that clients look for.
pub(crate) fn caused_by(mut error: StatusError, cause: FieldError) -> StatusError {
    error.details.get_or_insert_with(|| details("", "", "")).causes.push(cause);
    error
}

pub(crate) fn details(group: &str, kind: &str, name: &str) -> StatusDetails {
    StatusDetails {
        name: name.into(),
        group: group.into(),
        kind: kind.into(),
        uid: String::new(),
        causes: Vec::new(),
        retry_after_seconds: 0,
    }
}
