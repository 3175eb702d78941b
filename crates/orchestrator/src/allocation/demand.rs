//! What the waiting requests would make of a Fleet's new servers.

use std::sync::Arc;

use regatta_api::{Fleet, GameServer, GameServerState};

use super::{actions, request::AllocationRequest};
use crate::{fleet, set};

/// A Fleet's servers and its demand at one moment, so that no request is in both or in neither.
#[derive(Default)]
pub(crate) struct Demand {
    /// As they will be once the allocations in progress are written.
    pub(crate) servers: Vec<Arc<GameServer>>,
    /// The servers that the waiting requests need, as they would leave them.
    pub(crate) wanted: Vec<Arc<GameServer>>,
}

/// Keeps the cost in line with the queue.
const MAX_SERVERS_TRIED: usize = 64;

/// Seats the requests in order on servers that do not exist yet, so that joins which share one count once.
pub(super) fn wanted_servers<'a>(
    fleet: &Fleet,
    waiting: impl Iterator<Item = &'a AllocationRequest>,
) -> Vec<Arc<GameServer>> {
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
            request.selectors.iter().position(|selector| selector.accepts(server)).filter(|_| request.accepts(server))
        };
        let latest = wanted.iter().enumerate().rev().take(MAX_SERVERS_TRIED);
        let joins = latest.filter_map(|(place, server)| Some((turn_of(server)?, place))).min();
        let place = match (joins, turn_of(&fresh)) {
            (Some((turn, place)), opens) if opens.is_none_or(|opens| turn <= opens) => place,
            (_, Some(_)) => {
                wanted.push(fresh.clone());
                wanted.len() - 1
            }
            _ => continue,
        };
        actions::apply(request.spec(), &mut wanted[place]);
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
        let request = AllocationRequest::parse(namespace, &json!({"spec": spec})).unwrap();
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
    fn joins_for_different_maps_share_servers_however_they_are_interleaved() {
        let join = |map| {
            let running = json!({"gameServerState": "Allocated", "matchLabels": {"map": map}});
            AllocationRequest::parse(
                "ns",
                &json!({"spec": {"selectors": [running, {}], "metadata": {"labels": {"map": map}}}}),
            )
            .unwrap()
        };
        assert_eq!(wanted_servers(&fleet("game:1", 0), ["a", "b", "a", "b"].map(join).iter()).len(), 2);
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
