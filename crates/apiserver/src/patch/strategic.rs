//! Strategic merge patch: a merge patch in which some lists merge by a key.

use regatta_determinism::HashSet;
use serde_json::{Map, Value};

use crate::{
    json::items,
    status_error::{self, ApiResult},
};

/// Merging takes time by the square of this.
const MAX_ITEMS: usize = 5000;

/// How the items of a list are told apart.
#[derive(Clone, Copy)]
enum MergeKey {
    Field(&'static str),
    Whole,
}

impl MergeKey {
    /// Among the kinds that are served, a list's name is enough to say how it merges. A list that
    /// is not named here is replaced.
    fn of_list(name: &str) -> Option<Self> {
        Some(Self::Field(match name {
            "containers"
            | "initContainers"
            | "ephemeralContainers"
            | "env"
            | "volumes"
            | "imagePullSecrets"
            | "schedulingGates"
            | "resourceClaims"
            | "resourceClaimStatuses" => "name",
            "conditions" | "addresses" => "type",
            "hostAliases" | "hostIPs" | "podIPs" => "ip",
            "ownerReferences" => "uid",
            "ports" => "containerPort",
            "topologySpreadConstraints" => "topologyKey",
            "volumeDevices" => "devicePath",
            "volumeMounts" => "mountPath",
            "finalizers" | "podCIDRs" => return Some(Self::Whole),
            _ => return None,
        }))
    }

    fn of(self, item: &Value) -> &Value {
        match self {
            Self::Field(name) => &item[name],
            Self::Whole => item,
        }
    }

    fn position(self, list: &[Value], item: &Value) -> Option<usize> {
        list.iter().position(|other| self.of(other) == self.of(item))
    }
}

/// The patched value; null means that it was deleted.
pub(super) fn merge(original: Value, patch: &Value) -> ApiResult<Value> {
    let Value::Object(changes) = patch else { return Ok(patch.clone()) };
    let mut fields = match (changes.get("$patch"), original) {
        (Some(directive), _) if directive == "delete" => return Ok(Value::Null),
        (Some(directive), _) if directive != "replace" => {
            return Err(status_error::bad_request(format!("unknown patch type: {directive}")));
        }
        (None, Value::Object(fields)) => fields,
        _ => Map::new(),
    };
    if let Some(kept) = changes.get("$retainKeys") {
        let kept: HashSet<_> = items(kept).iter().filter_map(Value::as_str).collect();
        fields.retain(|name, _| kept.contains(name.as_str()));
    }
    for (name, change) in changes.iter().filter(|(name, _)| !name.starts_with('$')) {
        let current = fields.remove(name).unwrap_or_default();
        let merged = match (change, MergeKey::of_list(name)) {
            (Value::Array(changes), Some(merge_key)) => merge_list(&current, changes, merge_key)?,
            _ => merge(current, change)?,
        };
        if !merged.is_null() {
            fields.insert(name.clone(), merged);
        }
    }
    for (directive, argument) in changes {
        apply_list_directive(&mut fields, directive, items(argument))?;
    }
    Ok(fields.into())
}

fn merge_list(original: &Value, changes: &[Value], merge_key: MergeKey) -> ApiResult<Value> {
    let is_replace = |item: &Value| item["$patch"] == "replace";
    if changes.iter().any(is_replace) {
        return Ok(changes.iter().filter(|item| !is_replace(item)).cloned().collect());
    }
    check_length(items(original), changes)?;
    let mut list = items(original).to_vec();
    // As in Kubernetes, a new item goes ahead of the items that the patch does not mention.
    let mut next = 0;
    for change in changes {
        if let (MergeKey::Field(key), Value::Null) = (merge_key, merge_key.of(change)) {
            let message = format!("an item of the patch does not contain declared merge key: {key}");
            return Err(status_error::bad_request(message));
        }
        let found = merge_key.position(&list, change);
        let merged = merge(found.map(|index| list.remove(index)).unwrap_or_default(), change)?;
        if !merged.is_null() {
            let index = found.unwrap_or(next.min(list.len()));
            list.insert(index, merged);
            next = index + 1;
        }
    }
    Ok(list.into())
}

fn apply_list_directive(fields: &mut Map<String, Value>, directive: &str, argument: &[Value]) -> ApiResult<()> {
    let Some((verb, name)) = directive.split_once('/') else { return Ok(()) };
    let Some(Value::Array(list)) = fields.get_mut(name) else { return Ok(()) };
    check_length(list, argument)?;
    let merge_key = MergeKey::of_list(name).unwrap_or(MergeKey::Whole);
    match verb {
        "$deleteFromPrimitiveList" => list.retain(|item| !argument.contains(item)),
        "$setElementOrder" => {
            // Items that the order leaves out keep their places.
            let rank = |item: &Value| merge_key.position(argument, item);
            let mut ordered: Vec<_> = list.iter().filter(|i| rank(i).is_some()).cloned().collect();
            ordered.sort_by_cached_key(rank);
            for (place, item) in list.iter_mut().filter(|i| rank(i).is_some()).zip(ordered) {
                *place = item;
            }
        }
        _ => {}
    }
    Ok(())
}

fn check_length(list: &[Value], changes: &[Value]) -> ApiResult<()> {
    if list.len().max(changes.len()) > MAX_ITEMS {
        return Err(status_error::too_large(format!(
            "a strategic merge patch merges lists of at most {MAX_ITEMS} items"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_merge_by_their_keys_and_directives_apply() {
        let (a, b) = (json!({"name": "a", "value": "1"}), json!({"name": "b"}));
        let cases = json!([
            [{"args": ["a"], "x": 1}, {"args": ["b"], "x": null}, {"args": ["b"]}],
            [{"env": [{"name": "a"}, b]}, {"env": [a]}, {"env": [a, b]}],
            [{"env": [a]}, {"env": [b]}, {"env": [b, a]}],
            [{"env": [a]}, {"env": [b], "$setElementOrder/env": [a, b]}, {"env": [a, b]}],
            [{"env": [a, b]}, {"env": [{"name": "a", "$patch": "delete"}]}, {"env": [b]}],
            [{"env": [a]}, {"env": [b, {"$patch": "replace"}]}, {"env": [b]}],
            [{"finalizers": ["a"]}, {"finalizers": ["a", "b"]}, {"finalizers": ["a", "b"]}],
            [{"finalizers": ["a"]}, {"$deleteFromPrimitiveList/finalizers": ["a"]}, {"finalizers": []}],
            [{"m": {"x": 1}}, {"m": {"$patch": "replace", "y": 2}}, {"m": {"y": 2}}],
            [{"x": 1, "y": 2}, {"$retainKeys": ["y"]}, {"y": 2}],
        ]);
        for case in items(&cases) {
            assert_eq!(merge(case[0].clone(), &case[1]).unwrap(), case[2], "{case}");
        }
    }
}
