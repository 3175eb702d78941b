use GameServerState::{Allocated, Reserved};

use serde_json::{Value, json};

use super::*;
use crate::fixtures::{CREATED, at, merged, server};

const GRACE: Duration = Duration::from_secs(60);

fn pod(changes: Value) -> GamePod {
    merged(json!({"spec": {"nodeName": "n1"}, "status": {"phase": "Running"}}), changes)
}

fn node(addresses: &[(&str, &str)]) -> Node {
    let addresses: Vec<_> = addresses.iter().map(|(kind, address)| json!({"type": kind, "address": address})).collect();
    merged(json!({"metadata": {"name": "n1"}, "status": {"addresses": addresses}}), json!({}))
}

fn placed(state: GameServerState) -> GameServer {
    server(json!({"status": {"state": state, "nodeName": "n1", "address": "192.0.2.1"}}))
}

fn step<'a>(server: &'a GameServer, pod: Option<&'a GamePod>, node: Option<&'a Node>) -> Step<'a> {
    plan(&Observed { server, pod, node, address_grace_left: GRACE, silent_nodes: &[] }, at(100))
}

fn updated(step: Step) -> Value {
    match step {
        Step::Update(update) => json!(update.server),
        Step::End(termination) => json!({"status": {"state": termination.state()}}),
        other => panic!("expected an update, got {other:?}"),
    }
}

#[test]
fn a_scheduled_server_takes_its_nodes_best_address_and_its_public_ports() {
    let starting = server(json!({
        "spec": {"ports": [
            {"name": "fixed", "portPolicy": "Static", "containerPort": 1, "hostPort": 7001},
            {"name": "inner", "portPolicy": "None", "containerPort": 2},
        ]},
        "status": {"state": "Starting"},
    }));
    let pod = pod(json!({"status": {"podIPs": [{"ip": "192.0.2.9"}]}}));
    let node = node(&[("InternalIP", "192.0.2.1"), ("ExternalIP", "192.0.2.2"), ("Hostname", "n1")]);

    let status = &updated(step(&starting, Some(&pod), Some(&node)))["status"];

    assert_eq!((&status["state"], &status["address"]), (&json!("Scheduled"), &json!("192.0.2.2")));
    assert_eq!(status["addresses"][3], json!({"type": "PodIP", "address": "192.0.2.9"}));
    assert_eq!(status["ports"], json!([{"name": "fixed", "port": 7001}, {"name": "inner", "port": 2}]));
}

#[test]
fn a_game_that_sets_its_state_early_still_gets_an_address() {
    let (pod, node) = (pod(json!({})), node(&[("InternalIP", "192.0.2.1")]));
    for (early, then) in [(RequestReady, Ready), (Allocated, Allocated), (Reserved, Reserved)] {
        let status = &updated(step(&server(json!({"status": {"state": early}})), Some(&pod), Some(&node)))["status"];
        assert_eq!((&status["state"], &status["address"]), (&json!(then), &json!("192.0.2.1")));
    }
}

#[test]
fn only_a_lasting_loss_of_the_address_ends_a_match() {
    let (server, pod, node) = (placed(Allocated), pod(json!({})), node(&[("InternalIP", "192.0.2.7")]));
    let after = |left| {
        plan(
            &Observed {
                server: &server,
                pod: Some(&pod),
                node: Some(&node),
                address_grace_left: left,
                silent_nodes: &[],
            },
            at(100),
        )
    };
    assert_eq!(after(Duration::from_secs(1)), Step::WaitForAddress);
    assert_eq!(updated(after(Duration::ZERO))["status"]["state"], "Unhealthy");
}

#[test]
fn before_ready_a_changed_address_is_rewritten() {
    let (pod, node) = (pod(json!({})), node(&[("InternalIP", "192.0.2.7")]));
    let status = &updated(step(&placed(Scheduled), Some(&pod), Some(&node)))["status"];
    assert_eq!((&status["state"], &status["address"]), (&json!("Scheduled"), &json!("192.0.2.7")));
}

#[test]
fn a_server_without_its_pod_is_unhealthy_and_then_left_alone() {
    for state in [Starting, Scheduled, RequestReady, Ready, Reserved, Allocated] {
        assert!(should_have_pod(&placed(state)));
        assert_eq!(updated(step(&placed(state), None, None))["status"]["state"], "Unhealthy");
    }
    assert_eq!(step(&placed(Unhealthy), None, None), Step::Idle);
}

#[test]
fn a_failed_start_holds_its_place_for_a_moment() {
    let (server, pod) = (placed(Ready), pod(json!({"status": {"phase": "Failed"}})));
    let observed =
        Observed { server: &server, pod: Some(&pod), node: None, address_grace_left: GRACE, silent_nodes: &[] };
    assert_eq!(plan(&observed, at(1)), Step::Wait(Duration::from_secs(1)));
    assert_eq!(updated(plan(&observed, at(2)))["status"]["state"], "Unhealthy");
    assert_eq!(updated(plan(&observed, at(-3600)))["status"]["state"], "Unhealthy");
}

#[test]
fn a_deleted_server_keeps_its_finalizer_until_its_pod_is_gone() {
    let finalizers = ["example.com/theirs", keys::LEGACY_FINALIZER];
    let deleted = server(json!({"metadata": {"deletionTimestamp": CREATED, "finalizers": finalizers}}));
    let (running, stopping) = (pod(json!({})), pod(json!({"metadata": {"deletionTimestamp": CREATED}})));

    assert_eq!(step(&deleted, Some(&running), None), Step::DeletePod(&running));
    assert_eq!(step(&deleted, Some(&stopping), None), Step::Idle);
    assert_eq!(updated(step(&deleted, None, None))["metadata"]["finalizers"], json!(["example.com/theirs"]));
}

