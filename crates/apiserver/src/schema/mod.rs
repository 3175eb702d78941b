//! The structural schema of a custom resource.

mod format;
mod prune;
#[cfg_attr(not(feature = "cel"), path = "no_rules.rs")]
mod rules;
mod validate;

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use self::{format::Format, prune::PruneState, rules::Rules};
use crate::{
    field_error::{self, FieldError, Path},
    json::{self, entries, items, text},
};

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
/// A pattern of a few bytes, such as `(a{999}){999}`, can compile to megabytes. So a schema's patterns share this.
const MAX_PATTERN_BYTES: usize = 128 << 20;
const MAX_BYTES_PER_PATTERN: usize = 10 << 20;

#[derive(Debug, Default)]
pub(crate) struct Schema {
    /// One of `TYPES`.
    of_type: Option<&'static str>,
    int_or_string: bool,
    nullable: bool,
    default: Option<Value>,
    allowed: Vec<Value>,
    format: Option<Format>,

    properties: BTreeMap<String, Schema>,
    /// Those of `properties` that have one. Most objects set a few of very many.
    defaults: Vec<(String, Value)>,
    additional_properties: Option<Box<Schema>>,
    preserves_unknown_fields: bool,
    required: Vec<String>,
    property_count: Bounds,

    items: Option<Box<Schema>>,
    item_count: Bounds,
    /// The fields that no two items may share; an empty list stands for the whole item.
    unique_by: Option<Vec<String>>,

    length: Bounds,
    pattern: Option<Regex>,

    minimum: Option<f64>,
    maximum: Option<f64>,
    exclusive_minimum: bool,
    exclusive_maximum: bool,
    multiple_of: Option<f64>,

    all_of: Vec<Schema>,
    any_of: Vec<Schema>,
    one_of: Vec<Schema>,
    not: Option<Box<Schema>>,

    rules: Rules,
}

#[derive(Debug, Default)]
struct Bounds {
    min: Option<usize>,
    max: Option<usize>,
}

impl Schema {
    /// Compiles an `openAPIV3Schema`. Whatever would not be enforced is reported in `errors`.
    pub(crate) fn compile(source: &Value, at: &str, errors: &mut Vec<FieldError>) -> Self {
        if source["type"] != "object" {
            let why = "must be object at the root";
            errors.push(field_error::invalid(format!("{at}.type"), source["type"].clone(), why));
        }
        let pattern_bytes = MAX_BYTES_PER_PATTERN.min(MAX_PATTERN_BYTES / count_patterns(source).max(1));
        let place = Place { is_root: true, has_old_value: true, rule_bytes: 0 };
        Compiler { errors, structural: true, pattern_bytes, place }.schema(source, at)
    }

    /// The type of the field at a dotted path, if there is one.
    pub(crate) fn type_at(&self, path: &str) -> Option<&'static str> {
        path.split('.').try_fold(self, Self::field)?.of_type
    }
}

fn count_patterns(source: &Value) -> usize {
    let children = items(source).iter().chain(entries(source).map(|(_, child)| child));
    usize::from(source["pattern"].is_string()) + children.map(count_patterns).sum::<usize>()
}

struct Compiler<'a> {
    errors: &'a mut Vec<FieldError>,
    /// False below `allOf`, `anyOf`, `oneOf` and `not`, which only add constraints.
    structural: bool,
    pattern_bytes: usize,
    place: Place,
}

/// What a node's rules must know of the rest of the schema.
#[derive(Clone, Copy)]
struct Place {
    is_root: bool,
    /// False within a list whose items have no keys, since nothing says which old item a new one was.
    has_old_value: bool,
    /// Of the rules that have been compiled so far.
    rule_bytes: usize,
}

