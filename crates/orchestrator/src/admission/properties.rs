//! Valid manifests, with some of their values replaced by nonsense and by extremes.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};

use super::rules;

fn manifest(plural: &str) -> Value {
    let container = json!({"name": "game", "image": "game:1", "resources": {"limits": {"cpu": "1", "memory": "1Gi"}}});
    let server = json!({
        "ports": [{"name": "game", "containerPort": 7654, "protocol": "TCPUDP"}],
        "health": {"periodSeconds": 5},
        "counters": {"rooms": {"count": 1, "capacity": 2}},
        "lists": {"players": {"values": ["ann"], "capacity": 2}},
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}},
    });
    let bounds = json!({"key": "rooms", "bufferSize": "10%", "minCapacity": 10, "maxCapacity": 20});
    let schedule = json!({
        "between": {"start": "2030-01-01T00:00:00Z"},
        "activePeriod": {"timezone": "UTC", "startCron": "@daily", "duration": "1h"},
        "policy": {"type": "Buffer", "buffer": {"bufferSize": 2, "minReplicas": 2, "maxReplicas": 9}},
    });
    let chain = json!([{"id": "a", "type": "Schedule", "schedule": schedule}, {"id": "b", "type": "Counter", "counter": bounds}]);
    let spec = match plural {
        "gameservers" => server,
        "fleetautoscalers" => json!({"fleetName": "arena", "policy": {"type": "Chain", "chain": chain}}),
        "fleets" => {
            let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 1}});
            json!({"replicas": 3, "strategy": strategy, "template": {"spec": server}})
        }
        _ => json!({"replicas": 3, "template": {"spec": server}}),
    };
    json!({"metadata": {"name": "arena", "namespace": "default"}, "spec": spec})
}

fn nonsense() -> impl Strategy<Value = Value> {
    let values = json!([
        null, true, [], [null], [{}], {}, {"é": {}}, 0, -1, 0.5, 65536, i32::MAX, i32::MIN, i64::MAX, i64::MIN, u64::MAX,
        "", "é", "%", "0%", "-1%", "100%", "2147483648%", "1e99", "9223372036854775807h", "Static", "Chain",
    ]);
    select(values.as_array().unwrap().clone())
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(name, part)| (name.clone(), part));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, part)| (index.to_string(), part));
    let below = fields.chain(items).flat_map(|(step, part)| pointers(part, &format!("{at}/{step}")));
    below.chain([at.to_owned()]).collect()
}

proptest! {
    #[test]
    fn any_damage_is_admitted_or_refused_and_defaults_settle_at_once(kind in 0..4usize, damage in vec((any::<Index>(), nonsense()), 1..4)) {
        let rules = &rules()[kind];
        let mutated = |object: &Value, stored| (rules.mutate)(object, stored).unwrap_or_else(|| object.clone());
        let mut object = manifest(&rules.plural);
        let valid = mutated(&object, None);
        prop_assert_eq!((rules.validate)(&valid, None).err(), None);

        for (place, value) in damage {
            let pointer = place.get(&pointers(&object["spec"], "/spec")).clone();
            *object.pointer_mut(&pointer).unwrap() = value;
        }
        for stored in [None, Some(&valid)] {
            let once = mutated(&object, stored);
            match (rules.validate)(&once, stored) {
                Err(refusal) => prop_assert_eq!(refusal.code, 422),
                Ok(_) => prop_assert_eq!(mutated(&once, stored), once),
            }
        }
    }
}
