//! Checking a value against a schema.

use std::fmt::Display;

use regatta_determinism::HashSet;
use serde_json::{Map, Value};

use super::Schema;
use crate::{
    field_error::{self, FieldError, MAX_FIELD_ERRORS, Path},
    json,
};

impl Schema {
    /// Every error in `object`. As in Kubernetes, a part that an update leaves as it was in `old`
    /// is not checked again, so a stricter schema does not freeze the objects that it finds.
    pub(crate) fn validate(&self, object: &Value, old: Option<&Value>) -> Vec<FieldError> {
        let mut errors = Vec::new();
        self.check(object, old, Path::Root, &mut errors);
        errors
    }

    pub(super) fn check(&self, value: &Value, old: Option<&Value>, at: Path, errors: &mut Vec<FieldError>) {
        if errors.len() >= MAX_FIELD_ERRORS || old == Some(value) || (value.is_null() && self.nullable) {
            return;
        }
        if let Some(wanted) = self.unmet_type(value) {
            return errors.push(field_error::wrong_type(at, type_name(value), wanted));
        }
        if !self.allowed.is_empty() && !self.allowed.contains(value) {
            errors.push(field_error::unsupported(at, value, &self.allowed));
        }
        if let Some(format) = self.format.as_ref().filter(|format| !(format.accepts)(value)) {
            errors.push(field_error::wrong_type(at, &json::plain(value), format.name));
        }
        match value {
            Value::Object(fields) => self.check_fields(fields, old, at, errors),
            Value::Array(items) => self.check_items(items, at, errors),
            Value::String(text) => self.check_text(text, at, errors),
            Value::Number(_) => self.check_number(value, at, errors),
            Value::Null | Value::Bool(_) => {}
        }
        self.check_combinations(value, at, errors);
    }

    fn unmet_type(&self, value: &Value) -> Option<&'static str> {
        match (self.of_type, type_name(value)) {
            (_, "integer" | "string") if self.int_or_string => None,
            _ if self.int_or_string => Some("integer,string"),
            (Some("number"), "integer") => None,
            (wanted, found) => wanted.filter(|&wanted| wanted != found),
        }
    }

    fn check_fields(&self, fields: &Map<String, Value>, old: Option<&Value>, at: Path, errors: &mut Vec<FieldError>) {
        let missing = self.required.iter().filter(|&name| !fields.contains_key(name));
        errors.extend(missing.map(|name| field_error::required(Path::Field(&at, name))));
        self.property_count.check(fields.len(), "properties", at, errors);
        for (name, value) in fields {
            if let Some(schema) = self.field(name) {
                let old = old.and_then(|old| old.get(name));
                schema.check(value, old, Path::Field(&at, name), errors);
            }
        }
    }

    fn check_items(&self, items: &[Value], at: Path, errors: &mut Vec<FieldError>) {
        self.item_count.check(items.len(), "items", at, errors);
        let mut seen = HashSet::default();
        for (index, item) in items.iter().enumerate() {
            if errors.len() >= MAX_FIELD_ERRORS {
                return;
            }
            let at = Path::Index(&at, index);
            if let Some(schema) = &self.items {
                schema.check(item, None, at, errors);
            }
            let identity = match self.unique_by.as_deref() {
                None => continue,
                Some([]) => item.clone(),
                Some(keys) => keys.iter().map(|key| (key.clone(), item[key].clone())).collect(),
            };
            errors.extend(seen.replace(identity).map(|duplicate| field_error::duplicate(at, &duplicate)));
        }
    }

    fn check_text(&self, text: &str, at: Path, errors: &mut Vec<FieldError>) {
        let length = || text.chars().count();
        if let Some(min) = self.length.min.filter(|&min| length() < min) {
            errors.push(should(at, text, format!("be at least {min} chars long")));
        }
        if let Some(max) = self.length.max.filter(|&max| length() > max) {
            errors.push(field_error::too_long(at, max));
        }
        if let Some(pattern) = self.pattern.as_ref().filter(|pattern| !pattern.is_match(text)) {
            errors.push(should(at, text, format!("match '{pattern}'")));
        }
    }

    fn check_number(&self, value: &Value, at: Path, errors: &mut Vec<FieldError>) {
        let Some(number) = value.as_f64() else { return };
        let or_equal = |exclusive| if exclusive { "" } else { " or equal to" };
        let mut complain = |what: String| errors.push(should(at, value.clone(), what));
        if let Some(min) = self.minimum
            && (number < min || (self.exclusive_minimum && number == min))
        {
            complain(format!("be greater than{} {min}", or_equal(self.exclusive_minimum)));
        }
        if let Some(max) = self.maximum
            && (number > max || (self.exclusive_maximum && number == max))
        {
            complain(format!("be less than{} {max}", or_equal(self.exclusive_maximum)));
        }
        if let Some(factor) = self.multiple_of
            && (number / factor - (number / factor).round()).abs() > 1e-9
        {
            complain(format!("be a multiple of {factor}"));
        }
    }

    fn check_combinations(&self, value: &Value, at: Path, errors: &mut Vec<FieldError>) {
        for schema in &self.all_of {
            schema.check(value, None, at, errors);
        }
        let fits = |schema: &Schema| schema.validate(value, None).is_empty();
        let mut complain = |what: &str| {
            errors.push(field_error::invalid(at, value.clone(), format!("\"{at}\" must {what}")));
        };
        if !self.any_of.is_empty() && !self.any_of.iter().any(fits) {
            complain("validate at least one schema (anyOf)");
        }
        if !self.one_of.is_empty() && self.one_of.iter().filter(|one| fits(one)).count() != 1 {
            complain("validate one and only one schema (oneOf)");
        }
        if self.not.as_deref().is_some_and(fits) {
            complain("not validate the schema (not)");
        }
    }
}

impl super::Bounds {
    fn check(&self, count: usize, noun: &str, at: Path, errors: &mut Vec<FieldError>) {
        if let Some(min) = self.min.filter(|&min| count < min) {
            errors.push(should(at, count, format!("have at least {min} {noun}")));
        }
        if let Some(max) = self.max.filter(|&max| count > max) {
            errors.push(field_error::too_many(at, count, max));
        }
    }
}

fn should(at: Path, value: impl Into<Value>, what: impl Display) -> FieldError {
    field_error::invalid(at, value, format!("{at} in body should {what}"))
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_i64() => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
