use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use GameServerState::{Allocated, Ready};
use kube::ResourceExt;
use regatta_api::{FleetAutoscaler, GameServer, GameServerState, keys};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use crate::rig::{FLEET, Orchestrator, Rig, condition};

async fn autoscaled(policy: Value) -> (Rig, Orchestrator) {
    let rig = Rig::with_cast().await;
    let orchestrator = rig.orchestrator();
    rig.create_autoscaler(policy).await;
    rig.create_fleet(0).await;
    (rig, orchestrator)
}

async fn reason(rig: &Rig) -> String {
    condition(&rig.api::<FleetAutoscaler>().get(FLEET).await.unwrap(), "AbleToScale").0
}

async fn turn(rig: &Rig, name: &str, state: GameServerState) {
    rig.patch::<GameServer>(name, json!({"status": {"state": state}})).await;
}

#[tokio::test]
async fn a_buffer_follows_allocations_and_their_ends_up_to_its_bound() {
    let (rig, orchestrator) =
        autoscaled(json!({"type": "Buffer", "buffer": {"bufferSize": 2, "maxReplicas": 4}})).await;

    let matches = orchestrator.take(3, json!({})).await;
    rig.settles(&[("1", Allocated, 3), ("1", Ready, 1)]).await;
    until("scaling is limited", async || {
        rig.list::<FleetAutoscaler>().await[0].status.as_ref().unwrap().scaling_limited
    })
    .await;
    assert_eq!(bound(&rig).await, "maxReplicas 4 keeps the Fleet from growing");

    for name in matches {
        turn(&rig, &name, GameServerState::Shutdown).await;
    }
    rig.settles(&[("1", Ready, 2)]).await;
}

async fn bound(rig: &Rig) -> String {
    condition(&rig.api::<FleetAutoscaler>().get(FLEET).await.unwrap(), "ScalingLimited").1
}

#[tokio::test]
async fn a_match_that_ends_starts_no_server_and_a_ready_one_that_crashes_starts_one() {
    for (size, ready) in [(json!(2), 2), (json!("50%"), 1)] {
        let rig = Rig::with_cast().await;
        let started = Arc::new(AtomicUsize::new(0));
        let counter = started.clone();
        let orchestrator = rig.orchestrator_behind(move |direct, request| {
            let starts = request.method() == http::Method::POST && request.uri().path().ends_with("gameservers");
            counter.fetch_add(starts.into(), SeqCst);
            async move { Ok(direct.send(request).await?) }
        });
        rig.create_autoscaler(
            json!({"type": "Buffer", "buffer": {"bufferSize": size, "minReplicas": ready, "maxReplicas": 9}}),
        )
        .await;
        rig.create_fleet(0).await;
        let matches = orchestrator.take(2, json!({})).await;
        rig.settles(&[("1", Allocated, 2), ("1", Ready, 2)]).await;
        let before = started.load(SeqCst);

        turn(&rig, &matches[0], GameServerState::Shutdown).await;
        rig.settles(&[("1", Allocated, 1), ("1", Ready, ready)]).await;
        turn(&rig, &matches[1], GameServerState::Unhealthy).await;
        let warm = rig.settles(&[("1", Ready, ready)]).await;
        assert_eq!(started.load(SeqCst), before, "{size}");

        turn(&rig, &warm[0].name_any(), GameServerState::Unhealthy).await;
        rig.settles(&[("1", Ready, ready)]).await;
        assert_eq!(started.load(SeqCst), before + 1, "{size}");
    }
}

#[tokio::test]
async fn a_fleet_at_its_minimum_says_so_and_replaces_a_match_that_ends() {
    let (rig, orchestrator) =
        autoscaled(json!({"type": "Buffer", "buffer": {"bufferSize": 1, "minReplicas": 3, "maxReplicas": 9}})).await;
    let name = orchestrator.take(1, json!({})).await.remove(0);
    rig.settles(&[("1", Allocated, 1), ("1", Ready, 2)]).await;

    turn(&rig, &name, GameServerState::Shutdown).await;

    rig.settles(&[("1", Ready, 3)]).await;
    until("the bound is named", async || bound(&rig).await == "minReplicas 3 keeps the Fleet from shrinking").await;
}

