use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

use super::{Buffer, CapacityBuffer, ChainEntry, Endpoint, FleetAutoscaler, PolicySettings, PolicyType, Schedule};
use crate::{Amount, FieldError, field::Errors};

const MISSING: &str = "the policy's settings are missing";

impl FleetAutoscaler {
    /// Checks a new or changed autoscaler. A schedule that ended before `now` is refused.
    pub fn validate(&self, now: Timestamp) -> Vec<FieldError> {
        let policy = &self.spec.policy;
        Errors::collect(|errors| match policy.kind {
            PolicyType::Chain => check_chain(policy.chain.as_deref().unwrap_or_default(), now, errors),
            kind => check_policy(kind, &policy.settings, policy.schedule.as_ref(), "spec.policy", now, errors),
        })
    }
}

fn check_chain(chain: &[ChainEntry], now: Timestamp, errors: &mut Errors) {
    if chain.is_empty() {
        errors.required("spec.policy.chain", "a Chain needs at least one policy");
    }
    let mut ids = HashSet::new();
    for (index, entry) in chain.iter().enumerate() {
        let path = format!("spec.policy.chain[{index}]");
        let id = entry.id.as_deref().unwrap_or_default();
        if !ids.insert(id) {
            errors.invalid(format!("{path}.id"), id, "id of chain entry must be unique");
        }
        check_policy(entry.kind, &entry.settings, entry.schedule.as_ref(), &path, now, errors);
    }
}

fn check_policy(
    kind: PolicyType,
    settings: &PolicySettings,
    schedule: Option<&Schedule>,
    path: &str,
    now: Timestamp,
    errors: &mut Errors,
) {
    match (kind, schedule) {
        (PolicyType::Schedule, Some(schedule)) => schedule.check(&settings_field(kind, path), now, errors),
        (PolicyType::Schedule, None) => errors.required(settings_field(kind, path), MISSING),
        _ => {
            settings.check(kind, path, errors);
            settings.check_minimum_covers_buffer(kind, path, errors);
        }
    }
}

fn settings_field(kind: PolicyType, path: &str) -> String {
    format!("{path}.{}", format!("{kind:?}").to_lowercase())
}

impl PolicySettings {
    pub(super) fn check(&self, kind: PolicyType, path: &str, errors: &mut Errors) {
        let field = settings_field(kind, path);
        match (kind, self) {
            (PolicyType::Buffer, Self { buffer: Some(buffer), .. }) => buffer.check(&field, errors),
            (PolicyType::Counter, Self { counter: Some(buffer), .. })
            | (PolicyType::List, Self { list: Some(buffer), .. }) => buffer.check(&field, errors),
            (PolicyType::Webhook, Self { webhook: Some(endpoint), .. }) => endpoint.check(&field, errors),
            (PolicyType::Wasm, Self { wasm: Some(wasm), .. }) => {
                wasm.from.url.check(&format!("{field}.from.url"), errors)
            }
            (PolicyType::Schedule | PolicyType::Chain, _) => {
                errors.invalid(format!("{path}.type"), kind, "this policy cannot stand inside another");
            }
            _ => errors.required(field, MISSING),
        }
    }

    /// A minimum below the buffer does nothing. Agones takes one inside a Schedule, so this rule does not hold there.
    fn check_minimum_covers_buffer(&self, kind: PolicyType, path: &str, errors: &mut Errors) {
        let (name, min, size) = match (kind, self) {
            (PolicyType::Buffer, Self { buffer: Some(buffer), .. }) => {
                ("minReplicas", buffer.min_replicas.map(i64::from), buffer.buffer_size.as_ref())
            }
            (PolicyType::Counter, Self { counter: Some(buffer), .. })
            | (PolicyType::List, Self { list: Some(buffer), .. }) => {
                ("minCapacity", buffer.min_capacity, Some(&buffer.buffer_size))
            }
            _ => return,
        };
        if let (Some(min), Some(Amount::Number(size))) = (min, size)
            && (1..i64::from(*size)).contains(&min)
        {
            errors.invalid(format!("{}.{name}", settings_field(kind, path)), min, "must be 0, or at least bufferSize");
        }
    }
}

impl Buffer {
    fn check(&self, path: &str, errors: &mut Errors) {
        let bounds = (self.min_replicas.unwrap_or(0).into(), self.max_replicas.into());
        // A size of 0 scales to zero, but one that is left out is a mistake.
        let least = i32::from(self.buffer_size.is_none());
        check_buffer(&self.buffer_size.clone().unwrap_or_default(), least, "Replicas", bounds, path, errors);
    }
}

