use regatta_api::{Fleet, FleetAutoscaler, GameServer, allocation::AllocationState, keys};
use regatta_apiserver::wait::{eventually, until};
use serde_json::{Value, json};

use super::world;
use crate::world::{World, assert_answers, tell};

fn waits(time: &str) -> Value {
    json!({"selectors": [{"matchLabels": {keys::FLEET: "arena"}}], "metadata": {"annotations": {keys::WAIT: time}}})
}

/// At the default interval, so that it is the requests which wake it.
async fn scale_to_zero(world: &World) {
    let policy = json!({"type": "Buffer", "buffer": {"bufferSize": 0, "maxReplicas": 9}});
    world.create::<FleetAutoscaler>("arena", json!({"fleetName": "arena", "policy": policy})).await;
    world.condition::<FleetAutoscaler>("arena", "AbleToScale", "PolicyApplied").await;
}

async fn wants(world: &World, replicas: i32) {
    until(&format!("the Fleet wants {replicas}"), async || {
        world.get::<Fleet>("arena").await.spec.replicas == Some(replicas)
    })
    .await;
}

#[tokio::test]
async fn a_request_that_waits_wakes_a_fleet_from_zero_which_sleeps_again_after_the_match() {
    let (_guard, world) = world().await;
    world.ready_fleet("arena", 0, world.demo_spec(json!({}))).await;
    scale_to_zero(&world).await;

    // A busy node may need longer for a Pod than one request can wait.
    let answer = eventually("a request that waits gets a server", async || {
        Some(world.request(waits("50s")).await).filter(|answer| answer.state == AllocationState::Allocated)
    })
    .await;

    let server = world.get::<GameServer>(&answer.game_server_name).await;
    assert_answers(&server).await;
    world.settles("arena", 0, 1).await;
    tell(&server, "EXIT").await;
    world.settles("arena", 0, 0).await;
}

#[tokio::test]
async fn a_caller_that_leaves_or_waits_in_vain_is_no_longer_demand() {
    let (_guard, world) = world().await;
    let never_ready = json!({"health": {"disabled": true}, "template": {"spec": {"containers": [world.idle_container("game", 600)]}}});
    world.ready_fleet("arena", 0, world.demo_spec(never_ready)).await;
    scale_to_zero(&world).await;

    tokio::select! {
        answer = world.request(waits("50s")) => panic!("{answer:?}"),
        () = wants(&world, 1) => {}
    }
    let left = tokio::time::Instant::now();
    wants(&world, 0).await;
    assert!(left.elapsed().as_secs() < 25, "the request waited on without its caller");

    assert_eq!(world.request(waits("1s")).await.state, AllocationState::UnAllocated);
    wants(&world, 0).await;
}
