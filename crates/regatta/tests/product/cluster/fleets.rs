use std::collections::BTreeSet;

use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::ResourceQuota};
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer};
use regatta_apiserver::wait::until;
use serde_json::json;

use super::{healthy_pair, world};
use crate::{scenarios::play_match, world::World};

async fn limit_pods(world: &World, pods: usize) {
    world.create::<ResourceQuota>("pods", json!({"hard": {"pods": pods.to_string()}})).await;
    until("the quota is in force", async || {
        json!(world.get::<ResourceQuota>("pods").await)["status"]["used"].is_object()
    })
    .await;
}

async fn names(world: &World) -> BTreeSet<String> {
    world.list::<GameServer>().await.iter().map(ResourceExt::name_any).collect()
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_fleet_over_its_quota_makes_no_storm_names_the_cause_and_fills_when_the_quota_rises() {
    let (_scratch, world) = world().await;
    healthy_pair().await;
    limit_pods(&world, 2).await;

    world.create::<Fleet>("arena", json!({"replicas": 5, "template": {"spec": world.demo_spec(json!({}))}})).await;

    assert!(world.condition::<Fleet>("arena", "Degraded", "QuotaExceeded").await.contains("limited: pods=2"));
    let mut made = BTreeSet::new();
    until("a refused server has been replaced", async || {
        made.extend(names(&world).await);
        made.len() > 5
    })
    .await;
    world.patch::<ResourceQuota>("pods", json!({"spec": {"hard": {"pods": "5"}}})).await;
    until("the Fleet is full", async || {
        made.extend(names(&world).await);
        world.get::<Fleet>("arena").await.status.unwrap().ready_replicas == 5
    })
    .await;
    assert!(made.len() <= 11, "{} servers were made", made.len());
    world.condition::<Fleet>("arena", "Degraded", "AsExpected").await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_rollout_ends_though_the_quota_leaves_no_room_to_surge() {
    let (_scratch, world) = world().await;
    healthy_pair().await;
    limit_pods(&world, 2).await;
    let old = world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;

    world.patch::<Fleet>("arena", json!({"spec": {"template": {"metadata": {"labels": {"build": "2"}}}}})).await;
    play_match(&world, "2").await;

    until("the old servers are gone", async || {
        let left = names(&world).await;
        old.iter().all(|server| !left.contains(&server.name_any()))
    })
    .await;
    world.settles("arena", 2, 0).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_horizontal_pod_autoscaler_scales_a_fleet_and_accepts_its_selector() {
    let (_scratch, world) = world().await;
    healthy_pair().await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;

    let target = json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "name": "arena"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 2});
    world.create::<HorizontalPodAutoscaler>("arena", spec).await;

    world.settles("arena", 2, 0).await;
    // It asks for metrics only with a selector. Without one, the reason would be InvalidSelector.
    world.condition::<HorizontalPodAutoscaler>("arena", "ScalingActive", "FailedGetResourceMetric").await;
}
