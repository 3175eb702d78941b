//! The Counter and List policies, which keep free capacity over a whole Fleet.

use std::sync::Arc;

use regatta_api::{Amount, Fleet, GameServer, GameServerState, PriorityType, autoscaler::CapacityBuffer};

use super::{
    buffer::{divide_up, spare},
    demand::{Demand, MAX_SERVERS_TRIED},
    goal::Unit,
    recommendation::{Bound, Observed, Recommendation},
};
use crate::{removal, totals::Usage};

/// A Fleet's servers and their sums, wide enough that none overflows.
#[derive(Clone, Copy, Default)]
struct FleetCapacity {
    servers: i128,
    capacity: i128,
    /// Only what whole parties can take.
    free: i128,
}

impl FleetCapacity {
    fn of_server(usage: Usage, party_size: i64) -> Self {
        let free = usage.free() - usage.free() % party_size;
        Self { servers: 1, capacity: usage.capacity.into(), free: free.into() }
    }

    /// With this many more servers like `each`, or fewer.
    fn with(self, servers: i128, each: Self) -> Self {
        Self {
            servers: self.servers + servers,
            capacity: self.capacity + servers * each.capacity,
            free: self.free + servers * each.free,
        }
    }
}

/// Sums come from the servers, not from the Fleet's status, so that both sides of a dry run agree.
pub(super) fn decide(
    kind: PriorityType,
    buffer: &CapacityBuffer,
    observed: &Observed,
) -> Result<Recommendation, String> {
    let spec = &observed.fleet.spec;
    let key = buffer.key.as_str();
    let fresh = Usage::at_start(&spec.template.spec, kind, key)
        .ok_or(format!("the Fleet's template has no {kind:?} {key:?}"))?;
    let party_size = observed.party_size.map_or(1, |size| size.get().into());
    let FleetCapacity { capacity: capacity_each, free: free_each, .. } = FleetCapacity::of_server(fresh, party_size);
    if party_size > 1 && free_each <= 0 {
        return Err(format!("a new server has {} free in {key:?}, too few for a party of {party_size}", fresh.free()));
    }
    // An unused server of a build without the key is about to be replaced by one that has it.
    // Counting it as nothing would grow the old build without end.
    let usage = |server: &GameServer| {
        let is_in_use = server.state().is_in_use();
        let usage = Usage::of(server, kind, key).unwrap_or(if is_in_use { Usage::default() } else { fresh });
        if is_in_use && observed.demand.is_closed(server) { Usage { capacity: usage.count, ..usage } } else { usage }
    };
    let sums = |server: &GameServer| FleetCapacity::of_server(usage(server), party_size);
    let servers = with_demand_met(observed, most_servers(buffer, fresh));
    let total = servers.iter().fold(FleetCapacity::default(), |total, server| total.with(1, sums(server)));
    let allocated = servers.iter().filter(|server| server.state() == GameServerState::Allocated);
    let used: i128 = allocated.map(|server| i128::from(usage(server).count)).sum();

    let for_goal = (observed.for_goal)(Unit::Capacity(kind, key.into()), total.free.try_into().unwrap_or(0));
    let wanted_free = spare(&buffer.buffer_size, used)?.max(for_goal.into());
    let (min, max) = (buffer.min_capacity.unwrap_or(0), buffer.max_capacity);
    let (at_min, at_max) = (Bound::MinCapacity(min), Bound::MaxCapacity(max));
    let (min, max) = (i128::from(min), i128::from(max));
    // What is left after each removal that a scale-down would make.
    let removals = |mut servers: Vec<Arc<GameServer>>| {
        servers.retain(|server| !server.state().is_in_use());
        removal::sort(&mut servers, spec.scheduling, &spec.priorities, observed.load);
        let remove = |left: &mut FleetCapacity, server: Arc<GameServer>| {
            *left = left.with(-1, sums(&server));
            Some(*left)
        };
        servers.into_iter().scan(total, remove).collect::<Vec<_>>()
    };

    let is_one_enough = capacity_each >= min && free_each >= wanted_free && observed.demand.wanted.is_empty();
    Ok(if matches!(buffer.buffer_size, Amount::Percent(_)) && used == 0 && is_one_enough {
        Recommendation::scale(1, Some(if min > 0 { at_min } else { Bound::OneServer }))
    } else if total.capacity < min {
        if capacity_each <= 0 {
            return Err(format!("a new server has no capacity in {key:?}"));
        }
        Recommendation::scale(total.servers + divide_up(min - total.capacity, capacity_each), Some(at_min))
    } else if total.free > wanted_free {
        let mut kept = total;
        for next in removals(servers) {
            if next.free < wanted_free || next.capacity < min || next.servers == 0 {
                let is_minimum = next.free >= wanted_free && next.capacity < min;
                let is_limited = is_minimum || (kept.capacity == min && kept.free > wanted_free);
                return Ok(Recommendation::scale(kept.servers, is_limited.then_some(at_min)));
            }
            kept = next;
        }
        Recommendation::scale(kept.servers, (kept.capacity == min).then_some(at_min))
    } else if total.capacity > max {
        // If no number of servers lies between the bounds, the minimum wins. Otherwise the two would take turns.
        let mut steps = removals(servers);
        steps.retain(|left| left.capacity >= min);
        let left = steps.iter().find(|left| left.capacity <= max).or(steps.last()).unwrap_or(&total);
        Recommendation::scale(left.servers.max(1), Some(at_max))
    } else if total.free == wanted_free {
        Recommendation::scale(total.servers, None)
    } else {
        if free_each <= 0 {
            return Err(format!("a new server has no free capacity in {key:?}"));
        }
        let needed = divide_up(wanted_free - total.free, free_each);
        let allowed = (max - total.capacity) / capacity_each;
        Recommendation::scale(total.servers + needed.min(allowed), (needed > allowed).then_some(at_max))
    })
}

