//! Pruning and defaulting.

use serde_json::{Map, Value};

use super::Schema;
use crate::{
    field_error::{MAX_FIELD_ERRORS, Path},
    json::MAX_BYTES,
    status_error::{self, ApiResult},
};

/// What shaping one object has come to so far.
#[derive(Default)]
pub(super) struct Tally {
    unknown: Vec<String>,
    default_bytes: usize,
}

impl Tally {
    /// A default goes into every item of a list, so a small object can ask for any amount.
    fn afford(&mut self, name: &str, default: &Value) -> bool {
        if self.default_bytes <= MAX_BYTES {
            self.default_bytes += name.len() + default.to_string().len();
        }
        self.default_bytes <= MAX_BYTES
    }
}

impl Schema {
    /// Drops unknown fields and forbidden nulls, and fills in defaults. Returns the paths of the
    /// unknown fields.
    pub(crate) fn prune_and_default(&self, object: &mut Value) -> ApiResult<Vec<String>> {
        let mut tally = Tally::default();
        self.shape(object, Path::Root, &mut tally);
        if tally.default_bytes > MAX_BYTES {
            return Err(status_error::too_large(format!("defaults may add {MAX_BYTES} bytes")));
        }
        Ok(tally.unknown)
    }

    pub(super) fn shape(&self, value: &mut Value, at: Path, tally: &mut Tally) {
        match value {
            Value::Object(fields) => self.shape_fields(fields, at, tally),
            Value::Array(items) => {
                let Some(schema) = &self.items else { return };
                for (index, item) in items.iter_mut().enumerate() {
                    schema.replace_null(item, tally);
                    schema.shape(item, Path::Index(&at, index), tally);
                }
            }
            // `2.0` is a valid integer, but typed clients can only read it as `2`.
            Value::Number(number) if self.of_type == Some("integer") && number.is_f64() => {
                let exact = |n: &f64| n.fract() == 0.0 && n.abs() < 2f64.powi(53);
                if let Some(whole) = number.as_f64().filter(exact) {
                    *number = (whole as i64).into();
                }
            }
            _ => {}
        }
    }

    fn shape_fields(&self, fields: &mut Map<String, Value>, at: Path, tally: &mut Tally) {
        for (name, schema) in &self.properties {
            if let Some(default) = &schema.default
                && !fields.contains_key(name)
                && tally.afford(name, default)
            {
                fields.insert(name.clone(), default.clone());
            }
        }
        fields.retain(|name, value| {
            if matches!((at, name.as_str()), (Path::Root, "apiVersion" | "kind" | "metadata")) {
                return true;
            }
            let at = Path::Field(&at, name);
            let Some(schema) = self.field(name) else {
                if !self.preserves_unknown_fields && tally.unknown.len() < MAX_FIELD_ERRORS {
                    tally.unknown.push(at.to_string());
                }
                return self.preserves_unknown_fields;
            };
            schema.replace_null(value, tally);
            schema.shape(value, at, tally);
            !value.is_null() || schema.nullable
        });
    }

    fn replace_null(&self, value: &mut Value, tally: &mut Tally) {
        if let (Value::Null, false, Some(default)) = (&value, self.nullable, &self.default)
            && tally.afford("", default)
        {
            *value = default.clone();
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<&Schema> {
        self.properties.get(name).or(self.additional_properties.as_deref())
    }
}
