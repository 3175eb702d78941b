//! Validation errors in Kubernetes' form.

use std::{collections::BTreeMap, fmt};

use kube::core::response::StatusCause;
use regatta_conventions::names;
use serde::Serialize;

/// One broken rule, and the field that breaks it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct FieldError {
    field: String,
    reason: &'static str,
    message: String,
}

impl FieldError {
    /// The field holds a value that it may not.
    pub fn invalid(field: impl Into<String>, value: impl Serialize, detail: impl fmt::Display) -> Self {
        Self::new(field, "FieldValueInvalid", format!("Invalid value: {}: {detail}", quoted(value)))
    }

    /// The field is needed.
    pub fn required(field: impl Into<String>, detail: impl fmt::Display) -> Self {
        Self::new(field, "FieldValueRequired", format!("Required value: {detail}"))
    }

    /// The field may not be set.
    pub fn forbidden(field: impl Into<String>, detail: impl fmt::Display) -> Self {
        Self::new(field, "FieldValueForbidden", format!("Forbidden: {detail}"))
    }

    /// The field holds none of the values that it can.
    pub fn unsupported(field: impl Into<String>, value: impl Serialize, supported: &[&str]) -> Self {
        let supported = supported.iter().map(quoted).collect::<Vec<_>>().join(", ");
        let message = format!("Unsupported value: {}: supported values: {supported}", quoted(value));
        Self::new(field, "FieldValueNotSupported", message)
    }

    pub(crate) fn too_long(field: impl Into<String>, limit: usize) -> Self {
        Self::new(field, "FieldValueTooLong", format!("Too long: may not be more than {limit} bytes"))
    }

    pub(crate) fn duplicate(field: impl Into<String>, value: impl Serialize) -> Self {
        Self::new(field, "FieldValueDuplicate", format!("Duplicate value: {}", quoted(value)))
    }

    fn new(field: impl Into<String>, reason: &'static str, message: String) -> Self {
        Self { field: field.into(), reason, message }
    }

    /// The field's path, such as `spec.ports[0].hostPort`.
    pub fn field(&self) -> &str {
        &self.field
    }
}

impl From<FieldError> for StatusCause {
    fn from(error: FieldError) -> Self {
        Self { reason: error.reason.into(), message: error.message, field: error.field }
    }
}

fn quoted(value: impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

pub(crate) const NEGATIVE: &str = "must be greater than or equal to 0";

const MAX_ERRORS: usize = 100;

/// Collects the errors of one object, in the order in which its rules are checked.
#[derive(Default)]
pub(crate) struct Errors(Vec<FieldError>);

impl Errors {
    pub(crate) fn collect(check: impl FnOnce(&mut Self)) -> Vec<FieldError> {
        let mut errors = Self::default();
        check(&mut errors);
        errors.0
    }

    /// Fails with the first error, if there is one.
    pub(crate) fn into_result(self) -> Result<(), FieldError> {
        self.0.into_iter().next().map_or(Ok(()), Err)
    }

    pub(crate) fn push(&mut self, error: FieldError) {
        if self.0.len() < MAX_ERRORS {
            self.0.push(error);
        }
    }

    pub(crate) fn invalid(&mut self, field: impl Into<String>, value: impl Serialize, detail: impl fmt::Display) {
        self.push(FieldError::invalid(field, value, detail));
    }

    pub(crate) fn required(&mut self, field: impl Into<String>, detail: impl fmt::Display) {
        self.push(FieldError::required(field, detail));
    }

    pub(crate) fn check(&mut self, field: &str, text: &str, rule: names::Check) {
        if let Err(detail) = rule(text) {
            self.invalid(field, text, detail);
        }
    }

    pub(crate) fn check_not_negative(&mut self, field: impl Into<String>, value: i64) {
        if value < 0 {
            self.invalid(field, value, NEGATIVE);
        }
    }

    /// The names of servers, sets and Fleets become label values.
    pub(crate) fn check_name(&mut self, name: Option<&str>) {
        if name.is_some_and(|name| name.len() > names::MAX_LABEL_LENGTH) {
            self.push(FieldError::too_long("metadata.name", names::MAX_LABEL_LENGTH));
        }
    }

    pub(crate) fn check_labels(&mut self, field: &str, labels: &BTreeMap<String, String>) {
        for (key, value) in labels {
            self.check(field, key, names::check_label_key);
            self.check(field, value, names::check_label_value);
        }
    }

    pub(crate) fn check_metadata(
        &mut self,
        path: &str,
        labels: Option<&BTreeMap<String, String>>,
        annotations: Option<&BTreeMap<String, String>>,
    ) {
        if let Some(labels) = labels {
            self.check_labels(&format!("{path}.labels"), labels);
        }
        let field = format!("{path}.annotations");
        let mut size = 0;
        for (key, value) in annotations.into_iter().flatten() {
            self.check(&field, key, names::check_annotation_key);
            size += key.len() + value.len();
        }
        if size > names::MAX_ANNOTATIONS_SIZE {
            self.push(FieldError::too_long(field, names::MAX_ANNOTATIONS_SIZE));
        }
    }
}
