use GameServerState::{Allocated, Ready, RequestReady, Reserved, Scheduled};
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};
use tonic::Code;

use super::*;
use crate::{changes::CounterEdit, patch};

const READY: Call = Call::Enter(Transition::Ready);
const RESERVE: Call = Call::Enter(Transition::Claim(Claim::Reserve { until: None }));
const CAPACITY: i64 = 4;

fn allocate(second: i64) -> Call {
    Call::Enter(Transition::Claim(Claim::Allocate { at: Timestamp::from_second(second).unwrap() }))
}

fn count(diff: i64) -> Call {
    Call::UpdateCounter { name: "seats".into(), edit: CounterEdit { diff, ..CounterEdit::default() } }
}

fn add(value: impl ToString) -> Call {
    Call::AddListValue { name: "guests".into(), value: value.to_string() }
}

fn label(key: &str, value: impl ToString) -> Change {
    Change::Label { key: key.into(), value: value.to_string() }
}

type Caller = oneshot::Receiver<SdkResult>;

fn code(caller: &mut Caller) -> Option<Code> {
    Some(caller.try_recv().ok()?.map_or_else(|refusal| refusal.code(), |_| Code::Ok))
}

/// An API server with one object, which keeps every version, and an SDK server that has seen the first.
struct Rig {
    versions: Vec<Value>,
    pending: PendingWrites,
    stamps: u32,
}

impl Rig {
    fn new(state: GameServerState) -> Self {
        let server = json!({
            "metadata": {"resourceVersion": "0", "annotations": {}, "labels": {keys::GAME_SERVER_SET: "set"}},
            "status": {
                "state": state,
                "counters": {"seats": {"capacity": CAPACITY}},
                "lists": {"guests": {"capacity": CAPACITY, "values": []}},
            },
        });
        let mut rig = Self { versions: vec![server], pending: PendingWrites::default(), stamps: 0 };
        rig.list();
        rig
    }

    fn version(&self, number: usize) -> Arc<GameServer> {
        serde_json::from_value(self.versions[number].clone()).unwrap()
    }

    fn newest(&self) -> Arc<GameServer> {
        self.version(self.versions.len() - 1)
    }

    fn state(&self) -> GameServerState {
        self.newest().status.state.unwrap()
    }

    /// Returns false on a conflict.
    fn patch(&mut self, patch: Value) -> bool {
        let mut object = self.versions.last().unwrap().clone();
        json_patch::patch(&mut object, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
        let is_current = object["metadata"]["resourceVersion"] == self.newest().metadata.resource_version;
        object["metadata"]["resourceVersion"] = self.versions.len().to_string().into();
        self.versions.extend(is_current.then_some(object));
        is_current
    }

    /// A write by someone else, which the SDK server does not hear of.
    fn others_write(&mut self, changes: Value) {
        let mut object = self.versions.last().unwrap().clone();
        json_patch::merge(&mut object, &changes);
        object["metadata"]["resourceVersion"] = self.versions.len().to_string().into();
        self.versions.push(object);
    }

    /// An allocation or a join, which takes so many seats.
    fn matchmaker_takes(&mut self, seats: i64) {
        let count = self.newest().status.counters["seats"].count + seats;
        self.others_write(json!({
            "metadata": {"annotations": {keys::LAST_ALLOCATED: self.versions.len().to_string()}},
            "status": {"state": Allocated, "counters": {"seats": {"count": count}}},
        }));
    }

    fn list(&mut self) {
        self.pending.observe_list(&self.pending.stored().clone(), Some(self.newest()));
    }

    fn begin_batch(&mut self) -> Option<BatchRequest> {
        self.stamps += 1;
        self.pending.begin_batch(self.stamps.to_string())
    }

    /// A write that is on its way.
    fn send(&mut self) -> Value {
        match self.begin_batch() {
            Some(BatchRequest::Write { patch, .. }) => patch,
            other => panic!("{other:?} is no write"),
        }
    }

    /// Plays the writer until it has nothing to do.
    fn flush(&mut self) {
        while let Some(request) = self.begin_batch() {
            if let BatchRequest::Write { patch, .. } = &request {
                self.patch(patch.clone());
            }
            self.list();
            if request == BatchRequest::Read {
                self.pending.ack_read();
            }
        }
    }

    fn answer(&mut self, call: Call) -> Code {
        let mut caller = self.pending.call(call);
        self.flush();
        code(&mut caller).unwrap()
    }

    fn answer_offline(&mut self, call: Call) -> Code {
        let mut caller = self.pending.call(call);
        self.begin_batch();
        self.pending.go_offline();
        code(&mut caller).unwrap()
    }
}

mod races {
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
}

mod outages {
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
            let answers =
                [Ready, RequestReady, Scheduled, Reserved].map(|it| Rig::new(it).answer_offline(claim.clone()));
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
}

#[test]
fn a_write_that_the_api_refuses_is_found_and_fails_alone() {
    let (mut rig, mut dropped) = (Rig::new(Allocated), Vec::new());
    for key in ["a", "b", "bad", "c"] {
        rig.pending.accept(label(key, 1)).unwrap();
    }
    let mut callers = ["bad", "good"].map(|guest| rig.pending.call(add(guest)));
    while !rig.pending.is_idle() {
        let write = rig.send();
        if write.to_string().contains("bad") {
            dropped.extend(rig.pending.bisect("no"));
        } else {
            rig.patch(write);
            rig.list();
        }
    }
    assert_eq!(dropped, [label("bad", 1)]);
    assert_eq!(callers.each_mut().map(code), [Some(Code::InvalidArgument), Some(Code::Ok)]);
    assert!(rig.newest().metadata.labels.keys().eq(["a", keys::GAME_SERVER_SET, "b", "c"]));
}

#[test]
fn a_game_cannot_grow_its_server_past_the_limit_but_can_shrink_it() {
    let mut rig = Rig::new(Allocated);
    let values = ["x".repeat(700_000), "y".repeat(400_000), "<".repeat(100_000)];
    assert_eq!(values.map(|value| rig.answer(add(value))), [Code::Ok, Code::InvalidArgument, Code::InvalidArgument]);

    rig.others_write(json!({"status": {"lists": {"guests": {"values": ["x".repeat(2_000_000), "ann"]}}}}));
    assert_eq!(rig.answer(Call::RemoveListValue { name: "guests".into(), value: "ann".into() }), Code::Ok);
}

#[derive(Clone, Debug)]
enum Step {
    GameCounts(i64),
    GameLabels,
    MatchmakerSeats,
    /// The writer sends the batch, for the first time or again.
    Send,
    ClaimTurn,
    /// The newest request, or the oldest, reaches the API. Only the newest can be answered.
    Arrive {
        is_newest: bool,
        is_answered: bool,
    },
    Watch,
    Outage,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (-2..3i64).prop_map(Step::GameCounts),
        1 => Just(Step::GameLabels),
        1 => Just(Step::MatchmakerSeats),
        4 => Just(Step::Send),
        1 => Just(Step::ClaimTurn),
        4 => any::<(bool, bool)>().prop_map(|(is_newest, is_answered)| Step::Arrive { is_newest, is_answered }),
        3 => Just(Step::Watch),
        1 => Just(Step::Outage),
    ]
}

