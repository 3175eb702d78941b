//! The game's calls against a matchmaker's writes.

use super::*;

#[test]
fn the_last_seat_goes_to_the_join_that_was_stored_first() {
    let mut rig = Rig::new(Allocated);
    rig.matchmaker_takes(CAPACITY);

    let mut caller = rig.pending.call(count(1));
    rig.flush();

    let refusal = caller.try_recv().unwrap().unwrap_err();
    assert_eq!(refusal.code(), Code::Unknown);
    assert!(refusal.message().ends_with("Found Count: 5, Capacity: 4"), "{refusal}");
}

#[test]
fn a_refusal_rests_on_the_newest_version_too() {
    let mut rig = Rig::new(Allocated);
    rig.others_write(json!({"status": {"lists": {"guests": {"values": ["ann"]}}}}));
    let remove = Call::RemoveListValue { name: "guests".into(), value: "ann".into() };
    assert_eq!(rig.answer(remove.clone()), Code::Ok);

    let versions = rig.versions.len();
    assert_eq!(rig.answer(remove), Code::Unknown);
    assert_eq!(rig.versions.len(), versions);
}

#[test]
fn allocate_is_answered_only_once_it_is_stored() {
    let mut rig = Rig::new(Ready);
    let mut caller = rig.pending.call(allocate(1));
    let write = rig.send();
    assert_eq!(code(&mut caller), None);

    rig.patch(write);
    rig.pending.observe(rig.newest());
    assert_eq!((code(&mut caller), rig.state()), (Some(Code::Ok), Allocated));
}

#[test]
fn a_claim_loses_to_an_allocation_that_was_not_seen_and_to_a_scale_down() {
    for claim in [allocate(1), RESERVE] {
        let mut rig = Rig::new(Ready);
        rig.matchmaker_takes(1);
        assert_eq!((rig.answer(claim.clone()), rig.versions.len()), (Code::FailedPrecondition, 2));

        let mut rig = Rig::new(Ready);
        rig.others_write(json!({"status": {"state": "Shutdown"}}));
        assert_eq!(rig.answer(claim), Code::FailedPrecondition);
    }
}

#[test]
fn allocate_succeeds_on_a_known_match_and_does_not_make_it_the_games_own() {
    let mut rig = Rig::new(Allocated);
    rig.matchmaker_takes(1);
    assert_eq!([allocate(1), RESERVE].map(|call| rig.answer(call)), [Code::Ok, Code::FailedPrecondition]);
}

#[test]
fn reserve_follows_the_games_own_allocate_until_a_matchmaker_joins() {
    let mut rig = Rig::new(Ready);
    assert_eq!([allocate(1), RESERVE].map(|call| rig.answer(call)), [Code::Ok; 2]);
    assert_eq!(rig.state(), Reserved);

    rig.answer(allocate(2));
    rig.matchmaker_takes(1);
    assert_eq!((rig.answer(RESERVE), rig.state()), (Code::FailedPrecondition, Allocated));
}

#[test]
fn ready_spares_an_allocation_or_a_join_that_was_not_seen_and_the_next_ends_the_match() {
    for state in [Ready, Allocated] {
        let mut rig = Rig::new(state);
        rig.matchmaker_takes(1);
        rig.pending.accept(label("map", "dust")).unwrap();

        assert_eq!((rig.answer(READY), rig.state()), (Code::Ok, Allocated));
        assert_eq!(rig.newest().metadata.labels["map"], "dust");
        assert_eq!((rig.answer(READY), rig.state()), (Code::Ok, RequestReady));
    }
}

#[test]
fn the_games_own_allocate_neither_hides_a_join_nor_passes_for_one() {
    for (has_join, state) in [(true, Allocated), (false, RequestReady)] {
        let mut rig = Rig::new(Allocated);
        if has_join {
            rig.matchmaker_takes(1);
        }
        rig.pending.call(allocate(1));
        let write = rig.send();
        rig.pending.call(READY);
        rig.patch(write);
        rig.list();
        rig.flush();
        assert_eq!(rig.state(), state);
    }
}

#[test]
fn an_allocate_that_follows_a_pending_ready_can_lose() {
    let mut rig = Rig::new(Allocated);
    rig.pending.call(READY);
    let write = rig.send();
    let mut caller = rig.pending.call(allocate(1));
    rig.patch(write);
    rig.matchmaker_takes(1);
    rig.flush();
    assert_eq!(code(&mut caller), Some(Code::FailedPrecondition));
}

#[test]
fn concurrent_calls_share_a_write_and_each_has_its_own_answer() {
    let mut rig = Rig::new(Allocated);
    let mut callers = ["a", "b", "a", "c", "d", "e"].map(|guest| rig.pending.call(add(guest)));
    rig.flush();
    let is_seated = callers.each_mut().map(|caller| code(caller).unwrap() == Code::Ok);
    assert_eq!((is_seated, rig.versions.len()), ([true, true, false, true, true, false], 2));
}

#[test]
fn a_turn_is_given_up_though_the_call_that_claimed_it_is_refused() {
    let mut rig = Rig::new(Allocated);
    rig.matchmaker_takes(CAPACITY);
    rig.patch(crate::patch::claim_turn("mine"));
    rig.list();

    assert_eq!(rig.answer(count(1)), Code::Unknown);

    assert!(!rig.newest().metadata.annotations.contains_key(keys::SDK_TURN));
}

#[test]
fn one_read_answers_the_calls_before_it_though_it_brings_a_newer_version() {
    let mut rig = Rig::new(Allocated);
    let mut earlier = rig.pending.call(count(CAPACITY + 1));
    assert_eq!(rig.begin_batch(), Some(BatchRequest::Read));
    let mut later = rig.pending.call(count(CAPACITY + 1));
    rig.matchmaker_takes(1);

    rig.list();
    rig.pending.ack_read();

    assert_eq!([code(&mut earlier), code(&mut later)], [Some(Code::Unknown), None]);
}
