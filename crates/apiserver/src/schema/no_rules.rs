//! Stands in for `rules` without the cargo feature `cel`.

use serde_json::Value;

use super::{Compiler, Schema};
use crate::{
    field_error::{self, FieldError, Path},
    json::items,
};

const MISSING: &str = "the keyword x-kubernetes-validations without the cargo feature `cel` of regatta-apiserver";

#[derive(Debug, Default)]
pub(super) struct Rules {
    /// Set only at the root.
    are_within: bool,
}

impl Compiler<'_> {
    pub(super) fn rules(&mut self, _: &Schema, source: &Value, at: &str) -> Rules {
        if let [rule, ..] = items(&source["x-kubernetes-validations"]) {
            self.place.rule_bytes += rule.to_string().len();
            self.errors.push(field_error::not_implemented(format!("{at}.x-kubernetes-validations"), MISSING));
        }
        Rules { are_within: self.place.is_root && self.place.rule_bytes > 0 }
    }

    pub(super) fn check_default(&mut self, _: &Schema, _: &Value, _: Path) {}
}

impl Schema {
    /// A data folder can hold rules that a build with the feature took. No write gets past them unchecked.
    pub(crate) fn check_rules(&self, _: &Value, _: Option<&Value>, errors: &mut Vec<FieldError>) -> Vec<String> {
        errors.extend(self.rules.are_within.then(|| field_error::not_implemented("<nil>", MISSING)));
        Vec::new()
    }
}
