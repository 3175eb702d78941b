//! What holds after any series of applies and updates. The seeds are fixed, so a failure repeats.

use fastrand::Rng;
use jiff::Timestamp;
use proptest::prelude::{ProptestConfig, prop_assert_eq, proptest};
use serde_json::{Value, json};

use super::{AppliedConfig, FieldSet, Layout, ManagedFields, Manager, Operation, comparison::Comparison};
use crate::arbitrary;

const WRITES: usize = 20;

/// `PROPTEST_CASES` asks for more.
fn seeds() -> u64 {
    ProptestConfig::default().cases.into()
}

fn layout() -> Layout {
    let number = json!({"type": "integer"});
    let pair = json!({"type": "object", "properties": {"a": number, "b": number}});
    let schema = json!({"type": "object", "properties": {
        "pair": pair,
        "whole": {"type": "object", "x-kubernetes-map-type": "atomic"},
        "map": {"type": "object", "additionalProperties": pair},
        "free": {},
        "list": {"type": "array"},
        "set": {"type": "array", "x-kubernetes-list-type": "set"},
        "keyed": {"type": "array", "items": pair, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"]},
    }});
    Layout::from_schema(&schema, &Value::Null)
}

/// About half of `all`, in any order.
fn some<T>(rng: &mut Rng, all: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut chosen: Vec<_> = all.into_iter().filter(|_| rng.bool()).collect();
    rng.shuffle(&mut chosen);
    chosen
}

/// Its few names and values make managers meet often.
fn object(rng: &mut Rng) -> Value {
    let pair = |rng: &mut Rng| Value::from_iter(some(rng, ["a", "b"]).into_iter().map(|name| (name, rng.u8(..2))));
    let map = |rng: &mut Rng| Value::from_iter(some(rng, ["x", "y"]).into_iter().map(|name| (name, pair(rng))));
    let keyed = some(rng, 0..3).into_iter().map(|key| {
        let mut item = pair(rng);
        item["k"] = key.into();
        item
    });
    let fields = [
        ("keyed", keyed.collect()),
        ("pair", pair(rng)),
        ("whole", pair(rng)),
        ("map", map(rng)),
        ("free", map(rng)),
        ("list", some(rng, 0..2).into()),
        ("set", some(rng, 0..4).into()),
    ];
    // Nobody owns an empty set or keyed list, so one comes and goes outside these rules.
    some(rng, fields).into_iter().filter(|(_, value)| *value != json!([])).collect()
}

fn manager(rng: &mut Rng, operation: Operation) -> Manager {
    Manager { name: rng.char('a'..='c').into(), operation, subresource: String::new() }
}

fn present(object: &Value, layout: &Layout) -> FieldSet {
    Comparison::between(&json!({}), object, layout).written
}

#[test]
fn an_apply_gets_its_way_reports_what_it_takes_and_is_idempotent() {
    let (layout, now) = (layout(), Timestamp::UNIX_EPOCH);
    let (mut contested, mut peaceful) = (0, 0);
    for seed in 0..seeds() {
        let rng = &mut Rng::with_seed(seed);
        let (mut live, mut managed) = (json!({}), ManagedFields::default());
        for _ in 0..WRITES {
            let (sent, before) = (object(rng), managed.clone());
            if rng.u8(..4) == 0 {
                managed.update(&manager(rng, Operation::Update), &live, &sent, &layout, now);
                live = sent;
            } else {
                let (manager, config) = (manager(rng, Operation::Apply), AppliedConfig::new(&sent, &layout).unwrap());
                let (applied, conflicts) = managed.apply(&manager, &live, &config, now);
                let Comparison { written, removed } = Comparison::between(&sent, &applied, &layout);
                let named = layout.fields_of(&sent).unwrap();
                assert!(
                    named.intersection(&written).is_empty() && named.intersection(&removed).is_empty(),
                    "seed {seed}"
                );

                if conflicts.is_empty() {
                    peaceful += 1;
                    let Comparison { written, removed } = Comparison::between(&live, &applied, &layout);
                    for (other, owned) in before.entries.iter().filter(|(other, _)| **other != manager) {
                        assert!(owned.fields.intersection(&written).is_empty(), "seed {seed}");
                        let may_lose_an_item = other.operation == Operation::Update;
                        assert!(may_lose_an_item || owned.fields.intersection(&removed).is_empty(), "seed {seed}");
                    }
                } else {
                    contested += 1;
                }

                let mut again = managed.clone();
                let (reapplied, conflicts) = again.apply(&manager, &applied, &config, Timestamp::MAX);
                assert!(conflicts.is_empty(), "seed {seed}");
                assert_eq!((&reapplied, &again), (&applied, &managed), "seed {seed}");
                live = applied;
            }
            for owned in managed.entries.values() {
                assert_eq!(owned.fields.difference(&present(&live, &layout)), FieldSet::default(), "seed {seed}");
            }
            assert_eq!(ManagedFields::decode(&managed.encode("v1"), None).as_ref(), Some(&managed), "seed {seed}");
        }
    }
    assert!(contested > seeds() && peaceful > seeds(), "both outcomes are common: {contested} and {peaceful}");
}

#[test]
fn no_value_is_left_once_every_applier_has_withdrawn() {
    let (layout, nothing) = (layout(), json!({}));
    for seed in 0..seeds() {
        let rng = &mut Rng::with_seed(seed);
        let mut writes: Vec<_> = (0..WRITES).map(|_| (manager(rng, Operation::Apply), object(rng))).collect();
        writes.extend(writes.clone().into_iter().map(|(manager, _)| (manager, nothing.clone())));
        let (mut live, mut managed) = (nothing.clone(), ManagedFields::default());
        for (manager, sent) in writes {
            (live, _) =
                managed.apply(&manager, &live, &AppliedConfig::new(&sent, &layout).unwrap(), Timestamp::UNIX_EPOCH);
        }
        assert!(managed.is_empty() && live == nothing, "seed {seed}: {live}");
    }
}

const STEPS: &str = r#"\.|f:|f:a|f:é|v:1|v: ?"a"|v:\{"b":1,"a":2\}|k:\{\}|k:\{"a": ?1\}|k:1|x"#;
const FIELDS: &str = "pair|whole|map|free|list|set|keyed|k|a";

proptest! {
    #[test]
    fn a_set_that_can_be_read_can_be_shown_and_written_back(sent in arbitrary::json(STEPS)) {
        /// Every leaf of a set is `{}`.
        fn hollow(value: &Value) -> Value {
            crate::json::entries(value).map(|(element, inner)| (element, hollow(inner))).collect()
        }
        for set in [FieldSet::decode(&sent), FieldSet::decode(&hollow(&sent))].into_iter().flatten() {
            prop_assert_eq!(set.paths().count() == 0, set.is_empty());
            prop_assert_eq!(FieldSet::decode(&set.encode()), Some(set));
        }
    }

    #[test]
    fn values_of_any_shape_leave_managed_fields_that_can_be_stored(live in arbitrary::json(FIELDS), sent in arbitrary::json(FIELDS), field in FIELDS) {
        let (layout, rng, now) = (layout(), &mut Rng::with_seed(0), Timestamp::UNIX_EPOCH);
        let (live, sent, mut managed) = (json!({&field: live}), json!({&field: sent}), ManagedFields::default());
        managed.update(&manager(rng, Operation::Update), &json!({}), &live, &layout, now);
        if let Ok(config) = AppliedConfig::new(&sent, &layout) {
            managed.apply(&manager(rng, Operation::Apply), &live, &config, now);
        }
        prop_assert_eq!(ManagedFields::decode(&managed.encode("v1"), None), Some(managed));
    }
}
