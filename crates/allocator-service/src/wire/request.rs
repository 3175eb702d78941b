//! An AllocationRequest, to and from a GameServerAllocation.

use std::collections::BTreeMap;

use regatta_api::{
    GameServerState, PriorityOrder, PriorityType, Scheduling,
    allocation::{CounterDirection, GameServerAllocationSpec, Selector},
    keys,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Request,
    proto::{
        self, AllocationRequest, GameServerSelector, allocation_request::SchedulingStrategy,
        game_server_selector::GameServerState as WireState, label_match_expressions::Operator, priority,
    },
};

/// It gives JSON, so that the allocator refuses a bad value in the words that it uses on every route.
impl From<AllocationRequest> for Request {
    fn from(request: AllocationRequest) -> Self {
        let priorities = request.priorities.iter().map(|priority| {
            let (kind, order) = (name::<priority::Type>(priority.r#type), name::<priority::Order>(priority.order));
            json!({"type": kind, "key": priority.key, "order": order})
        });
        let counters = map_values(
            &request.counters,
            |proto::CounterAction { action, amount, capacity }| json!({"action": action, "amount": number(amount), "capacity": number(capacity)}),
        );
        let lists = map_values(
            &request.lists,
            |proto::ListAction { add_values, delete_values, capacity }| json!({"addValues": add_values, "deleteValues": delete_values, "capacity": number(capacity)}),
        );
        let spec = json!({
            "selectors": Vec::from_iter(request.game_server_selectors.iter().map(selector_json)),
            "preferred": Vec::from_iter(request.preferred_game_server_selectors.iter().map(selector_json)),
            "required": request.required_game_server_selector.as_ref().map(selector_json),
            "scheduling": name::<SchedulingStrategy>(request.scheduling),
            "priorities": Vec::from_iter(priorities),
            "metadata": request.metadata.or(request.meta_patch),
            "counters": counters,
            "lists": lists,
            "multiClusterSetting": request.multi_cluster_setting,
        });
        Self { namespace: request.namespace, body: json!({"spec": spec}), dry_run: false }
    }
}

fn selector_json(selector: &GameServerSelector) -> Value {
    let expressions = selector.match_expressions.iter().map(|expression| {
        json!({"key": expression.key, "operator": name::<Operator>(expression.operator), "values": expression.values})
    });
    let state = match WireState::try_from(selector.game_server_state) {
        Ok(WireState::Ready) => Value::Null,
        Ok(WireState::Allocated) => json!(GameServerState::Allocated),
        Err(_) => selector.game_server_state.to_string().into(),
    };
    json!({
        "matchLabels": selector.match_labels,
        "matchExpressions": Vec::from_iter(expressions),
        "gameServerState": state,
        "players": selector.players,
        "counters": map_values(&selector.counters, |bounds| json!({
            "minCount": bounds.min_count, "maxCount": bounds.max_count,
            "minAvailable": bounds.min_available, "maxAvailable": bounds.max_available,
        })),
        "lists": map_values(&selector.lists, |bounds| json!({
            "containsValue": bounds.contains_value,
            "minAvailable": bounds.min_available, "maxAvailable": bounds.max_available,
        })),
    })
}

/// An enum value's name. A number that has none is passed on, to be refused.
fn name<E: TryFrom<i32> + Serialize>(number: i32) -> Value {
    E::try_from(number).map_or_else(|_| number.to_string().into(), |known| json!(known))
}

/// The wrapper's own JSON form is a string.
fn number(wrapper: &Option<pbjson_types::Int64Value>) -> Option<i64> {
    wrapper.map(|wrapper| wrapper.value)
}

pub(super) fn map_values<From, To>(
    map: &BTreeMap<String, From>,
    convert: impl Fn(&From) -> To,
) -> BTreeMap<String, To> {
    map.iter().map(|(key, value)| (key.clone(), convert(value))).collect()
}

impl AllocationRequest {
    /// `metadata` replaces `metaPatch` whole, as in Agones.
    pub(crate) fn loses_its_id(&self) -> bool {
        let (Some(kept), Some(dropped)) = (&self.metadata, &self.meta_patch) else { return false };
        dropped.annotations.get(keys::REQUEST_ID).is_some_and(|id| kept.annotations.get(keys::REQUEST_ID) != Some(id))
    }

    /// A valid request as another cluster gets it. Multi-cluster is off, so it goes no further.
    pub(crate) fn for_remote(namespace: &str, spec: &GameServerAllocationSpec) -> Self {
        let scheduling = match spec.scheduling {
            Scheduling::Packed => SchedulingStrategy::Packed,
            Scheduling::Distributed => SchedulingStrategy::Distributed,
        };
        let (labels, annotations) = (spec.metadata.labels.clone(), spec.metadata.annotations.clone());
        Self {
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
            ..Self::default()
        }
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

fn priority_message(priority: &regatta_api::Priority) -> proto::Priority {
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
    use super::*;
    use crate::wire::json::drop_nulls;

    fn spec_of(request: AllocationRequest) -> GameServerAllocationSpec {
        let mut body = Request::from(request).body;
        drop_nulls(&mut body);
        serde_json::from_value(body["spec"].take()).unwrap()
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
        assert_eq!(AllocationRequest::for_remote("games", &spec), message);
    }

    #[test]
    fn the_older_fields_still_count() {
        let spec = spec_of(parsed(json!({
            "preferredGameServerSelectors": [{"matchLabels": {"pick": "first"}}],
            "requiredGameServerSelector": {"matchLabels": {"pick": "second"}},
            "metaPatch": {"labels": {"from": "metaPatch"}},
        })));
        let sent_on = AllocationRequest::for_remote("games", &spec).game_server_selectors;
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
            assert_eq!(parsed::<AllocationRequest>(message.clone()).loses_its_id(), expected, "{message}");
        }
    }

    #[test]
    fn a_request_goes_only_one_cluster_further() {
        let setting = json!({"enabled": true, "policySelector": {"matchLabels": {"region": "eu"}}});
        let spec = spec_of(parsed(json!({"multiClusterSetting": setting})));
        assert_eq!(json!(spec.multi_cluster_setting), setting);
        assert_eq!(AllocationRequest::for_remote("games", &spec).multi_cluster_setting, None);
    }

    #[test]
    fn an_unknown_enum_number_does_not_become_the_default() {
        let selector = GameServerSelector { game_server_state: 9, ..Default::default() };
        let request = AllocationRequest { scheduling: 7, game_server_selectors: vec![selector], ..Default::default() };
        let spec = &Request::from(request).body["spec"];
        assert_eq!([&spec["scheduling"], &spec["selectors"][0]["gameServerState"]], ["7", "9"]);
    }

    #[test]
    fn a_filter_on_players_is_refused_if_it_asks_for_a_seat() {
        let is_valid = |least| {
            let selector = json!({"players": {"minAvailable": least, "maxAvailable": 99}});
            let request: AllocationRequest = parsed(json!({"gameServerSelectors": [selector]}));
            regatta_orchestrator::admission::validate_allocation("games", &Request::from(request).body).is_ok()
        };
        assert_eq!([0, 1].map(is_valid), [true, false]);
    }
}
