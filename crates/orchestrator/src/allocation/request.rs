//! A GameServerAllocation on its way in and out.

use std::time::Duration;

use kube::{ResourceExt, core::Status};
use regatta_api::{
    FieldError, GameServer, GameServerAllocation, Metadata,
    allocation::{AllocationState, GameServerAllocationSpec, GameServerAllocationStatus},
    keys,
};
use serde_json::Value;

use super::{filter::Filter, receipts::Receipt};
use crate::{
    admission::{decode, refusal},
    options::AllocationOptions,
};

/// A valid request.
#[derive(Debug)]
pub(crate) struct Request {
    allocation: GameServerAllocation,
    pub(super) namespace: String,
    /// Best first.
    pub(super) filters: Vec<Filter>,
    /// Present if the request has an id.
    pub(super) receipt: Option<Receipt>,
    pub(super) wait: Duration,
    pub(super) warnings: Vec<String>,
}

impl Request {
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
        let mut warnings: Vec<_> =
            decoded.unknown_fields.iter().map(|field| format!("unknown field {field:?}")).collect();
        let check = |allocation: &mut GameServerAllocation| {
            [allocation.validate(), AllocationOptions::read(allocation).1].concat()
        };
        let mut allocation = decoded.validated(check).map_err(refuse)?;
        allocation.metadata.namespace = Some(namespace.into());
        warnings.extend(AllocationOptions::idle_annotations(&allocation));

        let filter =
            |selector| Filter::new(selector).map_err(|error| FieldError::invalid("spec.selectors", selector, error));
        let selectors = allocation.spec.selectors_in_order();
        let filters = selectors.iter().map(filter).collect::<Result<_, _>>().map_err(|error| refuse(vec![error]))?;
        let AllocationOptions { request_id, wait } = AllocationOptions::read(&allocation).0;
        let receipt = request_id.map(|id| Receipt::new(namespace, &id, &allocation.spec));
        Ok(Self { allocation, namespace: namespace.into(), filters, receipt, wait, warnings })
    }

    pub(super) fn spec(&self) -> &GameServerAllocationSpec {
        &self.allocation.spec
    }

    pub(super) fn accepts(&self, server: &GameServer) -> bool {
        self.filters.iter().any(|filter| filter.accepts(server))
            && server.metadata.namespace.as_ref() == Some(&self.namespace)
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
            assert_eq!(Request::parse("ns", &body).unwrap_err().code, 400, "{body}");
        }
    }

    #[test]
    fn only_so_many_conditions_are_taken_and_only_so_many_faults_named() {
        let with = |count, labels| json!({"spec": {"selectors": vec![json!({"matchLabels": labels}); count]}});
        assert!(Request::parse("ns", &with(500, json!({"a": "b"}))).is_ok());
        let refusal = Request::parse("ns", &with(501, json!({"a": "b"}))).unwrap_err();
        assert!(refusal.message.contains("at most 1000 conditions"), "{refusal:?}");
        assert_eq!(Request::parse("ns", &with(500, json!({"a": "?"}))).unwrap_err().details.unwrap().causes.len(), 100);

        let unknown = Value::from_iter((0..1000).map(|number| (number.to_string(), 1)));
        assert_eq!(Request::parse("ns", &json!({"spec": unknown})).unwrap().warnings.len(), 32);
    }
}
