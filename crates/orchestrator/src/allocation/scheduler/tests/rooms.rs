//! Requests for named seats.

use std::collections::BTreeMap;

use kube::ResourceExt;
use regatta_model::seats::Seat;

use super::*;

/// With three seats, in the Fleet that its name's first letter gives.
fn room(name: &str) -> Arc<GameServer> {
    let metadata =
        json!({"labels": {keys::FLEET: name[..1], "game": name[..1]}, "annotations": {keys::SEATS: "players"}});
    changed(
        &server_on("n", name, Ready),
        json!({"metadata": metadata, "status": {"lists": {"players": {"capacity": 3}}}}),
    )
}

/// The label `is` gives a room's eligibility.
fn leader_of(rooms: &[&str]) -> Scheduler {
    let mut scheduler = Scheduler::new(1, |server| match server.labels().get("is").map(String::as_str) {
        Some("draining") => Eligibility::Draining,
        Some("dead") => Eligibility::Ineligible,
        _ => Eligibility::Eligible,
    });
    scheduler.lead();
    rooms.iter().for_each(|name| scheduler.observe(room(name)));
    scheduler
}

/// Each letter is a player.
fn party(players: &str) -> Value {
    let players: Vec<_> = players.chars().map(String::from).collect();
    json!({"selectors": [{"gameServerState": Allocated}, {}], "lists": {"players": {"addValues": players}}})
}

fn party_with(players: &str, changes: Value) -> Value {
    merged(party(players), changes)
}

/// Someone else changes a room.
fn change(scheduler: &mut Scheduler, name: &str, changes: Value) {
    let old = scheduler.stored.get(&Key::new("ns", name)).unwrap();
    let version = json!({"metadata": {"resourceVersion": (version_of(&**old).unwrap() + 1).to_string()}});
    scheduler.observe(changed(&changed(old, changes), version));
}

/// Sends the requests at once. A grant is its room and who sits there.
fn outcomes<const N: usize>(scheduler: &mut Scheduler, specs: [Value; N]) -> Vec<String> {
    specs.into_iter().for_each(|spec| _ = submit(scheduler, spec));
    land_all(scheduler);
    let mut answers = scheduler.take_effects().answers;
    answers.sort_by_key(|(number, _)| *number);
    let text = |(_, answer)| match answer {
        ScheduleResult::Allocated(it) => {
            format!("{} {}", it.status.game_server_name, it.status.lists["players"].values.concat())
        }
        ScheduleResult::PartyConflict(why) => why.rsplit(": ").next().unwrap().into(),
        ScheduleResult::InvalidParty(fault) => fault.field().into(),
        other => format!("{other:?}"),
    };
    answers.into_iter().map(text).collect()
}