impl CapacityBuffer {
    fn check(&self, path: &str, errors: &mut Errors) {
        let bounds = (self.min_capacity.unwrap_or(0), self.max_capacity);
        check_buffer(&self.buffer_size, 1, "Capacity", bounds, path, errors);
    }
}

fn check_buffer(size: &Amount, least: i32, unit: &str, (min, max): (i64, i64), path: &str, errors: &mut Errors) {
    let size_field = format!("{path}.bufferSize");
    let min_field = format!("{path}.min{unit}");
    if min > max {
        errors.invalid(&min_field, min, format!("must not exceed max{unit}"));
    }
    match *size {
        Amount::Number(number) if number < least => {
            errors.invalid(size_field, size, format!("must be at least {least}"))
        }
        Amount::Number(size) => {
            if max < size.into() {
                errors.invalid(format!("{path}.max{unit}"), max, "must be at least bufferSize");
            }
        }
        Amount::Percent(_) => {
            if size.percent().is_none() {
                errors.invalid(size_field, size, "must be between 1% and 99%");
            }
            if min < 1 {
                errors.invalid(min_field, min, "must be at least 1 when bufferSize is a percentage");
            }
        }
    }
}

impl Endpoint {
    fn check(&self, path: &str, errors: &mut Errors) {
        match (&self.url, &self.service) {
            (None, None) => errors.required(path, "either url or service"),
            (Some(_), Some(_)) => {
                errors.push(FieldError::duplicate(format!("{path}.url"), "service and url cannot both be set"));
            }
            (Some(url), None) if !is_http_url(url) => {
                // It may hold a password or a token.
                errors.invalid(format!("{path}.url"), "...", "must be an http or https URL");
            }
            _ => {}
        }
        if let Some(bundle) = self.ca_bundle.as_deref().filter(|bundle| !holds_certificate(bundle)) {
            let start: String = bundle.chars().take(32).collect();
            errors.invalid(format!("{path}.caBundle"), start, "must be a PEM certificate in base64");
        }
    }
}

fn is_http_url(url: &str) -> bool {
    url.parse::<http::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")))
}

fn holds_certificate(bundle: &str) -> bool {
    // YAML's block style leaves line breaks in the text.
    let pem = BASE64_STANDARD.decode(bundle.replace(['\r', '\n'], "")).unwrap_or_default();
    String::from_utf8_lossy(&pem).contains("-----BEGIN CERTIFICATE-----")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn errors(policy: Value) -> Vec<String> {
        let autoscaler = json!({"metadata": {}, "spec": {"fleetName": "arena", "policy": policy}});
        let errors = serde_json::from_value::<FleetAutoscaler>(autoscaler).unwrap().validate(Timestamp::UNIX_EPOCH);
        errors.iter().map(|error| error.field().to_owned()).collect()
    }

    fn scheduled(policy: &Value) -> Value {
        json!({"type": "Schedule", "schedule": {"between": {"start": "2098-01-01T00:00:00Z"}, "policy": policy}})
    }

    #[test]
    fn a_policy_that_would_fail_is_refused_inside_a_schedule_and_a_chain_too() {
        let seats = json!({"key": "seats", "bufferSize": 0, "maxCapacity": 9});
        let five = json!({"bufferSize": "five", "minReplicas": 1, "maxReplicas": 9});
        for (policy, field) in [
            (json!({"type": "Buffer", "buffer": five}), "buffer.bufferSize"),
            (json!({"type": "Counter", "counter": seats}), "counter.bufferSize"),
            (json!({"type": "List", "list": seats}), "list.bufferSize"),
            (json!({"type": "Webhook", "webhook": {}}), "webhook"),
            (json!({"type": "Wasm", "wasm": {"from": {"url": {"url": "ftp://a"}}}}), "wasm.from.url.url"),
        ] {
            assert_eq!(errors(scheduled(&policy)), [format!("spec.policy.schedule.policy.{field}")]);
            let chain = json!({"type": "Chain", "chain": [scheduled(&policy)]});
            assert_eq!(errors(chain), [format!("spec.policy.chain[0].schedule.policy.{field}")]);
        }
    }

    #[test]
    fn a_minimum_below_the_buffer_is_taken_only_inside_a_schedule() {
        let policy = json!({"type": "Buffer", "buffer": {"bufferSize": 4, "minReplicas": 3, "maxReplicas": 7}});
        assert!(errors(scheduled(&policy)).is_empty());
        assert_eq!(errors(policy), ["spec.policy.buffer.minReplicas"]);
    }
}