proptest! {
    #[test]
    fn the_count_is_the_sum_of_the_yeses_through_conflicts_lost_replies_outages_and_a_late_watch(
        steps in vec(step(), 0..120),
    ) {
        let mut rig = Rig::new(Allocated);
        let (mut requests, mut callers) = (Vec::new(), Vec::new());
        let (mut watched, mut seated) = (0, 0);
        // The allocator pauses until the writes that were kept have landed.
        let mut is_recovering = false;

        for (number, step) in steps.into_iter().enumerate() {
            is_recovering &= rig.pending.is_urgent();
            match step {
                Step::GameCounts(diff) => callers.push((diff, rig.pending.call(count(diff)))),
                Step::GameLabels => {
                    rig.pending.accept(label("a", number)).unwrap();
                    rig.pending.accept(label("b", number)).unwrap();
                }
                Step::MatchmakerSeats if !is_recovering && rig.newest().status.counters["seats"].count < CAPACITY => {
                    rig.matchmaker_takes(1);
                    seated += 1;
                }
                Step::Send => match rig.begin_batch() {
                    Some(BatchRequest::Write { patch, .. }) => requests.push(patch),
                    Some(BatchRequest::Read) => {
                        rig.list();
                        rig.pending.ack_read();
                    }
                    None => {}
                },
                Step::ClaimTurn => {
                    rig.patch(patch::claim_turn(&number.to_string()));
                    rig.list();
                }
                Step::Arrive { is_newest, is_answered } if !requests.is_empty() => {
                    let request = requests.remove(if is_newest { requests.len() - 1 } else { 0 });
                    if rig.patch(request) && is_newest && is_answered {
                        rig.pending.observe(rig.newest());
                    }
                }
                Step::Watch if watched + 1 < rig.versions.len() => {
                    watched += 1;
                    rig.pending.observe(rig.version(watched));
                }
                // A join that was not seen before the outage is the one case in which both are told yes.
                Step::Outage if rig.pending.stored().last_allocated() == rig.newest().last_allocated() => {
                    rig.pending.go_offline();
                    is_recovering = true;
                }
                _ => {}
            }
        }

        rig.flush();
        prop_assert!(!requests.into_iter().any(|late| rig.patch(late)));
        let told_yes = callers.iter_mut().filter_map(|(diff, caller)| (code(caller).unwrap() == Code::Ok).then_some(*diff));
        prop_assert_eq!(rig.newest().status.counters["seats"].count, seated + told_yes.sum::<i64>());
        for labels in rig.versions.iter().map(|version| &version["metadata"]["labels"]) {
            prop_assert_eq!(&labels["a"], &labels["b"]);
        }
    }
}
