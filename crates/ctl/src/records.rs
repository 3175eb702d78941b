//! The records of servers that have ended.

use anyhow::anyhow;
use jiff::Timestamp;
use regatta_api::{GameServerRecord, keys};
use regatta_conventions::names;
use serde_json::Value;

use crate::{
    kinds::{self, FLEET, RECORD, SERVER},
    session::{Session, decode, name_of},
    table::since,
};

/// Oldest first. A server with no Fleet may have had namesakes.
pub(crate) async fn of_server(session: &Session, name: &str) -> anyhow::Result<Vec<Value>> {
    labelled(session, keys::GAME_SERVER, name).await
}

pub(crate) async fn latest_of_server(session: &Session, name: &str) -> anyhow::Result<Option<GameServerRecord>> {
    of_server(session, name).await?.pop().map(decode).transpose()
}

pub(crate) async fn latest_crash(session: &Session, fleet: &str) -> anyhow::Result<Option<GameServerRecord>> {
    let records = labelled(session, keys::FLEET, fleet).await?.into_iter().map(decode::<GameServerRecord>);
    let records = records.collect::<anyhow::Result<Vec<_>>>()?;
    Ok(records.into_iter().rfind(|record| record.spec.reason.is_fault_of_build()))
}

async fn labelled(session: &Session, key: &str, value: &str) -> anyhow::Result<Vec<Value>> {
    if value.is_empty() || names::check_label_value(value).is_err() {
        return Ok(Vec::new());
    }
    let mut records = session.all(&RECORD, &[("labelSelector", &format!("{key}={value}"))]).await?;
    sort(&mut records);
    Ok(records)
}

/// Oldest first.
pub(crate) fn sort(records: &mut [Value]) {
    records.sort_by_cached_key(|record| record["spec"]["endedAt"].as_str()?.parse::<Timestamp>().ok());
}

/// As in `ended 3m ago (ExitCode)`.
pub(crate) fn ending(record: &GameServerRecord) -> String {
    let when = record.spec.ended_at.as_ref().map(|time| format!(" {} ago", since(time.0, Timestamp::now())));
    format!("ended{} ({})", when.unwrap_or_default(), record.spec.reason)
}

/// The error for a server that does not exist. It points to the record, if there is one.
pub(crate) async fn missing_server(session: &Session, name: &str) -> anyhow::Error {
    match latest_of_server(session, name).await {
        Ok(Some(record)) => {
            anyhow!("{name} {}; see `regatta get server {name} --ended` and `regatta logs {name}`", ending(&record))
        }
        Ok(None) => unrecorded(session, name).await,
        Err(error) => unreadable(session, name, error),
    }
}

/// The error for a server that does not exist, when the records cannot be read.
pub(crate) fn unreadable(session: &Session, name: &str, error: anyhow::Error) -> anyhow::Error {
    error.context(format!("{}, and the records of ended ones cannot be read", absence(session, name)))
}

/// The error for a name that no server and no record has.
pub(crate) async fn unrecorded(session: &Session, name: &str) -> anyhow::Error {
    let cause = match session.is_standalone().await {
        Ok(true) => "its record has expired",
        Ok(false) => "it ended normally, of which a cluster keeps no record, or its record has expired",
        Err(error) => return error,
    };
    let advice = suggestion(session, name).await.unwrap_or("`regatta get servers --ended` lists those kept".into());
    anyhow!("{}, and no record of one. If it ever ran, {cause}; {advice}", absence(session, name))
}

fn absence(session: &Session, name: &str) -> String {
    format!("no {} {name:?} in namespace {:?} of {}", SERVER.name, session.namespace, session.title)
}

/// Only names that a person chose. The nearest of a Fleet's random ones is just another match.
async fn suggestion(session: &Session, name: &str) -> Option<String> {
    let fleets: Vec<Value> = session.all(&FLEET, &[]).await.ok()?;
    if fleets.iter().any(|fleet| name.starts_with(&format!("{}-", name_of(fleet)))) {
        return None;
    }
    let unowned = format!("!{}", keys::GAME_SERVER_SET);
    let servers: Vec<Value> = session.all(&SERVER, &[("labelSelector", &unowned)]).await.ok()?;
    let named = fleets.iter().map(|fleet| ("Fleet", fleet)).chain(servers.iter().map(|server| ("server", server)));
    let chosen = named.filter(|(_, object)| object["metadata"]["generateName"].is_null());
    let (noun, nearest) = chosen.max_by_key(|(_, object)| kinds::likeness(name, name_of(object)))?;
    kinds::is_alike(name, name_of(nearest)).then(|| format!("did you mean the {noun} {:?}?", name_of(nearest)))
}
