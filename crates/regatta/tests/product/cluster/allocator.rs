//! The chart's allocator and ping services. Only on xtask's cluster can a test reach their addresses.

use std::collections::HashSet;

use futures::future::join_all;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Secret, Service},
};
use kube::ResourceExt;
use regatta_allocator_service::proto::AllocationRequest;
use regatta_api::{GameServer, GameServerAllocation, GameServerState, keys};
use regatta_apiserver::wait::{eventually, until};
use regatta_tls::Pair;
use serde_json::{Value, json};
use tonic::Code;

use super::{SYSTEM, control_script, healthy_pair, run, upgrade, world, world_in};
use crate::{
    matchmaker::{Matchmaker, request, sha1_authority},
    player::{http_ping, udp_ping},
    world::{World, merged},
};

const CLIENT_SECRET: &str = "allocator-client.default";

async fn entry(namespace: &str, secret: &str, name: &str) -> Vec<u8> {
    let world = world_in(namespace).await;
    let filled = async || world.get::<Secret>(secret).await.data?.remove(name);
    eventually(&format!("{secret} has {name}"), filled).await.0
}

/// The Service's address, and the name and number of its first port.
async fn first_port(service: &str) -> (String, Value, Value) {
    let spec = json!(world_in(SYSTEM).await.get::<Service>(service).await.spec);
    (spec["clusterIP"].as_str().unwrap().into(), spec["ports"][0]["name"].clone(), spec["ports"][0]["port"].clone())
}

/// One that calls the Service, and then one for each replica, the leader first.
async fn matchmakers() -> [Matchmaker; 3] {
    let (ip, _, port) = first_port("agones-allocator").await;
    let certificate = entry("default", CLIENT_SECRET, "tls.crt").await;
    let through_service = Matchmaker {
        address: format!("{ip}:{port}"),
        server_name: ip,
        server_ca: Some(entry(SYSTEM, "allocator-tls-ca", "tls-ca.crt").await),
        identity: Some(Pair { certificate, key: entry("default", CLIENT_SECRET, "tls.key").await }),
    };
    let [leader, standby] = healthy_pair().await.map(|pod| Matchmaker {
        address: format!("{}:8443", pod.status.unwrap().pod_ip.unwrap()),
        ..through_service.clone()
    });
    all_admitted([through_service, leader, standby]).await
}

async fn all_admitted(matchmakers: [Matchmaker; 3]) -> [Matchmaker; 3] {
    for matchmaker in &matchmakers {
        until(&format!("{} lets the client in", matchmaker.address), async || matchmaker.is_admitted().await).await;
    }
    matchmakers
}

