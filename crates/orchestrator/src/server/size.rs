//! How large a server may grow, so that the API always has room for Regatta's own writes to it.

use std::{io, ops::Add};

use kube::ResourceExt;
use regatta_api::{FieldError, GameServer, allocation::GameServerAllocationSpec, keys};
use regatta_conventions::names::MAX_ANNOTATIONS_SIZE;
use regatta_model::{
    seats::RECORD_OVERHEAD,
    size::{MAX_ANNOTATIONS, MAX_DATA},
};
use serde::Serialize;
use serde_json::Value;

use super::update::{clear_managed_fields, status_of};

/// For a server's spec, or the template that it is made from.
const MAX_TEMPLATE: usize = 384 << 10;
/// A little under etcd's 1.5 MiB, and over the sum of the others.
const MAX_SERVER: usize = (1536 - 64) << 10;

/// As JSON, of any integer or float.
const MAX_NUMBER_LEN: usize = 24;

const OWN_ANNOTATIONS: &[&str] = &[
    keys::CAUSE,
    keys::DELETE_WHEN_DRAINED,
    keys::END_REASON,
    keys::ENDED_FROM,
    keys::ERRORED_AT,
    keys::EXPIRED_SEATS,
    keys::LAST_ALLOCATED,
    keys::LAST_ALLOCATOR_WRITES,
    keys::LAST_SDK_WRITE,
    keys::NODE_LEAVING,
    keys::READY_AT,
    keys::RECEIPTS,
    keys::RECORDED,
    keys::SDK_TURN,
    keys::SELF_ALLOCATED,
];

/// The bytes that users have written to a server.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DataSize {
    /// Keys and values, as Kubernetes counts them.
    annotations: usize,
    /// As JSON.
    total: usize,
}

impl DataSize {
    pub(crate) fn of(server: &GameServer) -> Self {
        let counters_and_lists =
            server.status.as_ref().map(|status| (&status.counters, &status.lists, &status.players));
        Self::new(annotations_of(server), &(server.labels(), counters_and_lists))
    }

    /// No less than [`Self::of`]. It reads no annotation and no value of a list, so it is cheap for a full room.
    pub(crate) fn at_most(server: &GameServer) -> Self {
        let status = server.status.as_ref();
        let lists = status.into_iter().flat_map(|status| &status.lists).map(|(key, list)| {
            let values: usize = list.values.iter().map(|value| max_text_len(value)).sum();
            max_text_len(key) + r#"{"capacity":,"values":[]}"#.len() + MAX_NUMBER_LEN + values
        });
        let others = (server.labels(), status.map(|status| (&status.counters, (), &status.players)));
        Self::measure(annotations_of(server), max_text_len, json_len(&others) + lists.sum::<usize>())
    }

    /// Of a server or a template.
    pub(crate) fn of_json(server: &Value) -> Self {
        let [labels, counters, lists, players] = data_in(server);
        Self::new(annotations_in(server), &(labels, (counters, lists, players)))
    }

    /// It sees every write, and counts the bytes only of a server that may be near the limit.
    pub(crate) fn of_json_if_too_large(server: &Value) -> Option<Self> {
        let others = "[[]]".len() + data_in(server).into_iter().map(max_json_len).sum::<usize>();
        let may_be_too_large = !Self::measure(annotations_in(server), max_text_len, others).fits();
        may_be_too_large.then(|| Self::of_json(server)).filter(|size| !size.fits())
    }

    /// The most that a request adds.
    pub(crate) fn of_request(spec: &GameServerAllocationSpec) -> Self {
        let annotations = spec.metadata.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let values: Vec<_> = spec.lists.values().map(|action| &action.add_values).collect();
        // An action may also give a count or a capacity more digits.
        Self::new(annotations, &(&spec.metadata.labels, values, &spec.counters))
    }

    /// The most that named seats add, besides the values of their list.
    pub(crate) fn of_seats(players: &[String]) -> Self {
        let overhead = json_len(&keys::SEAT_HOLDERS) + players.len() * RECORD_OVERHEAD;
        Self {
            annotations: overhead + players.iter().map(String::len).sum::<usize>(),
            total: overhead + json_len(&players),
        }
    }

