use serde_json::{Map, Value};

/// The JSON merge patch that turns `old` into `new`, so that what `new` lacks is removed too.
pub(super) fn between(old: &Value, new: Value) -> Value {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let removed = old.keys().filter(|name| !new.contains_key(*name));
            let mut patch: Map<_, _> = removed.map(|name| (name.clone(), Value::Null)).collect();
            for (name, value) in new.into_iter().filter(|(name, value)| old.get(name) != Some(value)) {
                let change = between(old.get(&name).unwrap_or(&Value::Null), value);
                patch.insert(name, change);
            }
            patch.into()
        }
        (_, new) => new,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use serde_json::json;

    use super::*;

    #[test]
    fn it_removes_changes_and_adds_but_keeps_an_empty_value() {
        let old = json!({"same": 1, "labels": {"gone": "x", "emptied": "x"}, "list": [1, 2]});
        let new = json!({"same": 1, "labels": {"emptied": "", "new": "y"}, "list": [1]});
        assert_eq!(between(&old, new), json!({"labels": {"gone": null, "emptied": "", "new": "y"}, "list": [1]}));
    }

    /// Without nulls, which a merge patch cannot set.
    fn value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![(0..2u8).prop_map(Value::from), vec(0..2u8, 0..2).prop_map(Value::from)];
        leaf.prop_recursive(3, 16, 3, |inner| vec(("[abc]", inner), 0..4).prop_map(Value::from_iter))
    }

    proptest! {
        #[test]
        fn it_turns_any_old_value_into_the_new(mut old in value(), new in value()) {
            let patch = between(&old, new.clone());
            json_patch::merge(&mut old, &patch);
            prop_assert_eq!(old, new);
        }
    }
}
