//! Pod templates, which stay as their author wrote them.

use std::{borrow::Cow, sync::Arc};

use k8s_openapi::api::core::v1::PodTemplateSpec;
use schemars::{
    JsonSchema, Schema, SchemaGenerator,
    transform::{RecursiveTransform, Transform},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::FieldError;

/// A Pod template, kept as raw JSON so that reading and writing it back loses nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PodTemplate(Arc<Map<String, Value>>);

impl PodTemplate {
    /// The template as it was written.
    pub fn as_json(&self) -> &Map<String, Value> {
        &self.0
    }

    /// The template as a typed value. An error's field is relative to the template.
    pub fn parse(&self) -> Result<PodTemplateSpec, FieldError> {
        self.parse_at("")
    }

    pub(crate) fn parse_at(&self, prefix: &str) -> Result<PodTemplateSpec, FieldError> {
        serde_path_to_error::deserialize(&*self.0)
            .map_err(|error| FieldError::invalid(format!("{prefix}{}", error.path()), "", error.inner()))
    }
}

impl From<Map<String, Value>> for PodTemplate {
    fn from(json: Map<String, Value>) -> Self {
        Self(Arc::new(json))
    }
}

impl JsonSchema for PodTemplate {
    fn schema_name() -> Cow<'static, str> {
        "PodTemplate".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = undescribed::<PodTemplateSpec>(generator);
        RecursiveTransform(allow_fractions).transform(&mut schema);
        schema
    }
}

/// A quantity may be `0.5`. A CRD cannot say "a number or a string", so it says "anything", and admission checks it.
fn allow_fractions(parent: &mut Schema) {
    let Some(Value::Object(fields)) = parent.get_mut("properties") else { return };
    for (name, field) in fields {
        let quantity = match name.as_str() {
            "sizeLimit" | "divisor" => Some(field),
            "limits" | "requests" | "overhead" => field.get_mut("additionalProperties"),
            _ => None,
        };
        if let Some(Value::Object(quantity)) = quantity
            && quantity.remove("x-kubernetes-int-or-string").is_some()
        {
            quantity.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
        }
    }
}

/// Kubernetes' own descriptions would make each CRD several times larger.
pub(crate) fn undescribed<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = T::json_schema(generator);
    RecursiveTransform(|schema: &mut Schema| drop(schema.remove("description"))).transform(&mut schema);
    schema
}
