use regatta_api::keys;
use serde_json::json;

use super::*;
use crate::{
    fixtures::{fleet, merged, metadata, server},
    fleet::sets::new_set,
    ownership::controlled_by,
};

fn labels(os: &str, architecture: &str) -> Value {
    json!({"kubernetes.io/os": os, "kubernetes.io/arch": architecture})
}

/// A Fleet with one match on one node, and nothing amiss.
fn quiet() -> ClusterObjects {
    let fleet = fleet("game:1", 1);
    let set = merged(json!(new_set(&fleet, &fleet.spec.template, 1, 1)), json!({"metadata": metadata("set")}));
    let server = server(json!({
        "metadata": {"ownerReferences": controlled_by(&fleet)},
        "status": {"state": "Allocated", "nodeName": "node", "address": "192.0.2.1"},
    }));
    let pod = json!({"metadata": metadata("gs"), "spec": {"nodeName": "node"}});
    let node = json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}});
    ClusterObjects {
        fleets: vec![json!(fleet)],
        sets: vec![set],
        pods: vec![merged(pod, json!({"metadata": {"ownerReferences": controlled_by(&server)}}))],
        servers: vec![json!(server)],
        nodes: vec![merged(node, json!({"metadata": {"name": "node", "labels": labels("linux", "amd64")}}))],
        ..ClusterObjects::default()
    }
}

/// What is found once `change` has been made to the quiet cluster.
fn found(to: Product, change: impl FnOnce(&mut ClusterObjects)) -> Vec<String> {
    let mut objects = quiet();
    change(&mut objects);
    review(&objects, to, &["amd64".into()])
        .iter()
        .map(|Finding { severity, subject, text }| format!("{severity:?} {subject}: {text}"))
        .collect()
}

fn edit(objects: &mut [Value], changes: Value) {
    json_patch::merge(&mut objects[0], &changes);
}

#[track_caller]
fn assert_only(found: &[String], start: &str) {
    assert!(matches!(found, [only] if only.starts_with(start)), "{found:?}");
}

#[test]
fn a_quiet_cluster_can_move_either_way() {
    assert_eq!([Product::Agones, Product::Regatta].map(|to| found(to, |_| {}).len()), [0, 0]);
}

#[test]
fn a_default_that_was_written_out_would_roll_a_fleet_under_agones_only() {
    let spell = |objects: &mut ClusterObjects| {
        edit(&mut objects.fleets, json!({"spec": {"template": {"spec": {"health": {"periodSeconds": 5}}}}}));
    };
    assert_eq!(found(Product::Regatta, spell).len(), 0);
    assert_only(&found(Product::Agones, spell), "Blocker Fleet ns/fleet: Agones would roll it");
}

#[test]
fn a_rollout_may_be_under_way_unless_agones_would_break_its_pause() {
    let roll = |objects: &mut ClusterObjects| {
        objects.fleets = vec![json!(fleet("game:2", 1))];
        objects.sets.push(json!(new_set(&fleet("game:2", 1), &fleet("game:2", 1).spec.template, 2, 1)));
    };
    assert_only(&found(Product::Regatta, roll), "Note Fleet ns/fleet: a rollout is under way");

    let paused = found(Product::Agones, |objects| {
        roll(objects);
        edit(&mut objects.fleets, json!({"metadata": {"annotations": {keys::PAUSED: "true"}}}));
    });
    assert_only(&paused[..1], "Blocker Fleet ns/fleet: its rollout is paused");
    assert_only(&paused[1..], "Note Fleet ns/fleet: Agones ignores regatta.dev/paused");
}

#[test]
fn a_match_with_an_address_that_its_node_lacks_is_named() {
    let readdressed =
        |objects: &mut ClusterObjects| edit(&mut objects.servers, json!({"status": {"address": "games.example"}}));
    assert_only(&found(Product::Regatta, readdressed), "Blocker GameServer ns/gs: Regatta would end its match");
}

