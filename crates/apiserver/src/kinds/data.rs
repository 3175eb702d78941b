//! ConfigMaps and Secrets.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use regatta_conventions::names;
use regatta_manifest::quote::without_value;
use serde_json::Value;

use super::describe::{describe, words};
use crate::{
    catalog::{Column, Resource, Strategy},
    field_error::{self, FieldError},
    json::{self, entries, text},
    typed,
};

const DATA_FIELDS: [&str; 2] = ["data", "binaryData"];

pub(super) fn config_maps() -> Resource {
    Resource {
        short_names: words("cm"),
        columns: vec![key_count(), Column::age()],
        ..describe::<ConfigMap>(Strategy { validate, ..Strategy::of::<ConfigMap>() })
    }
}

pub(super) fn secrets() -> Resource {
    let strategy =
        Strategy { decode: decode_secret, set_defaults: default_secret, validate, ..Strategy::of::<Secret>() };
    Resource {
        selectable: words("type"),
        columns: vec![Column::text("Type", "type"), key_count(), Column::age()],
        ..describe::<Secret>(strategy)
    }
}

fn key_count() -> Column {
    Column::computed("Data", "integer", |object| {
        DATA_FIELDS.iter().flat_map(|field| entries(&object[field])).count().into()
    })
}

/// No error repeats a value, or a part of one.
fn decode_secret(secret: &mut Value) -> Result<Vec<String>, String> {
    for field in ["data", "stringData"] {
        for (key, value) in entries(&secret[field]) {
            let cause = match value.as_str() {
                None => "must be a string; put it in quotes",
                Some(text) if field == "data" && BASE64.decode(text).is_err() => "must be base64, or go in stringData",
                Some(_) => continue,
            };
            return Err(format!("{field}[{}]: {cause}", without_joined_value(key)));
        }
    }
    typed::decode::<Secret>(secret).map_err(|why| without_value(&why))
}

/// A slip such as `password=hunter2` or `password:hunter2` makes the value a part of the key.
fn without_joined_value(key: &str) -> String {
    key.find(['=', ':', ' ']).map_or_else(|| key.into(), |at| format!("{}...", &key[..=at]))
}

fn default_secret(secret: &mut Value) {
    json::set_default(secret, "type", "Opaque");
    let mut data = secret["data"].as_object().cloned().unwrap_or_default();
    let plain = entries(&secret["stringData"]);
    data.extend(plain.map(|(key, value)| (key.clone(), BASE64.encode(text(value)).into())));
    json::set(secret, "data", (!data.is_empty()).then_some(data));
    json::set(secret, "stringData", Value::Null);
}

fn validate(object: &Value, old: Option<&Value>) -> Vec<FieldError> {
    let mut errors = Vec::new();
    for field in DATA_FIELDS {
        for (key, _) in entries(&object[field]) {
            let shown = without_joined_value(key);
            let error = |why| field_error::invalid(format!("{field}[{shown}]"), shown.as_str(), why);
            errors.extend(names::check_data_key(key).err().map(error));
        }
    }
    let Some(old) = old else { return errors };
    if object["type"] != old["type"] {
        errors.push(field_error::immutable("type", &object["type"]));
    }
    for field in DATA_FIELDS.into_iter().chain(["immutable"]) {
        if old["immutable"] == true && object[field] != old[field] {
            errors.push(field_error::forbidden(field, "field is immutable when `immutable` is set"));
        }
    }
    errors
}
