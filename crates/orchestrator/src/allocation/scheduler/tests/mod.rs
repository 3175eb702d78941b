mod rooms;
mod waiting;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use GameServerState::{Allocated, Ready};
use regatta_api::{GameServerState, keys};
use regatta_runtime::version_of;
use serde_json::{Value, json};

use super::*;
use crate::{
    allocation::write::{Write, WriteResult},
    fixtures::{at, changed, merged, request, server_on},
};

/// With three `seats`.
fn seating(name: &str, state: GameServerState) -> Arc<GameServer> {
    changed(&server_on("n", name, state), json!({"status": {"counters": {"seats": {"capacity": 3}}}}))
}

fn scheduler_with(names: &[&str]) -> Scheduler {
    let mut scheduler = Scheduler::new(1, |_| Eligibility::Eligible);
    names.iter().for_each(|name| scheduler.observe(seating(name, Ready)));
    scheduler
}

fn submit(scheduler: &mut Scheduler, spec: Value) -> RequestNumber {
    scheduler.submit(request(spec))
}

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn join(scheduler: &mut Scheduler, annotations: Value) -> RequestNumber {
    let with_room = json!({"gameServerState": Allocated, "counters": {"seats": {"minAvailable": 1}}});
    let join = json!({"selectors": [with_room, {}], "counters": {"seats": {"action": "Increment", "amount": 1}}});
    submit(scheduler, merged(join, annotated(annotations)))
}

fn written(write: &Write) -> Arc<GameServer> {
    let mut server = GameServer::clone(&write.seen);
    write.allocate(&mut server);
    server.metadata.resource_version = Some((version_of(&*write.seen).unwrap() + 1).to_string());
    server.into()
}

fn land(scheduler: &mut Scheduler, write: &Write) {
    assert!(scheduler.finish(&Key::of(&*write.seen), WriteResult::Written(written(write)), Instant::now()));
}

fn count_waiting(scheduler: &Scheduler) -> usize {
    scheduler.count_waiting().iter().map(|(_, count)| count).sum()
}

/// Lands writes until there are none, and counts them.
fn land_all(scheduler: &mut Scheduler) -> usize {
    std::iter::from_fn(|| scheduler.next_write(at(0)).map(|write| land(scheduler, &write))).count()
}

/// In order of arrival. A grant is the server's name and its count of seats.
fn answers(scheduler: &mut Scheduler) -> Vec<String> {
    let mut answers = scheduler.take_effects().answers;
    answers.sort_by_key(|(number, _)| *number);
    let text = |(_, answer)| match answer {
        ScheduleResult::Allocated(response) => {
            format!("{}{}", response.status.game_server_name, response.status.counters["seats"].count)
        }
        other => format!("{other:?}"),
    };
    answers.into_iter().map(text).collect()
}

#[test]
fn joins_fill_one_server_before_the_next_in_one_write_each_and_are_answered_after_it() {
    let mut scheduler = scheduler_with(&["a", "b"]);
    (0..7).for_each(|_| _ = join(&mut scheduler, json!({})));
    assert!(answers(&mut scheduler).is_empty());

    assert_eq!(land_all(&mut scheduler), 2);
    assert_eq!(answers(&mut scheduler), ["a1", "a2", "a3", "b1", "b2", "b3", "NoMatch"]);
}

#[test]
fn joins_that_set_one_key_differently_are_written_apart_so_that_the_game_sees_each() {
    let mut scheduler = scheduler_with(&["a"]);
    for (player, id) in [("ann", "1"), ("bob", "2"), ("bob", "3")] {
        join(&mut scheduler, json!({"player": player, keys::REQUEST_ID: id}));
    }
    assert_eq!(land_all(&mut scheduler), 2);
    assert_eq!(answers(&mut scheduler), ["a1", "a2", "a3"]);
}

#[test]
fn the_seat_of_a_caller_who_leaves_before_the_write_goes_to_the_next() {
    let mut scheduler = scheduler_with(&["a"]);
    let first = join(&mut scheduler, json!({}));
    let write = scheduler.next_write(at(0)).unwrap();
    let [second, ..] = [(); 3].map(|()| join(&mut scheduler, json!({})));

    assert_eq!([first, second].map(|number| scheduler.cancel(number)), [false, true]);
    land(&mut scheduler, &write);
    land_all(&mut scheduler);
    assert_eq!(answers(&mut scheduler), ["a1", "a2", "a3"]);
}

