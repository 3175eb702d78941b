//! An operator with no games in it. A Greeting names a ConfigMap, whose `template` it fills in.
//!
//! A cluster may hold many large ConfigMaps, so only their metadata is watched, and the few that a
//! Greeting names are read live.

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::{net::SocketAddr, path::PathBuf};

use clap::Parser;
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{CustomResource, CustomResourceExt, core::PartialObjectMeta};
use regatta_runtime::{
    Admission, Cache, Client, Conditions, Controller, IgnoreNotFound, Key, Manager, Outcome, ReconcileError,
    Reconciler, Webhook, Webhooks,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "greeter.regatta.dev", version = "v1", kind = "Greeting", namespaced, status = "GreetingStatus")]
#[serde(rename_all = "camelCase")]
struct GreetingSpec {
    /// The ConfigMap whose `template` has `{name}` in it.
    config_map: String,
    /// Whom to greet. It cannot be changed.
    name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct GreetingStatus {
    /// Absent while there is no template.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    /// `Ready`, for `kubectl wait`.
    #[serde(default)]
    conditions: Vec<Condition>,
}

/// Fills in Greetings. It finds the cluster as kubectl does
#[derive(Parser)]
struct Options {
    /// Print the CRD, and exit
    #[arg(long)]
    crd: bool,
    /// Serve the webhook at /validate, with the tls.crt and tls.key in this folder
    #[arg(long, value_name = "FOLDER")]
    certificate: Option<PathBuf>,
    /// Where the webhook listens
    #[arg(long, default_value = "0.0.0.0:9443", value_name = "ADDRESS")]
    listen: SocketAddr,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if options.crd {
        return Ok(serde_json::to_writer_pretty(std::io::stdout(), &Greeting::crd())?);
    }
    tracing_subscriber::fmt::init();
    let mut manager = Manager::new(kube::Client::try_default().await?);
    install(&mut manager);
    if let Some(folder) = options.certificate {
        manager.serve_webhooks(
            Webhooks::new(TcpListener::bind(options.listen).await?, folder)?.route("/validate", validator()),
        );
    }
    Ok(manager.run_until_signal().await?)
}

fn install(manager: &mut Manager) {
    let greetings = manager.cache::<Greeting>();
    let maps = manager.cache::<PartialObjectMeta<ConfigMap>>();
    let by_map = greetings.index(|greeting| [map_of(greeting)]);
    // No filter on the generation: a run may have compared with a stale status, and must see the next.
    let controller = Controller::new("greeter", &greetings)
        .watches(&maps, move |map| by_map.get(&Key::of(map)).into_iter().map(|greeting| Key::of(&*greeting)));
    manager.add(controller, Greeter { greetings, maps });
}

fn map_of(greeting: &Greeting) -> Key {
    Key::of(greeting).sibling(&greeting.spec.config_map)
}

struct Greeter {
    greetings: Cache<Greeting>,
    maps: Cache<PartialObjectMeta<ConfigMap>>,
}

impl Reconciler for Greeter {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let Some(greeting) = self.greetings.get(&key) else { return Ok(Outcome::Done) };
        // A missing ConfigMap is no error: its arrival wakes this key. One that the cache has never held could go
        // again without waking it, so that counts as missing too.
        let map = match self.maps.get(&map_of(&greeting)) {
            Some(known) => client.get_live::<ConfigMap>(&Key::of(&*known)).await?,
            None => None,
        };
        let template = map.and_then(|map| map.data?.remove("template"));
        let message = template.map(|template| template.replace("{name}", &greeting.spec.name));
        let next = Conditions::after(&*greeting, greeting.status.as_ref().map_or(&[], |status| &status.conditions));
        let ready = match message {
            Some(_) => next.of("Ready", true, "Filled", ""),
            None => next.of("Ready", false, "NoTemplate", "The ConfigMap is missing, or has no `template`"),
        };
        let status = GreetingStatus { message, conditions: vec![ready] };
        if greeting.status.as_ref() != Some(&status) {
            client.set_status(&*greeting, &status).await.ignore_not_found()?;
        }
        Ok(Outcome::Done)
    }
}

fn validator() -> Webhook {
    Webhook::new(|admission: Admission<Greeting>| async move {
        let spec = &admission.object.spec;
        if spec.name.trim().is_empty() || spec.config_map.is_empty() {
            Err("spec.name and spec.configMap must not be blank".into())
        } else if admission.old_object.as_ref().is_some_and(|old| old.spec.name != spec.name) {
            Err("spec.name cannot be changed".into())
        } else {
            Ok(admission)
        }
    })
}
