//! Request ids, as they are stored on the server that they took.
//!
//! The annotation holds `SECOND:ID:REQUEST` entries, oldest first, with spaces between them. The last
//! two are digests, so an entry has one size whatever the request.

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, allocation::GameServerAllocationSpec, keys};
use serde_json::json;

use crate::digest::short_digest;

pub(super) const REMEMBERED_SECONDS: i64 = 600;
/// As many as the largest list has seats. They then take 37 kB.
const MAX_PER_SERVER: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct IdempotencyKey<Text = String> {
    /// Of the namespace and the id.
    pub(super) id: Text,
    /// Of all that the request asks for.
    pub(super) request: Text,
}

impl IdempotencyKey {
    /// Spelling does not count, so a retry may take another route. Nor does the wait, which it may shorten.
    pub(super) fn new(namespace: &str, id: &str, spec: &GameServerAllocationSpec) -> Self {
        let mut selectors = spec.selectors_in_order();
        selectors.iter_mut().for_each(|selector| selector.game_server_state = Some(selector.state()));
        let mut metadata = spec.metadata.clone();
        metadata.annotations.remove(keys::WAIT);
        let mut request = json!([selectors, spec.scheduling, spec.priorities, metadata, spec.counters, spec.lists]);
        request.sort_all_objects();
        Self { id: short_digest(&format!("{namespace}/{id}"), 12), request: short_digest(&request.to_string(), 6) }
    }
}

/// The annotation, while it counts: a server that is no longer Allocated is nobody's.
pub(super) fn text(server: &GameServer) -> &str {
    let stored = server.annotations().get(keys::RECEIPTS);
    stored.filter(|_| server.state() == GameServerState::Allocated && !server.is_leaving()).map_or("", String::as_str)
}

/// Each with the second in which its write was built.
pub(super) fn entries(server: &GameServer) -> impl Iterator<Item = (i64, IdempotencyKey<&str>)> {
    text(server).split(' ').filter_map(parse)
}

pub(super) fn parse(entry: &str) -> Option<(i64, IdempotencyKey<&str>)> {
    let mut parts = entry.split(':');
    Some((parts.next()?.parse().ok()?, IdempotencyKey { id: parts.next()?, request: parts.next()? }))
}

/// The annotation with `new` added and, if `may_forget`, the stale entries dropped. `None` if nothing is left.
pub(super) fn extended(
    server: &GameServer,
    new: &[&IdempotencyKey],
    now: Timestamp,
    may_forget: bool,
) -> Option<String> {
    let now = now.as_second();
    let is_kept = |second| !may_forget || now.saturating_sub(second) <= REMEMBERED_SECONDS;
    let kept = text(server).split(' ').filter(|entry| parse(entry).is_some_and(|(second, _)| is_kept(second)));
    let new: Vec<_> = new.iter().map(|key| format!("{now}:{}:{}", key.id, key.request)).collect();
    let all: Vec<_> = kept.chain(new.iter().map(String::as_str)).collect();
    Some(all[all.len().saturating_sub(MAX_PER_SERVER)..].join(" ")).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use regatta_api::GameServerState::{Allocated, Ready, Reserved};
    use serde_json::Value;

    use super::*;
    use crate::fixtures::{at, changed, server_on};

    fn idempotency_key(id: &str, spec: Value) -> IdempotencyKey {
        IdempotencyKey::new("ns", id, &serde_json::from_value(spec).unwrap())
    }

    fn of(server: &GameServer) -> impl Iterator<Item = IdempotencyKey<&str>> {
        entries(server).map(|(_, idempotency_key)| idempotency_key)
    }

    fn holding(state: GameServerState, text: Option<String>) -> Arc<GameServer> {
        changed(&server_on("n", "a", state), json!({"metadata": {"annotations": {keys::RECEIPTS: text}}}))
    }

    /// A retry may reach a later release than its request did.
    #[test]
    fn the_stored_form_never_changes() {
        let spec = json!({
            "selectors": [{"matchLabels": {"a": "b"}, "counters": {"c": {}}, "lists": {"l": {}}}],
            "priorities": [{"type": "List", "key": "l"}],
            "counters": {"c": {"action": "Increment", "amount": 1}},
            "lists": {"l": {"addValues": ["v"]}},
        });
        let text = extended(&server_on("n", "a", Ready), &[&idempotency_key("match-1", spec)], at(0), true);
        assert_eq!(text.unwrap(), "1893456000:lwyKRX8pEjemh5uf:IpIbOeXj");
    }

    #[test]
    fn spelling_and_the_wait_do_not_make_another_request() {
        let plain = idempotency_key("x", json!({}));
        let waits = json!({"annotations": {keys::WAIT: "5s"}});
        assert_eq!(
            idempotency_key("x", json!({"selectors": [{"gameServerState": "Ready"}], "metadata": waits})),
            plain
        );
        assert_ne!(idempotency_key("x", json!({"metadata": {"labels": {"map": "dust"}}})).request, plain.request);
    }

    #[test]
    fn an_id_is_kept_for_ten_minutes_among_the_latest_thousand_while_the_server_is_allocated() {
        let keys_sent: Vec<_> = (0..=1000).map(|number| idempotency_key(&number.to_string(), json!({}))).collect();
        let text = extended(&server_on("n", "a", Ready), &Vec::from_iter(&keys_sent), at(0), true);
        let server = holding(Allocated, text.clone());

        assert!(
            of(&server)
                .map(|idempotency_key| idempotency_key.id)
                .eq(keys_sent[1..].iter().map(|idempotency_key| &idempotency_key.id))
        );
        assert_eq!([600, 601].map(|second| extended(&server, &[], at(second), true)), [text.clone(), None]);
        assert_eq!(extended(&server, &[], at(601), false), text);
        assert_eq!([Ready, Reserved].map(|state| of(&holding(state, text.clone())).count()), [0, 0]);
    }

    #[test]
    fn an_entry_that_cannot_be_read_is_passed_over() {
        assert_eq!(
            Vec::from_iter(of(&holding(Allocated, Some("é 1:a x:b:c 2:d:e".into())))),
            [IdempotencyKey { id: "d", request: "e" }]
        );
    }

    proptest! {
        #[test]
        fn a_new_key_is_read_back_last_whatever_was_stored(stored in "([aé: -]|1893456000|-?9223372036854775807){0,12}", id in "\\PC{1,9}") {
            let (server, new) = (holding(Allocated, Some(stored)), idempotency_key(&id, json!({})));
            let next = holding(Allocated, extended(&server, &[&new], at(0), true));
            prop_assert_eq!(of(&next).last(), Some(IdempotencyKey { id: &*new.id, request: &*new.request }));
            prop_assert_eq!(extended(&next, &[], at(0), true).unwrap(), text(&next));
        }
    }
}