#[test]
fn a_request_that_the_api_refuses_does_not_take_those_merged_with_it_down() {
    let mut scheduler = scheduler_with(&["a"]);
    for annotations in [json!({}), json!({"poison": ""}), json!({})] {
        join(&mut scheduler, annotations);
    }
    while let Some(write) = scheduler.next_write(at(0)) {
        match written(&write).metadata.annotations.as_ref().unwrap().get("poison") {
            Some(_) => _ = scheduler.finish(&Key::of(&*write.seen), WriteResult::Refused("no".into()), Instant::now()),
            None => land(&mut scheduler, &write),
        }
    }
    assert_eq!(answers(&mut scheduler), ["a1", r#"Failed("no")"#, "a2"]);
}

#[test]
fn a_server_that_refuses_every_write_is_passed_over() {
    let mut scheduler = scheduler_with(&["a", "b"]);
    join(&mut scheduler, json!({}));
    let write = scheduler.next_write(at(0)).unwrap();
    scheduler.finish(&Key::of(&*write.seen), WriteResult::Refused("too large".into()), Instant::now());
    land_all(&mut scheduler);
    assert_eq!(answers(&mut scheduler), ["b1"]);
}

#[test]
fn the_surplus_of_a_burst_waits_on_the_last_write_and_is_then_refused() {
    let mut scheduler = scheduler_with(&["a", "b", "c"]);
    (0..5).for_each(|_| _ = submit(&mut scheduler, json!({})));
    assert_eq!(scheduler.parked.behind(&Key::new("ns", "c")).count(), 2);
    land_all(&mut scheduler);
    assert_eq!(answers(&mut scheduler), ["a0", "b0", "c0", "NoMatch", "NoMatch"]);
}

#[test]
fn an_id_applies_once_and_is_refused_for_another_request_both_before_and_after_its_write() {
    let mut scheduler = scheduler_with(&["a"]);
    for _ in 0..2 {
        join(&mut scheduler, json!({keys::REQUEST_ID: "x"}));
        join(&mut scheduler, json!({keys::REQUEST_ID: "x", keys::WAIT: "1s"}));
        join(&mut scheduler, json!({keys::REQUEST_ID: "x", "map": "dust"}));
        land_all(&mut scheduler);
        assert_eq!(answers(&mut scheduler), ["a1", "a1", "ReusedId"]);
    }
}

#[test]
fn a_former_leaders_late_write_never_changes_the_server_that_an_id_is_told_of() {
    let with_id = |scheduler: &mut Scheduler| join(scheduler, json!({keys::REQUEST_ID: "x"}));
    for (late_name, name) in [("a", "b"), ("b", "a")] {
        let (mut former, mut scheduler, mut next) =
            (scheduler_with(&[late_name]), scheduler_with(&[name]), scheduler_with(&[]));
        with_id(&mut former);
        let late = written(&former.next_write(at(0)).unwrap());
        with_id(&mut scheduler);
        let write = scheduler.next_write(at(5)).unwrap();

        scheduler.observe(late.clone());
        with_id(&mut scheduler);
        land(&mut scheduler, &write);
        with_id(&mut scheduler);
        assert_eq!(answers(&mut scheduler), vec![format!("{name}1"); 3]);

        [written(&write), late.clone()].into_iter().for_each(|server| next.observe(server));
        with_id(&mut next);
        next.forget(&late);
        with_id(&mut next);
        assert_eq!(answers(&mut next), vec![format!("{name}1"); 2]);
    }
}

#[test]
fn requests_wait_in_order_of_arrival_but_not_those_that_have_left_or_given_up() {
    let mut scheduler = scheduler_with(&[]);
    let [_, left, gave_up, ..] = [(); 5].map(|()| submit(&mut scheduler, annotated(json!({keys::WAIT: "9s"}))));
    scheduler.cancel(left);
    scheduler.stop_waiting(gave_up);
    assert_eq!(count_waiting(&scheduler), 3);

    for name in ["z", "y"] {
        scheduler.observe(seating(name, Ready));
    }
    land_all(&mut scheduler);
    scheduler.close();
    assert_eq!(answers(&mut scheduler), ["z0", "NoMatch", "y0", "Closed"]);
}

#[test]
fn a_full_queue_refuses_only_those_who_would_have_to_wait() {
    let mut scheduler = scheduler_with(&["a"]);
    let hopeless =
        merged(json!({"selectors": [{"matchLabels": {"no": "such"}}]}), annotated(json!({keys::WAIT: "9s"})));
    let hopeless = request(hopeless);
    (0..=MAX_WAITING).for_each(|_| _ = scheduler.submit(hopeless.clone()));
    join(&mut scheduler, json!({keys::WAIT: "9s"}));
    land_all(&mut scheduler);
    assert_eq!(answers(&mut scheduler), ["QueueFull", "a1"]);
}

#[test]
fn neither_a_lagging_cache_nor_a_late_reply_brings_a_server_back() {
    let mut scheduler = scheduler_with(&["lagging", "deleted"]);
    let writes = [(); 2].map(|()| (submit(&mut scheduler, json!({})), scheduler.next_write(at(0)).unwrap()).1);
    scheduler.forget(&seating("deleted", Ready));
    writes.iter().for_each(|write| land(&mut scheduler, write));
    scheduler.observe(seating("lagging", Ready));
    answers(&mut scheduler);

    submit(&mut scheduler, json!({}));
    (0..4).for_each(|_| _ = join(&mut scheduler, json!({})));
    land_all(&mut scheduler);
    assert_eq!(answers(&mut scheduler), ["NoMatch", "lagging1", "lagging2", "lagging3", "NoMatch"]);
}

#[test]
fn a_list_replaces_what_was_known_before_it_even_with_a_lower_version() {
    let (mut scheduler, early) = (scheduler_with(&["a", "b"]), Instant::now());
    let take = |scheduler: &mut Scheduler, id: &str| {
        submit(scheduler, annotated(json!({keys::REQUEST_ID: id})));
        land_all(scheduler);
        answers(scheduler)
    };
    assert_eq!(take(&mut scheduler, "x"), ["a0"]);

    scheduler.observe_list(&[seating("a", Ready)], early);
    assert_eq!([take(&mut scheduler, "y"), take(&mut scheduler, "x")], [["b0"], ["a0"]]);

    scheduler.observe_list(&[seating("a", Ready)], Instant::now() + std::time::Duration::from_secs(1));
    assert_eq!([take(&mut scheduler, "z"), take(&mut scheduler, "x")], [["a0"], ["NoMatch"]]);
}

#[test]
fn a_conflict_with_a_lower_version_is_retried_on_that_version() {
    let mut scheduler = scheduler_with(&[]);
    scheduler.observe(changed(&seating("a", Ready), json!({"metadata": {"resourceVersion": "90"}})));
    submit(&mut scheduler, json!({}));
    let write = scheduler.next_write(at(0)).unwrap();
    scheduler.finish(
        &Key::of(&*write.seen),
        WriteResult::Settled { server: seating("a", Ready), error: None },
        Instant::now(),
    );
    assert_eq!(version_of(&*scheduler.next_write(at(0)).unwrap().seen), Some(1));
}

#[test]
fn a_server_that_a_request_would_make_too_large_is_passed_over() {
    let mut scheduler = scheduler_with(&["a", "b"]);
    let large = "x".repeat(150 << 10);
    for key in ["one", "one", "two", "three"] {
        join(&mut scheduler, json!({key: large}));
    }
    land_all(&mut scheduler);
    assert_eq!(answers(&mut scheduler), ["a1", "a2", "b1", "NoMatch"]);
}

#[test]
fn a_request_leaves_a_server_whose_pod_or_node_goes_before_the_write_begins() {
    let is_dead = Arc::new(AtomicBool::new(false));
    let flag = is_dead.clone();
    let mut scheduler = Scheduler::new(1, move |server| match server.metadata.name.as_deref() {
        Some("a") if flag.load(Relaxed) => Eligibility::Ineligible,
        _ => Eligibility::Eligible,
    });
    ["a", "b"].into_iter().for_each(|name| scheduler.observe(seating(name, Ready)));
    submit(&mut scheduler, json!({}));

    is_dead.store(true, Relaxed);
    scheduler.reconsider(Key::new("ns", "a"));

    land_all(&mut scheduler);
    assert_eq!(answers(&mut scheduler), ["b0"]);
}

#[test]
fn joins_fill_the_room_that_was_allocated_first_whatever_its_game_wrote_before() {
    let at_version =
        |name, version: &str| changed(&seating(name, Ready), json!({"metadata": {"resourceVersion": version}}));
    let mut scheduler = scheduler_with(&[]);
    for (name, version) in [("b", "5"), ("a", "7"), ("b", "20")] {
        scheduler.observe(at_version(name, version));
    }
    for version in ["30", "40"] {
        submit(&mut scheduler, json!({}));
        let write = scheduler.next_write(at(0)).unwrap();
        let stored = changed(&written(&write), json!({"metadata": {"resourceVersion": version}}));
        scheduler.finish(&Key::of(&*stored), WriteResult::Written(stored), Instant::now());
    }

    join(&mut scheduler, json!({}));

    land_all(&mut scheduler);
    assert_eq!(answers(&mut scheduler), ["b0", "a0", "b1"]);
}
