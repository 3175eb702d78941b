//! What the waiting requests would make of a Fleet's new servers.

use std::sync::Arc;

use regatta_api::{Fleet, GameServer, GameServerState};

use super::{actions, request::Request};
use crate::{fleet, set};

/// A Fleet's servers and its demand at one moment, so that no request is in both or in neither.
#[derive(Default)]
pub(crate) struct Outlook {
    /// As they will be once the allocations in progress are written.
    pub(crate) servers: Vec<Arc<GameServer>>,
    /// The servers that the waiting requests need, as they would leave them.
    pub(crate) wanted: Vec<Arc<GameServer>>,
}

/// Seats the requests in order on servers that do not exist yet, so that joins which share one count once.
pub(super) fn wanted_servers<'a>(fleet: &Fleet, waiting: impl Iterator<Item = &'a Request>) -> Vec<Arc<GameServer>> {
    let mut waiting = waiting.peekable();
    if waiting.peek().is_none() {
        return Vec::new();
    }
    let mut fresh = set::new_server(&fleet::plan::new_set(fleet, 0, 0));
    fresh.apply_defaults();
    fresh.status.get_or_insert_default().state = Some(GameServerState::Ready);
    // Only its labels and its status are read, and there may be thousands of copies.
    fresh.spec = Default::default();

    let mut wanted: Vec<GameServer> = Vec::new();
    for request in waiting {
        let turn_of = |server| {
            request.filters.iter().position(|filter| filter.accepts(server)).filter(|_| request.accepts(server))
        };
        let (joins, opens) = (wanted.last().and_then(turn_of), turn_of(&fresh));
        if opens.is_some() && joins.is_none_or(|joins| Some(joins) > opens) {
            wanted.push(fresh.clone());
        }
        if let Some(server) = wanted.last_mut().filter(|_| joins.or(opens).is_some()) {
            actions::apply(request.spec(), server);
        }
    }
    wanted.into_iter().map(Arc::new).collect()
}

#[cfg(test)]
mod tests {
    use regatta_api::keys;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{fleet, merged};

    /// The seats taken on each wanted server, for five such requests to a Fleet of servers with two.
    fn seats(namespace: &str, selectors: Value) -> Vec<i64> {
        let template =
            json!({"metadata": {"labels": {"mode": "duel"}}, "spec": {"counters": {"seats": {"capacity": 2}}}});
        let fleet = merged(json!(fleet("game:1", 0)), json!({"spec": {"template": template}}));
        let spec = json!({"selectors": selectors, "counters": {"seats": {"action": "Increment", "amount": 1}}});
        let request = Request::parse(namespace, &json!({"spec": spec})).unwrap();
        let wanted = wanted_servers(&fleet, [&request; 5].into_iter());
        wanted.iter().map(|server| server.status.as_ref().unwrap().counters["seats"].count).collect()
    }

    #[test]
    fn joins_share_servers_and_other_requests_need_one_each() {
        let with_room = json!({"gameServerState": "Allocated", "counters": {"seats": {"minAvailable": 1}}});
        assert_eq!(seats("ns", json!([with_room, {}])), [2, 2, 1]);
        assert_eq!(seats("ns", json!([{}, with_room])), [1; 5]);
        assert_eq!(seats("ns", json!([{"matchLabels": {keys::FLEET: "fleet", "mode": "duel"}}])), [1; 5]);
    }

    #[test]
    fn a_request_that_no_new_server_would_suit_is_no_demand() {
        assert!(seats("other", json!([{}])).is_empty());
        for selector in [
            json!({"gameServerState": "Allocated"}),
            json!({"matchLabels": {keys::FLEET: "other"}}),
            json!({"counters": {"seats": {"minAvailable": 3}}}),
        ] {
            assert!(seats("ns", json!([selector])).is_empty(), "{selector}");
        }
    }
}
