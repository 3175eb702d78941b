//! A change to a server, as a plan gives it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use regatta_api::{GameServer, GameServerState, server::GameServerStatus};
use regatta_runtime::Event;

/// The server as it should be, and the event that tells of the change.
#[derive(Debug, PartialEq)]
pub(super) struct Update {
    pub(super) server: Box<GameServer>,
    pub(super) event: Option<Event>,
}

impl Update {
    pub(super) fn of(seen: &GameServer) -> Self {
        Self { server: seen.clone().into(), event: None }
    }

    pub(super) fn to(self, state: GameServerState) -> Self {
        self.with(|server| status_of(server).state = Some(state))
    }

    pub(super) fn with(mut self, edit: impl FnOnce(&mut GameServer)) -> Self {
        edit(&mut self.server);
        self
    }

    pub(super) fn with_event(self, event: Event) -> Self {
        Self { event: Some(event), ..self }
    }
}

pub(super) fn status_of(server: &mut GameServer) -> &mut GameServerStatus {
    server.status.get_or_insert_default()
}

/// Ends the tracking of who wrote which field. One empty entry is how Kubernetes is told so.
pub(super) fn clear_managed_fields(server: &mut GameServer) {
    server.metadata.managed_fields = Some(vec![ManagedFieldsEntry::default()]);
}