    fn new<'a>(annotations: impl Iterator<Item = (&'a str, &'a str)>, others: &impl Serialize) -> Self {
        Self::measure(annotations, |text| json_len(&text), json_len(others))
    }

    fn measure<'a>(
        annotations: impl Iterator<Item = (&'a str, &'a str)>,
        text_len: fn(&str) -> usize,
        others: usize,
    ) -> Self {
        let size = |(key, value): (&str, &str)| Self {
            annotations: key.len() + value.len(),
            total: text_len(key) + text_len(value),
        };
        let of_users = annotations.filter(|(key, _)| !OWN_ANNOTATIONS.contains(key));
        of_users.map(size).fold(Self { annotations: 0, total: others }, Add::add)
    }

    pub(crate) fn fits(self) -> bool {
        self.annotations <= MAX_ANNOTATIONS && self.total <= MAX_DATA
    }

    /// Why a write may not take `field` from `before` to this size. What is too large already may stay so, or shrink.
    pub(crate) fn check(self, before: Self, field: &str) -> Option<FieldError> {
        let all = "labels, annotations, counters, lists and players";
        too_large(field, "annotations", self.annotations, MAX_ANNOTATIONS.max(before.annotations), MAX_ANNOTATIONS)
            .or_else(|| too_large(field, all, self.total, MAX_DATA.max(before.total), MAX_DATA))
    }
}

impl Add for DataSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { annotations: self.annotations + other.annotations, total: self.total + other.total }
    }
}

fn annotations_of(server: &GameServer) -> impl Iterator<Item = (&str, &str)> {
    server.annotations().iter().map(|(key, value)| (key.as_str(), value.as_str()))
}

fn annotations_in(server: &Value) -> impl Iterator<Item = (&str, &str)> {
    let annotations = server["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations.map(|(key, value)| (key.as_str(), value.as_str().unwrap_or_default()))
}

/// All that counts, besides the annotations.
fn data_in(server: &Value) -> [&Value; 4] {
    let status = &server["status"];
    [&server["metadata"]["labels"], &status["counters"], &status["lists"], &status["players"]]
}

/// Like [`DataSize::check`], for a server's spec or a whole template.
pub(crate) fn check_template(template: &Value, before: &Value, field: &str) -> Option<FieldError> {
    // A server's ports grow when Regatta assigns them.
    let size = |template: &Value| json_len(template).saturating_sub(template.get("ports").map_or(0, json_len));
    too_large(field, "template", size(template), MAX_TEMPLATE.max(size(before)), MAX_TEMPLATE)
}

fn too_large(field: &str, what: &str, size: usize, allowed: usize, limit: usize) -> Option<FieldError> {
    (size > allowed)
        .then(|| FieldError::forbidden(field, format!("a server's {what} may take {limit} bytes, not {size}")))
}

/// Drops the largest parts of a server that has ended, until it fits in the API. False if it fits as it is.
///
/// Nothing but etcd bounds an update on Kubernetes, so a server can be at the very limit.
pub(super) fn shrink(server: &mut GameServer) -> bool {
    let size = |(key, value): (&String, &String)| key.len() + value.len();
    let excess = server.annotations().iter().map(size).sum::<usize>().saturating_sub(MAX_ANNOTATIONS_SIZE);
    let has_shrunk = drop_largest(server, excess, |server| {
        let remove: Remove = |server, key| drop(server.annotations_mut().remove(key));
        let expendable = server.annotations().iter().filter(|(key, _)| !is_read_by_controllers(key));
        expendable.map(|entry| (size(entry), entry.0.clone(), remove)).collect()
    });
    let excess = json_len(server).saturating_sub(MAX_SERVER);
    drop_largest(server, excess, expendable_parts) || has_shrunk
}

type Remove = fn(&mut GameServer, key: &str);
/// An entry of one of a server's maps: its size, its key, and how to remove it.
type Part = (usize, String, Remove);

fn drop_largest(server: &mut GameServer, mut excess: usize, parts: impl Fn(&GameServer) -> Vec<Part>) -> bool {
    let mut parts = if excess > 0 { parts(server) } else { Vec::new() };
    // What is empty already cannot shrink.
    parts.retain(|(size, ..)| *size > "null".len());
    parts.sort_by_key(|(size, ..)| *size);
    let has_shrunk = !parts.is_empty();
    while excess > 0
        && let Some((size, key, remove)) = parts.pop()
    {
        remove(server, &key);
        excess = excess.saturating_sub(size);
        // An entry for each writer's fields would take up the room again.
        clear_managed_fields(server);
    }
    has_shrunk
}

/// What a server that has ended can do without.
fn expendable_parts(server: &GameServer) -> Vec<Part> {
    fn of<'a>(map: impl IntoIterator<Item = (&'a String, impl Serialize)>, remove: Remove) -> Vec<Part> {
        let expendable = map.into_iter().filter(|(key, _)| !is_read_by_controllers(key));
        expendable.map(|(key, value)| (key.len() + json_len(&value), key.clone(), remove)).collect()
    }
    let status = server.status.clone().unwrap_or_default();
    let parts = [
        of(server.annotations(), |server, key| drop(server.annotations_mut().remove(key))),
        of(server.labels(), |server, key| drop(server.labels_mut().remove(key))),
        of(&server.spec.counters, |server, key| server.spec.counters.retain(|other, _| other != key)),
        of(&server.spec.lists, |server, key| drop(server.spec.lists.remove(key))),
        of(&status.counters, |server, key| status_of(server).counters.retain(|other, _| other != key)),
        of(&status.lists, |server, key| drop(status_of(server).lists.remove(key))),
        vec![
            (json_len(&status.players), String::new(), |server, _| status_of(server).players = None),
            (json_len(&server.spec.template), String::new(), |server, _| server.spec.template = Default::default()),
        ],
    ];
    parts.concat()
}

