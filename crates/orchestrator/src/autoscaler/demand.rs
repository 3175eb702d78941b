//! What the waiting requests would make of a Fleet's new servers.

use std::{collections::BTreeMap, iter, sync::Arc};

use kube::ResourceExt;
use regatta_api::{Fleet, GameServer};
use regatta_determinism::HashSet;
use regatta_runtime::Key;

use crate::{
    AllocationRequest, Allocator, Caches,
    allocation::{WaitQueue, routing::Routing},
    fleet,
    options::is_draining,
    set,
};

/// A Fleet's servers, and those that it needs for the requests that wait.
#[derive(Default)]
pub(crate) struct Demand {
    /// As they will be once the allocations in progress are written.
    pub(crate) servers: Vec<Arc<GameServer>>,
    /// The servers that the waiting requests need, as they would leave them. It may end where more would change no decision.
    pub(crate) wanted: Vec<Arc<GameServer>>,
    pub(crate) routing: Option<Routing>,
}

impl Demand {
    /// `most_wanted` sees all but `wanted`, and says how many of those matter.
    pub(super) fn of(
        fleet: &Fleet,
        caches: &Caches,
        allocator: &Allocator,
        most_wanted: impl FnOnce(&Self) -> usize,
    ) -> Self {
        let mut cached = caches.servers_of(fleet);
        // A draining set no longer counts towards the Fleet's size.
        cached.retain(|server| !caches.has_draining_owner(server));
        let (servers, queues) = allocator.snapshot(&Key::of(fleet), cached);
        let routing = Routing::of(fleet, &caches.sets_by_owner.get(&fleet.uid().unwrap_or_default()));
        let mut demand = Self { servers, wanted: Vec::new(), routing };
        if !queues.is_empty() {
            let substitute = demand.routing.as_ref().and_then(|routing| routing.substitute.as_ref());
            let fresh = FreshServers::of(fleet, substitute);
            demand.wanted = fresh.wanted_by(fresh.takers_among(&queues), most_wanted(&demand));
        }
        demand
    }

    /// Whether nobody can be given the free seats of a server's match.
    pub(super) fn is_closed(&self, server: &GameServer) -> bool {
        is_draining(server) || self.routing.as_ref().is_some_and(|routing| routing.is_closed_room(server))
    }
}

/// A request may join only the latest so many wanted servers, which keeps the cost proportional to the number of requests.
pub(super) const MAX_SERVERS_TRIED: usize = 64;

/// The servers that a Fleet would make, once they are Ready.
struct FreshServers<'a> {
    current: GameServer,
    /// Of an earlier build, if one serves too.
    substitute: Option<&'a GameServer>,
}

impl<'a> FreshServers<'a> {
    fn of(fleet: &Fleet, substitute: Option<&'a GameServer>) -> Self {
        Self { current: set::ready_server(&fleet::sets::new_set(fleet, &fleet.spec.template, 0, 0)), substitute }
    }

    /// The one that a request would get, with its preference for it.
    fn suiting(&self, request: &AllocationRequest) -> Option<(&GameServer, usize)> {
        let mut servers = self.substitute.into_iter().chain([&self.current]);
        servers.find_map(|server| Some((server, request.preference_for(server)?)))
    }

    /// The requests that may take or join one, in order of arrival. Those with one id count once.
    fn takers_among<'q>(&self, queues: &'q [WaitQueue]) -> impl Iterator<Item = &'q AllocationRequest> + use<'q> {
        // The requests of a queue ask for the same servers, unless they look for a value.
        let may_open = |request: &AllocationRequest| {
            self.suiting(request).is_some() || request.selectors_of_new_servers().any(|it| it.names_a_value())
        };
        let samples = || queues.iter().filter_map(|queue| Some((queue, queue.values().next()?)));
        let has_opener = samples().any(|(_, sample)| may_open(sample));
        let takers = samples().filter(|(_, sample)| has_opener && (sample.may_join() || may_open(sample)));
        let mut ids = HashSet::default();
        in_order(takers.map(|(queue, _)| queue).collect())
            .filter(move |request| request.id_digest().is_none_or(|id| ids.insert(id)))
    }

    /// Seats the requests on up to `most` servers that do not exist yet, so that joins which share one count once.
    fn wanted_by<'q>(
        &self,
        mut requests: impl Iterator<Item = &'q AllocationRequest>,
        most: usize,
    ) -> Vec<Arc<GameServer>> {
        let mut wanted: Vec<GameServer> = Vec::new();
        while wanted.len() < most
            && let Some(request) = requests.next()
        {
            let latest = wanted.iter().enumerate().rev().take(MAX_SERVERS_TRIED);
            if latest.clone().any(|(_, server)| request.is_return_to(server)) {
                continue;
            }
            let best_to_join =
                latest.filter_map(|(place, server)| Some((request.preference_for(server)?, place))).min();
            let place = match (best_to_join, self.suiting(request)) {
                (Some((joining, place)), fresh) if fresh.is_none_or(|(_, opening)| joining <= opening) => place,
                (_, Some((fresh, _))) => {
                    wanted.push(fresh.clone());
                    wanted.len() - 1
                }
                _ => continue,
            };
            request.assume_on(&mut wanted[place]);
        }
        wanted.into_iter().map(Arc::new).collect()
    }
}

