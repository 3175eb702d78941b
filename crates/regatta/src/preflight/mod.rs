//! `regatta preflight`: reads a cluster, and says whether and how it can change products.

mod installation;
mod upgrade;

use std::{ffi::OsStr, path::PathBuf};

use anyhow::{Context, ensure};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use k8s_openapi::{
    api::{
        core::v1::{Node, Pod, ServiceAccount},
        rbac::v1::ClusterRole,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api, Client,
    api::{ListParams, ObjectMeta},
    core::Request,
};
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerAllocationPolicy, GameServerSet, keys};
use regatta_ctl::kubeconfig;
use regatta_orchestrator::takeover::{ClusterObjects, Finding, Product, Severity, review};
use regatta_runtime::Object;
use serde_json::Value;

use self::{
    installation::{Installation, Parts},
    upgrade::Upgrade,
};
use crate::{cli::ARCHITECTURES, say};

const PAGE_SIZE: u32 = 500;

#[derive(Args)]
pub(crate) struct Options {
    /// The product to move to
    #[arg(long, value_name = "PRODUCT", default_value = "regatta", value_parser = product())]
    to: Product,

    /// The cluster to check [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// What Regatta's images were built for
    #[arg(long, value_name = "LIST", default_value = "amd64", value_delimiter = ',', value_parser = ARCHITECTURES)]
    architectures: Vec<String>,

    /// Regatta's chart, against which helm checks the release's values
    #[arg(long, value_name = "FOLDER", default_value = "charts/regatta")]
    chart: String,

    /// More flags for `helm upgrade`, such as `--set` for a value that the chart refuses
    #[arg(last = true, value_name = "HELM_FLAGS")]
    helm_flags: Vec<String>,
}

fn product() -> impl TypedValueParser<Value = Product> {
    PossibleValuesParser::new(["regatta", "agones"])
        .map(|name| if name == "agones" { Product::Agones } else { Product::Regatta })
}

pub(crate) async fn run(options: Options) -> anyhow::Result<()> {
    let Options { to, kubeconfig, context, architectures, chart, helm_flags } = options;
    let config = kubeconfig::load_cluster(kubeconfig.as_deref(), context.as_deref())?;
    say(&format!("Checking {} for a move to {to:?}", config.cluster_url));
    let client = kubeconfig::client(config)?;
    let installation = installation(&client).await?;
    ensure!(installation.product != to, "this cluster runs {to:?} already; --to names the product to move to");
    let objects = objects(&client).await?;
    say(&format!("Fleets: {}. Servers: {}.", objects.fleets.len(), objects.servers.len()));

    let mut findings = [installation.review(to), review(&objects, to, &architectures)].concat();
    let instructions = match (&installation.release, to) {
        (None, _) => String::new(),
        (Some(release), Product::Agones) => release.rollback_instructions(),
        (Some(release), Product::Regatta) => {
            let policies = &objects.policies;
            let upgrade =
                Upgrade { release, chart: &chart, architectures: &architectures, policies, flags: &helm_flags };
            let file = kubeconfig.iter().flat_map(|file| [OsStr::new("--kubeconfig"), file.as_os_str()]);
            let context = context.iter().flat_map(|name| ["--kube-context", name].map(OsStr::new));
            findings.extend(upgrade.review("helm", &Vec::from_iter(file.chain(context))));
            upgrade.instructions()
        }
    };
    findings.sort();
    for Finding { severity, subject, text } in &findings {
        // The text may quote what others wrote into the cluster.
        say(&format!("{severity:?}: {subject}: {text}").replace(char::is_control, "\u{fffd}"));
    }
    let blockers = findings.iter().filter(|finding| finding.severity == Severity::Blocker).count();
    ensure!(blockers == 0, "the move is not safe; blockers: {blockers}");
    say(&format!(
        "Nothing blocks the move.\n\n{instructions}\n\nNever uninstall Agones' chart: that deletes every game."
    ));
    Ok(())
}

async fn installation(client: &Client) -> anyhow::Result<Installation> {
    let version = client.apiserver_version().await.context("cannot reach the cluster")?;
    let allocation_api = Api::<APIService>::all(client.clone()).get_opt("v1.allocation.agones.dev").await?;
    let allocation_api = allocation_api.context("this cluster runs neither Agones nor Regatta")?;
    let definition =
        Api::<CustomResourceDefinition>::all(client.clone()).get_metadata("gameservers.agones.dev").await?;
    let parts = Parts {
        crd: definition.metadata,
        accounts: metadata::<ServiceAccount>(client).await?,
        cluster_roles: metadata::<ClusterRole>(client).await?,
    };
    Ok(Installation::new(version, &allocation_api, parts))
}

async fn metadata<K: Object>(client: &Client) -> anyhow::Result<Vec<ObjectMeta>> {
    let objects = list::<K>(client, ListParams::default()).await?;
    Ok(serde_json::from_value(objects.into_iter().map(|mut object| object["metadata"].take()).collect())?)
}

async fn objects(client: &Client) -> anyhow::Result<ClusterObjects> {
    let of_games = ListParams::default().labels(&format!("{}={}", keys::ROLE, keys::ROLE_GAME_SERVER));
    let all = ListParams::default;
    Ok(ClusterObjects {
        fleets: list::<Fleet>(client, all()).await?,
        sets: list::<GameServerSet>(client, all()).await?,
        servers: list::<GameServer>(client, all()).await?,
        autoscalers: list::<FleetAutoscaler>(client, all()).await?,
        policies: list::<GameServerAllocationPolicy>(client, all()).await?,
        pods: serde_json::from_value(list::<Pod>(client, of_games).await?.into())?,
        nodes: serde_json::from_value(list::<Node>(client, all()).await?.into())?,
    })
}

/// Of all namespaces, as they are stored.
async fn list<K: Object>(client: &Client, params: ListParams) -> anyhow::Result<Vec<Value>> {
    let mut params = params.limit(PAGE_SIZE);
    let mut objects = Vec::new();
    loop {
        let request = Request::new(K::url_path(&(), None)).list(&params)?;
        let mut page: Value =
            client.request(request).await.with_context(|| format!("cannot list {}", K::plural(&())))?;
        objects.extend(page["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
        match page["metadata"]["continue"].as_str() {
            None | Some("") => return Ok(objects),
            Some(token) => params = params.continue_token(token),
        }
    }
}