fn most_servers(buffer: &CapacityBuffer, fresh: Usage) -> usize {
    usize::try_from(buffer.max_capacity / fresh.capacity.max(1)).unwrap_or(0)
}

/// The wanted servers that [`with_demand_met`] may take, and as many more as it takes until no request can join those.
pub(super) fn most_wanted(kind: PriorityType, buffer: &CapacityBuffer, fleet: &Fleet, demand: &Demand) -> usize {
    let fresh = Usage::at_start(&fleet.spec.template.spec, kind, &buffer.key).unwrap_or_default();
    let starting = staying(demand).filter(|server| server.state().is_before_ready()).count();
    match starting + most_servers(buffer, fresh).saturating_sub(staying(demand).count()) {
        0 => 0,
        taken => taken.saturating_add(MAX_SERVERS_TRIED),
    }
}

/// A crashed room is about to go, and whether it needs a replacement must not wait for that.
fn staying(demand: &Demand) -> impl Iterator<Item = &Arc<GameServer>> {
    demand.servers.iter().filter(|server| !server.is_leaving() && !server.state().is_final())
}

/// The servers once the waiting requests have theirs: those that are starting first, and then new ones up to `most`.
fn with_demand_met(observed: &Observed, most: usize) -> Vec<Arc<GameServer>> {
    let mut wanted = observed.demand.wanted.iter();
    let mut servers: Vec<_> = staying(observed.demand)
        .map(|server| if server.state().is_before_ready() { wanted.next().unwrap_or(server) } else { server })
        .collect();
    servers.extend(wanted.take(most.saturating_sub(servers.len())));
    servers.into_iter().cloned().collect()
}

