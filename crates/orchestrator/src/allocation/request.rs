//! A GameServerAllocation on its way in and out.

use std::time::Duration;

use kube::{ResourceExt, core::Status};
use regatta_api::{
    FieldError, GameServer, GameServerAllocation, Metadata,
    allocation::{AllocationState, GameServerAllocationSpec, GameServerAllocationStatus},
    keys,
};
use serde_json::Value;

use super::{actions, idempotency::IdempotencyKey, selector::CompiledSelector, typos::mistyped_request_ids};
use crate::{
    admission::{decode, refusal},
    options::AllocationOptions,
    server::size::DataSize,
};

/// A valid request.
#[derive(Debug)]
pub(crate) struct AllocationRequest {
    allocation: GameServerAllocation,
    pub(super) namespace: String,
    /// Best first.
    pub(super) selectors: Vec<CompiledSelector>,
    /// Present if the request has an id.
    pub(super) idempotency_key: Option<IdempotencyKey>,
    pub(super) wait: Duration,
    /// The most that it adds to its server.
    size: DataSize,
    pub(super) warnings: Vec<String>,
}

impl AllocationRequest {
    pub(crate) fn parse(namespace: &str, body: &Value) -> Result<Self, Box<Status>> {
        let mut body = body.clone();
        let is_allocation = body["kind"].as_str().is_none_or(|kind| ["", "GameServerAllocation"].contains(&kind));
        // Anything else would read as a request for any server.
        let Some(fields) = body.as_object_mut().filter(|_| is_allocation) else {
            return Err(Status::failure("the body is no GameServerAllocation", "BadRequest").with_code(400).boxed());
        };
        // A client may send back an earlier answer, and needs neither metadata nor a spec.
        fields.remove("status");
        for part in ["metadata", "spec"] {
            if fields.get(part).is_none_or(Value::is_null) {
                fields.insert(part.into(), Value::Object(Default::default()));
            }
        }
        let refuse = |errors| refusal::<GameServerAllocation>(&body, errors);
        let decoded = decode::<GameServerAllocation>(&body);
        let (mut warnings, refused_fields) = decoded.unknown_fields.classify(&body);
        let check = |allocation: &mut GameServerAllocation| {
            let too_large = DataSize::of_request(&allocation.spec).check(DataSize::default(), "spec");
            let options = [AllocationOptions::read(allocation).1, mistyped_request_ids(allocation)].concat();
            [refused_fields, allocation.validate(), options, Vec::from_iter(too_large)].concat()
        };
        let mut allocation = decoded.validated(check).map_err(refuse)?;
        allocation.metadata.namespace = Some(namespace.into());
        warnings.extend(AllocationOptions::ineffective_annotations(&allocation));

        let compile = |selector| {
            CompiledSelector::new(selector).map_err(|error| FieldError::invalid("spec.selectors", selector, error))
        };
        let selectors = allocation.spec.selectors_in_order();
        let selectors = selectors.iter().map(compile).collect::<Result<_, _>>().map_err(|error| refuse(vec![error]))?;
        let AllocationOptions { request_id, wait } = AllocationOptions::read(&allocation).0;
        let idempotency_key = request_id.map(|id| IdempotencyKey::new(namespace, &id, &allocation.spec));
        let size = DataSize::of_request(&allocation.spec);
        Ok(Self { allocation, namespace: namespace.into(), selectors, idempotency_key, wait, size, warnings })
    }

    pub(super) fn spec(&self) -> &GameServerAllocationSpec {
        &self.allocation.spec
    }

    pub(super) fn accepts(&self, server: &GameServer) -> bool {
        self.selectors.iter().any(|selector| selector.accepts(server))
            && server.metadata.namespace.as_ref() == Some(&self.namespace)
    }

    /// Whether the server would still have room for Regatta's own writes after this request.
    pub(super) fn fits_on(&self, server: &GameServer) -> bool {
        let before = DataSize::of(server);
        // The sum is too high for a request that replaces or removes something.
        (before + self.size).fits() || {
            let mut after = server.clone();
            actions::apply(self.spec(), &mut after);
            DataSize::of(&after).check(before, "spec").is_none()
        }
    }

