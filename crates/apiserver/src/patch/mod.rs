//! The three kinds of patch.

mod strategic;

use json_patch::PatchOperation;
use serde_json::Value;

use crate::{
    failure::{self, Outcome},
    json::{self, MAX_BYTES},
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
    pub(crate) fn apply(&self, mut object: Value) -> Outcome<Value> {
        match self {
            Self::Json(operations) => apply_operations(&mut object, operations)?,
            Self::Merge(patch) => json_patch::merge(&mut object, patch),
            Self::Strategic(patch) => object = strategic::merge(object, patch)?,
        }
        Ok(object)
    }
}

/// Takes one operation at a time, because a few small ones can build a huge or very deep value.
fn apply_operations(object: &mut Value, operations: &[PatchOperation]) -> Outcome<()> {
    if operations.len() > MAX_OPERATIONS {
        return Err(failure::too_large(format!("a patch may hold {MAX_OPERATIONS} operations")));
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
            return Err(failure::too_large(format!("a patch may copy {MAX_BYTES} bytes")));
        }
        placed.map_or(Ok(()), |value| json::check_depth(value, path.count()))?;
        json_patch::patch_unsafe(object, std::slice::from_ref(operation)).map_err(|error| {
            let cause = error.kind;
            failure::unprocessable(format!("patch operation {index} failed at {path}: {cause}"))
        })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn apply(operations: Value) -> Outcome<Value> {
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
}
