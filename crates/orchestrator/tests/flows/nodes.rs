//! Nodes that leave, fall silent, or are worth emptying.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use GameServerState::{Allocated, Ready};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Namespace};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    fakes::ROOM,
    rig::{FLEET, Orchestrator, Rig, addresses, condition, request, server_spec},
    rollouts::fleet_of,
};

async fn patch_node(rig: &Rig, name: &str, patch: Value) {
    rig.nodes().patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap();
}

async fn limit_pods(rig: &Rig, node: &str, pods: usize) {
    patch_node(rig, node, json!({"metadata": {"labels": {ROOM: pods.to_string()}}})).await;
}

fn taint(key: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
}

async fn nodes_of(rig: &Rig, state: GameServerState) -> Vec<String> {
    let servers = rig.list::<GameServer>().await.into_iter().filter(|server| server.state() == state);
    let mut nodes = Vec::from_iter(servers.map(|server| server.node_name().unwrap().to_owned()));
    nodes.sort();
    nodes
}

async fn notice_of_match(rig: &Rig) -> Option<String> {
    let playing = rig.list::<GameServer>().await.into_iter().find(|server| server.state() == Allocated).unwrap();
    playing.annotations().get(keys::NODE_LEAVING).cloned()
}

/// A kubelet's heartbeat, until it is dropped. The node is overdue after 1.5 s.
async fn heartbeat(rig: &Rig, node: &'static str) -> JoinSet<()> {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-node-lease"}});
    let options = PatchParams::apply("kubelet");
    Api::<Namespace>::all(rig.0.client()).patch("kube-node-lease", &options, &Patch::Apply(namespace)).await.unwrap();
    let leases = Api::<Lease>::namespaced(rig.0.client(), "kube-node-lease");
    let renew = async move || {
        let spec = json!({"leaseDurationSeconds": 4, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
        let lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": node}, "spec": spec});
        leases.patch(node, &options, &Patch::Apply(lease)).await.unwrap();
    };
    renew().await;
    JoinSet::from_iter([async move {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            renew().await;
        }
    }])
}

#[tokio::test]
async fn a_cordoned_or_tainted_node_gives_up_its_unused_servers_and_tells_its_games() {
    let cordon = json!({"spec": {"unschedulable": true}});
    let karpenter = "karpenter.sh/disrupted";
    for (change, why) in [(cordon, "node.kubernetes.io/unschedulable"), (taint(karpenter), karpenter)] {
        let (rig, orchestrator) = fleet_of(5, 1).await;

        patch_node(&rig, "n1", change).await;

        until("all are Ready on n2", async || nodes_of(&rig, Ready).await == ["n2"; 4]).await;
        assert_eq!(nodes_of(&rig, Allocated).await, ["n1"]);
        let join_or_new = json!({"selectors": [{"gameServerState": Allocated}, {}]});
        let mut request = request(join_or_new);
        request.dry_run = true;
        assert_eq!(orchestrator.allocator.allocate(request.into()).await.unwrap().status.node_name, "n2");
        until("the game has heard", async || notice_of_match(&rig).await.as_deref() == Some(why)).await;
        patch_node(&rig, "n1", json!({"spec": {"unschedulable": null, "taints": null}})).await;
        until("it has heard that the node stays", async || notice_of_match(&rig).await.is_none()).await;
    }
}

#[tokio::test]
async fn a_ready_server_that_cannot_leave_its_node_is_the_last_resort() {
    let rig = Rig::new().await;
    let first = rig.orchestrator();
    for (name, node) in [("a", "n1"), ("b", "n1"), ("c", "n2")] {
        rig.ready_server(name, node).await;
    }
    first.stop().await;
    patch_node(&rig, "n1", taint("ToBeDeletedByClusterAutoscaler")).await;

    assert_eq!(rig.orchestrator().take(3, json!({})).await, ["c", "a", "b"]);
}

#[tokio::test]
async fn a_server_whose_replacement_would_land_on_the_same_node_stays() {
    for pod in [json!({"nodeName": "n1"}), json!({"tolerations": [{"operator": "Exists"}]})] {
        let rig = Rig::with_cast().await;
        let _orchestrator = rig.orchestrator();
        let mut spec = server_spec("");
        json_patch::merge(&mut spec["template"]["spec"], &pod);
        let template = json!({"metadata": {"labels": {"build": "1"}}, "spec": spec});
        patch_node(&rig, "n1", json!({"spec": {"unschedulable": true}})).await;

        rig.create::<Fleet>(FLEET, json!({"replicas": 2, "template": template})).await;

        rig.settles(&[("1", Ready, 2)]).await;
        assert_eq!(nodes_of(&rig, Ready).await, ["n1"; 2]);
        assert_eq!(condition(&rig.list::<GameServerSet>().await[0], "Moving").0, "AsExpected");
    }
}

#[tokio::test]
async fn a_silent_node_keeps_its_match_and_its_unused_servers_are_replaced_elsewhere() {
    let (rig, orchestrator) = fleet_of(4, 1).await;
    let _other = heartbeat(&rig, "n2").await;

    drop(heartbeat(&rig, "n1").await);

    // The scheduler still takes n1 for healthy, and would choose it.
    until("all are Ready on n2", async || nodes_of(&rig, Ready).await == ["n2"; 3]).await;
    assert_eq!(nodes_of(&rig, Allocated).await, ["n1"]);
    let join_or_new = json!({"selectors": [{"gameServerState": Allocated}, {}]});
    assert_eq!(orchestrator.allocate(join_or_new).await.node_name, "n2");
}

#[tokio::test]
async fn with_no_room_elsewhere_a_silent_node_serves_on_and_takes_the_waiting_pods_when_it_returns() {
    let (rig, orchestrator) = fleet_of(2, 0).await;
    limit_pods(&rig, "n2", 0).await;
    let _other = heartbeat(&rig, "n2").await;
    drop(heartbeat(&rig, "n1").await);
    until("a replacement waits", async || condition(&rig.fleet().await, "Degraded").0 == "NoRoom").await;

    assert_eq!(orchestrator.allocate(json!({})).await.node_name, "n1");
    rig.patch::<Fleet>(FLEET, json!({"spec": {"replicas": 4}})).await;
    let _returned = heartbeat(&rig, "n1").await;

    rig.settles(&[("1", Allocated, 1), ("1", Ready, 3)]).await;
    assert_eq!(nodes_of(&rig, Ready).await, ["n1"; 3]);
}

/// A Fleet beside the usual one. Gives its servers once they are Ready.
async fn second_fleet(rig: &Rig, replicas: usize, changes: Value) -> Vec<String> {
    let template = json!({"metadata": {"labels": {"build": "second"}}, "spec": server_spec("")});
    let mut spec = json!({"replicas": replicas, "template": template});
    json_patch::merge(&mut spec, &changes);
    rig.create::<Fleet>("second", spec).await;
    until("it is full", async || ready_of(rig, "second").await.len() == replicas).await;
    ready_of(rig, "second").await
}

async fn ready_of(rig: &Rig, build: &str) -> Vec<String> {
    let mut servers = rig.list::<GameServer>().await;
    servers.retain(|server| server.labels()["build"] == build && server.state() == Ready);
    servers.iter().map(ResourceExt::name_any).collect()
}

#[tokio::test]
async fn a_fleet_that_is_recreated_starts_no_second_server_on_a_suspicion() {
    let (rig, _orchestrator) = fleet_of(8, 0).await;
    let world = second_fleet(&rig, 1, json!({"strategy": {"type": "Recreate"}})).await;
    let _other = heartbeat(&rig, "n2").await;

    drop(heartbeat(&rig, "n1").await);

    until("the other Fleet has moved", async || {
        nodes_of(&rig, Ready).await.iter().filter(|node| *node == "n1").count() <= 1
    })
    .await;
    assert_eq!(ready_of(&rig, "second").await, world);
}

/// Two Ready servers on n1, which the scheduler prefers, and a match and four more on n2. Before both comes an empty node.
async fn spread_fleet(rig: &Rig, orchestrator: &Orchestrator) {
    limit_pods(rig, "n1", 0).await;
    rig.create_fleet(5).await;
    rig.settles(&[("1", Ready, 5)]).await;
    orchestrator.take(1, json!({})).await;
    limit_pods(rig, "n1", 9).await;
    rig.patch::<Fleet>(FLEET, json!({"spec": {"replicas": 7}})).await;
    rig.settles(&[("1", Allocated, 1), ("1", Ready, 6)]).await;
    assert_eq!(nodes_of(rig, Ready).await, SPREAD);
    let empty = json!({"metadata": {"name": "n0"}, "status": addresses("192.0.2.9")});
    rig.nodes().create(&Default::default(), &serde_json::from_value(empty).unwrap()).await.unwrap();
}

const SPREAD: [&str; 6] = ["n1", "n1", "n2", "n2", "n2", "n2"];

async fn consolidate_after(rig: &Rig, delay: &str) {
    rig.patch::<Fleet>(FLEET, json!({"metadata": {"annotations": {keys::CONSOLIDATE_AFTER: delay}}})).await;
}

#[tokio::test]
async fn an_idle_node_is_emptied_onto_one_in_use() {
    let rig = Rig::with_cast().await;
    let orchestrator = rig.orchestrator();
    spread_fleet(&rig, &orchestrator).await;

    consolidate_after(&rig, "1s").await;

    until("a server has moved", async || nodes_of(&rig, Ready).await != SPREAD).await;
    assert!(!nodes_of(&rig, Ready).await.contains(&"n0".into()));
    until("all are Ready on n2", async || nodes_of(&rig, Ready).await == ["n2"; 6]).await;
    rig.settles(&[("1", Allocated, 1), ("1", Ready, 6)]).await;
}

#[tokio::test]
async fn a_move_that_finds_no_room_or_no_quota_is_called_off_and_leaves_the_fleet_whole_and_healthy() {
    for has_quota in [true, false] {
        let rig = Rig::with_cast().await;
        let attempts = Arc::new(AtomicUsize::new(0));
        let counted = attempts.clone();
        let orchestrator = rig.orchestrator_behind(move |direct, request| {
            let counted = counted.clone();
            async move {
                let (mut head, body) = request.into_parts();
                let body = body.collect_bytes().await?;
                if String::from_utf8_lossy(&body).contains(keys::EMPTIED_NODE) {
                    counted.fetch_add(1, SeqCst);
                    if !has_quota {
                        // The API refuses a Pod for a namespace that is not its own, as it would one over a quota.
                        head.uri = "/api/v1/namespaces/other/pods".parse()?;
                    }
                }
                Ok(direct.send(http::Request::from_parts(head, body.into())).await?)
            }
        });
        spread_fleet(&rig, &orchestrator).await;
        let degraded = async || rig.fleet().await.status.unwrap().conditions.pop().unwrap();
        let as_it_was = degraded().await;
        limit_pods(&rig, "n2", 5).await;

        consolidate_after(&rig, "1s").await;
        // Two make one try, and the next comes only if that was called off.
        until("the move is tried again", async || attempts.load(SeqCst) > 2).await;
        consolidate_after(&rig, "never").await;

        rig.settles(&[("1", Allocated, 1), ("1", Ready, 6)]).await;
        assert_eq!(nodes_of(&rig, Ready).await, SPREAD);
        assert_eq!(degraded().await, as_it_was);
    }
}

#[tokio::test]
async fn servers_whose_replacements_could_preempt_other_games_stay() {
    let rig = Rig::with_cast().await;
    let orchestrator = rig.orchestrator();
    spread_fleet(&rig, &orchestrator).await;
    let before = ready_of(&rig, "1").await;
    second_fleet(&rig, 3, json!({"template": {"spec": {"template": {"spec": {"priority": -1}}}}})).await;
    limit_pods(&rig, "n1", 2).await;

    // Otherwise n1 would go first, since it has fewer servers than n0.
    consolidate_after(&rig, "1s").await;
    rig.patch::<Fleet>("second", json!({"metadata": {"annotations": {keys::CONSOLIDATE_AFTER: "1s"}}})).await;

    until("n0 is empty", async || !nodes_of(&rig, Ready).await.contains(&"n0".into())).await;
    assert_eq!(ready_of(&rig, "1").await, before);
}
