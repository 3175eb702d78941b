//! The series of a Fleet's warm pool, from requests to a scrape.

use regatta_api::{Fleet, GameServerState::Ready, keys};
use regatta_apiserver::wait::until;
use regatta_runtime::Metrics;
use serde_json::{Value, json};

use crate::rig::{FLEET, Orchestrator, Rig, settings};

fn with_metrics(orchestrator: Orchestrator) -> (Metrics, Orchestrator) {
    (orchestrator.metrics.clone(), orchestrator)
}

/// The Fleet's series of this name, whose further labels begin with `labels`.
fn value(metrics: &Metrics, name: &str, labels: &str) -> Option<f64> {
    let start = format!(r#"{name}{{namespace="default",fleet_name="{FLEET}"{labels}"#);
    metrics.encode().lines().find(|line| line.starts_with(&start))?.rsplit(' ').next()?.parse().ok()
}

/// The requests that wait, that found nothing, that got a server, and that got none.
fn requests(metrics: &Metrics) -> [Option<f64>; 4] {
    [
        ("regatta_fleet_waiting_requests", ""),
        ("regatta_fleet_missed_requests_total", ""),
        ("regatta_fleet_wait_seconds_count", r#",status="Allocated""#),
        ("regatta_fleet_wait_seconds_count", r#",status="UnAllocated""#),
    ]
    .map(|(name, labels)| value(metrics, name, labels))
}

fn idle_seconds(metrics: &Metrics) -> Option<f64> {
    value(metrics, "regatta_fleet_idle_server_seconds_total", "")
}

fn waiting(wait: &str) -> Value {
    json!({"metadata": {"annotations": {keys::WAIT: wait}}})
}

#[tokio::test]
async fn a_fleet_has_its_series_from_the_start_and_each_request_counts_once_however_it_ends() {
    let rig = Rig::with_cast().await;
    let (metrics, orchestrator) = with_metrics(rig.orchestrator());
    rig.create_fleet(0).await;
    until("the series are there", async || requests(&metrics) == [Some(0.); 4]).await;
    assert_eq!(idle_seconds(&metrics), Some(0.));
    assert_eq!(value(&metrics, "agones_gameservers_allocations_total", ""), Some(0.));
    assert_eq!(value(&metrics, "agones_gameservers_total", r#",type="Unhealthy""#), Some(0.));

    orchestrator.dry_run().await;
    orchestrator.allocate(json!({"selectors": [{"matchLabels": {"build": "of-no-fleet"}}]})).await;
    orchestrator.allocate(json!({})).await;
    orchestrator.allocate(waiting("20ms")).await;
    assert_eq!(requests(&metrics), [0., 2., 0., 2.].map(Some));
    assert_eq!(value(&metrics, "regatta_fleet_wait_seconds_sum", r#",status="UnAllocated""#), Some(0.02));

    let is_seen_waiting = || until("a request waits", async || requests(&metrics)[0] == Some(1.));
    tokio::select! {
        answer = orchestrator.allocate(waiting("50s")) => panic!("{answer:?}"),
        () = is_seen_waiting() => {}
    }
    assert_eq!(requests(&metrics), [0., 3., 0., 3.].map(Some));

    tokio::join!(orchestrator.allocate(waiting("50s")), async {
        is_seen_waiting().await;
        rig.patch::<Fleet>(FLEET, json!({"spec": {"replicas": 2}})).await;
    });
    assert_eq!(requests(&metrics), [0., 4., 1., 3.].map(Some));
    let last_bucket =
        |line: &str| line.contains(r#"le="50.0""#) && line.contains(r#""Allocated""#) && line.ends_with(" 1");
    assert!(metrics.encode().lines().any(last_bucket));

    rig.api::<Fleet>().delete(FLEET, &Default::default()).await.unwrap();
    until("the series go", async || !metrics.encode().contains("regatta_fleet_")).await;
}

#[tokio::test]
async fn a_standby_adds_nothing_and_counts_idle_time_once_it_leads() {
    let rig = Rig::with_cast().await;
    let replica = |name| with_metrics(Orchestrator::replica(name, rig.0.client(), settings()));
    let (of_leader, leader) = replica("first");
    rig.create_fleet(1).await;
    rig.settles(&[("1", Ready, 1)]).await;
    let (of_standby, standby) = replica("second");

    standby.allocate(json!({"selectors": [{"counters": {"seats": {"minAvailable": 99}}}]})).await;
    until("the leader counts", async || idle_seconds(&of_leader) > Some(0.)).await;
    assert!(!of_standby.encode().contains("regatta_fleet_"));

    leader.stop().await;
    until("the standby counts", async || idle_seconds(&of_standby) > Some(0.)).await;
    assert_eq!(requests(&of_standby), [Some(0.); 4]);
}

#[tokio::test]
async fn the_limits_are_those_of_the_active_policy() {
    let rig = Rig::with_cast().await;
    let (metrics, _orchestrator) = with_metrics(rig.orchestrator());
    let buffer = |max| json!({"bufferSize": 1, "maxReplicas": max});
    let schedule =
        json!({"between": {"start": "2020-01-01T00:00:00Z"}, "policy": {"type": "Buffer", "buffer": buffer(100)}});
    let chain = json!([
        {"id": "event", "type": "Schedule", "schedule": schedule},
        {"id": "usual", "type": "Buffer", "buffer": buffer(5)},
    ]);

    rig.create_autoscaler(json!({"type": "Chain", "chain": chain})).await;

    let max =
        r#"agones_fleet_autoscalers_buffer_limits{namespace="default",name="arena",fleet_name="arena",type="max"} 100"#;
    until("the limit shows", async || metrics.encode().lines().any(|line| line == max)).await;
}
