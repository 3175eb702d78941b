use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use super::*;
use crate::changes::{CounterEdit, ListEdit};

const START: i64 = 1000;

/// An API server with one object, which keeps every version.
struct Store(Vec<Value>);

impl Store {
    fn new() -> Self {
        let status = json!({
            "counters": {"seats": {"count": START, "capacity": 2 * START}},
            "lists": {"guests": {"values": []}},
        });
        Self(vec![json!({"metadata": {"resourceVersion": "0", "annotations": {}}, "status": status})])
    }

    fn version(&self, number: usize) -> Arc<GameServer> {
        serde_json::from_value(self.0[number].clone()).unwrap()
    }

    fn newest(&self) -> Arc<GameServer> {
        self.version(self.0.len() - 1)
    }

    /// Returns false on a conflict.
    fn patch(&mut self, patch: Value) -> bool {
        let mut object = self.0.last().unwrap().clone();
        json_patch::patch(&mut object, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
        let is_current = object["metadata"]["resourceVersion"] == self.newest().metadata.resource_version;
        object["metadata"]["resourceVersion"] = self.0.len().to_string().into();
        self.0.extend(is_current.then_some(object));
        is_current
    }

    fn ledger(&self) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.observe(self.newest());
        ledger
    }
}

fn label(key: &str, value: impl ToString) -> Change {
    Change::Label { key: key.into(), value: value.to_string() }
}

fn seats(diff: i64) -> Change {
    Change::Counter { name: "seats".into(), edit: CounterEdit { diff, ..CounterEdit::default() } }
}

#[derive(Clone, Debug)]
enum Step {
    GameCounts(i64),
    GameAdds,
    GameRemoves,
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
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => (-3..4i64).prop_map(Step::GameCounts),
        1 => Just(Step::GameAdds),
        1 => Just(Step::GameRemoves),
        1 => Just(Step::GameLabels),
        1 => Just(Step::MatchmakerSeats),
        4 => Just(Step::Send),
        1 => Just(Step::ClaimTurn),
        4 => any::<(bool, bool)>().prop_map(|(is_newest, is_answered)| Step::Arrive { is_newest, is_answered }),
        3 => Just(Step::Watch),
    ]
}

proptest! {
    #[test]
    fn each_change_applies_once_and_in_order_through_conflicts_lost_replies_and_a_late_watch(steps in vec(step(), 0..120)) {
        let mut store = Store::new();
        let mut ledger = store.ledger();
        let (mut requests, mut watched) = (Vec::new(), 0);
        let (mut counted, mut guests, mut seated) = (0, Vec::<String>::new(), Vec::new());
        let is_seated = |guest: &String| guest.starts_with("seated");

        for (number, step) in steps.into_iter().enumerate() {
            let list = ledger.list("guests").unwrap();
            let edit_guests = |edit: Result<_, _>| Change::List { name: "guests".into(), edit: edit.unwrap() };
            match step {
                Step::GameCounts(diff) => {
                    counted += diff;
                    ledger.accept(seats(diff));
                }
                Step::GameAdds => {
                    guests.push(number.to_string());
                    ledger.accept(edit_guests(ListEdit::adding(&number.to_string(), "guests", &list)));
                }
                Step::GameRemoves if !guests.is_empty() => {
                    ledger.accept(edit_guests(ListEdit::removing(&guests.remove(0), "guests", &list)));
                }
                Step::GameLabels => _ = ledger.accept(label("a", number)) && ledger.accept(label("b", number)),
                Step::MatchmakerSeats => {
                    seated.push(format!("seated-{number}"));
                    let count = store.newest().status.counters["seats"].count + 1;
                    store.patch(json!([
                        {"op": "add", "path": "/status/counters/seats/count", "value": count},
                        {"op": "add", "path": "/status/lists/guests/values/-", "value": seated.last()},
                    ]));
                }
                Step::Send => {
                    ledger.seal(number.to_string());
                    requests.extend(ledger.write().map(|write| write.patch));
                }
                Step::ClaimTurn => {
                    assert!(store.patch(patch::claim_turn(&number.to_string())));
                    ledger.observe(store.newest());
                }
                Step::Arrive { is_newest, is_answered } if !requests.is_empty() => {
                    let request = requests.remove(if is_newest { requests.len() - 1 } else { 0 });
                    if store.patch(request) && is_newest && is_answered {
                        ledger.observe(store.newest());
                    }
                }
                Step::Watch if watched + 1 < store.0.len() => {
                    watched += 1;
                    ledger.observe(store.version(watched));
                }
                _ => {}
            }
            // The game always reads its own changes once, on top of those that it has heard of.
            let (heard, own): (Vec<_>, Vec<_>) = ledger.list("guests").unwrap().values.into_iter().partition(is_seated);
            prop_assert_eq!(&own, &guests);
            prop_assert_eq!(ledger.counter("seats").unwrap().count, START + counted + heard.len() as i64);
        }

        while !ledger.pending().is_empty() {
            ledger.observe(store.newest());
            ledger.seal(format!("last-{}", store.0.len()));
            prop_assert!(ledger.write().is_none_or(|write| store.patch(write.patch)));
        }
        prop_assert!(!requests.into_iter().any(|late| store.patch(late)));
        let status = &store.newest().status;
        prop_assert_eq!(status.counters["seats"].count, START + counted + seated.len() as i64);
        prop_assert_eq!(status.lists["guests"].values.iter().cloned().partition(is_seated), (seated, guests));
        for labels in store.0.iter().map(|version| &version["metadata"]["labels"]) {
            prop_assert_eq!(&labels["a"], &labels["b"]);
        }
    }
}

#[test]
fn chatter_about_the_same_things_takes_no_more_room_and_leaves_the_batch_alone() {
    let mut ledger = Store::new().ledger();
    ledger.accept(seats(1));
    ledger.seal("stamp".into());
    for round in 1..=50_000 {
        assert!(ledger.accept(seats(1)) && ledger.accept(label("round", round)));
    }
    assert_eq!(ledger.pending(), [seats(1), seats(50_000), label("round", 50_000)]);
}

#[test]
fn a_full_ledger_still_takes_changes_of_state_and_always_the_end() {
    let mut ledger = Ledger::default();
    let large = |key: usize| Change::Annotation { key: key.to_string(), value: "x".repeat(100_000) };
    assert_eq!((0..).position(|key| !ledger.accept(large(key))), Some(10));
    assert!((0..10_000).any(|key| !ledger.accept(label(&key.to_string(), ""))));

    let reserve = |seconds| Change::State(Transition::reserve(seconds, jiff::Timestamp::UNIX_EPOCH));
    assert!((0..10_000).position(|seconds| !ledger.accept(reserve(seconds))).unwrap() > 100);
    assert!(ledger.accept(Change::State(Transition::Shutdown)));
}

#[test]
fn a_change_that_the_api_refuses_is_found_and_dropped_alone() {
    let mut store = Store::new();
    let (mut ledger, mut dropped) = (store.ledger(), Vec::new());
    for key in ["a", "b", "c", "bad", "d", "e"] {
        ledger.accept(label(key, 1));
    }
    while !ledger.pending().is_empty() {
        ledger.seal(store.0.len().to_string());
        let patch = ledger.write().unwrap().patch;
        if patch.to_string().contains("bad") {
            dropped.extend(ledger.narrow());
        } else {
            assert!(store.patch(patch));
            ledger.observe(store.newest());
        }
    }
    assert_eq!(dropped, [label("bad", 1)]);
    assert!(store.newest().metadata.labels.keys().eq(["a", "b", "c", "d", "e"]));
}
