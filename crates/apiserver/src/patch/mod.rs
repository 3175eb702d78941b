//! The three kinds of patch.

mod strategic;

use json_patch::PatchOperation;
use serde_json::Value;

use crate::{
    json::{self, MAX_BYTES},
    status_error::{self, ApiResult},
};

const MAX_OPERATIONS: usize = 10_000;

pub(crate) enum Patch {
    /// RFC 6902.
    Json(Vec<PatchOperation>),
    /// RFC 7386.
    Merge(Value),
    Strategic(Value),
}

impl Patch {
    pub(crate) fn apply(&self, mut object: Value) -> ApiResult<Value> {
        match self {
            Self::Json(operations) => apply_operations(&mut object, operations)?,
            Self::Merge(patch) => json_patch::merge(&mut object, patch),
            Self::Strategic(patch) => object = strategic::merge(object, patch)?,
        }
        Ok(object)
    }
}

/// Takes one operation at a time, because a few small ones can build a huge or very deep value.
fn apply_operations(object: &mut Value, operations: &[PatchOperation]) -> ApiResult<()> {
    if operations.len() > MAX_OPERATIONS {
        return Err(status_error::too_large(format!("a patch may hold {MAX_OPERATIONS} operations")));
    }
    let mut bytes_copied = 0;
    for (index, operation) in operations.iter().enumerate() {
        let path = operation.path();
        let placed = match operation {
            // In Kubernetes an absent field equals null, and finalizer helpers rely on that.
            PatchOperation::Test(test) if test.value.is_null() && object.pointer(path.as_str()).is_none() => {
                continue;
            }
            PatchOperation::Test(_) | PatchOperation::Remove(_) => None,
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Move(json_patch::MoveOperation { from, .. })
            | PatchOperation::Copy(json_patch::CopyOperation { from, .. }) => {
                let source = object.pointer(from.as_str());
                bytes_copied += source.map_or(0, |source| source.to_string().len());
                source
            }
        };
        if bytes_copied > MAX_BYTES {
            return Err(status_error::too_large(format!("a patch may copy {MAX_BYTES} bytes")));
        }
        placed.map_or(Ok(()), |value| json::check_shape(value, path.count()))?;
        json_patch::patch_unsafe(object, std::slice::from_ref(operation)).map_err(|error| {
            let cause = error.kind;
            status_error::unprocessable(format!("patch operation {index} failed at {path}: {cause}"))
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use serde_json::json;

    use super::*;
    use crate::arbitrary;

    fn apply(operations: Value) -> ApiResult<Value> {
        Patch::Json(serde_json::from_value(operations).unwrap()).apply(json!({"a": {"b": 1}}))
    }

    #[test]
    fn an_absent_field_tests_equal_to_null_and_to_nothing_else() {
        assert!(apply(json!([{"op": "test", "path": "/c", "value": null}])).is_ok());
        assert!(apply(json!([{"op": "test", "path": "/c", "value": 1}])).is_err());
        assert!(apply(json!([{"op": "test", "path": "/a", "value": null}])).is_err());
    }

    #[test]
    fn copying_cannot_grow_an_object_without_bound() {
        let copy_to = |path: String| json!({"op": "copy", "from": "/a", "path": path});
        let doubling = (0..64).map(|n| copy_to(format!("/a/{n}")));
        assert_eq!(apply(doubling.collect()).unwrap_err().code, 413);
        let deepening = (0..200).map(|_| copy_to("/a/b".into()));
        assert_eq!(apply(deepening.collect()).unwrap_err().code, 400);
    }

    #[test]
    fn a_patch_may_be_only_so_long() {
        let tests = |count| vec![json!({"op": "test", "path": "/a/b", "value": 1}); count].into();
        assert!(apply(tests(MAX_OPERATIONS)).is_ok());
        assert_eq!(apply(tests(MAX_OPERATIONS + 1)).unwrap_err().code, 413);
        for field in ["finalizers", "$setElementOrder/finalizers"] {
            let patch = Patch::Strategic(json!({field: Vec::from_iter(0..5001)}));
            assert_eq!(patch.apply(json!({"finalizers": []})).unwrap_err().code, 413);
        }
    }

    fn operation() -> impl Strategy<Value = PatchOperation> {
        let pointer = "(/(a|b|0|1|-|~1)){0,2}";
        ("add|remove|replace|move|copy", pointer, pointer, arbitrary::json("a|b")).prop_map(
            |(op, path, from, value)| {
                serde_json::from_value(json!({"op": op, "path": path, "from": from, "value": value})).unwrap()
            },
        )
    }

    fn env() -> impl Strategy<Value = Vec<Value>> {
        let items = prop::collection::btree_map("[a-d]", 0..3u8, 0..4);
        items
            .prop_map(|items| {
                Vec::from_iter(items.into_iter().map(|(name, value)| json!({"name": name, "value": value})))
            })
            .prop_shuffle()
    }

    const DIRECTIVES: &str = r"env|name|finalizers|replace|delete|\$(patch|retainKeys|setElementOrder/env|deleteFromPrimitiveList/finalizers)";

    proptest! {
        #[test]
        fn operations_one_at_a_time_do_what_they_do_together(object in arbitrary::json("a|b"), operations in vec(operation(), 0..4)) {
            let mut expected = object.clone();
            // `patch` itself can panic as it undoes a failed move.
            let expected = json_patch::patch_unsafe(&mut expected, &operations).ok().map(|()| expected);
            prop_assert_eq!(Patch::Json(operations).apply(object).ok(), expected);
        }

        #[test]
        fn without_keyed_lists_a_strategic_patch_is_a_merge_patch(object in arbitrary::json("a|b|c"), patch in arbitrary::json("a|b|c")) {
            prop_assert_eq!(Patch::Strategic(patch.clone()).apply(object.clone()), Patch::Merge(patch).apply(object));
        }

        #[test]
        fn a_keyed_list_merges_like_a_map_and_stays_as_it_is_the_second_time(old in env(), new in env()) {
            let patch = Patch::Strategic(json!({"env": new, "$setElementOrder/env": new}));
            let once = patch.apply(json!({"env": old})).unwrap();
            let is_patched = |item: &&Value| new.iter().any(|other| other["name"] == item["name"]);
            let (patched, others): (Vec<_>, Vec<_>) = json::items(&once["env"]).iter().partition(is_patched);
            prop_assert_eq!(patched, Vec::from_iter(&new));
            prop_assert_eq!(others, Vec::from_iter(old.iter().filter(|item| !is_patched(item))));
            prop_assert_eq!(patch.apply(once.clone()).unwrap(), once);
        }

        #[test]
        fn any_directives_give_an_object_or_a_bad_request(object in arbitrary::json(DIRECTIVES), patch in arbitrary::json(DIRECTIVES)) {
            prop_assert!(Patch::Strategic(patch).apply(object).err().is_none_or(|error| error.code == 400));
        }
    }
}