impl Compiler<'_> {
    fn schema(&mut self, source: &Value, at: &str) -> Schema {
        let mut schema = Schema::default();
        let place = self.place;
        self.place.is_root = false;
        self.place.has_old_value &= source["type"] != "array" || source["x-kubernetes-list-type"] == "map";
        for (keyword, value) in entries(source) {
            self.keyword(&mut schema, keyword, value, &format!("{at}.{keyword}"));
        }
        if source["x-kubernetes-list-type"] == "set" || source["x-kubernetes-list-type"] == "map" {
            schema.unique_by = Some(json::strings(&source["x-kubernetes-list-map-keys"]));
        }
        self.place = Place { rule_bytes: self.place.rule_bytes, ..place };
        if self.structural {
            schema.rules = self.rules(&schema, source, at);
            self.check_structure(&schema, source, at);
        }
        schema
    }

    fn keyword(&mut self, schema: &mut Schema, keyword: &str, value: &Value, at: &str) {
        let count = value.as_u64().and_then(|count| usize::try_from(count).ok());
        match keyword {
            "type" => {
                schema.of_type = TYPES.into_iter().find(|name| value == name);
                self.errors.extend(field_error::unless_among(at, value, &TYPES));
            }
            "x-kubernetes-int-or-string" => schema.int_or_string = value == true,
            "x-kubernetes-preserve-unknown-fields" => schema.preserves_unknown_fields = value == true,
            "nullable" => schema.nullable = value == true,
            "default" => schema.default = Some(value.clone()),
            "enum" => schema.allowed = items(value).to_vec(),
            "format" if Format::is_unenforced(text(value)) => {
                self.errors.push(field_error::not_implemented(at, format!("the format {value}")));
            }
            "format" => schema.format = Format::named(text(value)),
            "properties" => {
                for (name, source) in entries(value) {
                    let property = self.schema(source, &format!("{at}[{name}]"));
                    schema.defaults.extend(property.default.clone().map(|default| (name.clone(), default)));
                    schema.properties.insert(name.clone(), property);
                }
            }
            "additionalProperties" if value.is_object() => {
                schema.additional_properties = Some(self.schema(value, at).into());
            }
            "additionalProperties" if value == true => {
                let any = Schema { preserves_unknown_fields: true, ..Schema::default() };
                schema.additional_properties = Some(any.into());
            }
            "required" => schema.required = json::strings(value),
            "minProperties" => schema.property_count.min = count,
            "maxProperties" => schema.property_count.max = count,
            "items" if value.is_object() => schema.items = Some(self.schema(value, at).into()),
            "minItems" => schema.item_count.min = count,
            "maxItems" => schema.item_count.max = count,
            "minLength" => schema.length.min = count,
            "maxLength" => schema.length.max = count,
            "pattern" => match RegexBuilder::new(text(value)).size_limit(self.pattern_bytes).build() {
                Ok(pattern) => schema.pattern = Some(pattern),
                Err(error) => {
                    let why = format!("must be a valid regular expression, but isn't: {error}");
                    self.errors.push(field_error::invalid(at, value.clone(), why));
                }
            },
            "minimum" => schema.minimum = value.as_f64(),
            "maximum" => schema.maximum = value.as_f64(),
            "exclusiveMinimum" => schema.exclusive_minimum = value == true,
            "exclusiveMaximum" => schema.exclusive_maximum = value == true,
            "multipleOf" => schema.multiple_of = value.as_f64(),
            "allOf" => schema.all_of = self.constraints(items(value), at),
            "anyOf" => schema.any_of = self.constraints(items(value), at),
            "oneOf" => schema.one_of = self.constraints(items(value), at),
            "not" => schema.not = Some(self.constraint(value, at).into()),
            "x-kubernetes-list-type" => {
                self.errors.extend(field_error::unless_among(at, value, &["atomic", "set", "map"]));
            }
            "x-kubernetes-list-map-keys" | "x-kubernetes-map-type" => {}
            "x-kubernetes-validations" if self.structural => {}
            "description" | "title" | "example" | "externalDocs" => {}
            "uniqueItems" | "x-kubernetes-embedded-resource" if value == false => {}
            _ => self.errors.push(field_error::not_implemented(at, format!("the keyword {keyword}"))),
        }
    }

    fn constraints(&mut self, sources: &[Value], at: &str) -> Vec<Schema> {
        let numbered = sources.iter().enumerate();
        numbered.map(|(index, source)| self.constraint(source, &format!("{at}[{index}]"))).collect()
    }

    fn constraint(&mut self, source: &Value, at: &str) -> Schema {
        Compiler { errors: self.errors, structural: false, ..*self }.schema(source, at)
    }

    fn check_structure(&mut self, schema: &Schema, source: &Value, at: &str) {
        if source["type"].is_null() && !schema.int_or_string && !schema.preserves_unknown_fields {
            self.errors.push(field_error::required(format!("{at}.type")));
        }
        if schema.of_type == Some("array") && source["items"].is_null() {
            self.errors.push(field_error::required(format!("{at}.items")));
        }
        if let Some(mut default) = schema.default.clone() {
            let at = format!("{at}.default");
            let at = Path::Field(&Path::Root, &at);
            schema.prune(&mut default, at, &mut PruneState::default());
            let known = self.errors.len();
            schema.check(&default, None, at, self.errors);
            if self.errors.len() == known {
                self.check_default(schema, &default, at);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_field(field: Value) -> (Schema, Vec<FieldError>) {
        let mut errors = Vec::new();
        let source = json!({"type": "object", "properties": {"f": field}});
        (Schema::compile(&source, "schema", &mut errors), errors)
    }

    #[test]
    fn what_would_not_be_enforced_is_refused_by_name() {
        for (field, keyword) in [
            (json!({"type": "string", "not": {"x-kubernetes-validations": []}}), "not.x-kubernetes-validations"),
            (json!({"type": "string", "format": "email"}), "format"),
            (json!({"type": "string", "pattern": "("}), "pattern"),
            (json!({"type": "string", "default": 1}), "default"),
            (json!({"type": "array"}), "items"),
            (json!({}), "type"),
        ] {
            let fields: Vec<_> = with_field(field).1.into_iter().map(|f| f.field).collect();
            assert_eq!(fields, [format!("schema.properties[f].{keyword}")]);
        }
    }

    #[test]
    fn each_keyword_accepts_and_refuses() {
        let strings = json!({"type": "string"});
        let keyed = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let cases = json!([
            [{"type": "integer"}, 1, 1.5],
            [{"type": "number"}, 1, "1"],
            [{"x-kubernetes-int-or-string": true}, "1%", true],
            [{"type": "integer", "format": "int32"}, -5, 2147483648u32],
            [{"type": "integer", "minimum": 1, "exclusiveMinimum": true}, 2, 1],
            [{"type": "integer", "maximum": 1}, 1, 2],
            [{"type": "number", "multipleOf": 0.1}, 0.3, 0.35],
            [{"type": "string", "enum": ["a"]}, "a", "b"],
            [{"type": "string", "maxLength": 1}, "é", "ab"],
            [{"type": "string", "pattern": "^a"}, "ab", "ba"],
            [{"type": "string", "format": "date-time"}, "2030-01-02T03:04:05Z", "2030-01-02"],
            [{"type": "string", "not": {"enum": ["a"]}}, "b", "a"],
            [{"type": "integer", "oneOf": [{"minimum": 1}, {"maximum": 5}]}, 6, 3],
            [{"type": "integer", "anyOf": [{"minimum": 5}, {"maximum": 1}]}, 6, 3],
            [{"type": "array", "items": strings, "minItems": 1}, ["a"], []],
            [{"type": "array", "items": strings}, ["a"], [null]],
            [{"type": "array", "items": strings, "x-kubernetes-list-type": "set"}, ["a"], ["a", "a"]],
            [
                {"type": "array", "items": keyed, "x-kubernetes-list-type": "map",
                 "x-kubernetes-list-map-keys": ["k"]},
                [{"k": 1}, {"k": 2}], [{"k": 1}, {"k": 1, "v": 2}]
            ],
            [{"type": "object", "additionalProperties": strings}, {"a": "b"}, {"a": 1}],
            [{"type": "object", "required": ["a"]}, {"a": 1}, {}],
        ]);
        for case in items(&cases) {
            let (schema, errors) = with_field(case[0].clone());
            assert_eq!(errors, [], "{case}");
            let (good, bad) = (json!({"f": case[1]}), json!({"f": case[2]}));
            assert_eq!(schema.validate(&good, None), [], "{case}");
            assert_eq!(schema.validate(&bad, None).len(), 1, "{case}");
            assert_eq!(schema.validate(&bad, Some(&bad)), [], "an unchanged value stays: {case}");
        }
    }

    #[test]
    fn unknown_fields_and_nulls_go_before_defaults_come() {
        let (schema, _) = with_field(json!({"type": "object", "properties": {
            "gone": {"type": "string"},
            "kept": {"type": "string", "nullable": true, "default": "x"},
            "reset": {"type": "string", "default": "x"},
            "deep": {"type": "object", "default": {}, "properties": {
                "n": {"type": "integer", "default": 1}
            }},
        }}));
        let mut object = json!({"kind": "K", "f": {"gone": null, "kept": null, "reset": null, "typo": 1}});
        assert_eq!(schema.prune_and_default(&mut object).unwrap(), ["f.typo"]);
        assert_eq!(object, json!({"kind": "K", "f": {"kept": null, "reset": "x", "deep": {"n": 1}}}));
    }

    #[test]
    fn the_more_patterns_there_are_the_smaller_each_must_be() {
        let errors_beside = |others: usize| {
            let mut patterns = vec![json!({"pattern": "a"}); others];
            patterns.push(json!({"pattern": "(a{100}){100}"}));
            with_field(json!({"type": "string", "allOf": patterns})).1
        };
        assert_eq!(errors_beside(10), []);
        assert!(errors_beside(1000)[0].message.contains("exceeds size limit"));
    }

    #[test]
    fn defaults_cannot_make_a_small_object_huge() {
        let item = json!({"type": "object", "properties": {"a": {"type": "string", "default": "x".repeat(1 << 16)}}});
        let (schema, _) = with_field(json!({"type": "array", "items": item}));
        let mut object = json!({"f": vec![json!({}); 100_000]});
        assert_eq!(schema.prune_and_default(&mut object).unwrap_err().code, 413);
        assert!(object.to_string().len() < 4 << 20);
    }
}
