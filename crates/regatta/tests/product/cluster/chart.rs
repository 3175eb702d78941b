use std::process::Stdio;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Pod, Secret, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::RoleBinding,
};
use kube::{Api, ResourceExt, api::Patch};
use regatta_api::{Fleet, GameServer, GameServerState};
use regatta_apiserver::wait::until;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::Command,
};

use super::{
    CHART, SYSTEM, allocation_works, control_script, healthy_pair, kubeconfig, replicas, run, upgrade, world, world_in,
};
use crate::{
    daemon::BINARY,
    world::{assert_answers, tell},
};

#[tokio::test]
#[ignore = "needs a cluster"]
async fn its_pods_and_the_sidecar_pass_the_restricted_security_level() {
    let (_scratch, world) = world().await;
    let restricted =
        Patch::Merge(json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}));
    Api::<Namespace>::all(world.client.clone())
        .patch(&world.namespace, &Default::default(), &restricted)
        .await
        .unwrap();
    let admit = async |mut spec: serde_json::Value| {
        spec["serviceAccountName"] = "agones-sdk".into();
        world.post::<Pod>("dryRun=All", json!({"metadata": {"name": "trial"}, "spec": spec})).await.map(drop)
    };
    until("the level is enforced", async || admit(json!({"containers": [world.demo_container("lax")]})).await.is_err())
        .await;

    for name in ["regatta", "regatta-ping"] {
        let deployment = world_in(SYSTEM).await.get::<Deployment>(name).await;
        assert_eq!(admit(json!(deployment.spec.template.spec)).await, Ok(()));
    }

    // The game's own container is its author's business; the sidecar must need no help.
    let mut game = world.demo_container("game");
    game["securityContext"] = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    world.ready_server("strict", json!({"template": {"spec": {"containers": [game]}}})).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_replica_serves_on_the_host_network_and_on_loopback_and_leaves_the_sidecars_user_open() {
    let (_scratch, world) = world().await;
    let values = |is_on_host, replicas, [https, health, allocator]: [u16; 3], user| {
        format!(
            "agones.extensions.hostNetwork={is_on_host},agones.controller.replicas={replicas},\
             agones.extensions.webhooks.port={https},agones.extensions.http.port={health},\
             agones.allocator.service.http.targetPort={allocator},sidecar.runAsUser={user}"
        )
    };
    upgrade(&values(true, 1, [18081, 18080, 18443], "cluster")).await;
    until("only the new replica is left", async || replicas().await.len() == 1).await;
    allocation_works(&world).await;

    let server = world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await.remove(0);
    let pod = json!(world.get::<Pod>(&server.name_any()).await.spec);
    assert!(pod["initContainers"][0]["securityContext"]["runAsUser"].is_null());
    assert!(pod["affinity"]["nodeAffinity"].to_string().contains("kubernetes.io/arch"));

    let mut kubectl = Command::new("kubectl");
    kubectl.args(["--kubeconfig", &kubeconfig(), "-n", SYSTEM, "port-forward", "deployment/regatta", ":18080"]);
    let mut forward = kubectl.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(forward.stdout.take().unwrap()).lines();
    let line = lines.next_line().await.unwrap().unwrap();
    let mut stream = TcpStream::connect(line.split(' ').nth(2).unwrap()).await.unwrap();
    stream.write_all(b"GET /live HTTP/1.0\r\n\r\n").await.unwrap();
    let status = BufReader::new(stream).lines().next_line().await.unwrap();
    assert_eq!(status.as_deref(), Some("HTTP/1.0 200 OK"));

    upgrade(&values(false, 2, [8081, 8080, 8443], "1000")).await;
    healthy_pair().await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_secret_of_agones_chart_keeps_its_type_and_entries_through_every_upgrade() {
    let (_scratch, world) = world().await;
    let data = json!({"tls.crt": "Y3J0", "tls.key": "a2V5"});
    let metadata = json!({"name": "allocator-tls", "labels": {"chart": "agones-1.60.0"}});
    world.post::<Secret>("", json!({"metadata": metadata, "type": "kubernetes.io/tls", "data": data})).await.unwrap();

    // After the first time, the Secret has only this chart's labels.
    for generates in [false, false, true] {
        let values = format!("--set=agones.allocator.generateTLS={generates}");
        let only = "--show-only=templates/allocator.yaml";
        let text = run(
            "helm",
            &[
                "template",
                "regatta",
                CHART,
                "-n",
                &world.namespace,
                "--dry-run=server",
                "--take-ownership",
                &values,
                only,
            ],
        )
        .await;
        let rendered = text.split("\n---").find(|document| document.contains("name: allocator-tls\n")).unwrap();
        let rendered = regatta_manifest::read_body(rendered.to_owned().into()).await.unwrap();
        let secret: Secret = serde_json::from_value(rendered).unwrap();
        assert_eq!((json!(secret.data), secret.type_.as_deref()), (data.clone(), Some("kubernetes.io/tls")));
        world.api().replace("allocator-tls", &Default::default(), &secret).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn preflight_says_how_to_go_back_to_agones_unless_that_would_roll_a_fleet() {
    let (_scratch, world) = world().await;
    healthy_pair().await;
    let preflight = async || {
        let mut command = Command::new(BINARY);
        let output = command.args(["preflight", "--to=agones", "--kubeconfig", &kubeconfig()]).output().await.unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    world.create_dev_fleet("arena", 1, json!({})).await;
    world.settles("arena", 1, 0).await;
    // The namespaces of earlier tests may still be going.
    until("nothing blocks", async || preflight().await.0).await;
    assert!(preflight().await.1.contains("helm rollback regatta REVISION -n agones-system"));

    world.patch::<Fleet>("arena", json!({"spec": {"template": {"spec": {"health": {"periodSeconds": 5}}}}})).await;

    let (is_safe, report) = preflight().await;
    assert!(
        !is_safe && report.contains(&format!("Blocker: Fleet {}/arena: Agones would roll", world.namespace)),
        "{report}"
    );
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn removing_the_chart_ends_no_match_and_installing_it_again_carries_on() {
    // The chart's own game namespace, since its account and role must stay.
    let world = world_in("default").await;
    healthy_pair().await;
    world.ready_fleet("survivor", 2, world.demo_spec(json!({}))).await;
    let server = world.allocate("survivor").await;
    let values = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&values, run("helm", &["get", "values", "regatta", "-n", SYSTEM, "-o", "yaml"]).await).unwrap();

    run("helm", &["uninstall", "regatta", "-n", SYSTEM]).await;
    until("the replicas are gone", async || replicas().await.is_empty()).await;

    assert_answers(&server).await;
    world.get::<ServiceAccount>("agones-sdk").await;
    world.get::<RoleBinding>("agones-sdk-access").await;
    world.get::<PodDisruptionBudget>("agones-gameserver-safe-to-evict-false").await;
    tell(&server, "READY; RESERVE 0").await;
    world.reaches(&server.name_any(), GameServerState::Reserved).await;

    run("helm", &["install", "regatta", CHART, "-n", SYSTEM, "--wait", "-f", values.path().to_str().unwrap()]).await;
    healthy_pair().await;
    tell(&server, "EXIT").await;
    world.settles("survivor", 2, 0).await;
    world.api::<Fleet>().delete("survivor", &Default::default()).await.unwrap();
    until("its servers are gone", async || world.list::<GameServer>().await.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn it_runs_from_a_kubeconfig_without_the_deployment() {
    // Elsewhere, the API server may have no route to this machine.
    if control_script().is_none() {
        return;
    }
    let (_scratch, world) = world().await;
    upgrade("agones.controller.replicas=0").await;
    until("the replicas are gone", async || replicas().await.is_empty()).await;

    let mut regatta =
        Command::new(BINARY).args(["cluster", "--kubeconfig", &kubeconfig()]).kill_on_drop(true).spawn().unwrap();
    allocation_works(&world).await;
    let manifest = json!({"metadata": {"name": "trial"}, "spec": world.demo_spec(json!({}))});
    until("admission works", async || world.post::<GameServer>("dryRun=All", manifest.clone()).await.is_ok()).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    assert_answers(&world.allocate("arena").await).await;

    kill_process(Pid::from_raw(regatta.id().unwrap().cast_signed()).unwrap(), Signal::TERM).unwrap();
    assert!(regatta.wait().await.unwrap().success());
    upgrade("agones.controller.replicas=2").await;
    healthy_pair().await;
}
