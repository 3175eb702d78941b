//! An AllocationRequest as REST clients write it.

use regatta_orchestrator::UnknownFields;

use crate::proto::AllocationRequest;

impl AllocationRequest {
    /// Also gives a warning for each unknown field that does no harm. Any other is refused.
    pub(crate) fn from_json(body: &[u8]) -> Result<(Self, Vec<String>), String> {
        if body.trim_ascii().is_empty() {
            return Ok(Default::default());
        }
        let mut json = regatta_manifest::unambiguous_json(body)
            .map_err(|error| format!("cannot read the body as JSON: {error}"))?;
        // The format reads `null` as absent. The generated code does so only for messages.
        regatta_manifest::drop_nulls(&mut json);
        let (request, unknown) =
            UnknownFields::deserialize(&json).map_err(|error| format!("the body is no AllocationRequest: {error}"))?;

        let (warnings, errors) = unknown.classify(&json);
        if errors.is_empty() {
            return Ok((request, warnings));
        }
        let mut causes: Vec<_> = errors.iter().map(ToString::to_string).collect();
        if errors.iter().any(|error| ["spec", "selectors", "required", "preferred"].contains(&error.field())) {
            causes.push("this service takes its selectors as gameServerSelectors, at the top of the body".into());
        }
        Err(format!("the request is invalid: {}", causes.join(". ")))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use prost::Message;
    use serde_json::Value;

    use super::*;
    use crate::wire::to_spec;

    fn read(body: &str) -> Result<(AllocationRequest, Vec<String>), String> {
        AllocationRequest::from_json(body.as_bytes())
    }

    #[test]
    fn numbers_enums_and_absence_may_each_be_written_two_ways() {
        let named = r#"{"scheduling": "Distributed", "counters": {"rooms": {"amount": "1"}}}"#;
        let numbered = r#"{"scheduling": 1, "counters": {"rooms": {"amount": 1, "action": null}}, "lists": null}"#;
        assert_eq!(read(named).unwrap(), read(numbered).unwrap());
        assert_eq!(read(" \n").unwrap(), read("{}").unwrap());
    }

    #[test]
    fn an_unknown_field_draws_a_warning_and_a_bad_one_is_named() {
        let (_, warnings) = read(r#"{"metadata": {"lables": {}}, "selectors": []}"#).unwrap();
        assert_eq!(warnings, [r#"unknown field "metadata.lables""#, r#"unknown field "selectors""#]);

        let error = read(r#"{"gameServerSelectors": [{"gameServerState": "Ready"}]}"#).unwrap_err();
        assert!(error.contains("gameServerSelectors[0].gameServerState") && error.contains("READY"), "{error}");
        assert!(read("{").unwrap_err().starts_with("cannot read the body as JSON"));
    }

    #[test]
    fn a_field_whose_loss_would_widen_the_match_or_drop_a_seat_is_refused_by_name() {
        for (body, named) in [
            (r#"{"selectors": [{"matchLabels": {"a": "b"}}]}"#, "as gameServerSelectors"),
            (r#"{"spec": {"selectors": [{}]}}"#, "spec: "),
            (r#"{"fleet": "arena"}"#, "fleet: "),
            (r#"{"lists": {"a": {"addValues": ["ann"]}}, "lists": {}}"#, r#"duplicate key "lists""#),
            (r#"{"gameServerSelectors": [{"matchLabel": {"a": "b"}}]}"#, "gameServerSelectors[0].matchLabel: "),
            (r#"{"lists": {"players": {"add_values": ["ann"]}}}"#, "lists.players.add_values: "),
            (r#"{"multiClusterSetting": {"policySelector": {"matchExpressions": [{}]}}}"#, "matchExpressions: "),
        ] {
            let error = read(body).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }

    /// Shaped like a request often enough that many are read.
    fn body() -> impl Strategy<Value = Value> {
        const KEYS: &str = "namespace|scheduling|gameServerSelectors|matchLabels|counters|lists|amount|capacity|metadata|labels|priorities|key";
        let leaf = prop_oneof![
            Just(Value::Null),
            "1|-9223372036854775809|Distributed|é".prop_map(Value::from),
            prop_oneof![0..2i64, any::<i64>()].prop_map(Value::from),
        ];
        let object = |inner: BoxedStrategy<Value>| vec((KEYS, inner), 0..3).prop_map(Value::from_iter);
        let value = leaf.prop_recursive(3, 12, 2, move |inner| {
            prop_oneof![object(inner.clone()), vec(inner, 0..2).prop_map(Value::from)]
        });
        object(value.boxed())
    }

    proptest! {
        #[test]
        fn what_is_read_means_the_same_in_json_and_in_protobuf(body in body()) {
            if let Ok((request, _)) = read(&body.to_string()) {
                prop_assert_eq!(read(&serde_json::to_string(&request).unwrap()), Ok((request.clone(), Vec::new())));
                let over_grpc = AllocationRequest::decode(&*request.encode_to_vec()).unwrap();
                prop_assert_eq!(to_spec(over_grpc, &mut Vec::new()), to_spec(request, &mut Vec::new()));
            }
        }
    }
}
