//! The CEL rules of `x-kubernetes-validations`.
//!
//! The `cel` crate parses and interprets. It neither checks types nor bounds its work, so `types` and `meter`
//! do. `library` has Kubernetes' functions, `values` types an object by its schema, and `evaluate` walks it.

mod evaluate;
mod expression;
mod library;
mod meter;
mod quantity;
#[cfg(test)]
mod tests;
mod types;
mod values;

use serde_json::Value;

use self::{
    expression::{Expression, on_large_stack},
    types::Type,
};
use super::{Compiler, Schema};
use crate::{
    field_error::{self, FieldError, Path},
    json::{items, text},
};

/// Parsing is slow, and holds up the server.
const MAX_BYTES_PER_SCHEMA: usize = 256 << 10;
const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

#[derive(Debug, Default)]
pub(super) struct Rules {
    own: Vec<Rule>,
    /// Whether there are any here or further in.
    are_within: bool,
}

#[derive(Debug)]
struct Rule {
    source: String,
    condition: Expression,
    message: Option<String>,
    message_expression: Option<Expression>,
    reason: String,
    /// Appended to the path of the value, such as `.ports[game]`.
    field_path: String,
    optional_old_self: bool,
}

impl Compiler<'_> {
    pub(super) fn rules(&mut self, schema: &Schema, source: &Value, at: &str) -> Rules {
        let mut own = Vec::new();
        for (index, source) in items(&source["x-kubernetes-validations"]).iter().enumerate() {
            match self.rule(schema, source, &format!("{at}.x-kubernetes-validations[{index}]")) {
                Ok(rule) => own.push(rule),
                Err(error) => self.errors.push(error),
            }
        }
        let mut inner =
            schema.properties.values().chain(schema.items.as_deref()).chain(schema.additional_properties.as_deref());
        Rules { are_within: !own.is_empty() || inner.any(|inner| inner.rules.are_within), own }
    }

    pub(super) fn check_default(&mut self, schema: &Schema, default: &Value, at: Path) {
        if schema.rules.are_within {
            let mut errors = Vec::new();
            schema.run_rules(default, None, &mut errors);
            self.errors.extend(errors.into_iter().map(|error| FieldError { field: at.to_string(), ..error }));
        }
    }

    fn rule(&mut self, schema: &Schema, source: &Value, at: &str) -> Result<Rule, FieldError> {
        let invalid =
            |field: &str, why: &str| field_error::invalid(format!("{at}.{field}"), source[field].clone(), why);
        let [rule, message, message_expression] =
            ["rule", "message", "messageExpression"].map(|field| text(&source[field]).trim());
        if rule.is_empty() {
            return Err(field_error::required(format!("{at}.rule")));
        }
        if message.contains('\n') {
            return Err(invalid("message", "must not contain line breaks"));
        }
        if rule.contains('\n') && message.is_empty() {
            let why = "Required value: message must be specified if rule contains line breaks";
            return Err(field_error::new("FieldValueRequired", format!("{at}.message"), why));
        }
        field_error::unless_among(format!("{at}.reason"), &source["reason"], &REASONS).map_or(Ok(()), Err)?;
        let field_path = field_path(text(&source["fieldPath"]), schema)
            .ok_or_else(|| invalid("fieldPath", "must be a valid path"))?;
        if self.place.rule_bytes == 0 {
            // From its first rule on, a schema's defaults share one budget.
            meter::reset();
        }
        self.place.rule_bytes += rule.len() + message_expression.len();
        if self.place.rule_bytes > MAX_BYTES_PER_SCHEMA {
            let why = format!("the rules of a schema may have {MAX_BYTES_PER_SCHEMA} bytes in all");
            return Err(field_error::forbidden(format!("{at}.rule"), why));
        }

        let this = if self.place.is_root { Type::Root(schema) } else { Type::of(schema) };
        let optional_old_self = source["optionalOldSelf"] == true;
        let compile = |field, source, wanted| {
            on_large_stack(|| Expression::compile(source, &this, optional_old_self, wanted))
                .map_err(|why| invalid(field, &why))
        };
        let condition = compile("rule", rule, types::BOOL)?;
        if condition.uses_old_self && !self.place.has_old_value {
            return Err(invalid("rule", "oldSelf cannot be used on the uncorrelatable portion of the schema"));
        }
        if !condition.uses_old_self && !source["optionalOldSelf"].is_null() {
            return Err(invalid("optionalOldSelf", "may not be set if oldSelf is not used in rule"));
        }
        let message_expression = match message_expression {
            "" => None,
            source => Some(compile("messageExpression", source, types::STRING)?),
        };
        Ok(Rule {
            source: rule.into(),
            condition,
            message: (!message.is_empty()).then(|| message.into()),
            message_expression,
            reason: text(&source["reason"]).into(),
            field_path,
            optional_old_self,
        })
    }
}

/// Reads steps of `.name` and `['name']`, and writes them as an error's field does.
fn field_path(mut rest: &str, mut schema: &Schema) -> Option<String> {
    let mut path = String::new();
    while !rest.is_empty() {
        let name;
        (name, rest) = match rest.strip_prefix("['") {
            Some(quoted) => quoted.split_once("']")?,
            None => rest.strip_prefix('.').map(|rest| rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())))?,
        };
        path += &step(schema, name);
        schema = schema.field(name)?;
    }
    Some(path)
}

fn step(parent: &Schema, name: &str) -> String {
    if parent.properties.contains_key(name) { format!(".{name}") } else { format!("[{name:.320}]") }
}