#[test]
fn what_regatta_cannot_read_keep_or_accept_is_named_by_its_field() {
    let in_fleet = |changes| found(Product::Regatta, |objects| edit(&mut objects.fleets, changes));
    assert_only(
        &in_fleet(json!({"spec": {"scheduling": "Scattered"}})),
        "Blocker Fleet ns/fleet: Regatta cannot read it, and would skip it: spec.scheduling",
    );
    assert_only(&in_fleet(json!({"spec": {"novel": 1}})), "Blocker Fleet ns/fleet: Regatta does not know spec.novel");
    assert_only(
        &in_fleet(json!({"metadata": {"annotations": {keys::PAUSED: "maybe"}}})),
        "Blocker Fleet ns/fleet: Regatta would refuse to change it: metadata.annotations",
    );
}

#[test]
fn autopilot_blocks_and_a_leaving_node_is_noted() {
    let on_autopilot =
        |objects: &mut ClusterObjects| _ = objects.pods[0].annotations_mut().insert(AUTOPILOT_PORTS.into(), "".into());
    assert_only(&found(Product::Regatta, on_autopilot), "Blocker Pod ns/gs: GKE Autopilot");

    let cordoned = |objects: &mut ClusterObjects| {
        objects.nodes[0].spec.get_or_insert_default().unschedulable = Some(true);
        edit(&mut objects.servers, json!({"status": {"state": "Ready"}}));
    };
    assert_only(&found(Product::Regatta, cordoned), "Note Node node: it is leaving (node.kubernetes.io/unschedulable)");

    let tainted = |tolerations: Value| {
        found(Product::Regatta, |objects| {
            let taints = json!([{"key": "spot", "effect": "NoSchedule"}]);
            objects.nodes[0] = merged(json!(objects.nodes[0]), json!({"spec": {"taints": taints}}));
            objects.pods[0] = merged(json!(objects.pods[0]), json!({"spec": {"tolerations": tolerations}}));
            edit(&mut objects.servers, json!({"status": {"state": "Ready"}}));
        })
    };
    assert_only(&tainted(json!([])), "Note Node node: it is leaving (spot)");
    assert_eq!(tainted(json!([{"key": "spot", "operator": "Exists"}])).len(), 0);
}

#[test]
fn nodes_that_the_images_do_not_run_on_block_if_games_or_regatta_need_them() {
    let node = |name: &str, os, architecture| -> Node {
        merged(json!(quiet().nodes[0]), json!({"metadata": {"name": name, "labels": labels(os, architecture)}}))
    };
    let spare = found(Product::Regatta, |objects| objects.nodes.push(node("spare", "windows", "amd64")));
    assert_only(&spare, "Note Nodes of windows/amd64: Regatta's images are for linux/amd64");

    let on_arm = |objects: &mut ClusterObjects| {
        objects.nodes = vec![node("node", "linux", "arm64"), node("system", "linux", "amd64")];
    };
    assert_only(&found(Product::Regatta, on_arm), "Blocker Nodes of linux/arm64");
    let mut objects = quiet();
    on_arm(&mut objects);
    assert_eq!(review(&objects, Product::Regatta, &["amd64".into(), "arm64".into()]), []);

    let only = found(Product::Regatta, |objects| objects.nodes = vec![node("empty", "linux", "arm64")]);
    assert_only(&only, "Blocker Nodes of linux/arm64");
}

#[test]
fn a_fleet_that_asks_for_windows_blocks_even_with_no_such_node() {
    let pod = json!({"spec": {"nodeSelector": {"kubernetes.io/os": "windows"}}});
    let found = found(Product::Regatta, |objects| {
        objects.sets.clear();
        edit(&mut objects.fleets, json!({"spec": {"template": {"spec": {"template": pod}}}}));
    });
    assert_only(&found, "Blocker Fleet ns/fleet: its Pods rule out the nodes");
}

#[test]
fn agones_cannot_scale_from_zero_even_inside_a_chain() {
    let with_buffer = |size: i32| {
        let entry = json!({"type": "Buffer", "buffer": {"bufferSize": size, "maxReplicas": 9}});
        let spec = json!({"fleetName": "fleet", "policy": {"type": "Chain", "chain": [entry]}});
        found(Product::Agones, |objects| {
            objects.autoscalers.push(json!({"metadata": metadata("scaler"), "spec": spec}))
        })
    };
    assert_eq!(with_buffer(1).len(), 0);
    assert_only(&with_buffer(0), "Blocker FleetAutoscaler ns/scaler: with a bufferSize of 0");
}
