//! The service's request message, to and from a GameServerAllocation's spec.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use regatta_api::{
    FieldError, GameServerState, Metadata, Priority, PriorityOrder, PriorityType, Scheduling,
    allocation::{
        CounterAction, CounterDirection, CounterSelector, GameServerAllocationSpec, ListAction, ListSelector, Selector,
    },
    keys,
};

use crate::proto::{
    self, GameServerSelector, allocation_request::SchedulingStrategy,
    game_server_selector::GameServerState as WireState, label_match_expressions::Operator, priority,
};

const DIRECTIONS: &[&str] = &["Increment", "Decrement"];

/// The spec that a message stands for. What a spec cannot hold is refused here, and the rest is left to validation.
pub(crate) fn to_spec(
    message: proto::AllocationRequest,
    warnings: &mut Vec<String>,
) -> Result<GameServerAllocationSpec, FieldError> {
    if loses_its_id(&message) {
        let detail = "metadata replaces metaPatch, whose request id would be lost; move it to metadata.annotations";
        return Err(FieldError::forbidden("metaPatch", detail));
    }
    let mut spec = GameServerAllocationSpec::default();
    for selector in message.game_server_selectors {
        spec.selectors.push(to_selector(selector, "gameServerSelectors", warnings)?);
    }
    for selector in message.preferred_game_server_selectors {
        spec.preferred.push(to_selector(selector, "preferredGameServerSelectors", warnings)?);
    }
    if let Some(selector) = message.required_game_server_selector {
        spec.required = Some(to_selector(selector, "requiredGameServerSelector", warnings)?);
    }
    spec.scheduling = match known(message.scheduling, "scheduling")? {
        SchedulingStrategy::Packed => Scheduling::Packed,
        SchedulingStrategy::Distributed => Scheduling::Distributed,
    };
    spec.priorities = message.priorities.into_iter().map(to_priority).collect::<Result<_, _>>()?;
    let metadata = message.metadata.or(message.meta_patch).unwrap_or_default();
    spec.metadata.labels = metadata.labels;
    spec.metadata.annotations = metadata.annotations;
    for (key, sent) in message.counters {
        let mut change = CounterAction::default();
        change.action = match sent.action.unwrap_or_default().value.as_str() {
            "" => None,
            "Increment" => Some(CounterDirection::Increment),
            "Decrement" => Some(CounterDirection::Decrement),
            other => return Err(FieldError::unsupported(format!("counters.{key}.action"), other, DIRECTIONS)),
        };
        change.amount = sent.amount.map(|amount| amount.value);
        change.capacity = sent.capacity.map(|capacity| capacity.value);
        spec.counters.insert(key, change);
    }
    for (key, sent) in message.lists {
        let mut change = ListAction::default();
        change.add_values = sent.add_values;
        change.delete_values = sent.delete_values;
        change.capacity = sent.capacity.map(|capacity| capacity.value);
        spec.lists.insert(key, change);
    }
    if let Some(sent) = message.multi_cluster_setting {
        spec.multi_cluster_setting.enabled = sent.enabled;
        spec.multi_cluster_setting.policy_selector.match_labels = sent.policy_selector.map(|it| it.match_labels);
    }
    Ok(spec)
}

