//! The one JSON patch that carries a run of changes.

use regatta_model::{GameServerState, keys};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{changes::Change, server::GameServer};

#[derive(Debug, PartialEq)]
pub(crate) struct Write {
    /// Applies only to the version that it was made from.
    pub(crate) patch: Value,
    pub(crate) from_version: u64,
    pub(crate) new_state: Option<GameServerState>,
    /// The counters and lists that cannot take all of their change.
    pub(crate) cut_short: Vec<String>,
}

/// Applies `changes` in order. `None` if they leave `stored` as it is.
pub(crate) fn plan(stored: &GameServer, changes: &[Change], stamp: &str) -> Option<Write> {
    let mut changed = stored.clone();
    let cut_short = changes.iter().filter(|change| !change.apply(&mut changed));
    let cut_short: Vec<_> = cut_short.map(|change| change.subject().1.to_owned()).collect();
    // Only the API can confirm that a limit which stopped a change still stands.
    if changed == *stored && cut_short.is_empty() {
        return None;
    }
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
    let new_state = new.state.filter(|_| new.state != old.state);
    Some(Write { patch: patch.into(), from_version: stored.version(), new_state, cut_short })
}

/// Makes a new version out of any version. The next write takes its mark away again.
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
        let server = json!({"metadata": {"resourceVersion": "7", "labels": {"kept": "1"}}});
        let server = serde_json::from_value(server).unwrap();
        let label = |key: &str, value: &str| Change::Label { key: key.into(), value: value.into() };

        let write = plan(&server, &[label("a", "1"), label("b", "1"), label("a", "2")], "stamp").unwrap();

        let expected = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": "7"},
            {"op": "add", "path": "/metadata/annotations", "value": {keys::LAST_SDK_WRITE: "stamp"}},
            {"op": "add", "path": "/metadata/labels", "value": {"a": "2", "b": "1", "kept": "1"}},
        ]);
        assert_eq!(write.patch, expected);
        assert_eq!(plan(&server, &[label("kept", "1")], "stamp"), None);
    }
}
