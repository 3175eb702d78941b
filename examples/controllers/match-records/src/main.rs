//! Keeps a ConfigMap for each Allocated game server, and tells a web service when its match has ended.
//!
//! The finalizer is on the record, not on the server, so a service that is down holds up no Fleet.
//! A controller sees states, not changes: a match that begins and ends between two runs gets no record.

#[cfg(test)]
mod tests;

use std::time::Duration;

use clap::Parser;
use http::{Request, Uri, header::CONTENT_TYPE};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::TokioExecutor,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, core::Expression};
use regatta_api::{GameServer, GameServerState};
use regatta_runtime::{
    Apply, Cache, Client, Controller, IgnoreNotFound, Key, Manager, Outcome, ReconcileError, Reconciler, Scope,
    set_controller,
};
use serde_json::json;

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
    install(&mut manager, options.report_to);
    Ok(manager.run_until_signal().await?)
}

fn install(manager: &mut Manager, report_to: Uri) {
    let servers = manager.cache::<GameServer>();
    let records = manager.scoped_cache::<ConfigMap>(Scope::all().labels(Expression::Exists(RECORD.into())));
    // `owns` would do while the server exists, but a record outlasts it.
    let server_of = |record: &ConfigMap| Some(Key::of(record).sibling(record.name_any().strip_suffix(SUFFIX)?));
    let controller = Controller::new("match-records", &servers).watches(&records, server_of);
    let http = legacy::Client::builder(TokioExecutor::new()).build_http();
    manager.add(controller.workers(4).timeout(Duration::from_secs(30)), Recorder { servers, records, http, report_to });
}

struct Recorder {
    servers: Cache<GameServer>,
    records: Cache<ConfigMap>,
    http: legacy::Client<HttpConnector, String>,
    report_to: Uri,
}

impl Reconciler for Recorder {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let playing = self
            .servers
            .get(&key)
            .filter(|server| server.state() == GameServerState::Allocated && !server.is_leaving());
        let record = self.records.get(&key.sibling(&format!("{}{SUFFIX}", key.name())));
        let is_of_this_match = |record: &ConfigMap| {
            playing.as_ref().is_some_and(|server| server.uid().as_ref() == record.labels().get(RECORD))
        };

        match (&playing, record) {
            (_, Some(record)) if record.metadata.deletion_timestamp.is_some() => {
                // If somebody deleted the record of a running match, the next run makes it again.
                let report = async { if is_of_this_match(&record) { Ok(()) } else { self.report(&record).await } };
                client.finalize(&*record, RECORD, report).await?;
            }
            (_, Some(record)) if !is_of_this_match(&record) => {
                // The server may begin another match before the service has heard of this one.
                let ended = client.patch(&*record, json!({"metadata": {"labels": {RECORD: "ended"}}})).await?;
                client.delete(&ended).await.ignore_not_found()?;
            }
            (Some(server), _) => {
                client.apply(&record_of(server)?, Apply::new().force()).await?;
            }
            (None, _) => {}
        }
        Ok(Outcome::Done)
    }
}

impl Recorder {
    async fn report(&self, record: &ConfigMap) -> Result<(), ReconcileError> {
        let request = Request::post(&self.report_to).header(CONTENT_TYPE, "application/json");
        match self.http.request(request.body(json!(record.data).to_string())?).await?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the service answered {status}").into()),
        }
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
