//! Sends a write, and retries until its outcome is certain.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use regatta_api::{GameServer, keys};
use regatta_conventions::flow_control::Backoff;
use regatta_runtime::{Client, Error, Key};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::write::{Write, WriteResult};
use crate::{cause::is_refusal, outage::OutageDetector};

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const SDK_TURN_TIMEOUT: Duration = Duration::from_millis(250);
const SDK_TURN_POLL: Duration = Duration::from_millis(10);
const BACKOFF: Backoff = Backoff { base: Duration::from_millis(50), max: Duration::from_secs(2) };

pub(super) async fn send(client: &Client, write: &Write) -> WriteResult {
    let error = match timeout(WRITE_TIMEOUT, client.patch(&*write.seen, write.patch())).await {
        Ok(Ok(mut written)) => {
            // The scheduler keeps this version, and all servers of a set share one copy of their template.
            written.spec.template = write.seen.spec.template.clone();
            return WriteResult::Written(written.into());
        }
        Ok(Err(error)) if error.is_not_found() => return WriteResult::Gone,
        Ok(Err(error)) if is_refusal(&error) || cannot_write(&error) => return WriteResult::Refused(error.to_string()),
        // Even a conflict may be with this very write, which the client sent twice.
        Ok(Err(error)) => (!error.is_conflict()).then(|| error.to_string()),
        Err(_) => Some(format!("the API server did not answer within {WRITE_TIMEOUT:?}")),
    };
    let mut failures = 0;
    loop {
        let delay = BACKOFF.delay(failures);
        match timeout(WRITE_TIMEOUT, later_version(client, write)).await {
            Ok(Ok(Some(server))) => {
                return WriteResult::Settled { server: Arc::new(yield_to_sdk(client, server).await), error };
            }
            Ok(Ok(None)) => return WriteResult::Gone,
            Ok(Err(error)) if delay == BACKOFF.max => {
                warn!(%error, "cannot tell whether {} is allocated", Key::of(&*write.seen))
            }
            _ => {}
        }
        sleep(delay).await;
        failures = failures.saturating_add(1);
    }
}

/// Takes nothing, and finds out whether the write could be stored. A caller thus hears of a full disk at once, but
/// never gets ahead of the games' writes that wait for room too.
pub(super) async fn probe(client: &Client, write: &Write, outages: &OutageDetector) -> WriteResult {
    match timeout(WRITE_TIMEOUT, client.edit(&*write.seen, |server| write.fence(server))).await {
        Ok(Err(error)) if cannot_write(&error) => WriteResult::Refused(error.to_string()),
        Ok(Ok(server)) => {
            // Or the request would use up its tries on probes before the storage's next report.
            outages.note_storage(false);
            WriteResult::Settled { server: server.into(), error: None }
        }
        _ => WriteResult::Settled { server: write.seen.clone(), error: None },
    }
}

/// While the version is the one that was seen, the write may still be on its way.
async fn later_version(client: &Client, write: &Write) -> Result<Option<GameServer>, Error> {
    match client.get_live::<GameServer>(&Key::of(&*write.seen)).await? {
        Some(live) if live.metadata.resource_version == write.seen.metadata.resource_version => {
            client.edit(&live, |server| write.fence(server)).await.map(Some)
        }
        other => Ok(other),
    }
}

/// Gives a sidecar that has asked for it a moment to write. Joins back to back would leave it none.
async fn yield_to_sdk(client: &Client, mut server: GameServer) -> GameServer {
    let key = Key::of(&server);
    let uid = server.uid();
    let yielding = async {
        while server.annotations().contains_key(keys::SDK_TURN) {
            sleep(SDK_TURN_POLL).await;
            match client.get_live::<GameServer>(&key).await {
                Ok(Some(live)) if live.uid() == uid => server = live,
                _ => break,
            }
        }
    };
    // A sidecar that has not written by then has lost its turn.
    _ = timeout(SDK_TURN_TIMEOUT, yielding).await;
    server
}

/// Without a credential or room on the disk, a write has not landed, and no later write could confirm that.
fn cannot_write(error: &Error) -> bool {
    error.status().is_some_and(|status| [401, 507].contains(&status.code))
}
