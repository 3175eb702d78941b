//! How many writes a game costs the database.

use std::pin::pin;

use futures::TryStreamExt;
use k8s_openapi::{
    api::core::v1::Pod, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, ResourceExt, api::WatchEvent};
use regatta_api::GameServer;
use regatta_apiserver::wait::until;
use rustix::process::Signal;
use serde_json::json;

use crate::{
    daemon::Daemon,
    world::{Namespaced, World},
};

/// The writes to the only object of its kind, from this version until now.
async fn writes_since<K: Namespaced>(world: &World, version: &str) -> usize {
    let latest = world.list::<K>().await[0].resource_version();
    let mut changes = pin!(world.api::<K>().watch(&Default::default(), version).await.unwrap());
    let mut writes = 0;
    loop {
        if let WatchEvent::Added(object) | WatchEvent::Modified(object) = changes.try_next().await.unwrap().unwrap() {
            writes += 1;
            if object.resource_version() == latest {
                return writes;
            }
        }
    }
}

/// Those of the Pods and of the definitions.
async fn versions(world: &World) -> Vec<Option<String>> {
    let definitions = Api::<CustomResourceDefinition>::all(world.api::<Pod>().into_client());
    let definitions = definitions.list_metadata(&Default::default()).await.unwrap();
    let pods = world.list::<Pod>().await;
    pods.iter().map(Pod::resource_version).chain(definitions.iter().map(ResourceExt::resource_version)).collect()
}

#[tokio::test]
async fn a_start_takes_few_writes_and_an_adoption_none() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let empty = world.api::<Pod>().list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();

    world.ready_fleet("arena", 1, world.demo_spec(json!({"health": {"disabled": true}}))).await;
    let is_running = |pod: &Pod| pod.status.as_ref().unwrap().phase.as_deref() == Some("Running");
    until("the Pod runs", async || world.list::<Pod>().await.iter().all(is_running)).await;

    // Created, bound, running.
    assert_eq!(writes_since::<Pod>(&world, &empty).await, 3);
    // Creating, Scheduled, RequestReady, Ready. The Pod's IP takes one more, unless it comes in time for the last.
    let of_server = writes_since::<GameServer>(&world, &empty).await;
    assert!(of_server <= 5, "{of_server}");

    let before = versions(&world).await;
    daemon.stop(Signal::KILL).await;
    let world = daemon.start(&[]).await;
    world.allocate("arena").await;
    assert_eq!(versions(&world).await, before);
}