fn is_read_by_controllers(key: &str) -> bool {
    let of_end = [keys::CAUSE, keys::END_REASON, keys::ENDED_FROM, keys::ERRORED_AT];
    [keys::FLEET, keys::GAME_SERVER_SET, keys::DEV_ADDRESS].contains(&key) || of_end.contains(&key)
}

/// With its quotes and a separator, if every byte needs an escape like `\u001f`.
fn max_text_len(text: &str) -> usize {
    6 * text.len() + 3
}

/// With a separator.
fn max_json_len(value: &Value) -> usize {
    match value {
        Value::String(text) => max_text_len(text),
        Value::Array(items) => 3 + items.iter().map(max_json_len).sum::<usize>(),
        Value::Object(fields) => 3 + fields.iter().map(|(key, it)| max_text_len(key) + max_json_len(it)).sum::<usize>(),
        Value::Null | Value::Bool(_) | Value::Number(_) => MAX_NUMBER_LEN + 1,
    }
}

fn json_len(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    // Neither the writer nor these types can fail.
    _ = serde_json::to_writer(&mut counter, value);
    counter.0
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::server;

    fn text(kib: usize) -> String {
        "x".repeat(kib << 10)
    }

    #[test]
    fn data_may_not_grow_past_its_limit_but_may_stay_there_and_regattas_own_does_not_count() {
        let size = |changes| DataSize::of(&server(changes));
        let listing = |kib| size(json!({"status": {"lists": {"log": {"values": [text(kib)]}}}}));
        let is_taken = |before, after| listing(after).check(listing(before), "status").is_none();
        assert_eq!([is_taken(0, 1023), is_taken(0, 1024), is_taken(2000, 2000)], [true, false, true]);

        let annotated = |key: &str, kib| size(json!({"metadata": {"annotations": {key: text(kib)}}})).fits();
        assert_eq!([annotated("a", 215), annotated("a", 216), annotated(keys::RECEIPTS, 216)], [true, false, true]);
    }

    #[test]
    fn the_quick_bounds_hold_for_text_that_is_all_escapes() {
        let escapes = |kib: usize| "\u{1}".repeat(kib << 10);
        for kib in [0, 85, 86] {
            let lists = json!({"": {"values": [escapes(kib), ""], "capacity": i64::MIN}});
            let server = server(json!({"metadata": {"annotations": {"": escapes(kib)}}, "status": {"lists": lists}}));
            assert!(DataSize::at_most(&server).total >= DataSize::of(&server).total, "{kib}");
            assert_eq!(DataSize::of_json_if_too_large(&json!(server)).is_some(), kib == 86);
        }
    }

    #[test]
    fn an_ended_server_loses_only_the_largest_parts_and_only_if_it_must() {
        let lists = json!({"log": {"values": [text(1500)]}, "players": {"values": ["ann"]}});
        let annotations = json!({"large": text(256), "small": "x"});
        let mut full = server(json!({"metadata": {"annotations": annotations}, "status": {"lists": lists}}));

        assert_eq!([shrink(&mut full), shrink(&mut full)], [true, false]);

        assert_eq!(Vec::from_iter(full.annotations().keys().filter(|key| !key.contains('/'))), ["small"]);
        assert_eq!(Vec::from_iter(full.status.unwrap().lists.into_keys()), ["players"]);
    }
}
