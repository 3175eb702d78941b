use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;

use super::{Buffer, CapacityBuffer, ChainEntry, Endpoint, FleetAutoscaler, PolicySettings, PolicyType, Schedule};
use crate::{Amount, FieldError, field::Errors};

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
    let field = settings_field(kind, path);
    match (kind, schedule, settings) {
        (PolicyType::Schedule, Some(schedule), _) => schedule.check(&field, now, errors),
        (PolicyType::Schedule, None, _) => errors.required(field, "the policy's settings are missing"),
        (PolicyType::Buffer, _, PolicySettings { buffer: Some(buffer), .. }) => buffer.check(&field, errors),
        (PolicyType::Counter, _, PolicySettings { counter: Some(buffer), .. })
        | (PolicyType::List, _, PolicySettings { list: Some(buffer), .. }) => buffer.check(&field, errors),
        (PolicyType::Webhook, _, PolicySettings { webhook: Some(endpoint), .. }) => endpoint.check(&field, errors),
        (PolicyType::Wasm, _, PolicySettings { wasm: Some(wasm), .. }) => {
            wasm.from.url.check(&format!("{field}.from.url"), errors);
        }
        _ => settings.check_present(kind, path, errors),
    }
}

fn settings_field(kind: PolicyType, path: &str) -> String {
    format!("{path}.{}", format!("{kind:?}").to_lowercase())
}

impl PolicySettings {
    pub(super) fn check_present(&self, kind: PolicyType, path: &str, errors: &mut Errors) {
        let is_present = match kind {
            PolicyType::Buffer => self.buffer.is_some(),
            PolicyType::Webhook => self.webhook.is_some(),
            PolicyType::Counter => self.counter.is_some(),
            PolicyType::List => self.list.is_some(),
            PolicyType::Wasm => self.wasm.is_some(),
            PolicyType::Schedule | PolicyType::Chain => {
                return errors.invalid(format!("{path}.type"), kind, "this policy cannot stand inside another");
            }
        };
        if !is_present {
            errors.required(settings_field(kind, path), "the policy's settings are missing");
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
    let (size_field, min_field) = (format!("{path}.bufferSize"), format!("{path}.min{unit}"));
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
            if (1..size.into()).contains(&min) {
                errors.invalid(min_field, min, "must be 0, or at least bufferSize");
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
                errors.invalid(format!("{path}.url"), url, "must be an http or https URL");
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
