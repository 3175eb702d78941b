//! Sends a write, and does not rest until its outcome is certain.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use regatta_api::{GameServer, keys};
use regatta_runtime::{Client, Error, Key};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::write::{Outcome, Write};
use crate::cause::is_refusal;

const LONGEST_CALL: Duration = Duration::from_secs(10);
const LONGEST_TURN: Duration = Duration::from_millis(250);
const TURN_POLL: Duration = Duration::from_millis(10);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub(super) async fn send(client: &Client, write: &Write) -> Outcome {
    let error = match timeout(LONGEST_CALL, client.patch(&*write.seen, write.patch.clone())).await {
        Ok(Ok(mut written)) => {
            // The desk keeps this version, and all servers of a set share one copy of their template.
            written.spec.template = write.seen.spec.template.clone();
            return Outcome::Written(written.into());
        }
        Ok(Err(error)) if error.is_not_found() => return Outcome::Gone,
        Ok(Err(error)) if is_refusal(&error) || cannot_write(&error) => return Outcome::Refused(error.to_string()),
        // Even a conflict may be with this very write, which the client sent twice.
        Ok(Err(error)) => (!error.is_conflict()).then(|| error.to_string()),
        Err(_) => Some(format!("the API server did not answer within {LONGEST_CALL:?}")),
    };
    let mut retry = FIRST_RETRY;
    loop {
        match timeout(LONGEST_CALL, later_version(client, write)).await {
            Ok(Ok(Some(server))) => {
                return Outcome::Settled { server: Arc::new(after_games_turn(client, server).await), error };
            }
            Ok(Ok(None)) => return Outcome::Gone,
            Ok(Err(error)) if retry == LONGEST_RETRY => {
                warn!(%error, "cannot tell whether {} is allocated", Key::of(&*write.seen))
            }
            _ => {}
        }
        sleep(retry).await;
        retry = LONGEST_RETRY.min(retry * 2);
    }
}

/// Takes nothing, and finds out whether the write could be stored. A caller thus hears of a full disk at once, but
/// never gets ahead of the games' writes that wait for room too.
pub(super) async fn probe(client: &Client, write: &Write) -> Outcome {
    match timeout(LONGEST_CALL, client.patch(&*write.seen, write.fence.clone())).await {
        Ok(Err(error)) if cannot_write(&error) => Outcome::Refused(error.to_string()),
        Ok(Ok(server)) => Outcome::Settled { server: server.into(), error: None },
        _ => Outcome::Settled { server: write.seen.clone(), error: None },
    }
}

/// While the version is the one that was seen, the write may still be on its way.
async fn later_version(client: &Client, write: &Write) -> Result<Option<GameServer>, Error> {
    match client.get_live::<GameServer>(&Key::of(&*write.seen)).await? {
        Some(live) if live.metadata.resource_version == write.seen.metadata.resource_version => {
            client.patch(&live, write.fence.clone()).await.map(Some)
        }
        other => Ok(other),
    }
}

/// Gives a sidecar that has asked for it a moment to write. Joins back to back would leave it none.
async fn after_games_turn(client: &Client, mut server: GameServer) -> GameServer {
    let (key, uid) = (Key::of(&server), server.uid());
    let yielding = async {
        while server.annotations().contains_key(keys::SDK_TURN) {
            sleep(TURN_POLL).await;
            match client.get_live::<GameServer>(&key).await {
                Ok(Some(live)) if live.uid() == uid => server = live,
                _ => break,
            }
        }
    };
    _ = timeout(LONGEST_TURN, yielding).await;
    server
}

/// Without a credential or room on the disk, a write has not landed, and no later write could confirm that.
fn cannot_write(error: &Error) -> bool {
    error.status().is_some_and(|status| [401, 507].contains(&status.code))
}
