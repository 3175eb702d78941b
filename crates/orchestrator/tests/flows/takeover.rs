//! The orchestrator's first start among objects that Agones made.

use GameServerState::{Allocated, Ready};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use serde_json::{Value, json};

use crate::rig::{FLEET, Namespaced, Rig};

async fn put<K: Namespaced>(rig: &Rig, object: Value) -> K {
    rig.api().create(&Default::default(), &serde_json::from_value(object).unwrap()).await.unwrap()
}

fn owned_by(owner: &impl Namespaced, name: &str, labels: Value) -> Value {
    json!({"name": name, "labels": labels, "ownerReferences": [owner.controller_owner_ref(&())]})
}

/// With `is_from_go`, as it is once it has been through Agones' types.
fn template(build: &str, is_from_go: bool) -> Value {
    let cpu = if is_from_go { "500m" } else { "0.5" };
    let game = json!({"name": "game", "image": "game:1", "resources": {"limits": {"cpu": cpu}}});
    let mut spec = json!({"ports": [{"containerPort": 7654}], "template": {"spec": {"containers": [game]}}});
    if is_from_go {
        (spec["health"], spec["sdkServer"], spec["template"]["metadata"]) = (json!({}), json!({}), json!({}));
    }
    json!({"metadata": {"labels": {"build": build}}, "spec": spec})
}

/// A set with one server, and none of Regatta's marks.
async fn leave_set(rig: &Rig, fleet: &Fleet, build: &str, state: GameServerState, port: u16) -> GameServer {
    let (name, template) = (format!("build-{build}"), template(build, true));
    let spec = json!({"replicas": i32::from(state == Ready), "scheduling": "Packed", "template": template});
    let set: GameServerSet =
        put(rig, json!({"metadata": owned_by(fleet, &name, json!({keys::FLEET: FLEET})), "spec": spec})).await;

    let labels = json!({keys::FLEET: FLEET, keys::GAME_SERVER_SET: name, "build": build});
    let status = json!({"state": state, "nodeName": "n1", "address": "192.0.2.1", "ports": [{"port": port}]});
    let mut server = json!({"metadata": owned_by(&set, &name, labels), "spec": template["spec"], "status": status});
    server["spec"]["ports"][0]["hostPort"] = port.into();
    let server: GameServer = put(rig, server).await;

    let mut pod = template["spec"]["template"].clone();
    pod["metadata"] = owned_by(&server, &name, json!({keys::ROLE: keys::ROLE_GAME_SERVER}));
    pod["spec"]["nodeName"] = "n1".into();
    put::<Pod>(rig, pod).await;
    server
}

#[tokio::test]
async fn no_server_is_touched_no_fleet_rolls_and_ports_in_use_stay_taken() {
    let rig = Rig::with_cast().await;
    rig.create::<Fleet>(FLEET, json!({"replicas": 2, "template": template("2", false)})).await;
    let fleet = rig.fleet().await;
    let left = [leave_set(&rig, &fleet, "1", Allocated, 7000).await, leave_set(&rig, &fleet, "2", Ready, 7001).await];

    let _orchestrator = rig.orchestrator();
    rig.settles(&[("1", Allocated, 1), ("2", Ready, 1)]).await;
    rig.patch::<Fleet>(FLEET, json!({"spec": {"replicas": 3}})).await;
    let servers = rig.settles(&[("1", Allocated, 1), ("2", Ready, 2)]).await;

    assert_eq!(servers[..2], left);
    assert_eq!(servers[2].labels()[keys::GAME_SERVER_SET], "build-2");
    assert_eq!(servers[2].spec.ports[0].host_port, Some(7002));
    assert_eq!(
        Vec::from_iter(rig.list::<GameServerSet>().await.iter().map(|set| set.name_any())),
        ["build-1", "build-2"]
    );
}
