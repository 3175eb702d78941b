//! A GameServerAllocation on its way in and out.

use kube::{ResourceExt, core::Status};
use regatta_api::{
    FieldError, GameServer, GameServerAllocation, Metadata,
    allocation::{AllocationState, GameServerAllocationSpec, GameServerAllocationStatus},
};
use serde_json::Value;

use super::pool::Query;
use crate::admission::{decode, refusal};

/// A valid request.
pub(super) struct Request {
    pub(super) allocation: GameServerAllocation,
    pub(super) query: Query,
    /// The fields in use that Regatta does not act on.
    pub(super) unsupported: Vec<FieldError>,
    pub(super) warnings: Vec<String>,
}

impl Request {
    pub(super) fn parse(namespace: &str, body: &Value) -> Result<Self, Box<Status>> {
        let mut body = body.clone();
        if let Some(fields) = body.as_object_mut() {
            // A client may send back an earlier answer, and needs neither metadata nor a spec.
            fields.remove("status");
            for part in ["metadata", "spec"] {
                if fields.get(part).is_none_or(Value::is_null) {
                    fields.insert(part.into(), Value::Object(Default::default()));
                }
            }
        }
        let decoded = decode::<GameServerAllocation>(&body);
        let warnings = decoded.unknown_fields.iter().map(|field| format!("unknown field {field:?}")).collect();
        let mut allocation =
            decoded.validated(|allocation| allocation.validate()).map_err(|errors| refuse(&body, errors))?;
        allocation.metadata.namespace = Some(namespace.into());

        let spec = &allocation.spec;
        let selectors = spec.selectors_in_order().into_iter().map(|selector| {
            let labels = selector.labels().try_into();
            labels
                .map(|labels| (selector.state(), labels))
                .map_err(|error| FieldError::invalid("spec.selectors", &selector, error))
        });
        let selectors = selectors.collect::<Result<_, _>>().map_err(|error| refuse(&body, vec![error]))?;
        let query = Query { namespace: namespace.into(), selectors, scheduling: spec.scheduling };
        Ok(Self { unsupported: unsupported_fields(spec), allocation, query, warnings })
    }

    pub(super) fn answer_without_server(mut self, state: AllocationState) -> (GameServerAllocation, Vec<String>) {
        self.allocation.status.insert(GameServerAllocationStatus::default()).state = state;
        (self.allocation, self.warnings)
    }

    pub(super) fn answer_with(mut self, server: &GameServer) -> (GameServerAllocation, Vec<String>) {
        let mut metadata = Metadata::default();
        metadata.labels = server.labels().clone();
        metadata.annotations = server.annotations().clone();
        let found = server.status.clone().unwrap_or_default();

        self.allocation.metadata.name = Some(server.name_any());
        let status = self.allocation.status.insert(GameServerAllocationStatus::default());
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
        (self.allocation, self.warnings)
    }
}

pub(super) fn refuse(body: &Value, errors: Vec<FieldError>) -> Box<Status> {
    refusal::<GameServerAllocation>(body, errors)
}

fn unsupported_fields(spec: &GameServerAllocationSpec) -> Vec<FieldError> {
    let mut in_use = vec![
        ("spec.priorities".to_owned(), !spec.priorities.is_empty()),
        ("spec.counters".to_owned(), !spec.counters.is_empty()),
        ("spec.lists".to_owned(), !spec.lists.is_empty()),
        ("spec.multiClusterSetting.enabled".to_owned(), spec.multi_cluster_setting.enabled),
    ];
    let numbered =
        [("selectors", &spec.selectors), ("preferred", &spec.preferred)].into_iter().flat_map(|(field, list)| {
            list.iter().enumerate().map(move |(index, selector)| (format!("spec.{field}[{index}]"), selector))
        });
    for (path, selector) in numbered.chain(spec.required.iter().map(|selector| ("spec.required".to_owned(), selector)))
    {
        in_use.push((format!("{path}.counters"), !selector.counters.is_empty()));
        in_use.push((format!("{path}.lists"), !selector.lists.is_empty()));
    }
    let used = in_use.into_iter().filter(|(_, is_used)| *is_used);
    used.map(|(field, _)| FieldError::forbidden(field, "this version of Regatta does not support it")).collect()
}
