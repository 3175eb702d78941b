//! What a replica holds on the heap.

use std::{convert::Infallible, future::pending, time::Duration};

use http::{Method, Request, Response};
use kube::client::Body;
use regatta_api::{GameServer, keys};
use regatta_orchestrator::Settings;
use regatta_runtime::Manager;
use serde_json::{Value, json};

const SERVERS: usize = 250;
const TIME: &str = "2030-01-01T00:00:00Z";

fn uid(number: usize) -> String {
    format!("00000000-0000-0000-0000-{number:012}")
}

fn owned_by(kind: &str, name: &str, uid: String) -> Value {
    json!([{"apiVersion": "agones.dev/v1", "kind": kind, "name": name, "uid": uid, "controller": true}])
}

/// A Fleet's server with a port and a counter, and its Pod, as a cluster has them once the game is Ready.
fn server_and_pod(number: usize) -> (Value, Value) {
    let (name, node, port) = (format!("arena-b2c4d-{number:05}"), format!("node-{}", number / 100), 7000 + number);
    let metadata = |uid, labels, annotations, owners| {
        json!({
            "name": name, "namespace": "default", "uid": uid, "resourceVersion": "1000000", "creationTimestamp": TIME,
            "labels": labels, "annotations": annotations, "ownerReferences": owners,
        })
    };
    let labels = json!({keys::FLEET: "arena", keys::GAME_SERVER_SET: "arena-b2c4d"});
    let annotations = json!({keys::READY_AT: TIME, keys::LAST_SDK_WRITE: "0123456789abcdef"});
    let containers = json!([{"name": "game", "image": "registry.example/game:1"}]);
    let mut server: GameServer = serde_json::from_value(json!({
        "metadata": metadata(uid(number), &labels, annotations, owned_by("GameServerSet", "arena-b2c4d", uid(999_999))),
        "spec": {
            "ports": [{"name": "default", "containerPort": 7654, "hostPort": port}],
            "counters": {"players": {"capacity": 10}},
            "template": {"spec": {"containers": containers}},
        },
        "status": {
            "state": "Ready", "nodeName": node, "address": "192.0.2.1", "ports": [{"name": "default", "port": port}],
            "addresses": [{"type": "ExternalIP", "address": "192.0.2.1"}, {"type": "PodIP", "address": "198.51.100.1"}],
        },
    }))
    .unwrap();
    server.metadata.generate_name = Some("arena-b2c4d-".into());
    server.apply_defaults();

    let annotations = json!({keys::CONTAINER: "game", keys::SDK_VERSION: keys::AGONES_VERSION});
    let runs = |name| json!([{"name": name, "ready": true, "state": {"running": {"startedAt": TIME}}}]);
    let pod = json!({
        "metadata": metadata(uid(SERVERS + number), &labels, annotations, owned_by("GameServer", &name, uid(number))),
        "spec": {"nodeName": node, "restartPolicy": "Never", "containers": containers},
        "status": {
            "phase": "Running", "startTime": TIME, "podIPs": [{"ip": "198.51.100.1"}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "initContainerStatuses": runs(keys::SIDECAR_CONTAINER), "containerStatuses": runs("game"),
        },
    });
    (json!(server), pod)
}

/// An API that answers lists, and then falls silent. It is on the test's thread, whose heap alone is counted.
fn api_with(servers: usize) -> kube::Client {
    let (servers, pods): (Vec<_>, Vec<_>) = (0..servers).map(server_and_pod).unzip();
    let list = |items: Vec<Value>| json!({"metadata": {"resourceVersion": "1000000"}, "items": items}).to_string();
    let [servers, pods, empty] = [servers, pods, Vec::new()].map(list);
    let answer = move |request: Request<Body>| {
        let is_list = request.method() == Method::GET && !request.uri().to_string().contains("watch=true");
        let list = match request.uri().path().rsplit('/').next() {
            Some("gameservers") => &servers,
            Some("pods") => &pods,
            _ => &empty,
        };
        let body = is_list.then(|| Body::from(list.clone().into_bytes()));
        async move {
            match body {
                Some(body) => Ok::<_, Infallible>(Response::new(body)),
                None => pending().await,
            }
        }
    };
    kube::Client::new(tower::service_fn(answer), "default")
}

/// The heap that an orchestrator with so many servers holds once it is idle.
fn live_heap(servers: usize) -> allocation_counter::AllocationInfo {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let kube = runtime.block_on(async { api_with(servers) });
    allocation_counter::measure(|| {
        runtime.block_on(async {
            let mut manager = Manager::new(kube.clone());
            let metrics = manager.metrics();
            regatta_orchestrator::install(&mut manager, Settings::default());
            tokio::spawn(manager.run(pending()));
            // A paused clock moves only once every task waits.
            tokio::time::sleep(Duration::from_secs(1)).await;
            let runs = format!(r#"{{controller="gameserver-controller",result="success"}} {servers}"#);
            assert!(metrics.encode().lines().any(|line| line.ends_with(&runs)), "not every server was reconciled");
        });
    })
}

#[test]
fn the_heap_holds_little_for_each_server_and_little_besides() {
    let [empty, full] = [0, SERVERS].map(live_heap);
    let bytes = (full.bytes_current - empty.bytes_current) / SERVERS as i64;
    let blocks = (full.count_current - empty.count_current) / SERVERS as i64;
    println!("{} bytes, and {bytes} in {blocks} blocks for each server", empty.bytes_current);

    assert!(empty.bytes_current <= 300_000, "an orchestrator with no servers holds {} bytes", empty.bytes_current);
    assert!(bytes <= 6200 && blocks <= 72, "a server takes {bytes} bytes in {blocks} blocks");
}
