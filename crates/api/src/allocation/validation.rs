use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use regatta_conventions::names;
use regatta_model::MAX_CONDITIONS;

use super::{CounterAction, GameServerAllocation, Selector};
use crate::{FieldError, GameServerState, field::Errors};

impl GameServerAllocation {
    /// Checks a request.
    pub fn validate(&self) -> Vec<FieldError> {
        let spec = &self.spec;
        Errors::collect(|errors| {
            let selectors = spec.selectors.iter().chain(&spec.preferred).chain(&spec.required);
            if selectors.map(Selector::conditions).sum::<usize>() + spec.priorities.len() > MAX_CONDITIONS {
                let detail = format!("a request may have at most {MAX_CONDITIONS} conditions");
                return errors.push(FieldError::forbidden("spec", detail));
            }
            if let Some(required) = &spec.required {
                required.check("spec.required", errors);
            }
            for (field, selectors) in [("preferred", &spec.preferred), ("selectors", &spec.selectors)] {
                for (index, selector) in selectors.iter().enumerate() {
                    selector.check(&format!("spec.{field}[{index}]"), errors);
                }
            }
            for (index, _) in spec.priorities.iter().enumerate().filter(|(_, priority)| priority.key.is_empty()) {
                errors.required(format!("spec.priorities[{index}].key"), "the name of a counter or a list");
            }
            for (key, action) in &spec.counters {
                action.check(&format!("spec.counters[{key}]"), errors);
            }
            for (key, action) in &spec.lists {
                errors.check_not_negative(format!("spec.lists[{key}].capacity"), action.capacity.unwrap_or(0));
            }
            spec.metadata.check("spec.metadata", errors);
            let policies = &spec.multi_cluster_setting.policy_selector;
            check_label_selector(policies, "spec.multiClusterSetting.policySelector", errors);
        })
    }
}

impl Selector {
    fn conditions(&self) -> usize {
        1 + self.match_labels.len() + self.match_expressions.len() + self.counters.len() + self.lists.len()
    }

    fn check(&self, path: &str, errors: &mut Errors) {
        check_label_selector(&self.labels(), path, errors);
        if !matches!(self.state(), GameServerState::Ready | GameServerState::Allocated) {
            let detail = "GameServerState must be either Allocated or Ready";
            errors.invalid(format!("{path}.gameServerState"), self.state(), detail);
        }
        for (key, counter) in &self.counters {
            let path = format!("{path}.counters[{key}]");
            check_bounds(&path, "Count", counter.min_count, counter.max_count, errors);
            check_bounds(&path, "Available", counter.min_available, counter.max_available, errors);
        }
        for (key, list) in &self.lists {
            check_bounds(&format!("{path}.lists[{key}]"), "Available", list.min_available, list.max_available, errors);
        }
    }
}

impl CounterAction {
    fn check(&self, path: &str, errors: &mut Errors) {
        errors.check_not_negative(format!("{path}.amount"), self.amount.unwrap_or(0));
        errors.check_not_negative(format!("{path}.capacity"), self.capacity.unwrap_or(0));
        match (self.action, self.amount) {
            (None, Some(_)) => errors.required(format!("{path}.action"), "an amount needs Increment or Decrement"),
            (Some(_), None) => errors.required(format!("{path}.amount"), "an action needs an amount"),
            _ => {}
        }
    }
}

fn check_bounds(path: &str, name: &str, min: i64, max: i64, errors: &mut Errors) {
    errors.check_not_negative(format!("{path}.min{name}"), min);
    errors.check_not_negative(format!("{path}.max{name}"), max);
    if (1..min).contains(&max) {
        errors.invalid(format!("{path}.max{name}"), max, format!("must be 0, or at least min{name} ({min})"));
    }
}

fn check_label_selector(selector: &LabelSelector, path: &str, errors: &mut Errors) {
    if let Some(labels) = &selector.match_labels {
        errors.check_labels(&format!("{path}.matchLabels"), labels);
    }
    for (index, expression) in selector.match_expressions.iter().flatten().enumerate() {
        let path = format!("{path}.matchExpressions[{index}]");
        errors.check(&format!("{path}.key"), &expression.key, names::check_label_key);
        let values = expression.values.as_deref().unwrap_or_default();
        match (expression.operator.as_str(), values) {
            ("In" | "NotIn", []) => errors.required(format!("{path}.values"), "In and NotIn need values"),
            ("In" | "NotIn", _) | ("Exists" | "DoesNotExist", []) => {}
            ("Exists" | "DoesNotExist", _) => {
                errors.push(FieldError::forbidden(format!("{path}.values"), "Exists and DoesNotExist take no values"));
            }
            (other, _) => {
                let operators = ["In", "NotIn", "Exists", "DoesNotExist"];
                errors.push(FieldError::unsupported(format!("{path}.operator"), other, &operators));
            }
        }
        for value in values {
            errors.check(&format!("{path}.values"), value, names::check_label_value);
        }
    }
}
