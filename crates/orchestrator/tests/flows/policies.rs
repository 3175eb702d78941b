//! A set's servers under someone's mutating webhook. As on a cluster, they pass none of Regatta's.

use std::{future::ready, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{GameServer, keys};
use regatta_apiserver::{
    ApiServer, Review,
    wait::{eventually, until},
};
use serde_json::{Value, json};

use crate::rig::{Rig, condition};

/// The policy merges `patch` into each new server.
async fn rig_with_policy(patch: Value) -> Rig {
    let policy = move |mut review: Review| {
        if review.old_object.is_none() {
            json_patch::merge(Arc::make_mut(&mut review.object), &patch);
        }
        ready(Ok(review))
    };
    Rig(ApiServer::builder()
        .crds(regatta_api::crds())
        .mutate("agones.dev", "gameservers", policy)
        .start()
        .await
        .unwrap())
}

#[tokio::test]
async fn the_status_and_the_pod_follow_what_a_policy_makes_of_the_spec() {
    let spec = json!({"eviction": {"safe": "Always"}, "counters": {"rooms": {"count": 0, "capacity": 3}}});
    let rig = rig_with_policy(json!({"metadata": {"finalizers": []}, "spec": spec})).await;
    let _orchestrator = rig.orchestrator();
    rig.create_fleet(1).await;

    let pod = eventually("there is a Pod", async || rig.list::<Pod>().await.pop()).await;

    let server = rig.list::<GameServer>().await.remove(0);
    assert_eq!(pod.labels()[keys::SAFE_TO_EVICT], "true");
    assert_eq!(server.finalizers(), [keys::FINALIZER]);
    assert_eq!(json!(server.status)["counters"]["rooms"]["capacity"], 3);
}

#[tokio::test]
async fn a_server_that_a_policy_spoils_gets_no_pod_and_its_fleet_says_why() {
    let rig = rig_with_policy(json!({"spec": {"ports": [{"portPolicy": "Static", "hostPort": 7654}]}})).await;
    let _orchestrator = rig.orchestrator();
    rig.create_fleet(1).await;

    until("the Fleet names the field", async || {
        condition(&rig.fleet().await, "Degraded").1.contains("spec.ports[0].containerPort")
    })
    .await;

    assert!(rig.list::<Pod>().await.is_empty());
}
