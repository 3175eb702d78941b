//! What a game asks for, and the one patch that carries a run of such requests.

use GameServerState::{Allocated, RequestReady, Reserved, Shutdown, Unhealthy};
use jiff::Timestamp;
use regatta_model::{GameServerState, keys};
use serde_json::{Value, json};

use crate::server::GameServer;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Ready,
    Allocate {
        at: Timestamp,
    },
    Shutdown,
    Reserve {
        until: Option<Timestamp>,
    },
    /// The reservation that lasted until this time has run out.
    ReservationEnded {
        until: Timestamp,
    },
    Unhealthy,
    Label {
        key: String,
        value: String,
    },
    Annotation {
        key: String,
        value: String,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) struct Write {
    /// A JSON patch that applies only to the version that it was made from.
    pub(crate) patch: Value,
    pub(crate) new_state: Option<GameServerState>,
}

/// Applies `changes` in order. `None` if they leave `server` as it is.
pub(crate) fn plan(server: &GameServer, changes: &[Change], stamp: &str) -> Option<Write> {
    let (metadata, stored) = (&server.metadata, (server.status.state, server.status.reserved_until));
    let (mut labels, mut annotations) = (metadata.labels.clone(), metadata.annotations.clone());
    let (mut state, mut reserved_until) = stored;

    for change in changes {
        let is_over = metadata.deletion_timestamp.is_some() || state.is_some_and(GameServerState::is_final);
        let (next, until) = match change {
            Change::Label { key, value } => {
                labels.insert(key.clone(), value.clone());
                continue;
            }
            Change::Annotation { key, value } => {
                annotations.insert(key.clone(), value.clone());
                continue;
            }
            _ if is_over => continue,
            Change::ReservationEnded { until } if (state, reserved_until) != (Some(Reserved), Some(*until)) => continue,
            // Going round through RequestReady would only hide the server from matchmakers for a moment.
            Change::Ready if state == Some(GameServerState::Ready) => continue,
            Change::Ready | Change::ReservationEnded { .. } => (RequestReady, None),
            Change::Allocate { at } => {
                annotations.insert(keys::LAST_ALLOCATED.into(), at.to_string());
                (Allocated, None)
            }
            Change::Reserve { until } => (Reserved, *until),
            Change::Shutdown => (Shutdown, None),
            Change::Unhealthy => (Unhealthy, None),
        };
        (state, reserved_until) = (Some(next), until);
    }

    if (state, reserved_until) == stored && labels == metadata.labels && annotations == metadata.annotations {
        return None;
    }
    annotations.insert(keys::LAST_SDK_WRITE.into(), stamp.into());
    let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut patch = vec![
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version}),
        set("/metadata/annotations", json!(annotations)),
    ];
    if labels != metadata.labels {
        patch.push(set("/metadata/labels", json!(labels)));
    }
    if (state, reserved_until) != stored {
        patch.extend([set("/status/state", json!(state)), set("/status/reservedUntil", json!(reserved_until))]);
    }
    Some(Write { patch: patch.into(), new_state: state.filter(|_| state != stored.0) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: &str = "2030-01-01T12:00:00Z";

    fn state_after(server: Value, changes: &[Change]) -> Option<GameServerState> {
        plan(&serde_json::from_value(server).unwrap(), changes, "stamp")?.new_state
    }

    fn in_state(state: &str) -> Value {
        json!({"status": {"state": state}})
    }

    #[test]
    fn the_last_state_of_a_run_lands_unless_an_earlier_one_was_final() {
        let allocate = Change::Allocate { at: Timestamp::UNIX_EPOCH };
        assert_eq!(state_after(in_state("Scheduled"), &[Change::Ready, allocate.clone()]), Some(Allocated));
        assert_eq!(state_after(in_state("Ready"), &[allocate, Change::Shutdown, Change::Ready]), Some(Shutdown));
    }

    #[test]
    fn a_server_that_is_over_keeps_its_state() {
        let deleted = json!({"metadata": {"deletionTimestamp": NOON}, "status": {"state": "Allocated"}});
        for server in [in_state("Unhealthy"), in_state("Shutdown"), deleted] {
            assert_eq!(state_after(server, &[Change::Ready]), None);
        }
    }

    #[test]
    fn only_the_current_reservation_can_run_out() {
        let ended = [Change::ReservationEnded { until: NOON.parse().unwrap() }];
        let status = |state, until| json!({"status": {"state": state, "reservedUntil": until}});
        assert_eq!(state_after(status("Reserved", Some(NOON)), &ended), Some(RequestReady));
        assert_eq!(state_after(status("Reserved", Some("2030-01-01T13:00:00Z")), &ended), None);
        assert_eq!(state_after(status("Reserved", None), &ended), None);
        assert_eq!(state_after(status("Allocated", Some(NOON)), &ended), None);
    }

    #[test]
    fn labels_join_the_stored_ones_in_one_conditional_patch() {
        let server =
            serde_json::from_value(json!({"metadata": {"resourceVersion": "7", "labels": {"kept": "1"}}})).unwrap();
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
