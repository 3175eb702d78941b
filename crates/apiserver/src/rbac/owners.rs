//! What a write does to an object's owner references.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use regatta_manifest::items;
use serde::Deserialize;
use serde_json::Value;

/// How a request's body gives the next state of an object.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BodyType {
    Whole,
    JsonPatch,
    MergePatch,
    /// Server-side apply, or a strategic merge patch. Both merge owners by their UID.
    Merged,
}

pub(super) fn of(object: &Value) -> Vec<OwnerReference> {
    Vec::deserialize(&object["metadata"]["ownerReferences"]).unwrap_or_default()
}

/// The owners after the write. A patch that the server would refuse changes nothing.
pub(super) fn after(stored: &Value, body_type: BodyType, body: &Value) -> Vec<OwnerReference> {
    let mut next = stored.clone();
    match body_type {
        BodyType::Whole => return of(body),
        BodyType::MergePatch => json_patch::merge(&mut next, body),
        BodyType::JsonPatch => {
            // A patch that fails leaves the object as it was.
            _ = json_patch::Patch::deserialize(body).map(|patch| json_patch::patch(&mut next, &patch));
        }
        BodyType::Merged => return merged(stored, body),
    }
    of(&next)
}

fn merged(stored: &Value, body: &Value) -> Vec<OwnerReference> {
    let mut owners = Vec::from_iter(items(&stored["metadata"]["ownerReferences"]).cloned());
    for written in items(&body["metadata"]["ownerReferences"]) {
        if written["$patch"] == "delete" {
            owners.retain(|owner| owner["uid"] != written["uid"]);
        } else if let Some(owner) = owners.iter_mut().find(|owner| owner["uid"] == written["uid"]) {
            json_patch::merge(owner, written);
        } else {
            owners.push(written.clone());
        }
    }
    Vec::deserialize(Value::Array(owners)).unwrap_or_default()
}

/// Those of `after` that block their owner's deletion, and did not `before`.
pub(super) fn newly_blocking<'a>(before: &[OwnerReference], after: &'a [OwnerReference]) -> Vec<&'a OwnerReference> {
    let blocks = |owner: &&OwnerReference| owner.block_owner_deletion == Some(true);
    let is_new = |owner: &&OwnerReference| !before.iter().filter(blocks).any(|old| old.uid == owner.uid);
    after.iter().filter(blocks).filter(is_new).collect()
}
