//! Keeps the model current, notices when it is not, and starts over until it is again.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use anyhow::anyhow;
use jiff::Timestamp;
use regatta_runtime::Manager;
use tokio::time::{Instant, sleep, timeout};

use super::{
    caches::{Caches, Hidden},
    connection::Connection,
    model::{Link, Model},
};
use crate::{
    kinds::{FLEET, SERVER},
    session::{Session, with_query},
    storage::Storage,
};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// Rights come and go, and a watch does not tell.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
/// Each look costs the daemon a trial write.
const STORAGE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn run(model: &Model, mut connection: Connection) -> Infallible {
    loop {
        let Err(trouble) = follow(model, &connection.session).await else { continue };
        model.link.lock().trouble = Some(format!("{trouble:#}"));
        model.timeline.lock().interrupt();
        sleep(PROBE_INTERVAL).await;
        connection.renew(&trouble).await;
    }
}

/// Fills new caches, and follows the API until it fails, or until the user's rights change.
async fn follow(model: &Model, session: &Session) -> anyhow::Result<()> {
    let namespace = model.namespace.as_deref();
    let survey = async || answered(session, Hidden::survey(session, namespace)).await;
    let mut manager = Manager::new(session.client.clone());
    if let Some(namespace) = namespace {
        manager = manager.namespaces([namespace]);
    }
    let caches = Arc::new(Caches::install(&mut manager, survey().await?, &model.directory));
    let probed = if caches.hidden.has(&FLEET) { SERVER } else { FLEET };
    let probe = with_query(&probed.collection(namespace)?, &[("limit", "1")]);

    let heartbeat = async {
        while timeout(PROBE_INTERVAL, caches.synced()).await.is_err() {
            answered(session, session.read(&probe)).await?;
        }
        model.directory.lock().keep_only(&caches.servers.list(), &caches.records.list(), Timestamp::now());
        let mut surveyed_at = Instant::now();
        loop {
            publish(model, session, &caches);
            sleep(PROBE_INTERVAL).await;
            answered(session, session.read(&probe)).await?;
            if surveyed_at.elapsed() > SURVEY_INTERVAL {
                if survey().await? != caches.hidden {
                    return anyhow::Ok(());
                }
                surveyed_at = Instant::now();
            }
        }
    };
    tokio::select! {
        ended = manager.run(pending()) => Ok(ended?),
        ended = heartbeat => ended,
        never = watch_storage(model, session) => match never {},
    }
}

/// A request that fails changes nothing here: the heartbeat tells of outages.
async fn watch_storage(model: &Model, session: &Session) -> Infallible {
    loop {
        match session.is_standalone().await {
            Ok(false) => return pending().await,
            Ok(true) if let Ok(Some(storage)) = Storage::read(session).await => {
                *model.storage_failure.lock() = storage.failure;
            }
            _ => {}
        }
        sleep(STORAGE_INTERVAL).await;
    }
}

fn publish(model: &Model, session: &Session, caches: &Arc<Caches>) {
    let now = Timestamp::now();
    *model.link.lock() =
        Link { session: session.clone(), caches: caches.clone(), fresh_at: Some(Instant::now()), trouble: None };
    model.timeline.lock().record(&caches.fleets.list(), now.as_second());
    model.directory.lock().prune(now);
}

/// A frozen API accepts connections, and then says nothing for as long as one cares to wait.
pub(super) async fn answered<T>(
    session: &Session,
    request: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    timeout(ANSWER_TIMEOUT, request).await.unwrap_or_else(|_| Err(anyhow!("{} does not answer", session.title)))
}
