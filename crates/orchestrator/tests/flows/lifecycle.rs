use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use GameServerState::{Scheduled, Unhealthy};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch},
};
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use regatta_apiserver::{
    Verb,
    wait::{eventually, until},
};
use regatta_model::outage::RECOVERY_DELAY;
use regatta_orchestrator::Settings;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use crate::rig::{FLEET, Orchestrator, Rig, addresses, server_spec, settings};

#[tokio::test]
async fn a_pod_that_went_or_failed_while_the_controller_was_down_makes_its_server_unhealthy() {
    for failure in [None, Some("Evicted"), Some("OutOfpods")] {
        let rig = Rig::new().await;
        let orchestrator = rig.orchestrator();
        rig.create::<Fleet>("arena", json!({"replicas": 1, "template": {"spec": server_spec("n1")}})).await;
        until("one server is left", async || rig.server_names().await.len() == 1).await;
        let member = rig.server_names().await.remove(0);
        rig.reaches(&member, Scheduled).await;
        rig.ready_server("solo", "n1").await;
        orchestrator.stop().await;

        for name in [member.as_str(), "solo"] {
            match failure {
                None => _ = rig.api::<Pod>().delete(name, &DeleteParams::default().grace_period(0)).await.unwrap(),
                Some(reason) => rig.set_pod_status(name, json!({"phase": "Failed", "reason": reason})).await,
            }
        }
        let _orchestrator = rig.orchestrator();

        rig.reaches("solo", Unhealthy).await;
        until(
            "the server is replaced",
            async || matches!(&rig.server_names().await[..], [new, solo] if *new != member && solo == "solo"),
        )
        .await;
    }
}

