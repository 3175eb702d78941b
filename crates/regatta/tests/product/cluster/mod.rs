//! What only a cluster shows. Most of these disturb the installation, so `cargo xtask e2e` runs them one at a time.

mod access;
mod allocator;
mod availability;
mod certificates;
mod chart;
mod dashboard;
mod ended;
mod example;
mod fleets;
mod last_release;
mod lifecycle;
mod load;
mod machine;
mod nodes;
mod traffic;

use std::{env, net::IpAddr, process::Command};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Pod, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::RoleBinding,
};
use kube::{
    Api, ResourceExt,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use regatta_api::GameServerAllocation;
use regatta_apiserver::wait::{eventually, until};
use serde_json::json;

pub(crate) use self::machine::Machine;
use crate::world::World;

const KUBECONFIG: &str = "REGATTA_TEST_KUBECONFIG";
const SCRIPT: &str = "REGATTA_TEST_CLUSTER";
pub(crate) const SYSTEM: &str = "agones-system";
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/regatta");

pub(crate) fn is_named() -> bool {
    env::var_os(KUBECONFIG).is_some()
}

/// Whether xtask has started the cluster, and so the tests run beside its control plane.
pub(crate) fn is_own() -> bool {
    env::var_os(SCRIPT).is_some()
}

pub(crate) async fn control_plane_address() -> IpAddr {
    config().await.cluster_url.host().unwrap().parse().unwrap()
}

pub(crate) fn kubeconfig() -> String {
    env::var(KUBECONFIG).expect("run this test with `cargo xtask e2e`")
}

pub(crate) async fn config() -> kube::Config {
    let file = Kubeconfig::read_from(kubeconfig()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    // A retry would hide a failed request.
    config.default_retry = false;
    config
}

pub(crate) async fn world_in(namespace: &str) -> World {
    let demo = json!({"image": env::var("REGATTA_TEST_IMAGE").unwrap(), "args": ["demo-game"]});
    World::new(config().await.try_into().unwrap(), namespace, demo)
}

/// Deletes a namespace when dropped.
pub(crate) struct Scratch(String);

impl Drop for Scratch {
    fn drop(&mut self) {
        // A failed cleanup must not hide the test's own result.
        _ = Command::new("kubectl")
            .args(["--kubeconfig", &kubeconfig(), "delete", "namespace", "--wait=false", &self.0])
            .output();
    }
}

/// A new namespace in which the SDK has the ClusterRole `agones-sdk`, and nothing more.
pub(crate) async fn world() -> (Scratch, World) {
    let namespace = json!({"metadata": {"generateName": "test-", "labels": {"regatta.dev/test": ""}}});
    let namespaces = Api::<Namespace>::all(config().await.try_into().unwrap());
    let name =
        namespaces.create(&Default::default(), &serde_json::from_value(namespace).unwrap()).await.unwrap().name_any();

    let world = world_in(&name).await;
    world.post::<ServiceAccount>("", json!({"metadata": {"name": "agones-sdk"}})).await.unwrap();
    let binding = json!({
        "metadata": {"name": "agones-sdk-access"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "agones-sdk"},
        "subjects": [{"kind": "ServiceAccount", "name": "agones-sdk", "namespace": name}],
    });
    world.post::<RoleBinding>("", binding).await.unwrap();
    (Scratch(name), world)
}

/// Copies the budget that the chart makes in each namespace of games.
pub(crate) async fn protect_from_eviction(world: &World) {
    const NAME: &str = "agones-gameserver-safe-to-evict-false";
    let budget = world_in("default").await.get::<PodDisruptionBudget>(NAME).await;
    world.create::<PodDisruptionBudget>(NAME, json!(budget.spec)).await;
}

/// Runs a program against the cluster, and gives its output.
pub(crate) async fn run(program: &str, arguments: &[&str]) -> String {
    let output =
        tokio::process::Command::new(program).args(arguments).env("KUBECONFIG", kubeconfig()).output().await.unwrap();
    assert!(output.status.success(), "{program} {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The script that controls the cluster's own processes. A cluster that the user names has none.
pub(crate) fn control_script() -> Option<String> {
    env::var(SCRIPT).inspect_err(|_| eprintln!("skipped: it needs the cluster that xtask starts")).ok()
}

/// Changes one value of the release, and waits until that has taken effect.
async fn upgrade(setting: &str) {
    run("helm", &["upgrade", "regatta", CHART, "-n", SYSTEM, "--reuse-values", "--wait", "--set", setting]).await;
}

pub(crate) async fn replicas() -> Vec<Pod> {
    let selector = ListParams::default().labels("agones.dev/role=controller");
    world_in(SYSTEM).await.api().list(&selector).await.unwrap().items
}

/// Waits until there are just two replicas, both Ready, and allocation works. Gives the leader first.
pub(crate) async fn healthy_pair() -> [Pod; 2] {
    let system = world_in(SYSTEM).await;
    let pair = eventually("two replicas are Ready, and one leads", async || {
        let leader = system.api::<Lease>().get("agones-controller-lock").await.ok()?.spec?.holder_identity?;
        let mut pair: [Pod; 2] = replicas().await.try_into().ok()?;
        pair.sort_by_key(|pod| pod.name_any() != leader);
        let is_ready = |pod: &Pod| {
            pod.metadata.deletion_timestamp.is_none() && json!(pod.status)["containerStatuses"][0]["ready"] == true
        };
        (pair[0].name_any() == leader && pair.iter().all(is_ready)).then_some(pair)
    })
    .await;
    allocation_works(&system).await;
    pair
}

async fn allocation_works(world: &World) {
    until("allocation works", async || world.post::<GameServerAllocation>("dryRun=All", json!({})).await.is_ok()).await;
}
