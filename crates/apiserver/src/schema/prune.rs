//! Pruning and defaulting.

use serde_json::{Map, Value};

use super::Schema;
use crate::{
    field_error::{MAX_FIELD_ERRORS, Path},
    json::MAX_BYTES,
    status_error::{self, ApiResult},
};

/// What has been dropped from one object, and added to it, so far.
#[derive(Default)]
pub(super) struct PruneState {
    unknown: Vec<String>,
    default_bytes: usize,
    without_defaults: bool,
}

impl PruneState {
    /// Returns whether the default still fits. One goes into every item of a list, so a small object can grow huge.
    fn count_default(&mut self, name: &str, default: &Value) -> bool {
        if self.without_defaults {
            return false;
        }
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
        let mut state = PruneState::default();
        self.prune(object, Path::Root, &mut state);
        if state.default_bytes > MAX_BYTES {
            return Err(status_error::too_large(format!("defaults may add {MAX_BYTES} bytes")));
        }
        Ok(state.unknown)
    }

    /// For a converted object, which gets no defaults from the version that it is shown in.
    pub(crate) fn prune_only(&self, object: &mut Value) {
        self.prune(object, Path::Root, &mut PruneState { without_defaults: true, ..PruneState::default() });
    }

    pub(super) fn prune(&self, value: &mut Value, at: Path, state: &mut PruneState) {
        match value {
            Value::Object(fields) => self.prune_fields(fields, at, state),
            Value::Array(items) => {
                let Some(schema) = &self.items else { return };
                for (index, item) in items.iter_mut().enumerate() {
                    schema.replace_null(item, state);
                    schema.prune(item, Path::Index(&at, index), state);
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

    fn prune_fields(&self, fields: &mut Map<String, Value>, at: Path, state: &mut PruneState) {
        for (name, default) in &self.defaults {
            if !fields.contains_key(name) && state.count_default(name, default) {
                fields.insert(name.clone(), default.clone());
            }
        }
        fields.retain(|name, value| {
            if matches!((at, name.as_str()), (Path::Root, "apiVersion" | "kind" | "metadata")) {
                return true;
            }
            let at = Path::Field(&at, name);
            let Some(schema) = self.field(name) else {
                if !self.preserves_unknown_fields && state.unknown.len() < MAX_FIELD_ERRORS {
                    state.unknown.push(at.to_string());
                }
                return self.preserves_unknown_fields;
            };
            schema.replace_null(value, state);
            schema.prune(value, at, state);
            !value.is_null() || schema.nullable
        });
    }

    fn replace_null(&self, value: &mut Value, state: &mut PruneState) {
        if let (Value::Null, false, Some(default)) = (&value, self.nullable, &self.default)
            && state.count_default("", default)
        {
            *value = default.clone();
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<&Schema> {
        self.properties.get(name).or(self.additional_properties.as_deref())
    }
}