fn to_selector(sent: GameServerSelector, field: &str, warnings: &mut Vec<String>) -> Result<Selector, FieldError> {
    if let Some(players) = sent.players {
        let field = format!("{field}.players");
        // Agones has dropped this filter, but its example still has one that asks for no free seat.
        if players.min_available > 0 {
            return Err(FieldError::forbidden(field, "players cannot be selected on; select on a list instead"));
        }
        let warning = format!("unknown field {field:?}");
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
    let mut selector = Selector::default();
    selector.match_labels = sent.match_labels;
    for expression in sent.match_expressions {
        let operator = known::<Operator>(expression.operator, "operator")?.as_str_name().into();
        let values = Some(expression.values);
        selector.match_expressions.push(LabelSelectorRequirement { key: expression.key, operator, values });
    }
    selector.game_server_state = match known(sent.game_server_state, "gameServerState")? {
        WireState::Ready => None,
        WireState::Allocated => Some(GameServerState::Allocated),
    };
    selector.counters = map_values(&sent.counters, |sent| {
        let mut bounds = CounterSelector::default();
        (bounds.min_count, bounds.max_count) = (sent.min_count, sent.max_count);
        (bounds.min_available, bounds.max_available) = (sent.min_available, sent.max_available);
        bounds
    });
    selector.lists = map_values(&sent.lists, |sent| {
        let mut bounds = ListSelector::default();
        bounds.contains_value = sent.contains_value.clone();
        (bounds.min_available, bounds.max_available) = (sent.min_available, sent.max_available);
        bounds
    });
    Ok(selector)
}

fn to_priority(sent: proto::Priority) -> Result<Priority, FieldError> {
    let mut priority = Priority::default();
    priority.key = sent.key;
    priority.kind = match known(sent.r#type, "priorities.type")? {
        priority::Type::Counter => PriorityType::Counter,
        priority::Type::List => PriorityType::List,
    };
    priority.order = match known(sent.order, "priorities.order")? {
        priority::Order::Ascending => PriorityOrder::Ascending,
        priority::Order::Descending => PriorityOrder::Descending,
    };
    Ok(priority)
}

/// The generated getters would read an enum's unknown number as its default.
fn known<E: TryFrom<i32>>(number: i32, field: &str) -> Result<E, FieldError> {
    E::try_from(number).map_err(|_| FieldError::invalid(field, number, "the enum has no such value"))
}

/// `metadata` replaces `metaPatch` whole, as in Agones.
fn loses_its_id(message: &proto::AllocationRequest) -> bool {
    let (Some(kept), Some(dropped)) = (&message.metadata, &message.meta_patch) else { return false };
    dropped.annotations.get(keys::REQUEST_ID).is_some_and(|id| kept.annotations.get(keys::REQUEST_ID) != Some(id))
}

pub(super) fn map_values<From, To>(
    map: &BTreeMap<String, From>,
    convert: impl Fn(&From) -> To,
) -> BTreeMap<String, To> {
    map.iter().map(|(key, value)| (key.clone(), convert(value))).collect()
}

/// A request as another cluster gets it. Multi-cluster is off, so it goes no further.
pub(crate) fn to_message(namespace: &str, spec: &GameServerAllocationSpec) -> proto::AllocationRequest {
    let scheduling = match spec.scheduling {
        Scheduling::Packed => SchedulingStrategy::Packed,
        Scheduling::Distributed => SchedulingStrategy::Distributed,
    };
    let Metadata { labels, annotations, .. } = spec.metadata.clone();
    proto::AllocationRequest {
        namespace: namespace.into(),
        game_server_selectors: spec.selectors_in_order().iter().map(selector_message).collect(),
        scheduling: scheduling.into(),
        priorities: spec.priorities.iter().map(priority_message).collect(),
        metadata: Some(proto::MetaPatch { labels, annotations }),
        counters: map_values(&spec.counters, |change| proto::CounterAction {
            action: change.action.map(|direction| match direction {
                CounterDirection::Increment => "Increment".to_owned().into(),
                CounterDirection::Decrement => "Decrement".to_owned().into(),
            }),
            amount: change.amount.map(Into::into),
            capacity: change.capacity.map(Into::into),
        }),
        lists: map_values(&spec.lists, |change| proto::ListAction {
            add_values: change.add_values.clone(),
            delete_values: change.delete_values.clone(),
            capacity: change.capacity.map(Into::into),
        }),
        ..Default::default()
    }
}

fn selector_message(selector: &Selector) -> GameServerSelector {
    let expressions = selector.match_expressions.iter().map(|expression| proto::LabelMatchExpressions {
        key: expression.key.clone(),
        operator: Operator::from_str_name(&expression.operator).unwrap_or_default().into(),
        values: expression.values.clone().unwrap_or_default(),
    });
    let state = if selector.state() == GameServerState::Allocated { WireState::Allocated } else { WireState::Ready };
    GameServerSelector {
        match_labels: selector.match_labels.clone(),
        match_expressions: expressions.collect(),
        game_server_state: state.into(),
        players: None,
        counters: map_values(&selector.counters, |bounds| proto::CounterSelector {
            min_count: bounds.min_count,
            max_count: bounds.max_count,
            min_available: bounds.min_available,
            max_available: bounds.max_available,
        }),
        lists: map_values(&selector.lists, |bounds| proto::ListSelector {
            contains_value: bounds.contains_value.clone(),
            min_available: bounds.min_available,
            max_available: bounds.max_available,
        }),
    }
}

fn priority_message(priority: &Priority) -> proto::Priority {
    let kind = match priority.kind {
        PriorityType::Counter => priority::Type::Counter,
        PriorityType::List => priority::Type::List,
    };
    let order = match priority.order {
        PriorityOrder::Ascending => priority::Order::Ascending,
        PriorityOrder::Descending => priority::Order::Descending,
    };
    proto::Priority { r#type: kind.into(), key: priority.key.clone(), order: order.into() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::proto::AllocationRequest;

    fn spec_of(message: AllocationRequest) -> GameServerAllocationSpec {
        to_spec(message, &mut Vec::new()).unwrap()
    }

    fn parsed<T: serde::de::DeserializeOwned>(json: Value) -> T {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn every_field_converts_in_both_directions() {
        let selector = |state| {
            json!({
                "matchLabels": {"mode": "duel"},
                "matchExpressions": [{"key": "map", "operator": "NotIn", "values": ["ice"]}],
                "gameServerState": state,
                "counters": {"rooms": {"minCount": 1, "maxCount": 2, "minAvailable": 3, "maxAvailable": 4}},
                "lists": {"players": {"containsValue": "ann", "minAvailable": 5, "maxAvailable": 6}},
            })
        };
        let mut spec = json!({
            "scheduling": "Distributed",
            "priorities": [{"type": "List", "key": "players", "order": "Descending"}],
            "metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}},
            "counters": {"rooms": {"action": "Decrement", "amount": 7, "capacity": 0}, "keep": {}},
            "lists": {"players": {"addValues": ["bo"], "deleteValues": ["cy"], "capacity": 8}},
        });
        let mut message = spec.clone();
        (message["namespace"], message["gameServerSelectors"]) = (json!("games"), json!([selector("ALLOCATED")]));
        spec["selectors"] = json!([selector("Allocated")]);
        let (message, spec): (AllocationRequest, _) = (parsed(message), parsed(spec));

        assert_eq!(spec_of(message.clone()), spec);
        assert_eq!(to_message("games", &spec), message);
    }

    #[test]
    fn the_older_fields_still_count() {
        let spec = spec_of(parsed(json!({
            "preferredGameServerSelectors": [{"matchLabels": {"pick": "first"}}],
            "requiredGameServerSelector": {"matchLabels": {"pick": "second"}},
            "metaPatch": {"labels": {"from": "metaPatch"}},
        })));
        let sent_on = to_message("games", &spec).game_server_selectors;
        assert_eq!(Vec::from_iter(sent_on.iter().map(|selector| &selector.match_labels["pick"])), ["first", "second"]);
        assert_eq!(spec.metadata.labels["from"], "metaPatch");

        let both = json!({"metaPatch": {"labels": {"from": "metaPatch"}}, "metadata": {}});
        assert!(spec_of(parsed(both)).metadata.labels.is_empty());
    }

    #[test]
    fn an_id_in_the_older_field_is_lost_only_to_metadata_that_lacks_it() {
        let id = |id| json!({"annotations": {keys::REQUEST_ID: id}});
        for (message, expected) in [
            (json!({"metaPatch": id("7"), "metadata": {}}), true),
            (json!({"metaPatch": id("7"), "metadata": id("8")}), true),
            (json!({"metaPatch": id("7"), "metadata": id("7")}), false),
            (json!({"metaPatch": id("7")}), false),
            (json!({"metaPatch": {"labels": {"a": "b"}}, "metadata": id("7")}), false),
        ] {
            assert_eq!(loses_its_id(&parsed(message.clone())), expected, "{message}");
        }
    }

    #[test]
    fn a_request_goes_only_one_cluster_further() {
        let setting = json!({"enabled": true, "policySelector": {"matchLabels": {"region": "eu"}}});
        let spec = spec_of(parsed(json!({"multiClusterSetting": setting})));
        assert_eq!(json!(spec.multi_cluster_setting), setting);
        assert_eq!(to_message("games", &spec).multi_cluster_setting, None);
    }

    #[test]
    fn an_unknown_enum_number_does_not_become_the_default() {
        let selector = GameServerSelector { game_server_state: 9, ..Default::default() };
        let messages = [
            AllocationRequest { scheduling: 7, ..Default::default() },
            AllocationRequest { game_server_selectors: vec![selector], ..Default::default() },
        ];
        let errors = messages.map(|message| to_spec(message, &mut Vec::new()).unwrap_err());
        assert_eq!(errors.each_ref().map(FieldError::field), ["scheduling", "gameServerState"]);
    }

    #[test]
    fn a_filter_on_players_is_refused_if_it_asks_for_a_seat() {
        let is_valid = |least| {
            let selector = json!({"players": {"minAvailable": least, "maxAvailable": 99}});
            to_spec(parsed(json!({"gameServerSelectors": [selector]})), &mut Vec::new()).is_ok()
        };
        assert_eq!([0, 1].map(is_valid), [true, false]);
    }
}
