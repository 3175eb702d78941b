//! What a long queue costs, and whom it serves.

use regatta_api::{Fleet, GameServerSet};

use super::*;
use crate::{
    fixtures::{fleet, metadata},
    fleet::sets::new_set,
    set,
};

fn waiting_for(fleet: &str, changes: Value) -> Arc<AllocationRequest> {
    let spec =
        json!({"selectors": [{"matchLabels": {keys::FLEET: fleet}}], "metadata": {"annotations": {keys::WAIT: "9s"}}});
    request(merged(spec, changes))
}

fn of_fleet(fleet: &str, name: &str, changes: Value) -> Arc<GameServer> {
    changed(&changed(&seating(name, Ready), json!({"metadata": {"labels": {keys::FLEET: fleet}}})), changes)
}

#[test]
fn one_more_request_behind_a_long_queue_concerns_only_its_own_fleet() {
    let mut scheduler = scheduler_with(&[]);
    let busy = waiting_for("busy", json!({}));
    (0..1000).for_each(|_| _ = scheduler.submit(busy.clone()));
    scheduler.take_effects();

    scheduler.submit(waiting_for("calm", json!({})));

    assert_eq!(Vec::from_iter(scheduler.take_effects().demand), [DemandChange::Fleet(Key::new("ns", "calm"))]);
    let shown_to = |fleet| scheduler.waiting_for(&Key::new("ns", fleet)).iter().map(|queue| queue.len()).sum::<usize>();
    assert_eq!(["busy", "calm", "idle"].map(shown_to), [1000, 1, 0]);
    assert_eq!(["calm", "idle"].map(|fleet| scheduler.is_awaited(&Key::new("ns", fleet))), [true, false]);
    let offered_to = |fleet| scheduler.parked.first_in_line_for(&of_fleet(fleet, "a", json!({})));
    assert_eq!(["busy", "calm", "idle"].map(offered_to), [vec![0], vec![1000], vec![]]);
}

#[test]
fn a_request_that_names_no_fleet_concerns_all_of_its_namespace() {
    let mut scheduler = scheduler_with(&[]);
    submit(&mut scheduler, annotated(json!({keys::WAIT: "9s"})));
    assert_eq!(Vec::from_iter(scheduler.take_effects().demand), [DemandChange::Namespace("ns".into())]);
    assert_eq!(["ns", "other"].map(|namespace| scheduler.waiting_for(&Key::new(namespace, "any")).len()), [1, 0]);
}

#[test]
fn requests_that_differ_only_in_players_and_ids_are_counted_together_and_an_id_once() {
    let mut scheduler = scheduler_with(&[]);
    let numbers = ["ann", "bob", "bob", "cy"].map(|player| {
        let back = json!({"gameServerState": Allocated, "lists": {"players": {"containsValue": player}}});
        let spec = json!({"selectors": [back, {}], "lists": {"players": {"addValues": [player]}}});
        submit(&mut scheduler, merged(spec, annotated(json!({keys::WAIT: "9s", keys::REQUEST_ID: player}))))
    });
    assert_eq!(scheduler.count_waiting().len(), 1);
    let counts = numbers.map(|number| (count_waiting(&scheduler), scheduler.cancel(number)).0);
    assert_eq!(counts, [3, 2, 2, 1]);
    assert!(scheduler.count_waiting().is_empty() && scheduler.parked.naming("bob").next().is_none());
}

#[test]
fn a_request_for_a_value_is_served_past_those_for_other_values() {
    let mut scheduler = scheduler_with(&[]);
    for mode in ["duel", "race", "race"] {
        scheduler.submit(waiting_for("", json!({"selectors": [{"lists": {"modes": {"containsValue": mode}}}]})));
    }
    scheduler.observe(of_fleet("any", "a", json!({"status": {"lists": {"modes": {"values": ["race"]}}}})));
    assert_eq!([0, 1, 2].map(|number| scheduler.is_waiting(number)), [true, false, true]);
}

#[test]
fn a_room_takes_waiting_joins_in_order_of_arrival_whatever_they_select() {
    let mut scheduler = scheduler_with(&[]);
    for most in [9, 8, 9, 8, 9] {
        let free = json!({"seats": {"minAvailable": 1, "maxAvailable": most}});
        let selectors = json!([{"gameServerState": Allocated, "counters": free}]);
        let seat = json!({"seats": {"action": "Increment", "amount": 1}});
        scheduler.submit(waiting_for("", json!({"selectors": selectors, "counters": seat})));
    }
    scheduler.observe(seating("a", Allocated));
    land_all(&mut scheduler);
    assert_eq!(answers(&mut scheduler), ["a1", "a2", "a3"]);
    assert_eq!([3, 4].map(|number| scheduler.is_waiting(number)), [true, true]);
}

#[test]
fn a_request_for_a_room_keeps_its_turn_when_an_earlier_one_opens_the_room() {
    let mut scheduler = scheduler_with(&[]);
    let room = json!({"gameServerState": Allocated, "counters": {"seats": {"minAvailable": 1}}});
    let (only_joins, may_open) = (json!([room]), json!([room, {}]));
    for selectors in [&may_open, &only_joins, &may_open, &may_open] {
        let seat = json!({"seats": {"action": "Increment", "amount": 1}});
        scheduler.submit(waiting_for("", json!({"selectors": selectors, "counters": seat})));
    }
    scheduler.observe(seating("a", Ready));
    assert_eq!([0, 1, 2, 3].map(|number| scheduler.is_waiting(number)), [false, false, false, true]);
}

#[test]
fn a_change_of_a_draining_server_costs_the_same_behind_any_queue() {
    let checks_behind = |waiting| {
        let checks = Arc::new(AtomicUsize::new(0));
        let counter = checks.clone();
        let mut scheduler = Scheduler::new(1, move |_| {
            counter.fetch_add(1, Relaxed);
            Eligibility::Draining
        });
        (0..waiting).for_each(|_| _ = join(&mut scheduler, json!({keys::WAIT: "9s"})));
        scheduler.observe(seating("a", Allocated));
        checks.load(Relaxed)
    };
    assert_eq!(checks_behind(100), checks_behind(1));
}

#[test]
fn a_canary_that_was_ahead_serves_a_waiting_request_once_the_stable_build_has_caught_up() {
    let status = json!({"status": {"servingRevision": 1, "canary": {"revision": 2, "share": 50}}});
    let fleet: Fleet = merged(json!(fleet("game", 9)), status);
    let sets = [1, 2].map(|revision: i64| -> Arc<GameServerSet> {
        let set = new_set(&fleet, &fleet.spec.template, revision, 0);
        merged(json!(set), json!({"metadata": metadata(&revision.to_string())}))
    });
    let server = |set: usize, name: &str| {
        changed(&set::ready_server(&sets[set]), json!({"metadata": {"name": name, "resourceVersion": "1"}}))
    };
    let mut scheduler = scheduler_with(&[]);
    scheduler.route("fleet", Routing::of(&fleet, &sets));
    ["a", "b", "c", "d", "e"].into_iter().for_each(|name| scheduler.observe(server(1, name)));
    (0..7).for_each(|_| _ = submit(&mut scheduler, annotated(json!({keys::WAIT: "9s"}))));
    assert_eq!(count_waiting(&scheduler), 3);

    scheduler.observe(server(0, "stable"));

    assert_eq!(count_waiting(&scheduler), 1);
}
