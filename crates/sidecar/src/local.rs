//! The SDK server of a GameServer that exists only in memory.

use std::{collections::BTreeMap, sync::Arc};

use regatta_model::{Counter, GameServerState, List, null_as_default};
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::{
    listen,
    pending::PendingWrites,
    sdk::{Mode, Sdk},
    server::{GameServer, Health, Metadata, Spec, Status},
};

/// A GameServer as a file describes it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    #[serde(rename = "kind")]
    _kind: Option<Kind>,
    #[serde(deserialize_with = "null_as_default")]
    metadata: Metadata,
    #[serde(deserialize_with = "null_as_default")]
    spec: ManifestSpec,
    #[serde(deserialize_with = "null_as_default")]
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ManifestSpec {
    health: Option<Health>,
    #[serde(deserialize_with = "null_as_default")]
    players: PlayersSpec,
    #[serde(deserialize_with = "null_as_default")]
    counters: BTreeMap<String, Option<Counter>>,
    #[serde(deserialize_with = "null_as_default")]
    lists: BTreeMap<String, Option<List>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PlayersSpec {
    initial_capacity: i64,
}

#[derive(Debug, Deserialize)]
enum Kind {
    GameServer,
}

impl Manifest {
    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    /// In Unix seconds; 0 if unset.
    pub fn creation_timestamp(&self) -> i64 {
        self.metadata.creation_timestamp.map_or(0, jiff::Timestamp::as_second)
    }

    /// What the status leaves out starts as the spec says, as on a cluster.
    fn into_server(self) -> GameServer {
        let Self { metadata, spec, mut status, .. } = self;
        for (name, counter) in spec.counters {
            status.counters.entry(name).or_insert(counter.unwrap_or_default());
        }
        for (name, list) in spec.lists {
            status.lists.entry(name).or_insert(list.unwrap_or_default());
        }
        if status.players.capacity == 0 {
            status.players.capacity = spec.players.initial_capacity;
        }
        GameServer { metadata, spec: Spec { health: spec.health, ports: Vec::new() }, status }
    }
}

/// An SDK server that needs no orchestrator. Writes apply at once, and health is not checked.
pub struct Local(Sdk);

struct InMemory<F>(F);

impl<F: Fn(&str, &[&str]) + Send + Sync> Mode for InMemory<F> {
    fn on_call_received(&self, name: &str, arguments: &[&str]) {
        self.0(name, arguments);
    }

    fn on_write_queued(&self, sdk: &Sdk) {
        store(sdk, apply_pending);
    }
}

impl Local {
    /// `on_call` hears each call's name, as Agones' `--test` spells it, and its text arguments.
    pub fn new(manifest: Manifest, on_call: impl Fn(&str, &[&str]) + Send + Sync + 'static) -> Self {
        let local = Self(Sdk::new(InMemory(on_call)));
        local.replace(manifest);
        local
    }

    /// Puts another server in place of the present one, and of all that the game wrote to it.
    pub fn replace(&self, manifest: Manifest) {
        store(&self.0, |_| manifest.into_server());
    }

    /// Serves the game until the future is dropped.
    pub async fn run(&self, grpc: TcpListener, rest: TcpListener) {
        let sdk = &self.0;
        tokio::join!(listen::serve_game(sdk, grpc, rest, |_| true), sdk.end_reservations(), sdk.expire_seats());
    }
}

fn store(sdk: &Sdk, next: impl FnOnce(&mut PendingWrites) -> GameServer) {
    sdk.with_pending(|pending| {
        let server = Arc::new(next(pending));
        pending.replace(server.clone());
        sdk.broadcaster().publish(server);
    });
}

/// Also plays the orchestrator's part.
fn apply_pending(pending: &mut PendingWrites) -> GameServer {
    let mut server = GameServer::clone(pending.stored());
    // A developer starts the game again and again, and each run needs a living server.
    if pending.changes_state() {
        server.status.state.take_if(|state| state.is_final());
    }
    pending.apply_all(&mut server);
    if server.status.state == Some(GameServerState::RequestReady) {
        server.status.state = Some(GameServerState::Ready);
    }
    server
}
