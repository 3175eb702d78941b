//! The options of a room. Its SDK server reads them from the GameServer, so on a Fleet they belong in the template.

use std::{collections::BTreeMap, ops::RangeInclusive};

use regatta_api::{FieldError, keys, server::GameServerSpec};
use regatta_model::seats::{self, GRACE_SECONDS, HOLD_SECONDS};

use crate::{options::SEAT_KEYS, totals::Usage};

/// `path` is where the annotations' `metadata` is in its object.
pub(super) fn check(annotations: &BTreeMap<String, String>, spec: &GameServerSpec, path: &str) -> Vec<FieldError> {
    let field = |key: &str| format!("{path}.annotations[{key}]");
    let Some(list) = seats::list_name(annotations) else {
        let stray = SEAT_KEYS.iter().filter(|key| annotations.contains_key(**key));
        return stray.map(|key| FieldError::required(field(keys::SEATS), format!("{key} needs it"))).collect();
    };
    let check_seconds = |key, range: RangeInclusive<u64>| {
        let text = annotations.get(key).filter(|text| seats::parse_seconds(text, range.clone()).is_none())?;
        let rule = format!("must be a whole number of seconds from {} to {}, with no unit", range.start(), range.end());
        Some(FieldError::invalid(field(key), text, rule))
    };
    let has_no_sdk = annotations.get(keys::READY_WHEN_BOUND).is_some_and(|value| value == "true");
    // It follows the list only from the first change, and an autoscaler counts unused rooms too.
    let has_other_counter = spec
        .lists
        .get(list)
        .zip(spec.counters.get(list))
        .is_some_and(|(list, counter)| Usage::from(list) != Usage::from(counter));
    let counter_rule =
        "the counter of this name follows the list, so it must start with the list's capacity and length";
    let errors = [
        has_other_counter.then(|| FieldError::invalid(field(keys::SEATS), list, counter_rule)),
        (!spec.lists.contains_key(list))
            .then(|| FieldError::invalid(field(keys::SEATS), list, "must name one of the server's lists")),
        has_no_sdk.then(|| FieldError::forbidden(field(keys::SEATS), "a game with no SDK cannot admit its players")),
        check_seconds(keys::SEAT_HOLD_SECONDS, HOLD_SECONDS),
        check_seconds(keys::SEAT_GRACE_SECONDS, GRACE_SECONDS),
    ];
    errors.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::fixtures::server;

    #[test]
    fn an_option_that_would_not_work_is_refused_by_name() {
        let lists = json!({"players": {}, "four": {"capacity": 4}});
        let spec = server(json!({"spec": {"lists": lists, "counters": {"players": {}, "four": {}}}})).spec;
        let (seats, hold, grace) = (keys::SEATS, keys::SEAT_HOLD_SECONDS, keys::SEAT_GRACE_SECONDS);
        for (annotations, refused) in [
            (json!({}), None),
            (json!({seats: "players", hold: "1", grace: "0"}), None),
            (json!({seats: "four"}), Some(seats)),
            (json!({seats: "true"}), Some(seats)),
            (json!({seats: "players", keys::READY_WHEN_BOUND: "true"}), Some(seats)),
            (json!({hold: "60"}), Some(seats)),
            (json!({seats: "players", hold: "0"}), Some(hold)),
            (json!({seats: "players", hold: "60s"}), Some(hold)),
            (json!({seats: "players", grace: "86401"}), Some(grace)),
        ] {
            let errors = check(&from_value(annotations.clone()).unwrap(), &spec, "metadata");
            let expected = Vec::from_iter(refused.map(|key| format!("metadata.annotations[{key}]")));
            assert_eq!(
                Vec::from_iter(errors.into_iter().map(|error| error.field().to_owned())),
                expected,
                "{annotations}"
            );
        }
    }
}
