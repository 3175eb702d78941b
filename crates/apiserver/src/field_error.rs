//! Errors in single fields: the causes of a 422.

use std::fmt::{self, Display};

pub(crate) use kube::core::response::StatusCause as FieldError;
use regatta_conventions::names;
use serde_json::Value;

/// The most errors, or unknown fields, that one reply names.
pub(crate) const MAX_FIELD_ERRORS: usize = 100;

/// A key is repeated in the path of every error below it, so a long one is cut.
const MAX_KEY_CHARACTERS: usize = 320;

pub(crate) fn new(reason: &str, field: impl Display, message: impl Display) -> FieldError {
    FieldError { reason: reason.into(), field: field.to_string(), message: message.to_string() }
}

/// The error for a `text` that breaks the `rule`.
pub(crate) fn check(field: impl Display, text: &str, rule: names::Check) -> Option<FieldError> {
    rule(text).err().map(|why| invalid(field, text, why))
}

pub(crate) fn required(field: impl Display) -> FieldError {
    new("FieldValueRequired", field, "Required value")
}

pub(crate) fn invalid(field: impl Display, value: impl Into<Value>, why: impl Display) -> FieldError {
    new("FieldValueInvalid", field, format!("Invalid value: {}: {why}", brief(&value.into())))
}

pub(crate) fn immutable(field: impl Display, value: &Value) -> FieldError {
    invalid(field, value.clone(), "field is immutable")
}

pub(crate) fn wrong_type(field: impl Display, found: &str, wanted: &str) -> FieldError {
    let message = format!("Invalid value: {found:?}: {field} in body must be of type {wanted}: {found:?}");
    new("FieldValueTypeInvalid", field, message)
}

pub(crate) fn unsupported(field: impl Display, value: &Value, supported: &[Value]) -> FieldError {
    let supported: Vec<_> = supported.iter().map(Value::to_string).collect();
    let message = format!("Unsupported value: {}: supported values: {}", brief(value), supported.join(", "));
    new("FieldValueNotSupported", field, message)
}

/// An error if `value` is present and is none of `supported`.
pub(crate) fn unless_among(field: impl Display, value: &Value, supported: &[&str]) -> Option<FieldError> {
    let supported: Vec<_> = supported.iter().copied().map(Value::from).collect();
    (!value.is_null() && !supported.contains(value)).then(|| unsupported(field, value, &supported))
}

pub(crate) fn duplicate(field: impl Display, value: &Value) -> FieldError {
    new("FieldValueDuplicate", field, format!("Duplicate value: {value}"))
}

pub(crate) fn forbidden(field: impl Display, why: impl Display) -> FieldError {
    new("FieldValueForbidden", field, format!("Forbidden: {why}"))
}

pub(crate) fn not_implemented(field: impl Display, what: impl Display) -> FieldError {
    forbidden(field, format!("the embedded API server does not implement {what}"))
}

pub(crate) fn too_long(field: impl Display, limit: usize) -> FieldError {
    new("FieldValueTooLong", field, format!("Too long: may not be more than {limit} bytes"))
}

pub(crate) fn too_many(field: impl Display, found: usize, limit: usize) -> FieldError {
    new("FieldValueTooMany", field, format!("Too many: {found}: must have at most {limit} items"))
}

fn brief(value: &Value) -> String {
    match value {
        Value::Object(_) => r#""object""#.into(),
        Value::Array(_) => r#""array""#.into(),
        scalar => scalar.to_string(),
    }
}

/// A place in an object. It lives on the stack of a walk, and costs nothing until it is printed.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Path::Root => Ok(()),
            Path::Field(Path::Root, name) => write!(f, "{name:.MAX_KEY_CHARACTERS$}"),
            Path::Field(parent, name) => write!(f, "{parent}.{name:.MAX_KEY_CHARACTERS$}"),
            Path::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
