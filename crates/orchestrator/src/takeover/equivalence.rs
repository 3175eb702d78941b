//! When Agones takes two templates for the same.

use std::collections::BTreeSet;

use regatta_api::GameServerTemplate;
use serde_json::{Value, json};

/// Structs and maps for which Go cannot tell absent from empty. It can for the others, which are pointers.
const PLAIN_OBJECTS: &[&str] = &[
    "annotations",
    "counters",
    "health",
    "labels",
    "limits",
    "lists",
    "matchLabels",
    "metadata",
    "nodeSelector",
    "requests",
    "resources",
    "sdkServer",
];

/// Agones fills in no defaults before it compares, so the two must also spell out the same fields.
pub(super) fn is_same_to_agones(one: &GameServerTemplate, other: &GameServerTemplate) -> bool {
    let [ones, others] = [one, other].map(|template| {
        let mut paths = BTreeSet::new();
        collect_spelled("", "", &json!(template), &mut paths);
        paths
    });
    ones == others && one.is_equivalent(other)
}

fn collect_spelled(parent: &str, field: &str, value: &Value, paths: &mut BTreeSet<String>) {
    let path = format!("{parent}/{field}");
    let is_spelled = match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| collect_spelled(&path, name, value, paths));
            !PLAIN_OBJECTS.contains(&field)
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| collect_spelled(&path, &index.to_string(), item, paths));
            false
        }
        // The API server defaults this one, and Go writes a quantity that is unset as "0".
        _ => {
            field != "immutableReplicas"
                && ![json!(null), json!(false), json!(0), json!(""), json!("0")].contains(value)
        }
    };
    paths.extend(is_spelled.then_some(path));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{fleet, merged};

    #[test]
    fn a_default_or_an_empty_pointer_differs_and_what_go_writes_back_does_not() {
        let plain = fleet("game:1", 1).spec.template;
        let with = |spec| is_same_to_agones(&plain, &merged(json!(plain), json!({"spec": spec})));
        assert!(with(json!({"health": {"disabled": false}, "sdkServer": {}, "immutableReplicas": 1})));
        assert!(with(json!({"template": {"metadata": {"labels": {}}, "spec": {"hostNetwork": false}}})));
        assert!(!with(json!({"health": {"periodSeconds": 5}})));
        assert!(!with(json!({"eviction": {}})));
        assert!(!with(json!({"template": {"spec": {"securityContext": {}}}})));
    }
}