#[test]
fn a_server_is_allocatable_only_with_its_own_live_pod_and_its_address() {
    let (server, home, moved) =
        (placed(Ready), node(&[("InternalIP", "192.0.2.1")]), node(&[("InternalIP", "192.0.2.7")]));
    let owned_by = |uid| json!({"metadata": {"ownerReferences": [{"uid": uid}]}});
    let (own, namesakes) = (pod(owned_by("uid-gs")), pod(owned_by("uid-earlier")));
    let failed: GamePod = merged(json!(own), json!({"status": {"phase": "Failed"}}));

    assert!(is_allocatable(&server, Some(&own), Some(&home)));
    for (pod, node) in [(None, &home), (Some(&namesakes), &home), (Some(&failed), &home), (Some(&own), &moved)] {
        assert!(!is_allocatable(&server, pod, Some(node)), "{pod:?} on {node:?}");
    }
}

#[test]
fn a_server_shows_as_starting_only_if_its_pod_fits_no_node() {
    let (creating, node) = (server(json!({"status": {"state": Creating}})), node(&[("InternalIP", "192.0.2.1")]));
    let unbound = |conditions| pod(json!({"spec": {"nodeName": null}, "status": {"conditions": conditions}}));
    let state = |pod: GamePod, node| updated(step(&creating, Some(&pod), node))["status"]["state"].clone();

    assert_eq!(step(&creating, Some(&unbound(json!([]))), None), Step::Idle);
    assert_eq!(state(unbound(json!([{"reason": "Unschedulable"}])), None), "Starting");
    assert_eq!(state(pod(json!({})), Some(&node)), "Scheduled");
}

#[test]
fn a_move_from_a_taken_port_that_failed_halfway_goes_on_without_a_write() {
    let ports = json!([{"portPolicy": "Dynamic", "protocol": "UDP", "containerPort": 1, "hostPort": 7000}]);
    let creating = server(json!({"spec": {"ports": ports}, "status": {"state": Creating}}));
    let refused = pod(json!({"spec": {"nodeName": null}, "status": {"conditions": [{"reason": "Unschedulable"}]}}));
    assert_eq!(step(&creating, Some(&refused), None), Step::MoveTakenPorts(&refused));
}

#[test]
fn a_pods_ip_waits_a_moment_for_the_write_of_ready() {
    let node = node(&[("InternalIP", "192.0.2.1")]);
    let started_at = |second| pod(json!({"status": {"startTime": at(second), "podIPs": [{"ip": "192.0.2.9"}]}}));

    assert_eq!(step(&placed(Scheduled), Some(&started_at(99)), Some(&node)), Step::Wait(Duration::from_secs(9)));
    for (state, second) in [(Scheduled, 90), (RequestReady, 99), (Allocated, 99)] {
        let server = updated(step(&placed(state), Some(&started_at(second)), Some(&node)));
        assert_eq!(server["status"]["addresses"][1]["type"], "PodIP", "{state}");
    }
}

#[test]
fn a_port_that_was_added_after_the_set_assigned_the_others_gets_a_number_before_the_pod_is_made() {
    let with = |port| server(json!({"spec": {"ports": [port]}, "status": {"state": Creating}}));

    assert_eq!(step(&with(json!({"containerPort": 1})), None, None), Step::AssignPorts);
    assert_eq!(step(&with(json!({"containerPort": 1, "hostPort": 7000})), None, None), Step::CreatePod);
}

#[test]
fn a_game_hears_once_that_its_node_is_leaving_and_when_it_stays_after_all() {
    let (pod, staying) = (pod(json!({})), node(&[("InternalIP", "192.0.2.1")]));
    let taint = json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"});
    let leaving: Node = merged(json!(staying), json!({"spec": {"taints": [taint]}}));

    let told: GameServer = merged(updated(step(&placed(Allocated), Some(&pod), Some(&leaving))), json!({}));

    assert_eq!((told.state(), &*told.annotations()[keys::NODE_LEAVING]), (Allocated, "karpenter.sh/disrupted"));
    assert_eq!(step(&told, Some(&pod), Some(&leaving)), Step::Idle);
    let reassured = updated(step(&told, Some(&pod), Some(&staying)));
    assert_eq!(reassured["metadata"]["annotations"].get(keys::NODE_LEAVING), None);
    let tolerant = merged(json!(pod), json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
    assert_eq!(step(&placed(Allocated), Some(&tolerant), Some(&leaving)), Step::Idle);
}

#[test]
fn a_pod_that_fits_nowhere_waits_only_for_nodes_that_are_still_silent() {
    let server = server(json!({"status": {"state": Starting}}));
    let refused = |key: &str, node: &str| -> GamePod {
        let status = json!({"conditions": [{"reason": "Unschedulable"}]});
        merged(json!({"metadata": {"annotations": {key: node}}, "status": status}), json!({}))
    };
    let (current, outdated) = (refused(keys::AVOIDED_NODES, "a"), refused(keys::AVOIDED_NODES, "a,c"));
    let consolidating = refused(keys::EMPTIED_NODE, "d");
    let silent_nodes = &["a".into(), "b".into()];

    let steps = [&current, &outdated, &consolidating].map(|pod| {
        plan(&Observed { server: &server, pod: Some(pod), node: None, address_grace_left: GRACE, silent_nodes }, at(0))
    });

    assert_eq!(steps, [Step::Idle, Step::RecreatePod(&outdated), Step::CallOffConsolidation("d".into())]);
}
