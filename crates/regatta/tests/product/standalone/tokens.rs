use std::fs;

use futures::{StreamExt, TryStreamExt};
use kube::{
    api::WatchEvent,
    config::{KubeConfigOptions, Kubeconfig},
};
use regatta_api::Fleet;
use regatta_apiserver::{ApiServer, Role, wait::eventually};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    daemon::Daemon,
    terminal::{ROOT, Terminal},
    web::Web,
};

const SECRET_AND_SETTINGS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: games}}
---
{apiVersion: v1, kind: Secret, metadata: {name: rcon}, stringData: {password: swordfish}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {map: reef}}
";

pub(super) async fn client_of(holder: &Terminal) -> kube::Client {
    let kubeconfig = Kubeconfig::read_from(holder.home().join("kubeconfig")).unwrap();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    config.try_into().unwrap()
}

pub(super) async fn code(client: &kube::Client, method: &str, path: &str) -> u16 {
    let request = http::Request::builder().method(method).uri(path).body(Vec::new().into()).unwrap();
    client.send(request).await.unwrap().status().as_u16()
}

#[tokio::test]
async fn each_role_does_its_job_and_no_other() {
    let (daemon, world) = Daemon::started(&[]).await;
    let admin = Terminal::of(daemon.kubeconfig(), "default");
    let viewer = admin.with_new_token("support", "--role view").await;
    let matchmaker = admin.with_new_token("lobby", "--role allocate").await;
    let deployer = admin.with_new_token("ci", "--role deploy").await;

    deployer.write("extras.yaml", SECRET_AND_SETTINGS);
    deployer.ok(&format!("apply -f extras.yaml -f {ROOT}/examples/fleet.yaml")).await;
    for line in ["scale arena --replicas 2", "rollout pause arena", "rollout resume arena", "rollout status arena"] {
        deployer.ok(line).await;
    }
    world.settles("arena", 2, 0).await;
    matchmaker.run("allocate arena --wait").await.assert(0, &["127.0.0.1:"]);
    world.settles("arena", 1, 1).await;
    for line in ["get servers -o wide", "logs arena", "doctor", "rollout status arena", "rollout history arena"] {
        viewer.ok(line).await;
    }
    let server = viewer.ok("get servers -o name").await;
    for line in ["status", "describe arena", "events arena", &format!("describe {}", server.lines().next().unwrap())] {
        let ran = viewer.run(line).await;
        assert!(ran.code == 0 && !ran.err.contains("may not"), "{ran:#?}");
    }
    let diff = format!("diff -f {ROOT}/examples/fleet.yaml");
    deployer.run(&diff).await.assert(3, &["would not roll"]);
    viewer.run(&diff).await.assert(1, &["cannot patch"]);

    let lacks = r#"the token "support" with the role "view" cannot patch resource "fleets/scale""#;
    viewer.run("scale arena --replicas 0").await.assert(1, &[lacks]);
    viewer.run("allocate arena").await.assert(1, &["cannot create"]);
    matchmaker.run("get fleets").await.assert(1, &[r#"the role "allocate" cannot list"#]);
    for holder in [&viewer, &matchmaker, &deployer] {
        let client = client_of(holder).await;
        for (method, path) in [("GET", "/tokens"), ("POST", "/tokens"), ("DELETE", "/tokens/ci")] {
            assert_eq!(code(&client, method, path).await, 403, "{method} {path}");
        }
        assert_eq!(code(&client, "DELETE", "/api/v1/namespaces/games").await, 403);
        assert_eq!(code(&client, "GET", "/apis").await, 200);
    }
    deployer.run("token create more --role deploy").await.assert(1, &["only the administrator"]);

    let client = client_of(&viewer).await;
    assert_eq!(code(&client, "GET", "/apis/metrics.k8s.io/v1beta1/pods").await, 200);
    for (method, path) in [
        ("GET", "secrets"),
        ("GET", "secrets?watch=true"),
        ("GET", "namespaces/default/secrets"),
        ("GET", "namespaces/default/secrets/rcon"),
        ("GET", "namespaces/default/%73ecrets/rcon"),
        ("PATCH", "namespaces/default/secrets/rcon?dryRun=All"),
        ("DELETE", "namespaces/default/secrets/rcon?dryRun=All"),
    ] {
        assert_eq!(code(&client, method, &format!("/api/v1/{path}")).await, 403, "{method} {path}");
    }
    deployer.ok("delete fleet arena --now").await;
}

#[tokio::test]
async fn revocation_and_expiry_end_what_is_open() {
    let (daemon, world) = Daemon::started(&[]).await;
    let admin = Terminal::of(daemon.kubeconfig(), "default");
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let viewer = admin.with_new_token("support", "--role view").await;
    let mut log = viewer.start("logs -f arena");
    log.printed(&["[arena-"]).await;
    let mut table = viewer.start("get fleets -w");
    table.printed(&["arena"]).await;

    admin.run("token revoke support").await.assert(0, &["token/support revoked"]);

    for mut command in [log, table] {
        command.printed(&[r#"the token "support" was revoked"#]).await;
        assert_eq!(command.ended().await, 1);
    }

    // On a busy machine, a token may expire before its watch is open.
    let watch = eventually("a watch is open", async || {
        // The token of the last try holds the name until it has expired.
        admin.run("token revoke brief").await;
        let brief = admin.with_new_token("brief", "--role view --ttl 2s").await;
        let fleets = kube::Api::<Fleet>::all(client_of(&brief).await);
        let mut events = fleets.watch(&Default::default(), "0").await.ok()?.boxed();
        matches!(events.next().await, Some(Ok(WatchEvent::Added(_)))).then_some((brief, events))
    });
    let (brief, events) = watch.await;
    let events: Vec<_> = events.try_collect().await.unwrap();
    assert!(matches!(events.last(), Some(WatchEvent::Error(status)) if status.code == 401), "{events:?}");
    brief.run("get fleets").await.assert(1, &[r#"the token "brief" expired at 20"#]);
    admin.run("token list").await.assert(0, &["There are no tokens"]);
    admin.ok("token create brief --role view").await;
}

#[tokio::test]
async fn a_revoked_token_stays_so_through_reuse_of_its_name_a_restart_and_a_restore() {
    let (mut daemon, _) = Daemon::started(&[]).await;
    let admin = Terminal::of(daemon.kubeconfig(), "default");
    let files = Terminal::new();
    let data = daemon.path("data").display().to_string();
    let url = daemon.printed("Regatta is up").await;
    let same_port = ["--api-port", url.split([':', ',']).nth(2).unwrap()];
    let old = admin.with_new_token("ci", "--role deploy").await;
    let token = admin.ok("token create lobby --role allocate --ttl 30d").await;
    files.ok(&format!("backup before --data-dir {data}")).await;
    admin.run("token create ci --role view").await.assert(1, &["already exists"]);
    admin.run("token create ../ci --role view").await.assert(1, &["cannot be a token's name"]);
    admin.run("token create long --role view --ttl 4000d").await.assert(1, &["3650 days"]);
    admin.run("token revoke loby").await.assert(1, &[r#"did you mean "lobby"?"#]);
    admin.ok("token revoke ci").await;
    let new = admin.with_new_token("ci", "--role view").await;

    daemon.stop(Signal::TERM).await;
    for file in fs::read_dir(daemon.path("data/api")).unwrap().flatten() {
        if file.file_name().to_string_lossy().starts_with("state.db") {
            fs::remove_file(file.path()).unwrap();
        }
    }
    files.ok(&format!("restore before --data-dir {data}")).await;
    fs::write(daemon.path("data/api/tokens/torn.json"), "{").unwrap();
    daemon.start(&same_port).await;

    old.run("get fleets").await.assert(1, &[r#"the token "ci" was revoked"#]);
    new.ok("get fleets").await;
    let table = admin.ok("token list").await;
    let rows = Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace().take(2)).join(" ")));
    assert_eq!(rows, ["NAME ROLE", "ci view", "lobby allocate"]);
    let stored = fs::read_to_string(daemon.path("data/api/tokens/lobby.json")).unwrap();
    let listed = admin.ok("token list -o json").await;
    assert!(token.trim().split('.').all(|part| !stored.contains(part) && !listed.contains(part)));

    daemon.stop(Signal::TERM).await;
    fs::remove_file(daemon.path("data/api/token.key")).unwrap();
    daemon.start(&same_port).await;
    new.run("get fleets").await.assert(1, &["Unauthorized"]);
    admin.run("token list").await.assert(0, &["There are no tokens"]);
}

#[tokio::test]
async fn a_kubeconfig_points_to_the_public_name_if_the_api_listens_everywhere() {
    let builder = ApiServer::builder().listen(([0, 0, 0, 0], 0).into()).also_known_as("play.invalid".into());
    let api = builder.roles([Role::new("view")]).start().await.unwrap();
    let files = Terminal::new();
    let admin = Terminal::of(files.write("kubeconfig", api.kubeconfig()), "default");

    let ran = admin.run("token create support --role view -o kubeconfig").await;

    ran.assert(0, &[&api.url().replace("https://127.0.0.1", "server: https://play.invalid")]);
    assert!(!ran.err.contains("tunnel"), "{ran:#?}");
}

#[tokio::test]
async fn describe_names_the_parts_that_it_may_not_read() {
    let only_fleets = Role::new("view").allow("agones.dev", &["fleets"], &["get"]);
    let api = ApiServer::builder().crds(regatta_api::crds()).roles([only_fleets]).start().await.unwrap();
    let files = Terminal::new();
    let admin = Terminal::of(files.write("kubeconfig", api.kubeconfig()), "default");
    admin.ok(&format!("apply -f {ROOT}/examples/fleet.yaml")).await;
    let viewer = admin.with_new_token("support", "--role view").await;

    let left_out = "may not read them: its autoscalers, its builds, its ended servers, its events.";
    viewer.run("describe fleet arena").await.assert(0, &["arena", left_out]);
}

#[tokio::test]
async fn on_a_cluster_the_commands_point_to_rbac() {
    let version = |_: &[u8]| Some(json!({"gitVersion": "v1.34.0"}).to_string().into());
    let cluster = Web::start([127, 0, 0, 1].into(), false, version).await;
    let server = cluster.endpoint["url"].as_str().unwrap();
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
    });
    let terminal = Terminal::new();
    terminal.write(".kube/config", kubeconfig.to_string());

    terminal.run("token create ci --role deploy").await.assert(1, &["Use RBAC"]);

    assert_eq!(cluster.requests(), 1);
}
