//! Keeps a ConfigMap for each Allocated game server, and tells a web service when its match has ended.
//!
//! The finalizer is on the record, not on the server, so a service that is down holds up no Fleet.
//! A controller sees states, not changes: a match that begins and ends between two runs gets no record.

mod service;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::time::Duration;

use clap::Parser;
use http::Uri;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Expression};
use regatta_api::{GameServer, GameServerState};
use regatta_runtime::{
    Apply, Cache, Client, Controller, IgnoreNotFound, Key, Manager, Outcome, ReconcileError, Reconciler, Scope,
    set_controller,
};
use serde_json::json;

use crate::service::{Service, WebService};

/// The label of a record, and its finalizer.
const RECORD: &str = "match-records.regatta.dev/record";
/// After the server's name, so that no ConfigMap of the user's is mistaken for a record.
const SUFFIX: &str = ".match-records.regatta.dev";

/// Keeps a record of each match, and reports its end. It finds the cluster as kubectl does
#[derive(Parser)]
struct Options {
    /// The http:// URL that gets a POST for each recorded match that has ended, at least once
    #[arg(long, value_name = "URL")]
    report_to: Uri,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt::init();
    let mut manager = Manager::new(kube::Client::try_default().await?);
    install(&mut manager, WebService::at(options.report_to));
    Ok(manager.run_until_signal().await?)
}

fn install(manager: &mut Manager, service: impl Service) {
    let servers = manager.cache::<GameServer>();
    let records = manager.scoped_cache::<ConfigMap>(Scope::all().labels(Expression::Exists(RECORD.into())));
    // `owns` would do while the server exists, but a record outlasts it.
    let server_of = |record: &ConfigMap| Some(Key::of(record).sibling(record.name_any().strip_suffix(SUFFIX)?));
    let controller = Controller::new("match-records", &servers).watches(&records, server_of);
    manager.add(controller.workers(4).timeout(Duration::from_secs(30)), Recorder { servers, records, service });
}

struct Recorder<S> {
    servers: Cache<GameServer>,
    records: Cache<ConfigMap>,
    service: S,
}

impl<S: Service> Reconciler for Recorder<S> {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let is_playing = |server: &GameServer| server.state() == GameServerState::Allocated && !server.is_leaving();
        let record = self.records.get(&key.sibling(&format!("{}{SUFFIX}", key.name())));
        if record.is_none() && !self.servers.get(&key).is_some_and(|server| is_playing(&server)) {
            return Ok(Outcome::Done);
        }
        // Live, since the cache of servers may be behind that of records, and a report cannot be taken back.
        let playing = client.get_live::<GameServer>(&key).await?.filter(is_playing);

        match (playing, record) {
            // An apply could overwrite the record of an earlier match, which the cache does not show yet.
            (Some(server), None) => _ = client.create(record_of(&server)?).await?,
            (Some(server), Some(record)) if server.uid().as_ref() == record.labels().get(RECORD) => {
                // If somebody has deleted it, the finalizer keeps it as it is until the match ends.
                if record.metadata.deletion_timestamp.is_none() {
                    let mut wanted = record_of(&server)?;
                    wanted.metadata.resource_version = record.resource_version();
                    client.apply(&wanted, Apply::new().force()).await?;
                }
            }
            (_, Some(record)) if record.metadata.deletion_timestamp.is_some() => {
                client.finalize(&*record, RECORD, self.service.report(json!(record.data))).await?;
            }
            (_, Some(record)) => {
                // The server may begin another match before the service has heard of this one.
                let ended = client.patch(&*record, json!({"metadata": {"labels": {RECORD: "ended"}}})).await?;
                client.delete(&ended).await.ignore_not_found()?;
            }
            (None, None) => {}
        }
        Ok(Outcome::Done)
    }
}

/// Only the fields that this controller owns. Others may add theirs.
fn record_of(server: &GameServer) -> Result<ConfigMap, ReconcileError> {
    let mut record: ConfigMap = serde_json::from_value(json!({
        "metadata": {
            "name": format!("{}{SUFFIX}", server.name_any()),
            "namespace": server.namespace(),
            "labels": {RECORD: server.uid()},
            "finalizers": [RECORD],
        },
        "data": {"server": Key::of(server).to_string(), "uid": server.uid(), "labels": json!(server.labels()).to_string()},
    }))?;
    set_controller(&mut record, server)?;
    Ok(record)
}
