use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerState, keys};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use crate::{
    cluster::{
        Machine, control_script, healthy_pair,
        traffic::{FLEET, spread_fleet},
        world,
    },
    world::{World, assert_answers},
};

/// How many of them each node has, the most first.
fn shares(nodes: impl IntoIterator<Item = impl Ord>) -> Vec<usize> {
    let mut counts = BTreeMap::<_, usize>::new();
    nodes.into_iter().for_each(|node| *counts.entry(node).or_default() += 1);
    let mut shares = Vec::from_iter(counts.into_values());
    shares.sort_by(|one, other| other.cmp(one));
    shares
}

/// With a share of a node's cores, in thousandths. The scheduler spreads Pods by what they request.
async fn spec_with_share(world: &World, share: usize) -> Value {
    let mut spec = world.demo_spec(json!({}));
    spec["template"]["spec"]["containers"][0]["resources"] = request_for(share).await;
    spec
}

async fn request_for(share: usize) -> Value {
    let node = Machine::all().await[0].node().await;
    let cores: usize = node.status.unwrap().allocatable.unwrap()["cpu"].0.parse().unwrap();
    json!({"requests": {"cpu": format!("{}m", cores * share)}})
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_packed_fleet_gathers_its_servers_and_a_distributed_one_spreads_them() {
    let Some(_) = control_script() else { return };
    healthy_pair().await;
    for (scheduling, nodes) in [("Packed", 1), ("Distributed", 3)] {
        let (_scratch, world) = world().await;
        let template = json!({"spec": spec_with_share(&world, 200).await});
        world.create::<Fleet>(FLEET, json!({"replicas": 4, "scheduling": scheduling, "template": template})).await;

        let shares = shares(world.settles(FLEET, 4, 0).await.iter().map(GameServer::node_name));
        eprintln!("{scheduling} placed its servers as {shares:?}");
        assert_eq!(shares.len(), nodes);
        world.patch::<Fleet>(FLEET, json!({"spec": {"replicas": 0}})).await;
        until("its Pods are gone", async || world.list::<Pod>().await.is_empty()).await;
    }
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn packed_requests_gather_their_matches_and_distributed_ones_spread_them() {
    let Some(_) = control_script() else { return };
    let (_scratch, world) = world().await;
    healthy_pair().await;
    spread_fleet(&world, 12).await;

    for (scheduling, expected) in [("Packed", vec![3]), ("Distributed", vec![1, 1, 1])] {
        let mut answers = Vec::new();
        for _ in 0..3 {
            answers.push(world.request(json!({"scheduling": scheduling})).await);
        }
        let shares = shares(answers.iter().map(|answer| &answer.node_name));
        eprintln!("{scheduling} placed its matches as {shares:?}");
        assert_eq!(shares, expected);
        for answer in answers {
            world.patch::<GameServer>(&answer.game_server_name, json!({"status": {"state": "Ready"}})).await;
        }
        world.settles(FLEET, 12, 0).await;
    }
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn one_host_port_serves_on_every_node_at_once() {
    let Some(_) = control_script() else { return };
    let (_scratch, world) = world().await;
    healthy_pair().await;
    // xtask gives that range one number.
    let spec = world.demo_spec(json!({"ports": [{"containerPort": 7654, "range": "single"}]}));

    let servers = world.ready_fleet(FLEET, 3, spec).await;

    assert_eq!(shares(servers.iter().map(|server| server.status.as_ref().unwrap().ports[0].port)), [3]);
    assert_eq!(shares(servers.iter().map(GameServer::node_name)), [1, 1, 1]);
    for server in &servers {
        assert_answers(server).await;
    }
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn an_idle_node_is_emptied_once_the_node_with_the_match_has_room() {
    let Some(_) = control_script() else { return };
    let (_scratch, world) = world().await;
    healthy_pair().await;
    let metadata = json!({"name": FLEET, "annotations": {keys::CONSOLIDATE_AFTER: "5s"}});
    let spec = json!({"replicas": 1, "template": {"spec": spec_with_share(&world, 200).await}});
    world.post::<Fleet>("", json!({"metadata": metadata, "spec": spec})).await.unwrap();
    world.settles(FLEET, 1, 0).await;
    let in_match = world.allocate(FLEET).await;
    let mut ballast = world.idle_container("ballast", 600);
    ballast["resources"] = request_for(700).await;
    world.create::<Pod>("ballast", json!({"nodeName": in_match.node_name(), "containers": [ballast]})).await;
    world.patch::<Fleet>(FLEET, json!({"spec": {"replicas": 3}})).await;
    let before = world.settles(FLEET, 2, 1).await;
    assert_eq!(shares(before.iter().map(GameServer::node_name)), [2, 1]);

    // An attempt shows as a replacement that comes and goes. The third node is empty, and must stay so.
    let mut seen = BTreeSet::new();
    until("a move has been tried and called off", async || {
        let servers = world.list::<GameServer>().await;
        let placed = servers.iter().filter(|server| server.node_name().is_some() && !server.is_leaving());
        assert_eq!(names(placed), names(&before));
        seen.extend(names(&servers));
        seen.len() > before.len() && servers.len() == before.len()
    })
    .await;

    world.api::<Pod>().delete("ballast", &Default::default()).await.unwrap();
    let freed_at = Instant::now();
    until("the idle node is empty", async || {
        let servers = world.list::<GameServer>().await;
        let ready = servers.iter().filter(|server| server.state() == GameServerState::Ready && !server.is_leaving());
        assert!(ready.count() >= 2, "a server went before its replacement was Ready");
        servers.iter().all(|server| server.node_name() == in_match.node_name())
    })
    .await;
    eprintln!("the idle node was empty {:.2?} after the other had room", freed_at.elapsed());
    world.settles(FLEET, 2, 1).await;
    assert_answers(&in_match).await;
}

fn names<'a>(servers: impl IntoIterator<Item = &'a GameServer>) -> BTreeSet<String> {
    servers.into_iter().map(ResourceExt::name_any).collect()
}
