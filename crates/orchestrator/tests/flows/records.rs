use std::time::Duration;

use GameServerState::{Ready, Shutdown, Unhealthy};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, client::Body};
use regatta_api::{EndReason, Fleet, GameServer, GameServerRecord, GameServerState, keys, record::GameServerLog};
use regatta_apiserver::{
    Verb,
    wait::{eventually, until},
};
use regatta_orchestrator::Settings;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::rig::{FLEET, Orchestrator, Rig};

/// It is not UTF-8, and its error is far from its end.
fn log() -> Vec<u8> {
    [&b"Loading \xff\nError: no map\n"[..], &b"    at load (world.js:1:9)\n".repeat(100)].concat()
}

/// As a kubelet tells of it.
async fn crash(rig: &Rig, name: &str) {
    let output = String::from_utf8(log().split_off(log().len() - 2048)).unwrap();
    let exit = json!({"exitCode": 139, "reason": "Error", "message": output});
    let game = json!({"name": "game", "state": {"terminated": exit}});
    rig.set_pod_status(name, json!({"phase": "Failed", "containerStatuses": [game]})).await;
}

/// As an SDK server writes it.
async fn enter(rig: &Rig, name: &str, state: GameServerState) {
    rig.patch::<GameServer>(name, json!({"status": {"state": state}})).await;
}

async fn fleet_of<const N: usize>(rig: &Rig) -> [String; N] {
    rig.create_fleet(N).await;
    rig.settles(&[("1", Ready, N)]).await;
    rig.server_names().await.try_into().unwrap()
}

async fn record_of(rig: &Rig, server: &str) -> GameServerRecord {
    let is_its = |record: &GameServerRecord| record.labels()[keys::GAME_SERVER] == server;
    eventually("the server has a record", async || rig.list().await.into_iter().find(is_its)).await
}

async fn gone(rig: &Rig, server: &str) {
    until("the server is gone", async || rig.api::<GameServer>().get_opt(server).await.unwrap().is_none()).await;
}

/// An orchestrator on a cluster whose kubelets take this long to send a log, and have it only while its Pod stays.
fn with_kubelets(rig: &Rig, delay: Duration) -> Orchestrator {
    let direct = rig.0.client();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let direct = direct.clone();
        async move {
            let Some(pod) = request.uri().path().strip_suffix("/log").and_then(|path| path.rsplit('/').next()) else {
                return direct.send(request).await;
            };
            sleep(delay).await;
            Api::<Pod>::namespaced(direct, "default").get(pod).await?;
            Ok(http::Response::new(Body::from(log())))
        }
    });
    Orchestrator::start(
        kube::Client::new(service, "default"),
        Settings { keeps_log_tails: true, ..Settings::default() },
    )
}

