//! Whether a server is one that a selector accepts.

use std::collections::BTreeMap;

use kube::{
    ResourceExt,
    core::{self, ParseExpressionError, SelectorExt},
};
use regatta_api::{GameServer, GameServerState, allocation::Selector, keys};

use crate::totals::Usage;

/// A selector, made ready for matching.
#[derive(Clone, Debug)]
pub(crate) struct CompiledSelector {
    labels: core::Selector,
    selector: Selector,
}

impl CompiledSelector {
    pub(super) fn new(selector: Selector) -> Result<Self, ParseExpressionError> {
        Ok(Self { labels: selector.labels().try_into()?, selector })
    }

    pub(super) fn state(&self) -> GameServerState {
        self.selector.state()
    }

    /// Whether it looks for a value in a list, as for a player who is in the match already.
    pub(super) fn names_a_value(&self) -> bool {
        self.selector.lists.values().any(|bounds| !bounds.contains_value.is_empty())
    }

    pub(super) fn asks_for_room(&self) -> bool {
        self.selector.counters.values().any(|bounds| bounds.min_available > 0 || bounds.max_count > 0)
            || self.selector.lists.values().any(|bounds| bounds.min_available > 0)
    }

    /// The Fleet that it names.
    pub(crate) fn fleet(&self) -> Option<&String> {
        self.selector.match_labels.get(keys::FLEET)
    }

    pub(crate) fn matches_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        self.labels.matches(labels)
    }

    /// Whether it names the server's Fleet or has its labels, whatever else it asks for.
    pub(super) fn aims_at(&self, server: &GameServer) -> bool {
        self.fleet().is_some_and(|fleet| server.labels().get(keys::FLEET) == Some(fleet))
            || self.labels.matches(server.labels())
    }

    pub(super) fn accepts(&self, server: &GameServer) -> bool {
        let Some(status) = server.status.as_ref().filter(|_| server.state() == self.state()) else { return false };
        let counters_fit = self.selector.counters.iter().all(|(key, bounds)| {
            status.counters.get(key).map(Usage::from).is_some_and(|usage| {
                is_within(usage.count, bounds.min_count, bounds.max_count)
                    && is_within(usage.free(), bounds.min_available, bounds.max_available)
            })
        });
        let lists_fit = || {
            self.selector.lists.iter().all(|(key, bounds)| {
                status.lists.get(key).is_some_and(|list| {
                    is_within(Usage::from(list).free(), bounds.min_available, bounds.max_available)
                        && (bounds.contains_value.is_empty() || list.values.contains(&bounds.contains_value))
                })
            })
        };
        counters_fit && self.labels.matches(server.labels()) && lists_fit() && !server.is_leaving()
    }
}

/// A maximum of 0 is no bound.
fn is_within(value: i64, min: i64, max: i64) -> bool {
    value >= min && (max == 0 || value <= max)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::server;

    #[test]
    fn bounds_are_inclusive_and_a_missing_key_never_matches() {
        let (rooms, players) = (json!({"count": 3, "capacity": 10}), json!({"values": ["ann"], "capacity": 3}));
        let mut server = server(json!({"spec": {"counters": {"rooms": rooms}, "lists": {"players": players}}}));
        server.status.as_mut().unwrap().state = Some(GameServerState::Ready);

        for (selector, expected) in [
            (
                json!({"counters": {"rooms": {"minCount": 3, "maxCount": 3, "minAvailable": 7, "maxAvailable": 7}}}),
                true,
            ),
            (json!({"counters": {"rooms": {"minCount": 4}}}), false),
            (json!({"counters": {"rooms": {"maxCount": 2}}}), false),
            (json!({"counters": {"rooms": {"minAvailable": 8}}}), false),
            (json!({"counters": {"rooms": {"maxAvailable": 6}}}), false),
            (json!({"counters": {"players": {}}}), false),
            (json!({"lists": {"players": {"containsValue": "ann", "minAvailable": 2, "maxAvailable": 2}}}), true),
            (json!({"lists": {"players": {"containsValue": "bob"}}}), false),
            (json!({"lists": {"players": {"minAvailable": 3}}}), false),
            (json!({"lists": {"rooms": {}}}), false),
            (json!({"gameServerState": "Allocated"}), false),
        ] {
            let compiled = CompiledSelector::new(serde_json::from_value(selector.clone()).unwrap()).unwrap();
            assert_eq!(compiled.accepts(&server), expected, "{selector}");
        }
    }
}
