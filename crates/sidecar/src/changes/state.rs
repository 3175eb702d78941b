//! Changes of state.

use GameServerState::{Allocated, Ready, RequestReady, Reserved, Shutdown, Unhealthy};
use jiff::{SignedDuration, Timestamp};
use regatta_model::{GameServerState, keys};

use crate::server::GameServer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transition {
    Ready,
    Claim(Claim),
    /// Ends this claim, unless another state has replaced it.
    Release {
        claim: Claim,
        to: GameServerState,
    },
    Shutdown,
    Unhealthy,
    /// Unhealthy, unless the server is in use.
    Withdraw {
        cause: &'static str,
    },
}

pub(crate) fn is_on_offer(server: &GameServer) -> bool {
    matches!(server.status.state, Some(Ready | RequestReady))
}

/// The game takes its own server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Claim {
    Allocate { at: Timestamp },
    Reserve { until: Option<Timestamp> },
}

impl Claim {
    /// A reservation of no seconds, or of more than a timestamp holds, has no end.
    pub(crate) fn reserve(seconds: i64, now: Timestamp) -> Self {
        // The API keeps whole seconds, and a reservation must never be cut short.
        let start = now.as_second() + i64::from(now.subsec_nanosecond() > 0);
        let until = Timestamp::UNIX_EPOCH.checked_add(SignedDuration::from_secs(start.saturating_add(seconds)));
        Self::Reserve { until: until.ok().filter(|_| seconds > 0) }
    }

    /// Refuses a server that the game cannot have.
    pub(crate) fn check(self, server: &GameServer) -> Result<(), &'static str> {
        match self {
            _ if server.is_terminating() => Err("the server is shutting down"),
            Self::Reserve { .. } if server.is_allocated_by_matchmaker() => {
                Err("a matchmaker has allocated the server; call Ready once its match is over")
            }
            _ => Ok(()),
        }
    }

    fn is_current(self, server: &GameServer) -> bool {
        match self {
            Self::Allocate { at } => server.last_allocated() == Some(&at.to_string()),
            Self::Reserve { until } => server.status.state == Some(Reserved) && server.status.reserved_until == until,
        }
    }
}

impl Transition {
    /// Returns false for a claim on a server that the game can no longer have.
    pub(crate) fn apply(self, server: &mut GameServer) -> bool {
        match self {
            Self::Claim(claim) if claim.check(server).is_err() => return false,
            _ if server.is_terminating() => {}
            Self::Claim(Claim::Allocate { at }) => allocate(server, at),
            Self::Claim(Claim::Reserve { until }) => enter(server, Reserved, until),
            Self::Release { claim, to } if claim.is_current(server) => enter(server, to, None),
            Self::Release { .. } => {}
            // Going round through RequestReady would only hide the server from matchmakers for a moment.
            Self::Ready if server.status.state == Some(Ready) => {}
            Self::Ready => {
                // The next match must not answer retries of this one's requests.
                server.metadata.annotations.remove(keys::RECEIPTS);
                enter(server, RequestReady, None);
            }
            Self::Shutdown => enter(server, Shutdown, None),
            Self::Unhealthy => enter(server, Unhealthy, None),
            Self::Withdraw { cause } if is_on_offer(server) => {
                server.metadata.annotations.insert(keys::CAUSE.into(), cause.into());
                enter(server, Unhealthy, None);
            }
            Self::Withdraw { .. } => {}
        }
        true
    }
}

fn allocate(server: &mut GameServer, at: Timestamp) {
    let is_games_own = !server.is_allocated_by_matchmaker();
    enter(server, Allocated, None);
    let annotations = &mut server.metadata.annotations;
    annotations.insert(keys::LAST_ALLOCATED.into(), at.to_string());
    if is_games_own {
        annotations.insert(keys::SELF_ALLOCATED.into(), at.to_string());
    }
}

fn enter(server: &mut GameServer, state: GameServerState, reserved_until: Option<Timestamp>) {
    server.metadata.annotations.remove(keys::SELF_ALLOCATED);
    if let Some(from) = server.status.state.filter(|_| state.is_final()) {
        server.metadata.annotations.insert(keys::ENDED_FROM.into(), from.to_string());
    }
    server.status.state = Some(state);
    server.status.reserved_until = reserved_until;
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOON: &str = "2030-01-01T12:00:00Z";
    const ALLOCATE: Transition = Transition::Claim(Claim::Allocate { at: Timestamp::UNIX_EPOCH });
    const RESERVE: Transition = Transition::Claim(Claim::Reserve { until: None });

    #[test]
    fn a_withdrawal_that_loses_the_race_ends_no_match() {
        let after = |state| state_after(json!({"status": {"state": state}}), &[Transition::Withdraw { cause: "" }]);
        assert_eq!([Ready, Allocated].map(after), [Unhealthy, Allocated]);
    }

    fn state_after(server: Value, transitions: &[Transition]) -> GameServerState {
        let mut server = serde_json::from_value(server).unwrap();
        for transition in transitions {
            transition.apply(&mut server);
        }
        server.status.state.unwrap()
    }

    fn in_state(state: &str) -> Value {
        json!({"status": {"state": state}})
    }

    #[test]
    fn the_last_state_of_a_run_lands_unless_an_earlier_one_was_final() {
        assert_eq!(state_after(in_state("Scheduled"), &[Transition::Ready, ALLOCATE]), Allocated);
        assert_eq!(state_after(in_state("Ready"), &[ALLOCATE, Transition::Shutdown, Transition::Ready]), Shutdown);
    }

    #[test]
    fn a_server_that_is_over_keeps_its_state() {
        let deleted = json!({"metadata": {"deletionTimestamp": NOON}, "status": {"state": "Allocated"}});
        for (server, kept) in
            [(in_state("Unhealthy"), Unhealthy), (in_state("Shutdown"), Shutdown), (deleted, Allocated)]
        {
            assert_eq!(state_after(server, &[Transition::Ready, RESERVE]), kept);
        }
    }

    #[test]
    fn a_reservation_undoes_the_games_own_allocation_and_no_other() {
        assert_eq!(state_after(in_state("Ready"), &[ALLOCATE, ALLOCATE, RESERVE]), Reserved);
        assert_eq!(state_after(in_state("Allocated"), &[RESERVE]), Allocated);
        assert_eq!(state_after(in_state("Allocated"), &[ALLOCATE, RESERVE]), Allocated);
        assert_eq!(state_after(in_state("Allocated"), &[Transition::Ready, RESERVE]), Reserved);
    }

    #[test]
    fn only_the_current_reservation_can_run_out() {
        let ended = [Transition::Release { claim: Claim::Reserve { until: NOON.parse().ok() }, to: RequestReady }];
        let status = |state, until| json!({"status": {"state": state, "reservedUntil": until}});
        assert_eq!(state_after(status("Reserved", Some(NOON)), &ended), RequestReady);
        assert_eq!(state_after(status("Reserved", Some("2030-01-01T13:00:00Z")), &ended), Reserved);
        assert_eq!(state_after(status("Reserved", None), &ended), Reserved);
        assert_eq!(state_after(status("Allocated", Some(NOON)), &ended), Allocated);
    }

    #[test]
    fn a_reservation_lasts_at_least_as_long_as_was_asked() {
        let now = "2030-01-01T12:00:00.3Z".parse().unwrap();
        assert_eq!(Claim::reserve(5, now), Claim::Reserve { until: "2030-01-01T12:00:06Z".parse().ok() });
        for seconds in [0, -1, i64::MAX] {
            assert_eq!(Claim::reserve(seconds, now), Claim::Reserve { until: None });
        }
    }
}
