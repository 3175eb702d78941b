//! What the waiting requests would make of a Fleet's new servers.

use std::sync::Arc;

use kube::ResourceExt;
use regatta_api::{Fleet, GameServer};

use crate::{AllocationRequest, Allocator, Caches, allocation::routing::Routing, fleet, options::is_draining, set};

/// A Fleet's servers, and those that it needs for the requests that wait.
#[derive(Default)]
pub(crate) struct Demand {
    /// As they will be once the allocations in progress are written.
    pub(crate) servers: Vec<Arc<GameServer>>,
    /// The servers that the waiting requests need, as they would leave them.
    pub(crate) wanted: Vec<Arc<GameServer>>,
    pub(crate) routing: Option<Routing>,
}

impl Demand {
    pub(super) fn of(fleet: &Fleet, caches: &Caches, allocator: &Allocator) -> Self {
        let mut cached = caches.servers_of(fleet);
        // A draining set no longer counts towards the Fleet's size.
        cached.retain(|server| !caches.has_draining_owner(server));
        let (servers, waiting) = allocator.snapshot(cached);
        let routing = Routing::of(fleet, &caches.sets_by_owner.get(&fleet.uid().unwrap_or_default()));
        let substitute = routing.as_ref().and_then(|routing| routing.substitute.as_ref());
        Self { servers, wanted: wanted_servers(fleet, substitute, &waiting), routing }
    }

    /// Whether nobody can be given the free seats of a server's match.
    pub(super) fn is_closed(&self, server: &GameServer) -> bool {
        is_draining(server) || self.routing.as_ref().is_some_and(|routing| routing.is_closed_room(server))
    }
}

/// Keeps the cost proportional to the number of requests.
const MAX_SERVERS_TRIED: usize = 64;

/// Seats the requests in order on servers that do not exist yet, so that joins which share one count once.
/// `substitute` is a new server of an earlier build, if one serves too.
fn wanted_servers(
    fleet: &Fleet,
    substitute: Option<&GameServer>,
    waiting: &[Arc<AllocationRequest>],
) -> Vec<Arc<GameServer>> {
    if waiting.is_empty() {
        return Vec::new();
    }
    let current = set::ready_server(&fleet::sets::new_set(fleet, &fleet.spec.template, 0, 0));

    let mut wanted: Vec<GameServer> = Vec::new();
    for request in waiting {
        let fresh = substitute.filter(|substitute| request.preference_for(substitute).is_some()).unwrap_or(&current);
        let latest = wanted.iter().enumerate().rev().take(MAX_SERVERS_TRIED);
        if latest.clone().any(|(_, server)| request.is_return_to(server)) {
            continue;
        }
        let best_to_join = latest.filter_map(|(place, server)| Some((request.preference_for(server)?, place))).min();
        let place = match (best_to_join, request.preference_for(fresh)) {
            (Some((joining, place)), opening) if opening.is_none_or(|opening| joining <= opening) => place,
            (_, Some(_)) => {
                wanted.push(fresh.clone());
                wanted.len() - 1
            }
            _ => continue,
        };
        request.assume_on(&mut wanted[place]);
    }
    wanted.into_iter().map(Arc::new).collect()
}

#[cfg(test)]
mod tests {
    use regatta_api::keys;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{fleet, merged, request, server};

    /// The seats taken on each wanted server, for five such requests to a Fleet of servers with two.
    fn seats(namespace: &str, selectors: Value) -> Vec<i64> {
        let template =
            json!({"metadata": {"labels": {"mode": "duel"}}, "spec": {"counters": {"seats": {"capacity": 2}}}});
        let fleet = merged(json!(fleet("game:1", 0)), json!({"spec": {"template": template}}));
        let spec = json!({"selectors": selectors, "counters": {"seats": {"action": "Increment", "amount": 1}}});
        let request = Arc::new(request(spec).in_namespace(namespace));
        let wanted = wanted_servers(&fleet, None, &vec![request; 5]);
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
            request(json!({"selectors": [running, {}], "metadata": {"labels": {"map": map}}}))
        };
        assert_eq!(wanted_servers(&fleet("game:1", 0), None, &["a", "b", "a", "b"].map(join)).len(), 2);
    }

    #[test]
    fn a_request_for_the_build_that_serves_in_a_fallback_is_demand() {
        let earlier = server(json!({"metadata": {"labels": {"version": "1"}}, "status": {"state": "Ready"}}));
        let waiting = [request(json!({"selectors": [{"matchLabels": {"version": "1"}}]}))];
        let wanted = |substitute| wanted_servers(&fleet("game:2", 0), substitute, &waiting).len();
        assert_eq!([None, Some(&earlier)].map(wanted), [0, 1]);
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
