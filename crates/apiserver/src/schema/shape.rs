//! Pruning and defaulting.

use serde_json::{Map, Value};

use super::Schema;
use crate::fault::Path;

impl Schema {
    /// Drops unknown fields and forbidden nulls, and fills in defaults. Returns the paths of the
    /// unknown fields.
    pub(crate) fn prune_and_default(&self, object: &mut Value) -> Vec<String> {
        let mut unknown = Vec::new();
        self.shape(object, Path::Root, &mut unknown);
        unknown
    }

    pub(super) fn shape(&self, value: &mut Value, at: Path, unknown: &mut Vec<String>) {
        match value {
            Value::Object(fields) => self.shape_fields(fields, at, unknown),
            Value::Array(items) => {
                let Some(schema) = &self.items else { return };
                for (index, item) in items.iter_mut().enumerate() {
                    schema.replace_null(item);
                    schema.shape(item, Path::Index(&at, index), unknown);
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

    fn shape_fields(&self, fields: &mut Map<String, Value>, at: Path, unknown: &mut Vec<String>) {
        for (name, schema) in &self.properties {
            if let Some(default) = &schema.default
                && !fields.contains_key(name)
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
                if !self.preserves_unknown_fields {
                    unknown.push(at.to_string());
                }
                return self.preserves_unknown_fields;
            };
            schema.replace_null(value);
            schema.shape(value, at, unknown);
            !value.is_null() || schema.nullable
        });
    }

    fn replace_null(&self, value: &mut Value) {
        if let (Value::Null, false, Some(default)) = (&value, self.nullable, &self.default) {
            *value = default.clone();
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<&Schema> {
        self.properties.get(name).or(self.additional_properties.as_deref())
    }
}