fn request_in(world: &World, fields: Value) -> AllocationRequest {
    request(merged(json!({"namespace": world.namespace}), fields))
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_charts_secrets_allocate_through_every_replica_and_survive_an_upgrade() {
    let Some(_) = control_script() else { return };
    let ((_scratch, world), before) = (world().await, matchmakers().await);

    for (number, matchmaker) in before.iter().enumerate() {
        let [first, second] = ["grpc", "rest"].map(|route| format!("{route}-{number}"));
        world.dev_server(&first, json!({})).await;
        assert_eq!(matchmaker.grpc(request_in(&world, json!({}))).await.unwrap().game_server_name, first);
        world.dev_server(&second, json!({})).await;
        assert_eq!(matchmaker.rest(json!({"namespace": world.namespace})).await.body()["gameServerName"], second);
        assert_eq!(matchmaker.grpc(request_in(&world, json!({}))).await.unwrap_err().code(), Code::ResourceExhausted);
        assert!(!Matchmaker { identity: None, ..matchmaker.clone() }.is_admitted().await);
    }

    let served = entry(SYSTEM, "allocator-tls", "tls.crt").await;
    upgrade(&format!("agones.controller.annotations.test={}", world.namespace)).await;
    let [after, ..] = matchmakers().await;
    assert!(after.identity == before[0].identity && after.server_ca == before[0].server_ca);
    assert_eq!(entry(SYSTEM, "allocator-tls", "tls.crt").await, served);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_studios_certificate_and_client_root_load_live() {
    let Some(_) = control_script() else { return };
    let system = world_in(SYSTEM).await;
    let own = matchmakers().await;
    let Pair { certificate, key } = sha1_authority();
    let studios = own.clone().map(|matchmaker| Matchmaker {
        server_name: "127.0.0.1".into(),
        server_ca: Some(certificate.clone()),
        identity: Some(sha1_authority()),
        ..matchmaker
    });
    let store = async |certificate: Value, key: Value| {
        system.patch::<Secret>("allocator-tls", json!({"data": {"tls.crt": certificate, "tls.key": key}})).await;
        system.patch::<Secret>("allocator-client-ca", json!({"data": {"studio.crt": certificate}})).await;
    };

    store(json!(ByteString(certificate)), json!(ByteString(key))).await;
    all_admitted(studios).await;

    store(Value::Null, Value::Null).await;
    let [_, leader, _] = all_admitted(own).await;
    let withdrawn = Matchmaker { identity: Some(sha1_authority()), ..leader };
    until("the root is withdrawn", async || !withdrawn.is_admitted().await).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_policy_reaches_another_namespace_through_the_service_with_a_listed_secret_only() {
    let Some(_) = control_script() else { return };
    let ((_here, here), (_there, there), [matchmaker, ..]) = (world().await, world().await, matchmakers().await);
    there.dev_server("far", json!({})).await;
    let data = world_in("default").await.get::<Secret>(CLIENT_SECRET).await.data;
    let anywhere = json!({"multiClusterSetting": {"enabled": true}});
    let add_policy = async |name, priority, secret| {
        here.post::<Secret>("", json!({"metadata": {"name": secret}, "data": data})).await.unwrap();
        let endpoints = [&matchmaker.server_name];
        let connection = json!({"clusterName": name, "namespace": there.namespace, "allocationEndpoints": endpoints, "secretName": secret});
        here.policy_with(name, priority, connection).await;
    };

    add_policy("forbidden", 2, "unlisted").await;
    let refusal = here.post::<GameServerAllocation>("", json!({"spec": anywhere})).await.unwrap_err();
    assert!(refusal.message.contains("multiCluster.secretNames"), "{refusal}");

    add_policy("allowed", 1, CLIENT_SECRET).await;
    let answer = matchmaker.grpc(request_in(&here, anywhere)).await.unwrap();
    assert_eq!((answer.game_server_name.as_str(), answer.source), ("far", matchmaker.address));
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn one_id_takes_one_server_through_both_replicas_and_across_a_change_of_leader() {
    let Some(cluster) = control_script() else { return };
    let ((_scratch, world), [_, leader, standby]) = (world().await, matchmakers().await);
    for name in ["a", "b", "c"] {
        world.dev_server(name, json!({"name": name})).await;
    }
    let message = request_in(&world, json!({"metadata": {"annotations": {keys::REQUEST_ID: "match-1"}}}));

    let mut answers = join_all([&leader, &standby].repeat(4).into_iter().map(|one| one.grpc(message.clone()))).await;
    let [leader_pod, _] = healthy_pair().await;
    run(&cluster, &["signal", &leader_pod.name_any(), "KILL"]).await;
    answers.push(standby.grpc(message).await);

    let names: HashSet<_> = answers.into_iter().map(|answer| answer.unwrap().game_server_name).collect();
    let servers = world.list::<GameServer>().await;
    assert_eq!(
        (names.len(), servers.iter().filter(|server| server.state() == GameServerState::Allocated).count()),
        (1, 1)
    );
    healthy_pair().await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_request_that_is_given_up_on_the_standby_is_withdrawn_from_the_leader() {
    let Some(_) = control_script() else { return };
    let ((_scratch, world), [_, _, standby]) = (world().await, matchmakers().await);
    standby.assert_leaving_takes_nothing(&world).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_ping_services_answer_on_their_first_ports() {
    let Some(_) = control_script() else { return };
    let (ip, name, port) = first_port("agones-ping-http-service").await;
    assert_eq!(name, "http");
    assert_eq!(eventually("HTTP answers", async || http_ping(&format!("{ip}:{port}")).await).await, "ok");

    let (ip, name, port) = first_port("agones-ping-udp-service").await;
    assert_eq!(name, "udp");
    assert_eq!(eventually("UDP answers", async || udp_ping(&format!("{ip}:{port}"), b"hello").await).await, b"hello");
}
