//! Compares where a run has ended with where runs without faults do.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    State,
    fields::{fields, parse, times, title},
    history::{EPOCH, is_background},
};

const MAX_DIFFERENCES: usize = 8;

/// How often each fact is true. Objects whose names were generated from one prefix cannot be told apart.
#[derive(Clone)]
pub(crate) struct EndState(BTreeMap<Fact, usize>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Fact {
    /// A path and its value. `None` says that the object exists.
    field: Option<(String, String)>,
    resource: Arc<str>,
    object: String,
}

/// The end state without faults, less the fields that differ among such runs.
pub(crate) struct Expected {
    state: EndState,
    varying: BTreeSet<(Arc<str>, String)>,
}

impl EndState {
    pub(crate) fn of(state: &State) -> Self {
        let objects = state.all().filter(|(resource, _)| !is_background(resource));
        let objects = Vec::from_iter(objects.map(|(resource, json)| (resource, with_sorted_sets(parse(json)))));
        let mut random_words = Vec::from_iter(objects.iter().flat_map(|(_, object)| random_words(&object["metadata"])));
        // A generated name may start with another.
        random_words.sort_by_key(|(word, _)| Reverse(word.len()));
        let without_chance = |text: String| {
            random_words
                .iter()
                .fold(text, |text, (word, mask)| if text.contains(word) { text.replace(word, mask) } else { text })
        };

        let mut facts = BTreeMap::new();
        for (resource, object) in &objects {
            let name = without_chance(title(object));
            let fields = fields(object).into_iter().map(|(path, value)| {
                let value = if times(value).any(is_in_run) { "a time".into() } else { value.to_string() };
                Some((without_chance(path), without_chance(value)))
            });
            for field in fields.chain([None]) {
                *facts.entry(Fact { field, resource: Arc::clone(resource), object: name.clone() }).or_default() += 1;
            }
        }
        Self(facts)
    }

    /// Each fact that is not equally often true, with its count in both. Those about existence come first.
    fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Fact, [usize; 2])> {
        let facts = BTreeSet::from_iter(self.0.keys().chain(other.0.keys()));
        let counts = move |fact| [self, other].map(|state| state.0.get(fact).copied().unwrap_or_default());
        facts.into_iter().map(move |fact| (fact, counts(fact))).filter(|(_, [here, there])| here != there)
    }
}

/// The order of these lists means nothing, and follows from which write came first.
fn with_sorted_sets(mut object: Value) -> Value {
    for (list, key) in
        [("/metadata/finalizers", ""), ("/metadata/ownerReferences", "/name"), ("/status/conditions", "/type")]
    {
        if let Some(Value::Array(items)) = object.pointer_mut(list) {
            items.sort_by_cached_key(|item| item.pointer(key).map(Value::to_string));
        }
    }
    object
}

fn is_in_run(time: Timestamp) -> bool {
    time.duration_since(EPOCH).abs() < SignedDuration::from_hours(24 * 365)
}

/// An object's UID and its generated name, each with what stands for it.
fn random_words(metadata: &Value) -> impl Iterator<Item = (&str, String)> {
    let generated = metadata["name"].as_str().zip(metadata["generateName"].as_str());
    let uid = metadata["uid"].as_str().map(|uid| (uid, "UID".into()));
    uid.into_iter().chain(generated.map(|(name, prefix)| (name, format!("{prefix}*"))))
}

impl Expected {
    pub(crate) fn new(state: EndState) -> Self {
        Self { state, varying: BTreeSet::new() }
    }

    /// Learns from another run without faults. It fails if that has other objects, since then little is left to compare.
    pub(crate) fn allow(&mut self, other: &EndState) -> Result<(), Vec<String>> {
        if self.state.differences(other).any(|(fact, _)| fact.field.is_none()) {
            return self.compare(other);
        }
        let varying = self.state.differences(other).filter_map(|(fact, _)| fact.field_of_resource());
        self.varying.extend(varying);
        Ok(())
    }

    pub(crate) fn varying_fields(&self) -> impl Iterator<Item = String> {
        self.varying.iter().map(|(resource, path)| format!("{resource}: {path}"))
    }

    pub(crate) fn compare(&self, actual: &EndState) -> Result<(), Vec<String>> {
        let is_steady = |fact: &Fact| fact.field_of_resource().is_none_or(|field| !self.varying.contains(&field));
        let mut differences = Vec::from_iter(actual.differences(&self.state).filter(|(fact, _)| is_steady(fact)));
        // The fields of an object that is missing or surplus say nothing more.
        if differences.first().is_some_and(|(fact, _)| fact.field.is_none()) {
            differences.retain(|(fact, _)| fact.field.is_none());
        }
        let lines = differences.iter().take(MAX_DIFFERENCES).map(|(Fact { field, object, .. }, counts)| {
            match (field, counts) {
                (None, [count, expected]) => format!("{object}: there are {count}, not {expected}"),
                (Some((path, value)), [count, expected]) if count > expected => format!("{object} has {path}: {value}"),
                (Some((path, value)), _) => format!("{object} lacks {path}: {value}"),
            }
        });
        if differences.is_empty() { Ok(()) } else { Err(lines.collect()) }
    }
}

impl Fact {
    fn field_of_resource(&self) -> Option<(Arc<str>, String)> {
        self.field.as_ref().map(|(path, _)| (self.resource.clone(), path.clone()))
    }
}
