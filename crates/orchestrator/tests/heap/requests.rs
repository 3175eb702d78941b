//! Heap allocations for a request, with all that follows from it, on the embedded API. They are most of its CPU time.

use std::{
    future::{pending, ready},
    time::Duration,
};

use kube::{Api, ResourceExt, api::Patch};
use regatta_api::{Fleet, GameServer, GameServerState, allocation::AllocationState, keys};
use regatta_apiserver::{ApiServer, Review};
use regatta_orchestrator::{AllocationRequest, Allocator, Settings, admission};
use regatta_runtime::Manager;
use serde_json::json;

const SERVERS: u64 = 20;

struct Machine {
    api: ApiServer,
    allocator: Allocator,
    servers: Vec<GameServer>,
}

/// A paused clock moves only once every task waits.
async fn settle() {
    tokio::time::sleep(Duration::from_secs(2)).await;
}

/// Its servers have an address of their own, and so need no Pods.
async fn machine() -> Machine {
    let mut builder = ApiServer::builder().crds(regatta_api::crds());
    for admission::Rules { group, plural, mutate, validate } in admission::rules() {
        builder = builder
            .mutate(&group, &plural, move |mut review: Review| {
                review.object = mutate(&review.object, review.old_object.as_deref()).map_or(review.object, Into::into);
                ready(Ok(review))
            })
            .validate(&group, &plural, move |review: Review| {
                ready(validate(&review.object, review.old_object.as_deref()).map(|_| review))
            });
    }
    let api = builder.start().await.unwrap();
    let mut manager = Manager::new(api.client());
    let allocator = regatta_orchestrator::install(&mut manager, Settings::default());
    tokio::spawn(manager.run(pending()));

    let spec = json!({
        "ports": [{"portPolicy": "Static", "containerPort": 7654, "hostPort": 7654}],
        "template": {"spec": {"containers": [{"name": "game", "image": "registry.example/game:1"}]}},
    });
    let template = json!({"metadata": {"annotations": {keys::DEV_ADDRESS: "192.0.2.1"}}, "spec": spec});
    let fleet = json!({"metadata": {"name": "arena"}, "spec": {"replicas": SERVERS, "template": template}});
    let fleet: Fleet = serde_json::from_value(fleet).unwrap();
    Api::default_namespaced(api.client()).create(&Default::default(), &fleet).await.unwrap();
    settle().await;
    let servers = Api::<GameServer>::default_namespaced(api.client()).list(&Default::default()).await.unwrap().items;
    assert_eq!(servers.iter().filter(|server| server.state() == GameServerState::Ready).count() as u64, SERVERS);
    Machine { api, allocator, servers }
}

fn heap_allocations(request: impl AsyncFn(&Machine, &GameServer)) -> u64 {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let machine = runtime.block_on(machine());
    let counted = allocation_counter::measure(|| {
        runtime.block_on(async {
            futures::future::join_all(machine.servers.iter().map(|server| request(&machine, server))).await;
            settle().await;
        });
    });
    counted.count_total / SERVERS
}

#[test]
fn a_write_to_a_server_makes_few() {
    let count = heap_allocations(async |machine, server| {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"map": "harbour"}}}));
        let servers = Api::<GameServer>::default_namespaced(machine.api.client());
        servers.patch(&server.name_any(), &Default::default(), &patch).await.unwrap();
    });
    assert!(count <= 625, "{count}");
}

#[test]
fn an_allocation_makes_few() {
    let count = heap_allocations(async |machine, _| {
        let body = json!({"spec": {"selectors": [{"matchLabels": {keys::FLEET: "arena"}}]}});
        let request = AllocationRequest::parse("default", body).unwrap().request;
        let response = machine.allocator.allocate(request.into()).await.unwrap();
        assert_eq!(response.status.state, AllocationState::Allocated);
    });
    assert!(count <= 1470, "{count}");
}
