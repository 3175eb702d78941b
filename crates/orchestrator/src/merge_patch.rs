use serde_json::{Value, json};

/// The JSON merge patch that turns `old` into `new`, so that what `new` lacks is removed too.
pub(crate) fn between(old: &Value, new: Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, &new) else { return new };
    let removed = old.keys().filter(|name| !new.contains_key(*name)).map(|name| (name.clone(), json!(null)));
    let changed = new.iter().filter(|(name, value)| old.get(*name) != Some(value));
    let changed =
        changed.map(|(name, value)| (name.clone(), between(old.get(name).unwrap_or(&Value::Null), value.clone())));
    removed.chain(changed).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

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
