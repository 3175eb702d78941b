//! Which mistakes in the keys of a request are refused: those whose loss would widen the match, or drop an action on
//! a seat or the id that keeps it from applying twice. The others draw a warning.
//!
//! The rules fit both a GameServerAllocation and the allocator service's message, which is like its spec.

use std::collections::BTreeMap;

use kube::ResourceExt;
use regatta_api::{FieldError, GameServerAllocation, keys};
use regatta_manifest::is_empty;
use serde_json::Value;

use crate::unknown_fields::{MAX_UNKNOWN_FIELDS, PathSegment, UnknownFields, format_path};

/// A key with one of these in its name was meant to choose a server, or to take a seat.
const SIGNIFICANT_WORDS: &[&str] =
    &["spec", "fleet", "server", "select", "match", "state", "require", "prefer", "counter", "list", "request"];

impl UnknownFields {
    /// The warnings for the request in `body`, and the reasons to refuse it.
    pub fn classify(&self, body: &Value) -> (Vec<String>, Vec<FieldError>) {
        let mut warnings = Vec::new();
        let mut errors = Vec::new();
        for path in &self.paths {
            if is_harmless(path, body) {
                warnings.push(format!("unknown field {:?}", format_path(path)));
            } else {
                let detail = "unknown field; without it, the request could take the wrong server or seat";
                errors.push(FieldError::forbidden(format_path(path), detail));
            }
        }
        if self.has_more {
            errors.push(FieldError::forbidden("spec", format!("more than {MAX_UNKNOWN_FIELDS} unknown fields")));
        }
        (warnings, errors)
    }
}

fn is_harmless(path: &[PathSegment], body: &Value) -> bool {
    let mut value = body;
    let mut names = Vec::new();
    for segment in path {
        value = match segment {
            PathSegment::Index(index) => &value[index],
            PathSegment::Key(name) => {
                names.push(name.as_str());
                &value[name]
            }
        };
    }
    match names.strip_prefix(&["spec"]).filter(|rest| !rest.is_empty()).unwrap_or(&names) {
        _ if is_empty(value) => true,
        [name] if name.starts_with("prior") => only_orders(value),
        [name] => is_plain(name, value),
        ["priorities", .., name] => is_plain(name, value),
        ["metadata" | "metaPatch", .., name] => is_plain(name, value) || only_labels(name, value),
        // Agones has dropped this selector, but its example still has one that asks for no free seat.
        [first, "players"] if !["counters", "lists"].contains(first) => value.as_object().is_some_and(|bounds| {
            bounds.iter().all(|(name, bound)| match name.as_str() {
                "minAvailable" => bound.is_null() || bound == 0 || bound == "0",
                other => other == "maxAvailable",
            })
        }),
        _ => false,
    }
}

/// Anything with parts may be a spec, a selector or an action, however it is misspelt.
fn is_plain(name: &str, value: &Value) -> bool {
    let name = name.to_ascii_lowercase();
    let is_significant = SIGNIFICANT_WORDS.iter().any(|word| name.contains(word))
        || name == "ns"
        || is_near(&name, "namespace", 2)
        || resembles_request_id(&name);
    !value.is_object() && !value.is_array() && !is_significant
}

/// Misspelt priorities only order the servers that match, unless something else was indented into them.
fn only_orders(value: &Value) -> bool {
    match value {
        Value::Array(priorities) => priorities.iter().all(only_orders),
        Value::Object(fields) => fields.iter().all(|(name, field)| is_empty(field) || is_plain(name, field)),
        _ => true,
    }
}

/// Whether these are misspelt labels or annotations, with no id among them.
fn only_labels(name: &str, value: &Value) -> bool {
    let is_label =
        |(key, label): (&String, &Value)| !label.is_object() && !label.is_array() && !resembles_request_id(key);
    ["labels", "annotations"].iter().any(|word| is_near(&name.to_ascii_lowercase(), word, 2))
        && value.as_object().is_some_and(|labels| labels.iter().all(is_label))
}

/// The lengths come first, since a key may be long.
fn is_near(written: &str, word: &str, max_edits: usize) -> bool {
    written.len().abs_diff(word.len()) <= max_edits && strsim::osa_distance(written, word) <= max_edits
}

/// The keys that were meant to give a request its id, if it has none.
pub(super) fn mistyped_request_ids(allocation: &GameServerAllocation) -> Vec<FieldError> {
    let for_server = &allocation.spec.metadata;
    if for_server.annotations.contains_key(keys::REQUEST_ID) {
        return Vec::new();
    }
    let places = [
        ("spec.metadata.annotations", &for_server.annotations),
        ("spec.metadata.labels", &for_server.labels),
        ("metadata.annotations", allocation.annotations()),
        ("metadata.labels", allocation.labels()),
    ];
    let refuse = |(field, entries): (_, &BTreeMap<String, String>)| {
        let key = entries.keys().find(|key| resembles_request_id(key))?;
        let detail =
            format!("a retry would allocate twice; an id is {} in spec.metadata.annotations", keys::REQUEST_ID);
        Some(FieldError::forbidden(format!("{field}[{key}]"), detail))
    };
    places.into_iter().filter_map(refuse).collect()
}

/// Users have ids of their own, such as `example.com/request-id` and `regatta.dev/match-id`, so both the prefix and the
/// name must be near Regatta's.
fn resembles_request_id(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let letters = |text: &str| text.replace(|letter: char| !letter.is_alphanumeric(), "");
    let Some((prefix, name)) = key.split_once('/') else {
        return is_near(&letters(&key), &letters(keys::REQUEST_ID), 1);
    };
    let name = letters(name);
    let without_ending = prefix.rsplit_once('.').map_or(prefix, |(start, _)| start);
    (without_ending == "regatta" || is_near(prefix, "regatta.dev", 2))
        && (is_near(&name, "requestid", 1) || ["id", "reqid", "request", "idempotencykey"].contains(&name.as_str()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_refused(metadata: Value) -> bool {
        let allocation = serde_json::from_value(json!({"metadata": {}, "spec": {"metadata": metadata}})).unwrap();
        !mistyped_request_ids(&allocation).is_empty()
    }

    #[test]
    fn a_misspelt_or_misplaced_id_is_refused_and_a_users_own_is_not() {
        let typos = ["regatta.dev/requestId", "regata.dev/request_id", "regatta.io/request-id", "regatta.dev/id"];
        for key in typos.into_iter().chain([
            "regatta/req-id",
            "Regatta.dev/Request-ID",
            "regatta.dev/reqeust-id",
            "regatta.dev.request-id",
        ]) {
            assert!(is_refused(json!({"annotations": {key: "7"}})), "{key}");
        }
        for key in [
            keys::REQUEST_ID,
            keys::WAIT,
            "request-id",
            "example.com/request-id",
            "regatta.mystudio.com/lobby-id",
            "regatta.mystudio.com/request-id",
            "regatta-game.io/grid",
            "regatta.dev/match-id",
            "regatta.dev/guest-id",
            "regatta.dev/quest-id",
            "regatta.dev/requester-id",
            "regatta.dev/required-rank",
        ] {
            assert!(!is_refused(json!({"annotations": {key: "7"}})), "{key}");
        }
        let id = json!({keys::REQUEST_ID: "7"});
        assert!(is_refused(json!({"labels": id})) && !is_refused(json!({"labels": id, "annotations": id})));
    }
}