/// Merges the queues, and reads no further in them than it is asked to.
fn in_order(queues: Vec<&WaitQueue>) -> impl Iterator<Item = &AllocationRequest> {
    let mut heads: BTreeMap<_, _> =
        queues.into_iter().filter_map(|queue| Some((*queue.keys().next()?, queue))).collect();
    iter::from_fn(move || {
        let (number, queue) = heads.pop_first()?;
        let mut rest = queue.range(number..);
        let (_, request) = rest.next()?;
        heads.extend(rest.next().map(|(next, _)| (*next, queue)));
        Some(&**request)
    })
}

#[cfg(test)]
mod tests {
    use regatta_api::{PriorityType, keys};
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        autoscaler::capacity,
        fixtures::{fleet, merged, request, server},
    };

    fn queue(requests: impl IntoIterator<Item = (u64, Arc<AllocationRequest>)>) -> WaitQueue {
        Arc::new(requests.into_iter().collect())
    }

    fn wanted_servers(
        fleet: &Fleet,
        substitute: Option<&GameServer>,
        waiting: &[Arc<AllocationRequest>],
    ) -> Vec<Arc<GameServer>> {
        let queues = Vec::from_iter((0..).zip(waiting.iter().cloned()).map(|numbered| queue([numbered])));
        let fresh = FreshServers::of(fleet, substitute);
        fresh.wanted_by(fresh.takers_among(&queues), usize::MAX)
    }

    #[test]
    fn of_a_long_queue_only_the_requests_that_matter_are_looked_at() {
        let fresh = FreshServers::of(&fleet("game:1", 0), None);
        let looked_at = |selector| {
            let queues = [queue((0..9000).zip(iter::repeat(request(json!({"selectors": [selector]})))))];
            let mut count = 0;
            let wanted = fresh.wanted_by(fresh.takers_among(&queues).inspect(|_| count += 1), 5);
            (wanted.len(), count)
        };
        assert_eq!(looked_at(json!({})), (5, 5));
        assert_eq!(looked_at(json!({"matchLabels": {"no": "such"}})), (0, 0));
        assert_eq!(looked_at(json!({"gameServerState": "Allocated"})), (0, 0));
    }

    #[test]
    fn queues_are_merged_in_order_of_arrival_and_an_id_counts_once() {
        let with_id =
            |(number, id): (u64, &str)| (number, request(json!({"metadata": {"annotations": {keys::REQUEST_ID: id}}})));
        let queues = [queue([(2, "b"), (3, "c"), (5, "b")].map(with_id)), queue([(1, "a"), (4, "d")].map(with_id))];
        let takers = FreshServers::of(&fleet("game:1", 0), None).takers_among(&queues);
        assert_eq!(String::from_iter(takers.filter_map(AllocationRequest::id)), "abcd");
    }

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
    fn the_last_room_that_a_policy_may_take_has_all_of_its_joins() {
        let template = json!({"spec": {"counters": {"seats": {"capacity": 2}}}});
        let fleet = merged(json!(fleet("game:1", 0)), json!({"spec": {"template": template}}));
        let buffer = serde_json::from_value(json!({"key": "seats", "bufferSize": 1, "maxCapacity": 4})).unwrap();
        let most = capacity::most_wanted(PriorityType::Counter, &buffer, &fleet, &Demand::default());
        let with_room = json!({"gameServerState": "Allocated", "counters": {"seats": {"minAvailable": 1}}});
        let join =
            request(json!({"selectors": [with_room, {}], "counters": {"seats": {"action": "Increment", "amount": 1}}}));

        let wanted = FreshServers::of(&fleet, None).wanted_by(iter::repeat_n(&*join, 200), most);

        assert!(wanted.len() < 100);
        assert_eq!(wanted[1].status.as_ref().unwrap().counters["seats"].count, 2);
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
