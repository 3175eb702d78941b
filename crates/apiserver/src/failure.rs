//! The `Status` replies of refused requests, in the words that clients compare.

use std::fmt::Display;

use kube::core::{
    Status,
    response::{StatusDetails, reason},
};

use crate::{
    catalog::Resource,
    fault::{Fault, MAX_FAULTS},
};

pub(crate) type Failure = Box<Status>;
pub(crate) type Outcome<T> = Result<T, Failure>;

pub(crate) fn new(code: u16, reason: &str, message: impl Display) -> Failure {
    Status::failure(&message.to_string(), reason).with_code(code).boxed()
}

pub(crate) fn bad_request(message: impl Display) -> Failure {
    new(400, reason::BAD_REQUEST, message)
}

pub(crate) fn unauthorized() -> Failure {
    new(401, reason::UNAUTHORIZED, "Unauthorized")
}

pub(crate) fn forbidden(message: impl Display) -> Failure {
    new(403, reason::FORBIDDEN, message)
}

pub(crate) fn no_such_path() -> Failure {
    new(404, reason::NOT_FOUND, "the server could not find the requested resource")
}

pub(crate) fn not_allowed(message: impl Display) -> Failure {
    new(405, reason::METHOD_NOT_ALLOWED, message)
}

pub(crate) fn expired(message: impl Display) -> Failure {
    new(410, reason::EXPIRED, message)
}

pub(crate) fn too_large(message: impl Display) -> Failure {
    new(413, reason::REQUEST_ENTITY_TOO_LARGE, format!("Request entity too large: {message}"))
}

pub(crate) fn unsupported_media(message: impl Display) -> Failure {
    new(415, reason::UNSUPPORTED_MEDIA_TYPE, message)
}

pub(crate) fn unprocessable(message: impl Display) -> Failure {
    new(422, reason::INVALID, message)
}

pub(crate) fn too_many_requests(message: impl Display) -> Failure {
    let mut failure = new(429, "TooManyRequests", message);
    failure.details = Some(StatusDetails { retry_after_seconds: 1, ..details("", "", "") });
    failure
}

pub(crate) fn internal(message: impl Display) -> Failure {
    new(500, reason::INTERNAL_ERROR, format!("Internal error occurred: {message}"))
}

pub(crate) fn stopping() -> Failure {
    new(503, reason::SERVICE_UNAVAILABLE, "the API server is shutting down")
}

pub(crate) const NO_ROOM: u16 = 507;

/// Unlike a 500, it is certain: the write has not happened, and never will.
pub(crate) fn no_room(message: impl Display) -> Failure {
    new(NO_ROOM, "InsufficientStorage", message)
}

pub(crate) fn not_found(resource: &Resource, name: &str) -> Failure {
    let message = format!("{} {name:?} not found", resource.id);
    about(resource, name, new(404, reason::NOT_FOUND, message))
}

pub(crate) fn already_exists(resource: &Resource, name: &str, being_deleted: bool) -> Failure {
    let prefix = if being_deleted { "object is being deleted: " } else { "" };
    let message = format!("{prefix}{} {name:?} already exists", resource.id);
    about(resource, name, new(409, reason::ALREADY_EXISTS, message))
}

pub(crate) fn conflict(resource: &Resource, name: &str, why: impl Display) -> Failure {
    let message = format!("Operation cannot be fulfilled on {} {name:?}: {why}", resource.id);
    about(resource, name, new(409, reason::CONFLICT, message))
}

pub(crate) fn invalid(resource: &Resource, name: &str, mut faults: Vec<Fault>) -> Failure {
    faults.truncate(MAX_FAULTS);
    let Resource { group, kind, .. } = resource;
    let lines: Vec<_> = faults.iter().map(|f| format!("{}: {}", f.field, f.message)).collect();
    let summary = match lines.as_slice() {
        [only] => only.clone(),
        all => format!("[{}]", all.join(", ")),
    };
    let dot = if group.is_empty() { "" } else { "." };
    let mut failure = unprocessable(format!("{kind}{dot}{group} {name:?} is invalid: {summary}"));
    failure.details = Some(StatusDetails { causes: faults, ..details(group, kind, name) });
    failure
}

/// Adds a cause that clients look for.
pub(crate) fn caused_by(mut failure: Failure, cause: Fault) -> Failure {
    failure.details.get_or_insert_with(|| details("", "", "")).causes.push(cause);
    failure
}

fn about(resource: &Resource, name: &str, mut failure: Failure) -> Failure {
    failure.details = Some(details(&resource.group, &resource.plural, name));
    failure
}

fn details(group: &str, kind: &str, name: &str) -> StatusDetails {
    StatusDetails {
        name: name.into(),
        group: group.into(),
        kind: kind.into(),
        uid: String::new(),
        causes: Vec::new(),
        retry_after_seconds: 0,
    }
}
