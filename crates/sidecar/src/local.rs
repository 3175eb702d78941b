//! The SDK server of a GameServer that exists only in memory.

use std::{mem, sync::Arc};

use regatta_model::GameServerState;
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::{
    changes::Change,
    ledger::Ledger,
    listen,
    sdk::{Mode, Sdk},
    server::{GameServer, Metadata, Spec, Status, null_as_default},
};

/// A GameServer as a file describes it. Nothing in it is defaulted.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    #[serde(rename = "kind")]
    _kind: Option<Kind>,
    #[serde(deserialize_with = "null_as_default")]
    metadata: Metadata,
    #[serde(deserialize_with = "null_as_default")]
    spec: Spec,
    #[serde(deserialize_with = "null_as_default")]
    status: Status,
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
}

/// An SDK server that needs no orchestrator. Writes apply at once, and health is not checked.
pub struct Local(Sdk);

struct InMemory<F>(F);

impl<F: Fn(&str, &[&str]) + Send + Sync> Mode for InMemory<F> {
    fn note_call(&self, name: &str, arguments: &[&str]) {
        self.0(name, arguments);
    }

    fn note_change(&self, sdk: &Sdk) {
        store(sdk, |ledger| {
            let mut server = GameServer::clone(ledger.stored());
            ledger.pending().iter().for_each(|change| apply(change, &mut server));
            server
        });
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
    pub fn replace(&self, Manifest { metadata, spec, status, .. }: Manifest) {
        store(&self.0, |_| GameServer { metadata, spec, status });
    }

    /// Serves the game until the future is dropped.
    pub async fn run(&self, grpc: TcpListener, rest: TcpListener) {
        tokio::join!(listen::serve_game(&self.0, grpc, rest), self.0.end_reservations());
    }
}

/// Starts the ledger afresh, from the server that `next` makes of it.
fn store(sdk: &Sdk, next: impl FnOnce(Ledger) -> GameServer) {
    sdk.with_ledger(|ledger| {
        let server = Arc::new(next(mem::take(ledger)));
        ledger.observe(server.clone());
        sdk.mirror().publish(server);
    });
}

/// Also plays the orchestrator's part.
fn apply(change: &Change, server: &mut GameServer) {
    // A developer starts the game again and again, and each run needs a living server.
    if matches!(change, Change::State(_)) {
        server.status.state.take_if(|state| state.is_final());
    }
    change.apply(server);
    if server.status.state == Some(GameServerState::RequestReady) {
        server.status.state = Some(GameServerState::Ready);
    }
}
