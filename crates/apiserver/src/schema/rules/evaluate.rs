//! Running a schema's rules on an object.

use std::collections::BTreeMap;

use cel::{Context, common::types::CelOptional};
use serde_json::Value;

use super::{Rule, expression::on_large_stack, library, meter, step, values::typed};
use crate::{
    field_error::{self, FieldError, MAX_FIELD_ERRORS},
    json::{entries, items},
    schema::Schema,
};

const MAX_MESSAGE_BYTES: usize = 5 << 10;
/// Kubernetes' name for the field of an error about the whole object.
const NO_FIELD: &str = "<nil>";
/// After one of these, a rule could not rely on the schema.
const BLOCKING_REASONS: [&str; 5] =
    ["FieldValueNotSupported", "FieldValueRequired", "FieldValueTooLong", "FieldValueTooMany", "FieldValueTypeInvalid"];

impl Schema {
    /// Adds the errors of the rules to those that are known already. Returns warnings in their place
    /// for the values that an update leaves as they were.
    pub(crate) fn check_rules(&self, object: &Value, old: Option<&Value>, errors: &mut Vec<FieldError>) -> Vec<String> {
        if !self.rules.are_within {
            return Vec::new();
        }
        if errors.iter().any(|error| BLOCKING_REASONS.contains(&error.reason.as_str())) {
            let why = "some validation rules were not checked because the object was invalid; \
                       correct the existing errors to complete validation";
            errors.push(field_error::invalid(NO_FIELD, Value::Null, why));
            return Vec::new();
        }
        meter::reset();
        self.run_rules(object, old, errors)
    }

    pub(super) fn run_rules(&self, object: &Value, old: Option<&Value>, errors: &mut Vec<FieldError>) -> Vec<String> {
        let mut walk = Walk { errors, warnings: Vec::new() };
        on_large_stack(|| walk.visit(Node { schema: self, value: object, old, is_unchanged: false }, ""));
        library::forget_patterns();
        walk.warnings
    }
}

#[derive(Clone, Copy)]
struct Node<'a> {
    schema: &'a Schema,
    value: &'a Value,
    old: Option<&'a Value>,
    /// Whether the update leaves it as it was. An item that has no old self is, if its whole list is.
    is_unchanged: bool,
}

struct Walk<'a> {
    errors: &'a mut Vec<FieldError>,
    warnings: Vec<String>,
}

impl Walk<'_> {
    fn visit(&mut self, node: Node, at: &str) {
        if node.value.is_null() || meter::is_exhausted() || self.errors.len() >= MAX_FIELD_ERRORS {
            return;
        }
        let Node { schema, value, old, .. } = node;
        let old = old.filter(|old| !old.is_null());
        let is_unchanged = node.is_unchanged || old == Some(value);
        if !schema.rules.own.is_empty() {
            self.run(Node { old, is_unchanged, ..node }, at);
        }
        for (name, value) in entries(value) {
            if let Some(inner) = schema.field(name).filter(|inner| inner.rules.are_within) {
                let old = old.and_then(|old| old.get(name));
                self.visit(Node { schema: inner, value, old, is_unchanged }, &format!("{at}{}", step(schema, name)));
            }
        }
        if let Some(inner) = schema.items.as_deref().filter(|inner| inner.rules.are_within) {
            let keys = schema.unique_by.as_deref().unwrap_or_default();
            let key = |item: &Value| Vec::from_iter(keys.iter().map(|key| item[key].to_string()));
            let old_items = old.filter(|_| !keys.is_empty()).map(items).unwrap_or_default();
            let old_items: BTreeMap<_, _> = old_items.iter().map(|item| (key(item), item)).collect();
            for (index, value) in items(value).iter().enumerate() {
                let old = old_items.get(&key(value)).copied();
                self.visit(Node { schema: inner, value, old, is_unchanged }, &format!("{at}[{index}]"));
            }
        }
    }

    fn run(&mut self, node: Node, at: &str) {
        let Node { schema, value, old, is_unchanged } = node;
        let of_type = schema.of_type.unwrap_or_default();
        let bind = |value| {
            let value = typed(value, Some(schema));
            // If this exhausts the budget, the rule reports it.
            _ = meter::spend(meter::weight(&*value));
            value
        };
        let mut shared = Context::with_env(library::ENV.clone());
        shared.add_variable_as_val("self", bind(value));
        let is_old_used = schema.rules.own.iter().any(|rule| rule.condition.uses_old_self);
        let old = old.filter(|_| is_old_used);
        if let Some(old) = old {
            shared.add_variable_as_val("oldSelf", bind(old));
        }
        for rule in &schema.rules.own {
            let mut variables = shared.new_inner_scope();
            if rule.optional_old_self {
                let optional = old.map_or_else(CelOptional::none, |old| CelOptional::of(bind(old)));
                variables.add_variable_as_val("oldSelf", Box::new(optional));
            }
            let applies = !rule.condition.uses_old_self || rule.optional_old_self || old.is_some();
            let verdict = if applies { rule.condition.evaluate(&variables) } else { Ok(true.into()) };
            let error = match verdict {
                Ok(cel::Value::Bool(true)) => None,
                // As in Kubernetes, a message's `oldSelf` is never an optional.
                Ok(_) => Some(rule.failure(&shared, of_type, at)),
                Err(ref why) => {
                    Some(field_error::invalid(field(at), of_type, format!("{why} evaluating rule: {}", rule.name())))
                }
            };
            if meter::is_exhausted() {
                let why = format!(
                    "no further validation rules will be run: the budget of {} steps ran out in rule: {}",
                    meter::MAX_STEPS,
                    rule.name()
                );
                return self.errors.push(field_error::invalid(field(at), of_type, why));
            }
            match error {
                Some(error) if is_unchanged && verdict.is_ok() && !rule.condition.uses_old_self => {
                    let has_room = self.warnings.len() < MAX_FIELD_ERRORS;
                    self.warnings.extend(has_room.then(|| format!("{}: {}", error.field, error.message)));
                }
                error => self.errors.extend(error),
            }
        }
    }
}

impl Rule {
    fn name(&self) -> &str {
        self.message.as_deref().unwrap_or(&self.source)
    }

    fn failure(&self, variables: &Context, of_type: &str, at: &str) -> FieldError {
        let computed = match self.message_expression.as_ref().map(|expression| expression.evaluate(variables)) {
            Some(Ok(cel::Value::String(text))) => Some(text.trim().to_owned()),
            _ => None,
        };
        let computed =
            computed.filter(|text| !text.is_empty() && text.len() <= MAX_MESSAGE_BYTES && !text.contains('\n'));
        let message =
            computed.or_else(|| self.message.clone()).unwrap_or_else(|| format!("failed rule: {}", self.source));
        let at = format!("{at}{}", self.field_path);
        match self.reason.as_str() {
            "FieldValueForbidden" => field_error::forbidden(field(&at), message),
            "FieldValueRequired" => field_error::new(&self.reason, field(&at), format!("Required value: {message}")),
            "FieldValueDuplicate" => field_error::duplicate(field(&at), &of_type.into()),
            _ => field_error::invalid(field(&at), of_type, message),
        }
    }
}

fn field(path: &str) -> &str {
    if path.is_empty() { NO_FIELD } else { path.trim_start_matches('.') }
}
