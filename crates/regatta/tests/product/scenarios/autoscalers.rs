use std::{
    net::{IpAddr, TcpListener},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use regatta_api::{Fleet, FleetAutoscaler};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use super::world;
use crate::{
    cluster,
    web::Web,
    world::{World, merged},
};

/// The address at which Regatta reaches this test, if the test runs on the node or beside xtask's control plane.
async fn own_address(world: &World) -> Option<IpAddr> {
    if cluster::is_own() {
        return Some(cluster::control_plane_address().await);
    }
    let node = json!(Api::<Node>::all(world.client.clone()).list(&Default::default()).await.unwrap().items[0]);
    let address: IpAddr = node["status"]["addresses"][0]["address"].as_str().unwrap().parse().unwrap();
    let probe = TcpListener::bind((address, 0)).inspect_err(|_| eprintln!("skipped: it must run on the node"));
    probe.ok().map(|_| address)
}

fn one_spare(question: &[u8]) -> Option<Vec<u8>> {
    let request = &serde_json::from_slice::<Value>(question).unwrap()["request"];
    let replicas = request["status"]["allocatedReplicas"].as_i64().unwrap() + 1;
    Some(json!({"response": {"uid": request["uid"], "scale": true, "replicas": replicas}}).to_string().into())
}

fn webhook(endpoint: &Value) -> Value {
    json!({"type": "Webhook", "webhook": endpoint})
}

#[tokio::test]
async fn a_webhook_drives_a_fleet_over_one_connection_with_and_without_tls() {
    let (_guard, world) = world().await;
    let Some(address) = own_address(&world).await else { return };
    for (fleet, has_tls) in [("plain", false), ("secure", true)] {
        let web = Web::start(address, has_tls, one_spare).await;
        world.ready_fleet(fleet, 0, world.demo_spec(json!({}))).await;

        world.autoscale(fleet, webhook(&web.endpoint)).await;
        world.settles(fleet, 1, 0).await;
        world.allocate(fleet).await;
        world.settles(fleet, 1, 1).await;

        until("it has been called a few times", async || web.requests() >= 4).await;
        assert_eq!(web.connections(), 1);
    }
}

#[tokio::test]
async fn a_webhook_that_misbehaves_fails_its_own_autoscaler_and_changes_no_fleet() {
    let (_guard, world) = world().await;
    let Some(address) = own_address(&world).await else { return };
    let (empty, huge, hanging, secure, other) = tokio::join!(
        Web::start(address, false, |_| Some("{}".into())),
        Web::start(address, false, |_| Some(vec![b' '; 2 << 20])),
        Web::start(address, false, |_| None),
        Web::start(address, true, one_spare),
        Web::start(address, true, one_spare),
    );
    let untrusted = merged(secure.endpoint.clone(), json!({"caBundle": other.endpoint["caBundle"]}));
    let cases = [
        ("empty", &empty.endpoint, "no `response`"),
        ("huge", &huge.endpoint, "larger than"),
        ("untrusted", &untrusted, "certificate"),
        ("hanging", &hanging.endpoint, "no whole answer"),
    ];
    for (fleet, endpoint, _) in cases {
        world.ready_fleet(fleet, 0, world.demo_spec(json!({}))).await;
        world.autoscale(fleet, webhook(endpoint)).await;
    }

    world.ready_fleet("chained", 0, world.demo_spec(json!({}))).await;
    let fallback = json!({"id": "fallback", "type": "Buffer", "buffer": {"bufferSize": 1, "maxReplicas": 1}});
    let chain = json!([merged(webhook(&empty.endpoint), json!({"id": "hook"})), fallback]);
    world.autoscale("chained", json!({"type": "Chain", "chain": chain})).await;
    world.settles("chained", 1, 0).await;
    world.condition::<FleetAutoscaler>("chained", "AbleToScale", "FellBack").await;

    for (fleet, _, cause) in cases {
        let message = world.condition::<FleetAutoscaler>(fleet, "AbleToScale", "PolicyFailed").await;
        assert!(message.contains(cause), "{fleet}: {message}");
        assert_eq!(world.get::<Fleet>(fleet).await.metadata.generation, Some(1));
    }
    assert_eq!(secure.requests(), 0);
}

#[tokio::test]
async fn a_chain_does_not_fall_back_for_a_single_failed_call() {
    let (_guard, world) = world().await;
    let Some(address) = own_address(&world).await else { return };
    let fails = AtomicBool::new(false);
    let flaky = Web::start(address, false, move |question| match fails.fetch_not(SeqCst) {
        true => Some("oops".into()),
        false => one_spare(question),
    });
    let flaky = flaky.await;
    world.create_dev_fleet("arena", 1, json!({})).await;

    let fallback = json!({"id": "fallback", "type": "Buffer", "buffer": {"bufferSize": 2, "maxReplicas": 2}});
    let chain = json!([merged(webhook(&flaky.endpoint), json!({"id": "hook"})), fallback]);
    world.autoscale("arena", json!({"type": "Chain", "chain": chain})).await;

    until("it has failed a few times", async || flaky.requests() > 6).await;
    assert_eq!(world.get::<Fleet>("arena").await.metadata.generation, Some(1));
}
