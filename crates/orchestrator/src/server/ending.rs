//! What a server that has ended says of its end.

use GameServerState::{Allocated, Error, RequestReady, Shutdown, Unhealthy};
use kube::ResourceExt;
use regatta_api::{EndReason, GameServer, GameServerState, keys};

use super::{size, update::status_of};

/// The cause on a server that its set did not need, which is no failure.
pub(crate) const SURPLUS: &str = "Its set has no need of it";

pub(crate) fn remove_as_surplus(server: &mut GameServer) {
    terminate(server, Shutdown, EndReason::ScaledDown, SURPLUS);
}

/// Puts a server in a final state, with the reason and the cause where its set and its users find them.
///
/// One that has ended already keeps those that it has.
pub fn terminate(server: &mut GameServer, state: GameServerState, reason: EndReason, cause: &str) {
    let (reason, cause) = match end_reason(server) {
        Some(first) => (first, end_cause(server).to_owned()),
        None => {
            let from = server.state().to_string();
            server.annotations_mut().insert(keys::ENDED_FROM.into(), from);
            (reason, cause.to_owned())
        }
    };
    status_of(server).state = Some(state);
    server.annotations_mut().extend([(keys::END_REASON.into(), reason.to_string()), (keys::CAUSE.into(), cause)]);
    size::shrink(server);
}

/// `None` until the server has ended. The SDK server writes states too, and leaves no reason.
pub(crate) fn end_reason(server: &GameServer) -> Option<EndReason> {
    let presumed = match server.state() {
        Error => EndReason::FailedStart,
        Unhealthy => EndReason::Health,
        Shutdown => last_live_state(server).map_or(EndReason::Normal, reason_to_leave),
        _ => return server.metadata.deletion_timestamp.is_some().then_some(EndReason::Removed),
    };
    Some(server.annotations().get(keys::END_REASON).and_then(|reason| reason.parse().ok()).unwrap_or(presumed))
}

/// What it means that a game calls Shutdown, or exits with 0, in this state.
pub(super) fn reason_to_leave(state: GameServerState) -> EndReason {
    if state.is_before_ready() && state != RequestReady { EndReason::FailedStart } else { EndReason::Normal }
}

/// Why a server that has ended did so, in words.
pub(crate) fn end_cause(server: &GameServer) -> &str {
    let presumed = match server.state() {
        Error => "The Pod could not be made",
        Unhealthy => "The game sent no health pings",
        Shutdown => "The game called Shutdown",
        _ => return "The server was deleted",
    };
    server.annotations().get(keys::CAUSE).map_or(presumed, String::as_str)
}

/// Whether a server is Allocated, or was when it ended.
pub(crate) fn was_in_match(server: &GameServer) -> bool {
    let was_ever_allocated = || server.annotations().contains_key(keys::LAST_ALLOCATED);
    last_live_state(server).map_or_else(was_ever_allocated, |state| state == Allocated)
}

/// `None` if a user, or an SDK server of Agones or of an earlier release, wrote the final state.
fn last_live_state(server: &GameServer) -> Option<GameServerState> {
    match server.state() {
        Error | Unhealthy | Shutdown => {
            serde_json::from_value(server.annotations().get(keys::ENDED_FROM)?.as_str().into()).ok()
        }
        state => Some(state),
    }
}

#[cfg(test)]
mod tests {
    use GameServerState::{Ready, Scheduled};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{CREATED, server};

    #[test]
    fn a_state_that_the_sdk_server_wrote_has_its_reason_which_the_sets_removal_keeps() {
        for (from, state, reason) in [
            (Allocated, Unhealthy, EndReason::Health),
            (Allocated, Shutdown, EndReason::Normal),
            (Ready, Shutdown, EndReason::Normal),
            (Scheduled, Shutdown, EndReason::FailedStart),
        ] {
            let annotations = json!({keys::ENDED_FROM: from, keys::LAST_ALLOCATED: CREATED});
            let mut server = server(json!({"metadata": {"annotations": annotations}, "status": {"state": state}}));
            let told = |server: &GameServer| (end_reason(server), was_in_match(server), end_cause(server).to_owned());
            let first = told(&server);

            terminate(&mut server, Shutdown, EndReason::ScaledDown, "surplus");

            assert_eq!((first.0, first.1), (Some(reason), from == Allocated));
            assert_eq!(told(&server), first);
        }
    }

    #[test]
    fn a_live_server_has_no_reason_until_it_is_deleted() {
        let reason = |metadata| end_reason(&server(json!({"metadata": metadata, "status": {"state": Allocated}})));
        assert_eq!(reason(json!({"annotations": {keys::END_REASON: "Signal"}})), None);
        assert_eq!(reason(json!({"deletionTimestamp": CREATED})), Some(EndReason::Removed));
    }
}
