//! Whether a server is one that a selector accepts.

use std::{collections::BTreeMap, ops::RangeInclusive, slice};

use kube::{
    ResourceExt,
    core::{self, ParseExpressionError, SelectorExt},
};
use regatta_api::{GameServer, GameServerState, PriorityType, allocation::Selector, keys};

use super::condition::{ANY, Attribute, Condition};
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
    pub(crate) fn names_a_value(&self) -> bool {
        self.values().next().is_some()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &String> {
        self.selector.lists.values().map(|bounds| &bounds.contains_value).filter(|value| !value.is_empty())
    }

    /// The same for all selectors that differ only in which values they look for.
    pub(super) fn without_values(&self) -> Selector {
        let mut selector = self.selector.clone();
        selector.game_server_state = Some(self.state());
        for bounds in selector.lists.values_mut().filter(|bounds| !bounds.contains_value.is_empty()) {
            bounds.contains_value = "*".into();
        }
        selector
    }

    /// What it asks for besides its state and its Fleet. Those that are likely to leave the fewest servers come first.
    pub(super) fn conditions(&self) -> Vec<Condition<'_>> {
        let Selector { match_labels, match_expressions, counters, lists, .. } = &self.selector;
        let mut conditions = Vec::new();
        for (key, bounds) in lists.iter().filter(|(_, bounds)| !bounds.contains_value.is_empty()) {
            conditions.push(Condition::one_of(Attribute::ListValue, key, slice::from_ref(&bounds.contains_value)));
        }
        for (key, value) in match_labels.iter().filter(|(key, _)| *key != keys::FLEET) {
            conditions.push(Condition::one_of(Attribute::Label, key, slice::from_ref(value)));
        }
        conditions.extend(match_expressions.iter().filter_map(|it| match it.operator.as_str() {
            "In" => Some(Condition::one_of(Attribute::Label, &it.key, it.values.as_deref()?)),
            "Exists" => Some(Condition::within(Attribute::Label, &it.key, ANY)),
            "DoesNotExist" => Some(Condition::within(Attribute::MissingLabel, &it.key, ANY)),
            _ => None,
        }));
        for (key, bounds) in counters {
            if (bounds.min_count, bounds.max_count) != (0, 0) {
                conditions.push(Condition::within(Attribute::Count, key, range(bounds.min_count, bounds.max_count)));
            }
            let free = range(bounds.min_available, bounds.max_available);
            conditions.push(Condition::within(Attribute::Free(PriorityType::Counter), key, free));
        }
        for (key, bounds) in lists {
            let free = range(bounds.min_available, bounds.max_available);
            conditions.push(Condition::within(Attribute::Free(PriorityType::List), key, free));
        }
        conditions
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
                range(bounds.min_count, bounds.max_count).contains(&usage.count)
                    && range(bounds.min_available, bounds.max_available).contains(&usage.free())
            })
        });
        let lists_fit = || {
            self.selector.lists.iter().all(|(key, bounds)| {
                status.lists.get(key).is_some_and(|list| {
                    range(bounds.min_available, bounds.max_available).contains(&Usage::from(list).free())
                        && (bounds.contains_value.is_empty() || list.values.contains(&bounds.contains_value))
                })
            })
        };
        counters_fit && self.labels.matches(server.labels()) && lists_fit() && !server.is_leaving()
    }
}

/// A maximum of 0 is no bound.
fn range(min: i64, max: i64) -> RangeInclusive<i64> {
    min..=if max == 0 { i64::MAX } else { max }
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
