//! Reading a layout from a schema.

use schemars::{SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::Layout;
use crate::json::{self, entries, items, text};

const BUILT_IN: &str = include_str!("built_in.txt");

const MAP_TYPE: &str = "x-kubernetes-map-type";
const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";

impl Layout {
    /// `publish` gives the Rust type: of the whole object, or of its metadata if the kind has a `custom` schema.
    pub(crate) fn new(publish: fn(&mut SchemaGenerator) -> String, custom: Option<&Value>) -> Self {
        let mut generator = SchemaSettings::draft07().into_generator();
        let rust_type = json!({"$ref": publish(&mut generator)});
        let mut types = Value::from(generator.take_definitions(false));
        mark_built_in(&mut types);
        let Some(mut schema) = custom.cloned() else { return Self::from_schema(&rust_type, &types) };
        json::set(&mut schema, "properties.metadata", rust_type);
        json::set(&mut schema, MAP_TYPE, Value::Null);
        Self::from_schema(&schema, &types)
    }

    /// `types` holds what a `$ref` may name. The one type that contains itself, a definition's
    /// schema, lies inside an atomic list, where this does not go.
    pub(super) fn from_schema(field: &Value, types: &Value) -> Self {
        let schema = resolve(field, types);
        let inner = |schema| Self::from_schema(schema, types);
        match (text(&schema["type"]), text(&schema[LIST_TYPE])) {
            // What a field says overrides what its type says.
            _ if field.get(MAP_TYPE).unwrap_or(&schema[MAP_TYPE]) == "atomic" => Self::Atomic,
            ("", _) if schema["properties"].is_null() => Self::Free,
            ("object" | "", _) => Self::Object {
                declared: entries(&schema["properties"]).map(|(name, field)| (name.clone(), inner(field))).collect(),
                others: inner(&schema["additionalProperties"]).into(),
            },
            ("array", "set") => Self::Set,
            ("array", "map") => {
                let fields = &resolve(&schema["items"], types)["properties"];
                let key = |name: &Value| (json::plain(name), fields[text(name)]["default"].clone());
                Self::Keyed {
                    keys: items(&schema[LIST_KEYS]).iter().map(key).collect(),
                    item: inner(&schema["items"]).into(),
                }
            }
            _ => Self::Atomic,
        }
    }
}

fn resolve<'a>(schema: &'a Value, types: &'a Value) -> &'a Value {
    referent(schema).map_or(schema, |name| &types[name])
}

fn referent(schema: &Value) -> Option<&str> {
    schema["$ref"].as_str()?.rsplit('/').next()
}

/// Gives the built-in types the extensions that a custom resource's schema would have.
fn mark_built_in(types: &mut Value) {
    for line in BUILT_IN.lines().filter(|line| !line.starts_with('#')) {
        let [name, field, how, ref keys @ ..] = *line.split(' ').collect::<Vec<_>>() else { continue };
        let place = if field == "." { String::new() } else { format!("/properties/{field}") };
        let Some(schema) = types.pointer_mut(&format!("/io.k8s.{name}{place}")) else { continue };
        let keys: Vec<_> = keys.iter().map(|&key| key.split_once('=').unwrap_or((key, ""))).collect();
        json::set(schema, if matches!(how, "set" | "map") { LIST_TYPE } else { MAP_TYPE }, how);
        json::set(schema, LIST_KEYS, keys.iter().map(|&(key, _)| key).collect::<Value>());

        let Some(item) = referent(&schema["items"]).map(str::to_owned) else { continue };
        for (key, default) in keys.into_iter().filter(|(_, default)| !default.is_empty()) {
            json::set(&mut types[&item], &format!("properties.{key}.default"), default);
        }
    }
}
