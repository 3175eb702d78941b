//! What a caller is told.

use kube::{ResourceExt, core::Status};
use regatta_api::{
    GameServer, Metadata,
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};

use crate::options::AllocationOptions;

/// A refusal with the code 503 took nothing, and another replica may be able to answer.
pub type AllocationResult = Result<AllocationResponse, Box<Status>>;

#[derive(Debug, Default, PartialEq)]
pub struct AllocationResponse {
    pub status: GameServerAllocationStatus,
    /// Actions that were cut short, and clusters that failed.
    pub warnings: Vec<String>,
}

impl AllocationResponse {
    pub fn without_server(state: AllocationState) -> Self {
        let mut response = Self::default();
        response.status.state = state;
        response
    }

    pub(super) fn has_tickets(&self) -> bool {
        self.status.metadata.as_ref().is_some_and(|metadata| metadata.annotations.contains_key(keys::TICKETS))
    }

    pub(super) fn with_tickets(mut self, tickets: Option<String>) -> Self {
        let annotations = &mut self.status.metadata.get_or_insert_default().annotations;
        annotations.extend(tickets.map(|tickets| (keys::TICKETS.into(), tickets)));
        self
    }

    pub(super) fn with_server(server: &GameServer, warnings: Vec<String>) -> Self {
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
        Self { status, warnings }
    }
}
