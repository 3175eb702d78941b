//! Calls that are answered while the API is away.

use super::*;

#[test]
fn a_match_is_judged_against_the_last_version_and_its_calls_land_later() {
    let mut rig = Rig::new(Allocated);
    assert_eq!(rig.answer_offline(count(CAPACITY)), Code::Ok);
    let later = [count(1), count(-1), allocate(1), READY].map(|call| code(&mut rig.pending.call(call)).unwrap());
    assert_eq!(later, [Code::Unknown, Code::Ok, Code::Ok, Code::Ok]);

    rig.flush();

    assert_eq!((rig.newest().status.counters["seats"].count, rig.state()), (CAPACITY - 1, RequestReady));
    assert_eq!(code(&mut rig.pending.call(count(1))), None);
}

#[test]
fn a_kept_ready_spares_a_join_that_was_made_meanwhile() {
    let mut rig = Rig::new(Allocated);
    assert_eq!(rig.answer_offline(READY), Code::Ok);
    rig.matchmaker_takes(1);
    rig.flush();
    assert_eq!(rig.state(), Allocated);
}

#[test]
fn only_a_claim_that_could_lose_is_unavailable() {
    for claim in [allocate(1), RESERVE] {
        let answers = [Ready, RequestReady, Scheduled, Reserved].map(|it| Rig::new(it).answer_offline(claim.clone()));
        assert_eq!(answers, [Code::Unavailable, Code::Unavailable, Code::Unavailable, Code::Ok]);

        let mut ended = Rig::new(Allocated);
        ended.answer_offline(READY);
        assert_eq!(ended.answer_offline(claim.clone()), Code::Unavailable);

        let mut lone = Rig::new(Scheduled);
        lone.others_write(json!({"metadata": {"labels": null}}));
        lone.list();
        assert_eq!(lone.answer_offline(claim), Code::Ok);
    }
}

#[test]
fn the_end_of_a_reservation_that_has_become_a_match_fails_no_later_claim() {
    let claim = Claim::reserve(4, Timestamp::UNIX_EPOCH);
    let mut rig = Rig::new(Ready);
    rig.answer(Call::Enter(Transition::Claim(claim)));
    assert_eq!(rig.answer_offline(allocate(1)), Code::Ok);

    rig.pending.accept(Change::State(Transition::Release { claim, to: RequestReady })).unwrap();

    assert_eq!(rig.answer_offline(allocate(2)), Code::Ok);
}

#[test]
fn an_unavailable_claim_is_never_sent_again_and_is_taken_back_if_it_lands() {
    for claim in [allocate(1), RESERVE] {
        for (lands, state) in [(false, Ready), (true, RequestReady)] {
            let mut rig = Rig::new(Ready);
            rig.pending.call(claim.clone());
            let write = rig.send();
            rig.pending.go_offline();
            if lands {
                rig.patch(write.clone());
            }
            rig.flush();
            assert_eq!((rig.patch(write), rig.state()), (false, state));
        }
    }
}

#[test]
fn a_list_after_a_restore_replaces_a_higher_version_but_a_slow_one_does_not() {
    let mut rig = Rig::new(Ready);
    let first = rig.pending.stored().clone();
    rig.answer(count(1));
    rig.answer(count(1));
    rig.pending.observe_list(&first, Some(rig.version(0)));
    assert_eq!(rig.pending.stored().version(), 2);

    rig.versions.truncate(1);
    assert_eq!(rig.answer(count(3)), Code::Ok);
    assert_eq!(rig.newest().status.counters["seats"].count, 3);
}

#[test]
fn chatter_about_the_same_things_takes_no_more_room() {
    let mut rig = Rig::new(Allocated);
    rig.answer_offline(count(1));
    for round in 0..10_000 {
        assert_eq!(code(&mut rig.pending.call(count([1, -1][round % 2]))), Some(Code::Ok));
        rig.pending.accept(label("round", round)).unwrap();
    }
    assert_eq!(rig.pending.queue.len(), 3);
}

#[test]
fn a_full_queue_still_takes_changes_of_state_and_always_the_end() {
    let mut pending = PendingWrites::default();
    let large = |key: usize| Change::Annotation { key: key.to_string(), value: "x".repeat(100_000) };
    assert_eq!((0..).position(|key| pending.accept(large(key)).is_err()), Some(10));
    assert!((0..10_000).any(|key| pending.accept(label(&key.to_string(), "")).is_err()));

    let reserve = |seconds| Change::State(Transition::Claim(Claim::reserve(seconds, Timestamp::UNIX_EPOCH)));
    assert!((0..10_000).position(|seconds| pending.accept(reserve(seconds)).is_err()).unwrap() > 100);
    pending.accept(Change::State(Transition::Shutdown)).unwrap();
}

/// Whether the barrier has been passed after each of two writes, while the game calls during both.
fn passes(rig: &mut Rig, barrier: Barrier) -> [bool; 2] {
    [(); 2].map(|()| {
        let write = rig.send();
        rig.pending.accept(label("frame", rig.stamps)).unwrap();
        rig.patch(write);
        rig.list();
        rig.pending.has_passed(barrier)
    })
}

#[test]
fn a_barrier_is_passed_though_the_game_never_stops_writing() {
    let mut rig = Rig::new(Allocated);
    rig.pending.accept(label("frame", "first")).unwrap();
    let barrier = rig.pending.barrier();
    assert!(!rig.pending.has_passed(barrier));
    assert_eq!(passes(&mut rig, barrier), [true, true]);
}

#[test]
fn a_barrier_waits_for_what_follows_a_write_in_doubt_and_for_all_that_is_answered_offline() {
    for is_offline in [false, true] {
        let mut rig = Rig::new(Allocated);
        rig.pending.accept(label("frame", "first")).unwrap();
        if is_offline {
            rig.pending.go_offline();
        } else {
            rig.send();
            rig.pending.accept(label("map", "reef")).unwrap();
        }
        let barrier = rig.pending.barrier();
        assert_eq!(passes(&mut rig, barrier), [false, true], "offline: {is_offline}");
    }
}
