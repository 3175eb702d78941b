//! The errors about one object of a resource, in the words that clients compare.

use std::fmt::Display;

use kube::core::response::{StatusDetails, reason};

use super::Resource;
use crate::{
    field_error::{FieldError, MAX_FIELD_ERRORS},
    status_error::{self, StatusError},
};

impl Resource {
    pub(crate) fn not_found(&self, name: &str) -> StatusError {
        let message = format!("{} {name:?} not found", self.id);
        self.about(name, status_error::new(404, reason::NOT_FOUND, message))
    }

    pub(crate) fn already_exists(&self, name: &str, being_deleted: bool) -> StatusError {
        let prefix = if being_deleted { "object is being deleted: " } else { "" };
        let message = format!("{prefix}{} {name:?} already exists", self.id);
        self.about(name, status_error::new(409, reason::ALREADY_EXISTS, message))
    }

    pub(crate) fn forbidden(&self, name: &str, why: impl Display) -> StatusError {
        status_error::forbidden(format!("{} {name:?} is forbidden: {why}", self.id))
    }

    pub(crate) fn conflict(&self, name: &str, why: impl Display) -> StatusError {
        let message = format!("Operation cannot be fulfilled on {} {name:?}: {why}", self.id);
        self.about(name, status_error::new(409, reason::CONFLICT, message))
    }

    pub(crate) fn invalid(&self, name: &str, mut errors: Vec<FieldError>) -> StatusError {
        errors.truncate(MAX_FIELD_ERRORS);
        let Self { group, kind, .. } = self;
        let lines: Vec<_> = errors.iter().map(|f| format!("{}: {}", f.field, f.message)).collect();
        let summary = match lines.as_slice() {
            [only] => only.clone(),
            all => format!("[{}]", all.join(", ")),
        };
        let dot = if group.is_empty() { "" } else { "." };
        let mut error = status_error::unprocessable(format!("{kind}{dot}{group} {name:?} is invalid: {summary}"));
        error.details = Some(StatusDetails { causes: errors, ..status_error::details(group, kind, name) });
        error
    }

    fn about(&self, name: &str, mut error: StatusError) -> StatusError {
        error.details = Some(status_error::details(&self.group, &self.plural, name));
        error
    }
}
