//! Changes of state.

use GameServerState::{Allocated, Ready, RequestReady, Reserved, Shutdown, Unhealthy};
use jiff::{SignedDuration, Timestamp};
use regatta_model::{GameServerState, keys};

use crate::server::GameServer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transition {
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
}

impl Transition {
    /// A reservation of no seconds, or of more than a timestamp holds, has no end.
    pub(crate) fn reserve(seconds: i64, now: Timestamp) -> Self {
        // The API keeps whole seconds, and a reservation must never be cut short.
        let start = now.as_second() + i64::from(now.subsec_nanosecond() > 0);
        let until = Timestamp::UNIX_EPOCH.checked_add(SignedDuration::from_secs(start.saturating_add(seconds)));
        Self::Reserve { until: until.ok().filter(|_| seconds > 0) }
    }

    pub(super) fn apply(self, GameServer { metadata, status, .. }: &mut GameServer) {
        if metadata.deletion_timestamp.is_some() || status.state.is_some_and(GameServerState::is_final) {
            return;
        }
        let is_reserved = |until| (status.state, status.reserved_until) == (Some(Reserved), Some(until));
        let (state, until) = match self {
            Self::ReservationEnded { until } if !is_reserved(until) => return,
            // Going round through RequestReady would only hide the server from matchmakers for a moment.
            Self::Ready if status.state == Some(Ready) => return,
            Self::Ready | Self::ReservationEnded { .. } => (RequestReady, None),
            Self::Allocate { at } => {
                metadata.annotations.insert(keys::LAST_ALLOCATED.into(), at.to_string());
                (Allocated, None)
            }
            Self::Reserve { until } => (Reserved, until),
            Self::Shutdown => (Shutdown, None),
            Self::Unhealthy => (Unhealthy, None),
        };
        (status.state, status.reserved_until) = (Some(state), until);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOON: &str = "2030-01-01T12:00:00Z";

    fn state_after(server: Value, transitions: &[Transition]) -> GameServerState {
        let mut server = serde_json::from_value(server).unwrap();
        transitions.iter().for_each(|transition| transition.apply(&mut server));
        server.status.state.unwrap()
    }

    fn in_state(state: &str) -> Value {
        json!({"status": {"state": state}})
    }

    #[test]
    fn the_last_state_of_a_run_lands_unless_an_earlier_one_was_final() {
        let allocate = Transition::Allocate { at: Timestamp::UNIX_EPOCH };
        assert_eq!(state_after(in_state("Scheduled"), &[Transition::Ready, allocate]), Allocated);
        assert_eq!(state_after(in_state("Ready"), &[allocate, Transition::Shutdown, Transition::Ready]), Shutdown);
    }

    #[test]
    fn a_server_that_is_over_keeps_its_state() {
        let deleted = json!({"metadata": {"deletionTimestamp": NOON}, "status": {"state": "Allocated"}});
        for (server, kept) in
            [(in_state("Unhealthy"), Unhealthy), (in_state("Shutdown"), Shutdown), (deleted, Allocated)]
        {
            assert_eq!(state_after(server, &[Transition::Ready]), kept);
        }
    }

    #[test]
    fn only_the_current_reservation_can_run_out() {
        let ended = [Transition::ReservationEnded { until: NOON.parse().unwrap() }];
        let status = |state, until| json!({"status": {"state": state, "reservedUntil": until}});
        assert_eq!(state_after(status("Reserved", Some(NOON)), &ended), RequestReady);
        assert_eq!(state_after(status("Reserved", Some("2030-01-01T13:00:00Z")), &ended), Reserved);
        assert_eq!(state_after(status("Reserved", None), &ended), Reserved);
        assert_eq!(state_after(status("Allocated", Some(NOON)), &ended), Allocated);
    }

    #[test]
    fn a_reservation_lasts_at_least_as_long_as_was_asked() {
        let now = "2030-01-01T12:00:00.3Z".parse().unwrap();
        assert_eq!(Transition::reserve(5, now), Transition::Reserve { until: "2030-01-01T12:00:06Z".parse().ok() });
        for seconds in [0, -1, i64::MAX] {
            assert_eq!(Transition::reserve(seconds, now), Transition::Reserve { until: None });
        }
    }
}