fn annotations_in_answer(scheduler: &mut Scheduler, spec: Value) -> BTreeMap<String, String> {
    submit(scheduler, spec);
    land_all(scheduler);
    match scheduler.take_effects().answers.remove(0) {
        (_, ScheduleResult::Allocated(response)) => response.status.metadata.unwrap().annotations,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_party_sits_in_one_room_or_in_none() {
    let mut scheduler = leader_of(&["x1", "x2"]);
    let answers = outcomes(&mut scheduler, ["ab", "cdd", "efgh", "ij", "k"].map(party));
    assert_eq!(answers, ["x1 ab", "x2 cd", "NoMatch", "NoMatch", "x1 abk"]);
}

#[test]
fn each_player_gets_a_ticket_of_their_own_and_the_same_one_again() {
    let mut scheduler = leader_of(&["x1"]);
    let mut tickets = |players| {
        let annotations = annotations_in_answer(&mut scheduler, party(players));
        assert_eq!(annotations.keys().filter(|key| key.contains("seat")).count(), 0);
        serde_json::from_str::<BTreeMap<String, String>>(&annotations[keys::TICKETS]).unwrap()
    };
    let (first, second, again) = (tickets("ab"), tickets("c"), tickets("a"));

    assert_eq!(Vec::from_iter(again), [("a".into(), first["a"].clone())]);
    let secrets: BTreeSet<_> = first.values().chain(second.values()).map(|ticket| &ticket[..22]).collect();
    assert_eq!((secrets.len(), &first["b"][22..]), (3, ":b"));
    assert!(secrets.iter().all(|secret| secret.chars().all(char::is_alphanumeric)));
    let ScheduleResult::Allocated(preview) = scheduler.preview(&request(party("a"))) else { panic!() };
    assert!(!preview.has_tickets());
}

#[test]
fn requests_for_one_player_get_one_seat_however_they_overlap() {
    let mut scheduler = leader_of(&["x1", "x2"]);
    let fresh = |players| party_with(players, json!({"selectors": [{}]}));
    assert_eq!(outcomes(&mut scheduler, [party("abc"), party("c"), fresh("a")]), ["x1 abc"; 3]);
    assert_eq!(outcomes(&mut scheduler, [party("b"), fresh("ca")]), ["x1 abc"; 2]);
    assert!(scheduler.numbers_by_player.is_empty());
}

#[test]
fn requests_that_wait_for_one_player_get_one_seat() {
    let mut scheduler = leader_of(&[]);
    let waiting = || party_with("a", json!({"selectors": [{}], "metadata": {"annotations": {keys::WAIT: "9s"}}}));
    assert!(outcomes(&mut scheduler, [waiting(), waiting()]).is_empty());
    scheduler.observe(room("x1"));
    assert_eq!(count_waiting(&scheduler), 0);
    assert_eq!(outcomes(&mut scheduler, []), ["x1 a"; 2]);
}

#[test]
fn the_rest_of_a_party_joins_only_a_room_that_would_take_all_of_it() {
    let mut scheduler = leader_of(&["x1", "x2", "x3"]);
    let with_room_for_two =
        json!({"selectors": [{"gameServerState": Allocated, "lists": {"players": {"minAvailable": 2}}}]});
    let only_fresh = || json!({"selectors": [{}]});
    outcomes(&mut scheduler, [party("ab"), party("cd")]);

    let refused = [party("ac"), party("aef"), party_with("ae", only_fresh())];
    assert_eq!(outcomes(&mut scheduler, refused), [r#""a" on x1; "c" on x2"#, r#""a" on x1"#, r#""a" on x1"#]);
    assert_eq!(outcomes(&mut scheduler, [party_with("ce", with_room_for_two)]), ["x2 cde"]);
}

#[test]
fn nobody_is_refused_for_a_seat_that_is_only_assumed() {
    let mut scheduler = leader_of(&["x1"]);
    outcomes(&mut scheduler, [party("ab")]);
    let leaves = submit(&mut scheduler, party("c"));
    submit(&mut scheduler, party("ad"));
    scheduler.cancel(leaves);
    assert_eq!(outcomes(&mut scheduler, []), ["x1 abd"]);
}

#[test]
fn a_draining_room_takes_its_own_players_back_and_one_in_doubt_keeps_its_seats_until_it_ends() {
    let mut scheduler = leader_of(&["x1", "x2"]);
    outcomes(&mut scheduler, [party("a")]);
    change(&mut scheduler, "x1", json!({"metadata": {"labels": {"is": "draining"}}}));
    assert_eq!(outcomes(&mut scheduler, [party("a"), party("ab")]), ["x1 a", r#""a" on x1"#]);
    change(&mut scheduler, "x1", json!({"metadata": {"labels": {"is": "dead"}}}));
    assert!(outcomes(&mut scheduler, [party("a")])[0].starts_with("RoomUnreachable"));
    change(&mut scheduler, "x1", json!({"status": {"state": "Unhealthy"}}));
    assert_eq!(outcomes(&mut scheduler, [party("a")]), ["x2 a"]);
}

#[test]
fn a_seat_counts_in_its_own_fleet_whatever_the_rooms_labels_and_not_in_another() {
    let mut scheduler = leader_of(&["x1", "x2", "y1"]);
    let asking = |labels| {
        party_with("a", json!({"selectors": [{"matchLabels": labels}], "metadata": {"labels": {"map": "new"}}}))
    };
    outcomes(&mut scheduler, [party("a")]);
    change(&mut scheduler, "x1", json!({"metadata": {"labels": {"game": "begun"}}}));

    let answers = [json!({"game": "x"}), json!({keys::FLEET: "x", "game": "none"}), json!({"game": "y"})]
        .map(|labels| outcomes(&mut scheduler, [asking(labels)]).remove(0));

    assert_eq!(answers, ["x1 a", "x1 a", "y1 a"]);
    assert!(!scheduler.stored.get(&Key::new("ns", "x1")).unwrap().labels().contains_key("map"));
}

#[test]
fn a_retry_finds_its_room_though_its_own_labels_have_put_that_out_of_reach() {
    let mut scheduler = leader_of(&["x1"]);
    let metadata = json!({"labels": {"game": "begun"}, "annotations": {keys::REQUEST_ID: "7"}});
    let request = party_with("a", json!({"selectors": [{"matchLabels": {"game": "x"}}], "metadata": metadata}));
    assert_eq!(outcomes(&mut scheduler, [request.clone(), request]), ["x1 a"; 2]);
}

#[test]
fn servers_of_no_fleet_are_not_one_fleet() {
    let mut scheduler = leader_of(&["x1", "y1"]);
    for (room, game) in [("x1", "x"), ("y1", "y")] {
        change(&mut scheduler, room, json!({"metadata": {"labels": {keys::FLEET: null}}}));
        let request = party_with("a", json!({"selectors": [{"matchLabels": {"game": game}}]}));
        assert_eq!(outcomes(&mut scheduler, [request]), [format!("{room} a")]);
    }
}

#[test]
fn a_join_that_sets_the_capacity_does_not_open_a_locked_room() {
    let mut scheduler = leader_of(&["x1", "x2"]);
    let sized = |players| party_with(players, json!({"lists": {"players": {"capacity": 4}}}));
    assert_eq!(outcomes(&mut scheduler, [sized("abcd")]), ["x1 abcd"]);
    change(&mut scheduler, "x1", json!({"status": {"lists": {"players": {"capacity": 0, "values": ["a"]}}}}));
    assert_eq!(outcomes(&mut scheduler, [sized("e"), sized("a")]), ["x2 e", "x1 a"]);
}

#[test]
fn a_retry_gets_a_new_seat_once_its_own_has_expired() {
    let mut scheduler = leader_of(&["x1"]);
    let with_id = |players| party_with(players, annotated(json!({keys::REQUEST_ID: "7"})));
    let first = annotations_in_answer(&mut scheduler, with_id("a")).remove(keys::TICKETS).unwrap();
    assert_eq!(annotations_in_answer(&mut scheduler, with_id("a"))[keys::TICKETS], first);
    assert_eq!(outcomes(&mut scheduler, [with_id("b")]), ["ReusedId"]);

    change(&mut scheduler, "x1", json!({"status": {"lists": {"players": {"values": []}}}}));

    assert_ne!(annotations_in_answer(&mut scheduler, with_id("a"))[keys::TICKETS], first);
}

#[test]
fn a_return_that_loses_to_the_expiry_gets_a_seat_that_exists() {
    let mut scheduler = leader_of(&["x1", "x2"]);
    outcomes(&mut scheduler, [party("a")]);
    submit(&mut scheduler, party("a"));
    let write = scheduler.next_write(at(0)).unwrap();
    let closed = changed(&write.seen, json!({"metadata": {"resourceVersion": "9"}, "status": {"state": "Shutdown"}}));
    scheduler.finish(&Key::of(&*closed), WriteResult::Settled { server: closed, error: None }, Instant::now());
    assert_eq!(outcomes(&mut scheduler, []), ["x2 a"]);
}

#[test]
fn of_two_seats_from_two_leaders_the_one_in_use_is_given_and_else_the_later() {
    for (first, expected) in [("h 1 s:a", "x2 a"), ("h 3 s:a", "x1 a"), ("a 1 s:a", "x1 a")] {
        let mut scheduler = leader_of(&["x1", "x2"]);
        for (name, seat) in [("x1", first), ("x2", "h 2 s:a")] {
            let status = json!({"state": Allocated, "lists": {"players": {"values": ["a"]}}});
            change(
                &mut scheduler,
                name,
                merged(annotated(json!({keys::SEAT_HOLDERS: seat})), json!({"status": status})),
            );
        }
        assert_eq!(outcomes(&mut scheduler, [party("a")]), [expected]);
    }
}

#[test]
fn a_matchmaker_frees_a_seat_with_its_ticket_and_no_capacity_does() {
    let mut scheduler = leader_of(&["x1"]);
    let action = |action| json!({"selectors": [{"gameServerState": Allocated}], "lists": {"players": action}});
    let swap = action(json!({"addValues": ["d"], "deleteValues": ["a"]}));
    assert_eq!(
        outcomes(&mut scheduler, [party("abc"), swap, action(json!({"capacity": 1}))]),
        ["x1 abc", "x1 bcd", "x1 bcd"]
    );
    let stored = scheduler.stored.get(&Key::new("ns", "x1")).unwrap();
    assert!(Seat::all(stored.annotations()).map(|seat| seat.player).eq(["b", "c", "d"]));
}

#[test]
fn only_a_room_has_rules_for_names_and_needs_the_leader() {
    let adding = |values| json!({"lists": {"players": {"addValues": values}}});
    let crowd = json!(Vec::from_iter((0..1001).map(|number| number.to_string())));
    let mut scheduler = leader_of(&["x1"]);
    let answers =
        outcomes(&mut scheduler, [json!(["a", "b\n"]), json!(["x".repeat(129)]), json!([""]), crowd].map(adding));
    let field = "spec.lists[players].addValues";
    assert_eq!(answers, ["[1]", "[0]", "[0]", ""].map(|place| format!("{field}{place}")));

    let mut standby = Scheduler::new(1, |_| Eligibility::Eligible);
    standby.observe(room("x1"));
    assert_eq!(outcomes(&mut standby, [party("a")]), ["Closed"]);
    change(&mut standby, "x1", annotated(json!({keys::SEATS: null})));
    assert_eq!(outcomes(&mut standby, [party("a\nbc")]), ["x1 a\nb"]);
}
