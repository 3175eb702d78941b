use GameServerState::{Allocated, Error, Ready, Reserved, Unhealthy};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, keys};
use serde_json::json;

use super::world;
use crate::world::{assert_answers, tell};

#[tokio::test]
async fn each_port_policy_reaches_the_pod_and_the_status() {
    let (_guard, world) = world().await;
    let ports = json!([
        {"name": "game", "containerPort": 7654},
        {"name": "through", "portPolicy": "Passthrough", "protocol": "TCP"},
        {"name": "fixed", "portPolicy": "Static", "protocol": "TCPUDP", "containerPort": 9000, "hostPort": 19_001},
        {"name": "inner", "portPolicy": "None", "containerPort": 9001},
    ]);

    let server = world.ready_server("ports", world.demo_spec(json!({"ports": ports}))).await;

    let [game, through] = [0, 1].map(|index| server.spec.ports[index].host_port.unwrap());
    let public = [("game", game), ("through", through), ("fixed-tcp", 19_001), ("inner", 9001), ("fixed-udp", 19_001)];
    assert_eq!(
        json!(server.status.as_ref().unwrap().ports),
        json!(public.map(|(name, port)| json!({"name": name, "port": port})))
    );
    let declared = json!([
        {"containerPort": 7654, "hostPort": game, "protocol": "UDP"},
        {"containerPort": through, "hostPort": through, "protocol": "TCP"},
        {"containerPort": 9000, "hostPort": 19_001, "protocol": "TCP"},
        {"containerPort": 9001, "protocol": "UDP"},
        {"containerPort": 9000, "hostPort": 19_001, "protocol": "UDP"},
    ]);
    assert_eq!(json!(world.get::<Pod>("ports").await.spec.unwrap().containers[0].ports), declared);
    assert_answers(&server).await;
}

#[tokio::test]
async fn an_unknown_port_range_is_an_error_that_names_it() {
    let (_guard, world) = world().await;
    world
        .create::<GameServer>("lost", world.demo_spec(json!({"ports": [{"containerPort": 7654, "range": "voice"}]})))
        .await;
    assert!(world.reaches("lost", Error).await.annotations().contains_key(keys::ERRORED_AT));
    assert!(world.event::<GameServer>("lost", "Error").await.contains("\"voice\""));
}

#[tokio::test]
async fn a_reservation_runs_out_and_a_game_can_allocate_itself() {
    let (_guard, world) = world().await;
    let server = world.ready_server("solo", world.demo_spec(json!({}))).await;

    tell(&server, "RESERVE 5").await;
    let until = world.reaches("solo", Reserved).await.status.unwrap().reserved_until.unwrap();
    assert_eq!(world.reaches("solo", Ready).await.status.unwrap().reserved_until, None);
    assert!(jiff::Timestamp::now() >= until.0);

    tell(&server, "ALLOCATE").await;
    assert!(world.reaches("solo", Allocated).await.annotations().contains_key(keys::LAST_ALLOCATED));
}

#[tokio::test]
async fn a_game_that_allocates_shuts_down_and_exits_at_once_is_removed() {
    let (_guard, world) = world().await;
    let server = world.ready_server("brief", world.demo_spec(json!({}))).await;
    tell(&server, "ALLOCATE").await;
    // With code 1, which alone would leave the server Unhealthy.
    tell(&server, "EXIT BADLY").await;
    world.gone::<GameServer>("brief").await;
}

#[tokio::test]
async fn an_exit_is_noticed_with_health_disabled_while_another_container_runs_on() {
    let (_guard, world) = world().await;
    let containers = json!([world.demo_container("game"), world.idle_container("helper", 600)]);
    let spec = world.demo_spec(
        json!({"container": "game", "health": {"disabled": true}, "template": {"spec": {"containers": containers}}}),
    );

    tell(&world.ready_server("crashed", spec.clone()).await, "CRASH").await;
    tell(&world.ready_server("finished", spec).await, "QUIT").await;

    world.reaches("crashed", Unhealthy).await;
    assert_eq!(world.get::<Pod>("crashed").await.status.unwrap().phase.as_deref(), Some("Running"));
    assert!(world.event::<GameServer>("finished", "Shutdown").await.contains("code 0"));
    world.gone::<GameServer>("finished").await;
}

#[tokio::test]
async fn a_server_whose_pod_is_deleted_is_unhealthy_and_stays_though_its_game_exits_well() {
    let (_guard, world) = world().await;
    world.ready_server("solo", world.demo_spec(json!({}))).await;

    world.api::<Pod>().delete("solo", &Default::default()).await.unwrap();

    world.gone::<Pod>("solo").await;
    assert!(!world.reaches("solo", Unhealthy).await.is_leaving());
}

#[tokio::test]
async fn a_server_at_a_dev_address_is_ready_without_a_pod() {
    let (_guard, world) = world().await;
    let spec = world.demo_spec(json!({"ports": [{"name": "game", "portPolicy": "Static", "hostPort": 7777}]}));
    let metadata = json!({"name": "laptop", "annotations": {keys::DEV_ADDRESS: "192.0.2.5"}});
    world.post::<GameServer>("", json!({"metadata": metadata, "spec": spec})).await.unwrap();

    let status = world.reaches("laptop", Ready).await.status.unwrap();

    assert_eq!(
        (status.address.as_str(), status.node_name.as_str(), status.ports[0].port),
        ("192.0.2.5", "192.0.2.5", 7777)
    );
    assert_eq!(world.list::<Pod>().await, []);
    world.api::<GameServer>().delete("laptop", &Default::default()).await.unwrap();
    world.gone::<GameServer>("laptop").await;
}

#[tokio::test]
async fn the_health_check_counts_from_the_games_start_and_not_the_sidecars() {
    let (_guard, world) = world().await;
    // Counted from the sidecar's start, the server would be Unhealthy after 6 s.
    let health = json!({"initialDelaySeconds": 2, "periodSeconds": 2, "failureThreshold": 2});
    let slow_start = json!({"spec": {"initContainers": [world.idle_container("pull", 10)]}});
    assert_answers(
        &world.ready_server("late", world.demo_spec(json!({"health": health, "template": slow_start}))).await,
    )
    .await;
}