#[tokio::test]
async fn a_server_outlasts_a_write_that_fails_while_it_leaves_a_taken_port() {
    let rig = Rig::new().await;
    let (has_deleted, has_failed) = (AtomicBool::new(false), AtomicBool::new(false));
    let _orchestrator = rig.orchestrator_behind(move |direct, request| {
        let is_write = request.method() == http::Method::PATCH && request.uri().path().contains("/gameservers/");
        let fails = is_write && has_deleted.load(SeqCst) && !has_failed.swap(true, SeqCst);
        has_deleted.fetch_or(request.method() == http::Method::DELETE, SeqCst);
        async move { if fails { Err("the connection broke".into()) } else { Ok(direct.send(request).await?) } }
    });
    let mut spec = server_spec("");
    spec["ports"] = json!([{"containerPort": 7654}]);
    rig.create::<GameServer>("solo", spec).await;
    let pods = rig.api::<Pod>();
    let port_of = |pod: &Pod| json!(pod.spec)["containers"][0]["ports"][0]["hostPort"].to_string();
    let mut pod = eventually("it has a Pod", async || pods.get_opt("solo").await.unwrap()).await;
    let taken = port_of(&pod);
    let listed = Patch::Merge(json!({"metadata": {"annotations": {keys::PORTS_IN_USE: taken}}}));
    for node in ["n1", "n2"] {
        rig.nodes().patch(node, &Default::default(), &listed).await.unwrap();
    }

    while port_of(&pod) == taken {
        let refusal =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "No ports"});
        rig.set_pod_status("solo", json!({"conditions": [refusal]})).await;
        pod = eventually("it has another Pod", async || {
            assert_ne!(rig.api::<GameServer>().get("solo").await.unwrap().state(), Unhealthy);
            pods.get_opt("solo").await.unwrap().filter(|new| new.uid() != pod.uid())
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn many_servers_get_their_pods_soon_after_the_api_takes_those_again() {
    let rig = Rig::new().await;
    let fails_until = Instant::now() + Duration::from_secs(15);
    let _orchestrator = rig.orchestrator_behind(move |direct, request| async move {
        let makes_pod = request.method() == http::Method::POST && request.uri().path().ends_with("/pods");
        if makes_pod && Instant::now() < fails_until {
            Err("the webhook is down".into())
        } else {
            Ok(direct.send(request).await?)
        }
    });
    for number in 0..200 {
        rig.create::<GameServer>(&format!("s{number}"), server_spec("")).await;
    }
    sleep_until(fails_until + Duration::from_secs(11)).await;
    assert_eq!(rig.list::<Pod>().await.len(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_lets_the_games_writes_land_before_it_applies_a_leak_limit() {
    let rig = Rig::with_cast().await;
    let old = Orchestrator::replica("old", rig.0.client(), settings());
    rig.create_fleet(1).await;
    rig.settles(&[("1", GameServerState::Ready, 1)]).await;
    let new = Orchestrator::replica("new", rig.0.client(), Settings { may_follow_outage: true, ..settings() });
    let name = old.take(1, json!({})).await.remove(0);
    sleep(Duration::from_secs(20)).await;
    old.stop().await;
    let stopped_at = Instant::now();

    rig.patch::<Fleet>(FLEET, json!({"metadata": {"annotations": {keys::MAX_ALLOCATED_TIME: "10s"}}})).await;

    until("the server is ended", async || !rig.server_names().await.contains(&name)).await;
    assert!(new.leadership.is_leader() && stopped_at.elapsed() >= RECOVERY_DELAY);
}

#[tokio::test]
async fn a_lasting_change_of_the_nodes_address_makes_its_servers_unhealthy() {
    let rig = Rig::new().await;
    let settings = Settings { address_grace: Duration::from_millis(200), ..Settings::default() };
    let _orchestrator = Orchestrator::start(rig.0.client(), settings);
    rig.ready_server("moved", "n1").await;
    rig.ready_server("elsewhere", "n2").await;

    let moved = Patch::Merge(json!({"status": addresses("192.0.2.9")}));
    rig.nodes().patch_status("n1", &Default::default(), &moved).await.unwrap();

    rig.reaches("moved", Unhealthy).await;
    assert_eq!(rig.api::<GameServer>().get("elsewhere").await.unwrap().state(), GameServerState::Ready);
}

#[tokio::test]
async fn a_pod_ip_that_comes_late_is_added() {
    let rig = Rig::new().await;
    let _orchestrator = rig.orchestrator();
    rig.ready_server("solo", "n1").await;

    rig.set_pod_status("solo", json!({"podIPs": [{"ip": "192.0.2.77"}]})).await;

    let expected = json!([{"type": "ExternalIP", "address": "192.0.2.1"}, {"type": "PodIP", "address": "192.0.2.77"}]);
    until("the addresses show", async || {
        json!(rig.api::<GameServer>().get("solo").await.unwrap().status.unwrap().addresses) == expected
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_fleet_fills_soon_after_an_hour_of_refused_writes() {
    let rig = Rig::with_cast().await;
    let recovery = Instant::now() + Duration::from_secs(3600);
    let _orchestrator = rig.orchestrator_behind(move |direct, request| async move {
        if request.method() != http::Method::GET && Instant::now() < recovery {
            return Err("the disk is full".into());
        }
        Ok(direct.send(request).await?)
    });
    rig.create::<GameServer>("solo", server_spec("")).await;
    rig.create::<Fleet>(FLEET, json!({"replicas": 1, "template": {"spec": server_spec("")}})).await;
    tokio::time::sleep_until(recovery).await;

    let is_ready = |server: &&GameServer| server.state() == GameServerState::Ready;
    until("two are Ready", async || rig.list::<GameServer>().await.iter().filter(is_ready).count() == 2).await;

    assert!(recovery.elapsed() < Duration::from_secs(30), "{:?}", recovery.elapsed());
}

#[tokio::test]
async fn a_passing_error_of_the_api_is_retried_and_fails_no_build() {
    let rig = Rig::with_cast().await;
    let (client, faults) = rig.0.faulty_client();
    let creations = [
        faults.requests::<GameServerSet>(Verb::Create),
        faults.requests::<GameServer>(Verb::Create),
        faults.requests::<Pod>(Verb::Create),
    ];
    creations.iter().for_each(|creates| _ = creates.fail(1, 429).fail(1, 500).fail(1, 504).lose_reply(1));
    let _orchestrator = Orchestrator::start(client, Settings::default());

    rig.create_fleet(1).await;

    rig.settles(&[("1", GameServerState::Ready, 1)]).await;
    // No Event overtakes a warning.
    let has_event = async |reason| rig.list::<Event>().await.iter().any(|it| it.reason.as_deref() == Some(reason));
    until("the Event is stored", async || has_event("Ready").await).await;
    assert!(!has_event("FailedCreate").await && !has_event("Error").await);
}

#[tokio::test]
async fn a_server_at_the_size_limit_still_turns_unhealthy_with_its_cause_and_can_be_removed() {
    type Filler = fn(String) -> serde_json::Value;
    let fillers: [Filler; 2] = [
        |text| json!({"status": {"lists": {"log": {"capacity": 1, "values": [text]}}}}),
        |text| json!({"metadata": {"annotations": {"log": text}}}),
    ];
    for filler in fillers {
        let rig = Rig::with_cast().await;
        let _orchestrator = rig.orchestrator();
        rig.create::<GameServer>("full", server_spec("")).await;
        rig.reaches("full", GameServerState::Ready).await;
        let (servers, mut length) = (rig.api::<GameServer>(), 0);
        for step in (0..22).rev().map(|bit| 1 << bit) {
            let grown =
                servers.patch("full", &Default::default(), &Patch::Merge(filler("x".repeat(length + step)))).await;
            length += if grown.is_ok() { step } else { 0 };
        }

        rig.set_pod_status("full", json!({"phase": "Failed"})).await;

        rig.reaches("full", Unhealthy).await;
        assert_eq!(servers.get("full").await.unwrap().annotations()[keys::CAUSE], "The Pod failed");
        servers.delete("full", &Default::default()).await.unwrap();
        until("the servers are gone", async || rig.server_names().await.is_empty()).await;
    }
}
