use std::time::Duration;

use GameServerState::{Scheduled, Unhealthy};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch};
use regatta_api::{Fleet, GameServer, GameServerState};
use regatta_orchestrator::Settings;
use serde_json::json;
use tokio::time::Instant;

use crate::rig::{FLEET, Orchestrator, Rig, addresses, server_spec, until};

#[tokio::test]
async fn a_pod_that_went_or_failed_while_the_controller_was_down_makes_its_server_unhealthy() {
    for failure in [None, Some("Evicted"), Some("OutOfpods")] {
        let rig = Rig::new().await;
        let orchestrator = rig.orchestrator();
        rig.create::<Fleet>("arena", json!({"replicas": 1, "template": {"spec": server_spec("n1")}})).await;
        until(async || rig.server_names().await.len() == 1).await;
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
        until(async || matches!(&rig.server_names().await[..], [new, solo] if *new != member && solo == "solo")).await;
    }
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
    until(async || json!(rig.api::<GameServer>().get("solo").await.unwrap().status.unwrap().addresses) == expected)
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
    until(async || rig.list::<GameServer>().await.iter().filter(is_ready).count() == 2).await;

    assert!(recovery.elapsed() < Duration::from_secs(30), "{:?}", recovery.elapsed());
}
