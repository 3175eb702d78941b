//! Admission of a set's servers. On a cluster they pass no webhook of ours, and others' may change what the set has sent.

use regatta_api::{GameServer, GameServerState};

use crate::{admission, ownership::is_of_set};

/// The server with the defaults and the first status that its spec now calls for, unless it has those.
pub(super) fn filled_in_again(server: &GameServer) -> Option<GameServer> {
    // A write to the status raises the generation too, and must stand.
    let is_new = server.metadata.generation == Some(1)
        && matches!(server.state(), GameServerState::PortAllocation | GameServerState::Creating);
    if !is_new || server.is_leaving() || !is_of_set(server) {
        return None;
    }
    let mut filled_in = server.clone();
    if let Some(status) = &mut filled_in.status {
        (status.counters, status.lists, status.players) = Default::default();
    }
    filled_in.apply_defaults();
    (filled_in != *server).then_some(filled_in)
}

/// Why admission would have refused the server.
pub(super) fn refusal(server: &GameServer) -> Option<String> {
    if !is_of_set(server) {
        return None;
    }
    let mut server = server.clone();
    server.spec.apply_defaults();
    admission::refusal_of(&server)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::server;

    #[test]
    fn the_status_follows_the_spec_only_until_someone_has_written_to_the_server() {
        let counters_at = |generation| {
            let owner = json!({"apiVersion": "", "kind": "GameServerSet", "name": "s", "uid": "s", "controller": true});
            let stored = server(json!({
                "metadata": {"generation": generation, "ownerReferences": [owner]},
                "spec": {"counters": {"added": {}}},
                "status": {"state": "Creating", "counters": {"removed": {}}},
            }));
            let filled_in = filled_in_again(&stored)?;
            assert_eq!(filled_in_again(&filled_in), None);
            Some(Vec::from_iter(filled_in.status?.counters.into_keys()))
        };
        assert_eq!([1, 2].map(counters_at), [Some(vec!["added".into()]), None]);
    }
}
