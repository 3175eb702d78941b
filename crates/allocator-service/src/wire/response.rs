//! An AllocationResponse, to and from a GameServerAllocation's status.

use k8s_openapi::api::core::v1::NodeAddress;
use regatta_api::{
    Counter, List, Metadata, PublicPort,
    allocation::{AllocationState, GameServerAllocationStatus},
};

use super::request::map_values;
use crate::proto::{
    AllocationResponse,
    allocation_response::{
        CounterStatus, GameServerMetadata, GameServerStatusAddress, GameServerStatusPort, ListStatus,
    },
};

impl From<GameServerAllocationStatus> for AllocationResponse {
    fn from(status: GameServerAllocationStatus) -> Self {
        let port = |port: PublicPort| GameServerStatusPort { name: port.name, port: port.port.into() };
        let address = |NodeAddress { type_, address }| GameServerStatusAddress { r#type: type_, address };
        let list = |list: List| ListStatus { values: list.values, capacity: Some(list.capacity.into()) };
        let Metadata { labels, annotations, .. } = status.metadata.unwrap_or_default();
        Self {
            game_server_name: status.game_server_name,
            ports: status.ports.into_iter().map(port).collect(),
            address: status.address,
            addresses: status.addresses.into_iter().map(address).collect(),
            node_name: status.node_name,
            source: status.source,
            metadata: Some(GameServerMetadata { labels, annotations }),
            counters: map_values(&status.counters, |counter| CounterStatus {
                count: Some(counter.count.into()),
                capacity: Some(counter.capacity.into()),
            }),
            lists: status.lists.into_iter().map(|(name, it)| (name, list(it))).collect(),
        }
    }
}

impl From<AllocationResponse> for GameServerAllocationStatus {
    fn from(response: AllocationResponse) -> Self {
        let port = |port: GameServerStatusPort| Some(PublicPort::new(port.name, port.port.try_into().ok()?));
        let address = |GameServerStatusAddress { r#type, address }| NodeAddress { type_: r#type, address };
        let number = |wrapper: Option<pbjson_types::Int64Value>| wrapper.unwrap_or_default().value;

        let mut status = Self::default();
        status.state = AllocationState::Allocated;
        status.game_server_name = response.game_server_name;
        status.ports = response.ports.into_iter().filter_map(port).collect();
        status.address = response.address;
        status.addresses = response.addresses.into_iter().map(address).collect();
        status.node_name = response.node_name;
        status.source = response.source;
        status.metadata = response.metadata.map(|sent| {
            let mut metadata = Metadata::default();
            metadata.labels = sent.labels;
            metadata.annotations = sent.annotations;
            metadata
        });
        status.counters = map_values(&response.counters, |sent| {
            let mut counter = Counter::default();
            (counter.count, counter.capacity) = (number(sent.count), number(sent.capacity));
            counter
        });
        status.lists = map_values(&response.lists, |sent| {
            let mut list = List::default();
            list.values = sent.values.clone();
            list.capacity = number(sent.capacity);
            list
        });
        status
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_field_converts_in_both_directions_and_zeros_are_written() {
        let expected = json!({
            "gameServerName": "arena-1", "address": "192.0.2.1", "nodeName": "", "source": "local",
            "ports": [{"name": "game", "port": 7001}],
            "addresses": [{"type": "ExternalIP", "address": "192.0.2.1"}],
            "metadata": {"labels": {"a": "b"}, "annotations": {}},
            "counters": {"rooms": {"count": "0", "capacity": "4"}},
            "lists": {"players": {"values": ["ann"], "capacity": "0"}},
        });
        let mut status = expected.clone();
        status["state"] = json!("Allocated");
        status["counters"]["rooms"] = json!({"count": 0, "capacity": 4});
        status["lists"]["players"]["capacity"] = json!(0);
        let status: GameServerAllocationStatus = serde_json::from_value(status).unwrap();

        let response = AllocationResponse::from(status.clone());

        assert_eq!(json!(response), expected);
        assert_eq!(GameServerAllocationStatus::from(response), status);
    }
}