#[cfg(test)]
mod tests {
    use Bound::{MaxCapacity, MinCapacity};
    use GameServerState::{Allocated, Ready};
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, changed, fleet, merged, server_on};

    /// A server with a counter and a list of capacity 10, both named `seats`.
    fn seating(state: GameServerState, count: usize) -> Arc<GameServer> {
        let values: Vec<_> = (0..count).map(|seat| seat.to_string()).collect();
        let (counter, list) = (json!({"count": count, "capacity": 10}), json!({"values": values, "capacity": 10}));
        changed(
            &server_on("n", "gs", state),
            json!({"status": {"counters": {"seats": counter}, "lists": {"seats": list}}}),
        )
    }

    /// Matches with these many players, and some empty Ready servers.
    fn servers(matches: &[usize], ready: usize) -> Vec<Arc<GameServer>> {
        matches.iter().map(|players| seating(Allocated, *players)).chain(vec![seating(Ready, 0); ready]).collect()
    }

    /// Both kinds must agree.
    fn recommendation(servers: &[Arc<GameServer>], size: Value, min: i64, max: i64) -> Recommendation {
        recommendation_on(&Demand { servers: servers.to_vec(), ..Demand::default() }, size, min, max)
    }

    fn recommendation_on(demand: &Demand, size: Value, min: i64, max: i64) -> Recommendation {
        for_parties(demand, size, min, max, 1).unwrap()
    }

    fn for_parties(demand: &Demand, size: Value, min: i64, max: i64, party: u32) -> Result<Recommendation, String> {
        let seats = json!({"seats": {"capacity": 10}});
        let fleet = merged(
            json!(fleet("game:1", 0)),
            json!({"spec": {"template": {"spec": {"counters": seats, "lists": seats}}}}),
        );
        let buffer =
            merged(json!({"key": "seats", "bufferSize": size, "minCapacity": min, "maxCapacity": max}), json!({}));
        let observed = Observed {
            fleet: &fleet,
            demand,
            load: &|_| 0,
            answer: &|_, _| Recommendation::Pending,
            for_goal: &|_, _| 0,
            party_size: party.try_into().ok(),
            now: at(0),
        };
        let [counter, list] = [PriorityType::Counter, PriorityType::List].map(|kind| decide(kind, &buffer, &observed));
        assert_eq!(counter, list);
        counter
    }

    #[test]
    fn each_case_gives_its_count() {
        for (case, servers, size, min, max, replicas, bound) in [
            ("a share of nothing", servers(&[], 4), json!("50%"), 5, 99, 1, Some(MinCapacity(5))),
            ("a share", servers(&[10, 10], 0), json!("60%"), 5, 99, 5, None),
            ("below the minimum", servers(&[], 1), json!(5), 35, 99, 4, Some(MinCapacity(35))),
            ("above the maximum", servers(&[10, 10], 3), json!(30), 0, 35, 3, Some(MaxCapacity(35))),
            ("between bounds that no count meets", servers(&[10, 10], 1), json!(15), 25, 25, 3, Some(MaxCapacity(25))),
            ("just right", servers(&[5], 1), json!(15), 0, 99, 2, None),
            ("too little room", servers(&[10, 10, 6], 0), json!(15), 0, 99, 5, None),
            ("too little room, capped", servers(&[10, 10, 6], 0), json!(15), 0, 45, 4, Some(MaxCapacity(45))),
            ("too much room", servers(&[5], 6), json!(16), 0, 99, 3, None),
            ("too much room, at the minimum", servers(&[], 3), json!(5), 30, 99, 3, Some(MinCapacity(30))),
            ("too much room, near the minimum", servers(&[], 6), json!(5), 25, 99, 3, Some(MinCapacity(25))),
            ("room in matches only", servers(&[1, 1, 1], 0), json!(5), 0, 99, 3, None),
            ("from nothing", servers(&[], 0), json!(5), 0, 99, 1, None),
        ] {
            assert_eq!(recommendation(&servers, size, min, max), Recommendation::Scale { replicas, bound }, "{case}");
        }
    }

    #[test]
    fn waiting_requests_count_as_seated_whether_or_not_their_servers_have_been_made() {
        for starting in [0, 2, 4] {
            let started = [servers(&[10], 0), vec![seating(GameServerState::Scheduled, 0); starting]].concat();
            let demand = Demand { servers: started, wanted: servers(&[10, 10, 4], 0), routing: None };
            assert_eq!(recommendation_on(&demand, json!(10), 0, 99), Recommendation::scale(5, None));
            assert_eq!(recommendation_on(&demand, json!(10), 0, 50), Recommendation::scale(5, None));
        }
        let demand = Demand { servers: servers(&[10], 0), wanted: servers(&[10; 9], 0), routing: None };
        assert_eq!(recommendation_on(&demand, json!(10), 0, 35), Recommendation::scale(3, Some(MaxCapacity(35))));
    }

    #[test]
    fn a_percentage_starts_a_server_for_a_waiting_request_though_nobody_has_connected_yet() {
        let demand = Demand { servers: servers(&[0], 0), wanted: servers(&[0], 0), routing: None };
        assert_eq!(recommendation_on(&demand, json!("50%"), 1, 99), Recommendation::scale(2, None));
    }

    #[test]
    fn unused_servers_of_a_build_without_the_key_do_not_make_the_fleet_run_away() {
        let mixed = [vec![server_on("n", "old", Ready); 8], servers(&[], 2)].concat();
        assert_eq!(recommendation(&mixed, json!(30), 0, 999), Recommendation::scale(3, None));
    }

    #[test]
    fn only_the_seats_that_a_whole_party_can_take_are_buffer() {
        let of = |servers, size, party| for_parties(&Demand { servers, ..Demand::default() }, size, 0, 999, party);
        for (case, servers, size, party, replicas) in [
            ("single players fit anywhere", servers(&[8; 4], 0), json!(8), 1, 4),
            ("no room has four seats", servers(&[8; 4], 0), json!(8), 4, 5),
            ("the server for them stays", servers(&[8; 4], 3), json!(8), 4, 5),
            ("a new server holds two parties, not two and a half", servers(&[8; 4], 0), json!(10), 4, 6),
            ("two rooms hold a party each", servers(&[5, 3], 1), json!(8), 4, 2),
            ("a buffer below the size of a party", servers(&[7], 0), json!(1), 4, 2),
            ("a share", servers(&[8; 4], 0), json!("20%"), 4, 5),
        ] {
            assert_eq!(of(servers, size, party), Ok(Recommendation::scale(replicas, None)), "{case}");
        }
        assert_eq!(
            of(servers(&[], 1), json!(8), 11).unwrap_err(),
            r#"a new server has 10 free in "seats", too few for a party of 11"#
        );
    }

    #[test]
    fn a_crashed_room_counts_as_gone() {
        let crashed = [servers(&[], 1), vec![seating(GameServerState::Unhealthy, 10)]].concat();
        assert_eq!(recommendation(&crashed, json!(10), 0, 99), Recommendation::scale(1, None));
    }

    #[test]
    fn a_key_that_the_template_lacks_is_named() {
        let buffer = merged(json!({"key": "seats", "bufferSize": 1, "maxCapacity": 9}), json!({}));
        let observed = Observed {
            fleet: &fleet("game:1", 0),
            demand: &Demand::default(),
            load: &|_| 0,
            answer: &|_, _| Recommendation::Pending,
            for_goal: &|_, _| 0,
            party_size: None,
            now: at(0),
        };
        assert_eq!(
            decide(PriorityType::List, &buffer, &observed).unwrap_err(),
            r#"the Fleet's template has no List "seats""#
        );
    }

    proptest! {
        #[test]
        fn under_constant_load_the_count_comes_to_rest(
            matches in prop::collection::vec(0..=10usize, 0..6),
            mut ready in 0..8usize,
            size in prop_oneof![(1..40).prop_map(Value::from), (1..80).prop_map(|percent| json!(format!("{percent}%")))],
            min in 1..50i64,
            span in prop_oneof![0..10i64, 0..70i64],
            party in 1..=10u32,
        ) {
            let mut counts = Vec::new();
            for _ in 0..6 {
                let demand = Demand { servers: servers(&matches, ready), ..Demand::default() };
                let Ok(Recommendation::Scale { replicas, .. }) = for_parties(&demand, size.clone(), min, min + span, party) else { panic!() };
                ready = (replicas as usize).saturating_sub(matches.len());
                counts.push(replicas);
            }
            prop_assert!(counts[3..].iter().all(|count| *count == counts[3]), "{:?}", counts);
        }
    }
}
