use std::{future::pending, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::Patch};
use regatta_api::GameServer;
use regatta_apiserver::{
    ApiServer, Verb,
    rbac::{Policy, Rbac},
    wait::until,
};
use regatta_runtime::{Manager, Metrics};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

pub(crate) fn as_deployed() -> Rbac {
    Rbac::new(Policy::from_yaml(include_str!("../deploy.yaml"), "default", "auto-restart").unwrap())
}

async fn api() -> (ApiServer, Api<GameServer>, Rbac) {
    let api = ApiServer::builder().crds(regatta_api::crds()).start().await.unwrap();
    let servers = Api::default_namespaced(api.client());
    (api, servers, as_deployed())
}

fn start(client: kube::Client, cooldown_seconds: u64) -> (JoinHandle<()>, Metrics) {
    let mut manager = Manager::new(client).namespaces(["default"]);
    crate::restart::install(&mut manager, Duration::from_secs(cooldown_seconds));
    let metrics = manager.metrics();
    (tokio::spawn(async { manager.run(pending()).await.unwrap() }), metrics)
}

pub(crate) async fn create_unhealthy(servers: &Api<GameServer>, metadata: Value) -> GameServer {
    let spec = json!({"ports": [{"containerPort": 7654, "hostPort": 7001}], "template": {}});
    let server = json!({"metadata": metadata, "spec": spec, "status": {"state": "Unhealthy"}});
    servers.create(&Default::default(), &serde_json::from_value(server).unwrap()).await.unwrap()
}

async fn is_replaced(servers: &Api<GameServer>, old: &GameServer) -> bool {
    servers.get_opt(&old.name_any()).await.unwrap().is_some_and(|server| server.uid() != old.uid())
}

/// Moves the clock on, without letting it run ahead while the API works.
async fn pass(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

async fn has_requeued(metrics: &Metrics, times: usize) {
    until("it has requeued", async || metrics.encode().contains(&format!(r#"result="requeue_after"}} {times}"#))).await;
}

#[tokio::test]
async fn after_the_cooldown_an_ownerless_server_is_made_anew_and_an_owned_one_only_deleted() {
    let (api, servers, rbac) = api().await;
    let solo = create_unhealthy(&servers, json!({"name": "solo"})).await;
    let owner = json!({"apiVersion": "other.test/v1", "kind": "Owner", "name": "owner", "uid": "1"});
    create_unhealthy(
        &servers,
        json!({"name": "owned", "labels": {"agones.dev/fleet": "arena"}, "ownerReferences": [owner]}),
    )
    .await;
    let (_run, metrics) = start(rbac.client(api.client()), 100);
    has_requeued(&metrics, 2).await;
    assert!(!is_replaced(&servers, &solo).await);

    pass(100).await;

    let maps = Api::<ConfigMap>::default_namespaced(api.client());
    until("the server is replaced", async || {
        is_replaced(&servers, &solo).await && maps.list(&Default::default()).await.unwrap().items.is_empty()
    })
    .await;
    until("the restart is counted", async || {
        metrics.encode().contains(r#"autorestart_gameservers_total{namespace="default",fleet="arena"} 1"#)
    })
    .await;
    let [new] = &servers.list(&Default::default()).await.unwrap().items[..] else {
        panic!("one server should be left")
    };
    assert_eq!((new.spec.ports[0].host_port, &new.status), (None, &None));
}

#[tokio::test]
async fn a_server_that_has_recovered_or_been_replaced_unseen_is_left_alone() {
    let (api, servers, rbac) = api().await;
    let (client, faults) = api.faulty_client();
    for name in ["recovered", "replaced"] {
        create_unhealthy(&servers, json!({"name": name})).await;
    }
    faults.watches::<GameServer>().hold();
    let (_run, metrics) = start(rbac.client(client), 100);
    has_requeued(&metrics, 2).await;
    servers
        .patch("recovered", &Default::default(), &Patch::Merge(json!({"status": {"state": "Ready"}})))
        .await
        .unwrap();
    servers.delete("replaced", &Default::default()).await.unwrap();
    create_unhealthy(&servers, json!({"name": "replaced"})).await;

    pass(100).await;

    until("it has run twice", async || metrics.encode().contains(r#"result="success"} 2"#)).await;
    assert_eq!(faults.requests::<GameServer>(Verb::Delete).count(), 0);
}

#[tokio::test]
async fn a_crash_between_the_deletion_and_the_creation_loses_nothing() {
    let (api, servers, rbac) = api().await;
    let (client, faults) = api.faulty_client();
    let solo = create_unhealthy(&servers, json!({"name": "solo", "labels": {"map": "dust"}})).await;
    let creations = faults.requests::<GameServer>(Verb::Create);
    creations.fail(1000, 500);
    let (crashing, _) = start(rbac.client(client), 0);
    creations.wait_for_count(1).await;
    crashing.abort();
    assert_eq!(servers.get_opt("solo").await.unwrap(), None);

    let _restarted = start(rbac.client(api.client()), 0);

    until("the server is replaced", async || is_replaced(&servers, &solo).await).await;
    assert_eq!(servers.get("solo").await.unwrap().labels(), solo.labels());
}

#[tokio::test]
async fn a_manifest_that_is_left_only_in_the_cache_brings_no_server_back() {
    let (api, servers, rbac) = api().await;
    let (client, faults) = api.faulty_client();
    let solo = create_unhealthy(&servers, json!({"name": "solo"})).await;
    let maps = Api::<ConfigMap>::default_namespaced(api.client());
    let saved = json!({
        "metadata": {"name": "solo.auto-restart.regatta.dev", "labels": {"auto-restart.regatta.dev/replaces": solo.uid()}},
        "data": {"gameserver.json": json!(crate::manifest::of(&solo)).to_string()},
    });
    let saved = maps.create(&Default::default(), &serde_json::from_value(saved).unwrap()).await.unwrap();
    faults.watches::<ConfigMap>().hold();
    let (_run, metrics) = start(rbac.client(client), 100);
    until("it has run", async || faults.requests::<GameServer>(Verb::Get).count() > 0).await;

    maps.delete(&saved.name_any(), &Default::default()).await.unwrap();
    servers.delete("solo", &Default::default()).await.unwrap();

    let has_succeeded = |line: &str| line.contains(r#"result="success"}"#) && !line.ends_with(" 0");
    until("it has seen the server go", async || metrics.encode().lines().any(has_succeeded)).await;
    assert_eq!(faults.requests::<GameServer>(Verb::Create).count(), 0);
}
