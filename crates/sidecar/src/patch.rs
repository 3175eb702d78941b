//! The one JSON patch that carries a batch of changes.

use regatta_model::keys;
use serde::Serialize;
use serde_json::{Value, json};

use crate::server::GameServer;

/// Makes `changed` of `stored`, and applies to no other version.
pub(crate) fn between(stored: &GameServer, mut changed: GameServer, stamp: &str) -> Value {
    changed.metadata.annotations.insert(keys::LAST_SDK_WRITE.into(), stamp.into());
    changed.metadata.annotations.remove(keys::SDK_TURN);

    // Maps are set whole. The API applies a patch before it compares versions, so a path that a later
    // version lacks would turn a conflict into a refusal.
    let mut patch = vec![
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": stored.metadata.resource_version}),
        set("/metadata/annotations", json!(changed.metadata.annotations)),
    ];
    let (old, new) = (&stored.status, &changed.status);
    patch.extend(set_if_changed("/metadata/labels", &stored.metadata.labels, &changed.metadata.labels));
    patch.extend(set_if_changed("/status/counters", &old.counters, &new.counters));
    patch.extend(set_if_changed("/status/lists", &old.lists, &new.lists));
    patch.extend(set_if_changed("/status/players", &old.players, &new.players));
    if (new.state, new.reserved_until) != (old.state, old.reserved_until) {
        patch.extend([set("/status/state", json!(new.state)), set("/status/reservedUntil", json!(new.reserved_until))]);
    }
    patch.into()
}

/// A patch with no precondition, which asks allocators to pause. The next write removes its annotation.
pub(crate) fn claim_turn(nonce: &str) -> Value {
    json!([set(&format!("/metadata/annotations/{}", keys::SDK_TURN.replace('/', "~1")), nonce.into())])
}

fn set_if_changed<T: PartialEq + Serialize>(path: &str, old: &T, new: &T) -> Option<Value> {
    (old != new).then(|| set(path, json!(new)))
}

fn set(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_join_the_stored_ones_in_one_conditional_patch() {
        let stored = json!({"metadata": {"resourceVersion": "7", "labels": {"kept": "1"}}});
        let stored: GameServer = serde_json::from_value(stored).unwrap();
        let mut changed = stored.clone();
        changed.metadata.labels.insert("new".into(), "2".into());

        let expected = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": "7"},
            {"op": "add", "path": "/metadata/annotations", "value": {keys::LAST_SDK_WRITE: "stamp"}},
            {"op": "add", "path": "/metadata/labels", "value": {"kept": "1", "new": "2"}},
        ]);
        assert_eq!(between(&stored, changed, "stamp"), expected);
    }
}