#[tokio::test]
async fn with_a_party_size_scattered_seats_are_no_buffer() {
    let (rig, orchestrator) =
        autoscaled(json!({"type": "List", "list": {"key": "seats", "bufferSize": 4, "maxCapacity": 99}})).await;
    let join = |party: &str, size| json!({"lists": {"seats": {"addValues": Vec::from_iter((0..size).map(|seat| format!("{party}{seat}")))}}});
    for party in ["a", "b"] {
        orchestrator.take(1, join(party, 8)).await;
    }
    rig.settles(&[("1", Allocated, 2)]).await;

    rig.patch::<FleetAutoscaler>(FLEET, json!({"metadata": {"annotations": {keys::PARTY_SIZE: "4"}}})).await;

    rig.settles(&[("1", Allocated, 2), ("1", Ready, 1)]).await;
}

#[tokio::test]
async fn a_percentage_of_nothing_keeps_one_server() {
    let counter = json!({"key": "seats", "bufferSize": "50%", "minCapacity": 1, "maxCapacity": 99});
    let (rig, _orchestrator) = autoscaled(json!({"type": "Counter", "counter": counter})).await;
    rig.settles(&[("1", Ready, 1)]).await;
}

#[tokio::test]
async fn a_list_policy_counts_the_room_in_matches_and_the_fleet_shows_the_totals() {
    let list = json!({"key": "seats", "bufferSize": 15, "maxCapacity": 99});
    let (rig, orchestrator) = autoscaled(json!({"type": "List", "list": list})).await;

    for name in orchestrator.take(2, json!({})).await {
        let eight: Vec<_> = (0..8).map(|seat| seat.to_string()).collect();
        rig.patch::<GameServer>(&name, json!({"status": {"lists": {"seats": {"values": eight}}}})).await;
    }

    rig.settles(&[("1", Allocated, 2), ("1", Ready, 2)]).await;
    let totals = json!({"count": 16, "capacity": 40, "allocatedCount": 16, "allocatedCapacity": 20});
    assert_eq!(json!(rig.fleet().await.status.unwrap().lists["seats"]), totals);
}

#[tokio::test]
async fn with_a_scale_down_delay_a_wobbling_load_makes_no_server_only_to_remove_it() {
    let (rig, orchestrator) =
        autoscaled(json!({"type": "Buffer", "buffer": {"bufferSize": 2, "maxReplicas": 9}})).await;
    let delay = |delay| json!({"metadata": {"annotations": {keys::SCALE_DOWN_DELAY: delay}}});
    rig.patch::<FleetAutoscaler>(FLEET, delay("1h")).await;
    let name = orchestrator.take(1, json!({})).await.remove(0);
    rig.settles(&[("1", Allocated, 1), ("1", Ready, 2)]).await;
    let servers = rig.server_names().await;

    for (state, expected) in [(Ready, "ScaleDownDelayed"), (Allocated, "PolicyApplied"), (Ready, "ScaleDownDelayed")] {
        turn(&rig, &name, state).await;
        until("the reason shows", async || reason(&rig).await == expected).await;
    }
    assert_eq!(rig.server_names().await, servers);

    rig.patch::<FleetAutoscaler>(FLEET, delay("1s")).await;
    rig.settles(&[("1", Ready, 2)]).await;
}

#[tokio::test]
async fn an_autoscaler_names_a_missing_fleet_and_starts_when_it_comes() {
    let rig = Rig::with_cast().await;
    let _orchestrator = rig.orchestrator();
    rig.create_autoscaler(json!({"type": "Buffer", "buffer": {"bufferSize": 1, "maxReplicas": 9}})).await;
    until("the Fleet is missed", async || reason(&rig).await == "FleetNotFound").await;

    rig.create_fleet(0).await;

    rig.settles(&[("1", Ready, 1)]).await;
}

async fn explanation(rig: &Rig) -> String {
    condition(&rig.api::<FleetAutoscaler>().get(FLEET).await.unwrap(), "AbleToScale").1
}

#[tokio::test]
async fn a_goal_warms_a_fleet_from_zero_follows_its_demand_and_says_why() {
    let (rig, orchestrator) =
        autoscaled(json!({"type": "Buffer", "buffer": {"bufferSize": 0, "maxReplicas": 30}})).await;
    rig.patch::<FleetAutoscaler>(FLEET, json!({"metadata": {"annotations": {keys::GOAL: "99.9%"}}})).await;
    rig.settles(&[("1", Ready, 1)]).await;
    until("the status explains", async || explanation(&rig).await.starts_with("1 warm: 0 requests a second, ")).await;

    orchestrator.take(5, json!({})).await;

    until("the buffer has grown", async || rig.fleet().await.spec.replicas > Some(6)).await;
    until("the status follows", async || !explanation(&rig).await.starts_with("1 warm")).await;
    assert!(explanation(&rig).await.ends_with(" s to load, 99.9%"));
}