    pub(super) fn answered(&self, status: GameServerAllocationStatus) -> GameServerAllocation {
        let mut allocation = self.allocation.clone();
        if status.state == AllocationState::Allocated {
            allocation.metadata.name = Some(status.game_server_name.clone());
        }
        GameServerAllocation { status: Some(status), ..allocation }
    }

    pub(super) fn refuse_reused_id(&self) -> Box<Status> {
        let id = self.spec().metadata.annotations.get(keys::REQUEST_ID);
        let field = format!("spec.metadata.annotations[{}]", keys::REQUEST_ID);
        let error = FieldError::invalid(field, id, "a different request has this id");
        refusal::<GameServerAllocation>(&serde_json::json!(self.allocation), vec![error])
    }
}

/// What a caller is told of its server.
pub(super) fn describe(server: &GameServer) -> GameServerAllocationStatus {
    let mut metadata = Metadata::default();
    metadata.labels = server.labels().clone();
    let shown = server.annotations().iter().filter(|(key, _)| !AllocationOptions::RESERVED.contains(&key.as_str()));
    metadata.annotations = shown.map(|(key, value)| (key.clone(), value.clone())).collect();
    let found = server.status.clone().unwrap_or_default();

    let mut status = GameServerAllocationStatus::default();
    status.state = AllocationState::Allocated;
    status.source = "local".into();
    status.game_server_name = server.name_any();
    status.metadata = Some(metadata);
    status.address = found.address;
    status.addresses = found.addresses;
    status.ports = found.ports;
    status.node_name = found.node_name;
    status.counters = found.counters;
    status.lists = found.lists;
    status
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_kind_or_no_object_is_refused_rather_than_given_any_server() {
        for body in [json!({"kind": "Fleet", "spec": {}}), json!(null), json!([])] {
            assert_eq!(AllocationRequest::parse("ns", &body).unwrap_err().code, 400, "{body}");
        }
    }

    #[test]
    fn only_so_many_conditions_are_taken_and_only_so_many_faults_named() {
        let with = |count, labels| json!({"spec": {"selectors": vec![json!({"matchLabels": labels}); count]}});
        assert!(AllocationRequest::parse("ns", &with(500, json!({"a": "b"}))).is_ok());
        let refusal = AllocationRequest::parse("ns", &with(501, json!({"a": "b"}))).unwrap_err();
        assert!(refusal.message.contains("at most 1000 conditions"), "{refusal:?}");
        assert_eq!(
            AllocationRequest::parse("ns", &with(500, json!({"a": "?"}))).unwrap_err().details.unwrap().causes.len(),
            100
        );

        let unknown = |count| json!({"spec": Value::from_iter((0..count).map(|number| (number.to_string(), 1)))});
        assert_eq!(AllocationRequest::parse("ns", &unknown(32)).unwrap().warnings.len(), 32);
        assert!(
            AllocationRequest::parse("ns", &unknown(1000)).unwrap_err().message.contains("more than 32 unknown fields")
        );
    }

    #[test]
    fn a_request_that_would_lose_a_condition_or_an_action_is_refused_by_name() {
        let (fleet, seat) = (json!({keys::FLEET: "arena"}), json!({"seats": {"action": "Increment", "amount": 1}}));
        let (selectors, id) = (json!([{"matchLabels": fleet}]), json!({keys::REQUEST_ID: "7"}));
        let selecting = |selector| json!({"spec": {"selectors": [selector]}});
        let ordering = |name: &str, stray: &Value| json!([{"type": "List", "key": "a", name: stray}]);
        let exists = json!({"key": "a", "operator": "Exists", "value": ["b"]});
        for (body, field) in [
            (json!({"sepc": {"selectors": selectors}}), "sepc"),
            (json!({"selectors": selectors}), "selectors"),
            (json!({"metadata": {"spec": {"selectors": selectors}}}), "metadata.spec"),
            (json!({"spec": {"gameServerSelectors": selectors}}), "spec.gameServerSelectors"),
            (json!({"spec": {"fleetName": "arena"}}), "spec.fleetName"),
            (json!({"spec": {"required": {"matchLabel": fleet}}}), "spec.required.matchLabel"),
            (selecting(json!({"matchLabel": fleet})), "spec.selectors[0].matchLabel"),
            (selecting(json!({keys::FLEET: "arena"})), "spec.selectors[0].agones.dev/fleet"),
            (selecting(json!({"matchExpressions": [exists]})), "spec.selectors[0].matchExpressions[0].value"),
            (selecting(json!({"lists": {"a": {"minAvailble": 1}}})), "spec.selectors[0].lists.a.minAvailble"),
            (selecting(json!({"players": {"minAvailable": 1}})), "spec.selectors[0].players"),
            (selecting(json!({"players": {"minAvailble": 1}})), "spec.selectors[0].players"),
            (selecting(json!({"players": {"addValues": ["ann"]}})), "spec.selectors[0].players"),
            (json!({"spec": {"priorities": ordering("selectors", &selectors)}}), "spec.priorities[0].selectors"),
            (json!({"spec": {"priorities": ordering("lists", &seat)}}), "spec.priorities[0].lists"),
            (json!({"spec": {"priorites": ordering("slectors", &selectors)}}), "spec.priorites"),
            (json!({"namespace": "games"}), "namespace"),
            (json!({"spec": {"namespace": "games"}}), "spec.namespace"),
            (json!({"metadata": {"namespce": "games"}}), "metadata.namespce"),
            (json!({"spec": {"metadata": {"slectors": selectors}}}), "spec.metadata.slectors"),
            (json!({"spec": {"metadata": {"mtchLabels": fleet}}}), "spec.metadata.mtchLabels"),
            (json!({"spec": {"counter": seat}}), "spec.counter"),
            (json!({"spec": {"counters": {"a": {"capacty": 0}}}}), "spec.counters.a.capacty"),
            (json!({"spec": {"lists": {"a": {"addValue": ["ann"]}}}}), "spec.lists.a.addValue"),
            (json!({"spec": {"metadata": {"counters": seat}}}), "spec.metadata.counters"),
            (json!({"spec": {"metadata": {"anotations": id}}}), "spec.metadata.anotations"),
            (json!({"spec": {"metadata": id}}), "spec.metadata.regatta.dev/request-id"),
            (json!({"metadata": {"annotations": id}}), "metadata.annotations[regatta.dev/request-id]"),
            (json!({"spec": {"multiClusterSetting": {"enable": true}}}), "spec.multiClusterSetting.enable"),
        ] {
            let refusal = AllocationRequest::parse("ns", &body).expect_err(field);
            let named: Vec<_> = refusal.details.unwrap().causes.into_iter().map(|cause| cause.field).collect();
            assert_eq!((refusal.code, named), (422, vec![field.to_owned()]));
        }
    }

    #[test]
    fn a_key_whose_loss_takes_no_wrong_server_or_seat_is_only_a_warning() {
        let priority = json!({"type": "List", "key": "a", "ordr": "Descending"});
        for spec in [
            json!({"schedulng": "Packed"}),
            json!({"selector": []}),
            json!({"priorites": [priority]}),
            json!({"priorities": [priority]}),
            json!({"metadata": {"lables": {"map": "dust"}}}),
            json!({"metadata": {"annotations": {"regatta.dev/wiat": "5s"}}}),
            json!({"required": {"players": {"minAvailable": 0, "maxAvailable": 99}}}),
        ] {
            assert_eq!(AllocationRequest::parse("ns", &json!({"spec": spec})).unwrap().warnings.len(), 1, "{spec}");
        }
    }

    #[test]
    fn a_request_that_no_server_has_room_for_is_refused() {
        let adding = json!({"spec": {"lists": {"log": {"addValues": ["x".repeat(1 << 20)]}}}});
        assert!(AllocationRequest::parse("ns", &adding).unwrap_err().message.contains("may take 1048576 bytes"));
    }
}