#[tokio::test(start_paused = true)]
async fn a_lost_match_leaves_a_record_and_its_log_which_go_together() {
    let rig = Rig::with_cast().await;
    let orchestrator = with_kubelets(&rig, Duration::from_millis(400));
    let [name] = fleet_of(&rig).await;
    orchestrator.take(1, json!({})).await;
    let pod = rig.api::<Pod>().get(&name).await.unwrap();

    crash(&rig, &name).await;

    gone(&rig, &name).await;
    let record = record_of(&rig, &name).await;
    let spec = json!(record.spec);
    let expected = json!({
        "fleet": FLEET, "revision": 1, "build": "game:1", "node": "n1", "podUid": pod.uid(), "inMatch": true,
        "reason": "Signal", "exitCode": 139, "signal": "SIGSEGV",
        "cause": "The game exited with code 139; its last output: Error: no map",
    });
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(spec[field], *value, "{field}"));
    assert!(["createdAt", "readyAt", "allocatedAt", "endedAt"].iter().all(|time| spec[time].is_string()), "{spec}");
    assert_eq!(json!(pod.spec)["containers"][0]["terminationMessagePolicy"], "FallbackToLogsOnError");
    assert_eq!(rig.api::<GameServerLog>().get(&record.name_any()).await.unwrap().spec.tail.0, log());

    rig.api::<GameServerRecord>().delete(&record.name_any(), &Default::default()).await.unwrap();
    until("the log is gone", async || rig.list::<GameServerLog>().await.is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_never_answers_costs_only_the_log() {
    let rig = Rig::with_cast().await;
    let _orchestrator = with_kubelets(&rig, Duration::from_secs(3600));
    let ([name], start) = (fleet_of(&rig).await, Instant::now());

    enter(&rig, &name, Unhealthy).await;

    gone(&rig, &name).await;
    assert!(start.elapsed() < Duration::from_secs(5), "{:?}", start.elapsed());
    let spec = record_of(&rig, &name).await.spec;
    assert_eq!((spec.reason, spec.cause.as_str()), (EndReason::Health, "The game sent no health pings"));
}

#[tokio::test(start_paused = true)]
async fn the_next_leader_writes_the_record_that_the_last_one_could_not() {
    let rig = Rig::with_cast().await;
    let (client, faults) = rig.0.faulty_client();
    faults.requests::<GameServerRecord>(Verb::Create).fail(usize::MAX, 500);
    let first = Orchestrator::start(client, Settings::default());
    let [name] = fleet_of(&rig).await;
    first.take(1, json!({})).await;
    crash(&rig, &name).await;
    let is_deleted = async || rig.api::<GameServer>().get(&name).await.unwrap().metadata.deletion_timestamp.is_some();
    until("the server is being deleted", is_deleted).await;
    first.stop().await;

    let _second = with_kubelets(&rig, Duration::ZERO);

    gone(&rig, &name).await;
    let spec = record_of(&rig, &name).await.spec;
    assert_eq!((spec.reason, spec.exit_code, spec.revision), (EndReason::Signal, Some(139), Some(1)));
    assert_eq!(rig.list::<GameServerLog>().await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_record_that_cannot_be_written_holds_up_no_replacement() {
    let rig = Rig::with_cast().await;
    let (client, faults) = rig.0.faulty_client();
    let creates = faults.requests::<GameServerRecord>(Verb::Create);
    faults.requests::<GameServerRecord>(Verb::List).fail(usize::MAX, 404);
    let orchestrator = Orchestrator::start(client, Settings::default());
    rig.create_fleet(1).await;
    for (code, is_retried) in [(403, false), (404, false), (507, true)] {
        let (name, start) = (orchestrator.take(1, json!({})).await.remove(0), Instant::now());
        creates.fail(usize::MAX, code);

        enter(&rig, &name, Unhealthy).await;

        let is_ready = |server: &GameServer| server.state() == Ready;
        until("another is Ready", async || rig.list().await.iter().any(is_ready)).await;
        assert!(start.elapsed() < Duration::from_secs(1), "{code}: {:?}", start.elapsed());
        gone(&rig, &name).await;
        assert!(start.elapsed() < Duration::from_secs(if is_retried { 7 } else { 1 }), "{code}: {:?}", start.elapsed());
        creates.heal();
        if is_retried {
            assert_eq!(record_of(&rig, &name).await.spec.reason, EndReason::Health);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn routine_ends_leave_records_only_where_the_settings_say_so() {
    for records_routine_ends in [false, true] {
        let rig = Rig::with_cast().await;
        let _orchestrator =
            Orchestrator::start(rig.0.client(), Settings { records_routine_ends, ..Default::default() });
        let [finished, deleted, robbed] = fleet_of(&rig).await;

        enter(&rig, &finished, Shutdown).await;
        rig.api::<GameServer>().delete(&deleted, &Default::default()).await.unwrap();
        rig.api::<Pod>().delete(&robbed, &Default::default()).await.unwrap();
        gone(&rig, &robbed).await;
        rig.settles(&[("1", Ready, 3)]).await;
        rig.patch::<Fleet>(FLEET, json!({"spec": {"replicas": 2}})).await;
        rig.settles(&[("1", Ready, 2)]).await;

        let mut reasons = Vec::from_iter(rig.list::<GameServerRecord>().await.iter().map(|record| record.spec.reason));
        reasons.sort();
        let all = [EndReason::Normal, EndReason::Removed, EndReason::Removed, EndReason::ScaledDown];
        assert_eq!(reasons, if records_routine_ends { &all[..] } else { &[EndReason::Removed] });
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_stays_within_its_bound_and_keeps_its_first_crash() {
    let rig = Rig::with_cast().await;
    let _orchestrator = with_kubelets(&rig, Duration::ZERO);
    let names = fleet_of::<105>(&rig).await;
    enter(&rig, &names[50], Unhealthy).await;
    let first = record_of(&rig, &names[50]).await;

    for name in names.iter().filter(|name| **name != names[50]) {
        enter(&rig, name, Unhealthy).await;
    }

    for name in &names {
        gone(&rig, name).await;
    }
    until("the bound holds", async || rig.list::<GameServerLog>().await.len() == 100).await;
    let records = rig.list::<GameServerRecord>().await;
    assert!(records.len() == 100 && records.contains(&first));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_outlasts_its_record_is_not_recorded_again_after_a_restart() {
    let rig = Rig::new().await;
    let first = rig.orchestrator();
    for name in ["earlier", "later"] {
        rig.ready_server(name, "n1").await;
    }
    enter(&rig, "earlier", Unhealthy).await;
    let record = record_of(&rig, "earlier").await;
    let is_marked =
        async || rig.api::<GameServer>().get("earlier").await.unwrap().annotations().contains_key(keys::RECORDED);
    until("the server says that it is recorded", is_marked).await;
    first.stop().await;
    rig.api::<GameServerRecord>().delete(&record.name_any(), &Default::default()).await.unwrap();
    enter(&rig, "later", Unhealthy).await;

    let second = rig.orchestrator();

    record_of(&rig, "later").await;
    second.stop().await;
    assert_eq!(rig.list::<GameServerRecord>().await.len(), 1);
}
