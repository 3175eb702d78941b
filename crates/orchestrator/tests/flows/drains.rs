use GameServerState::{Allocated, Ready, Reserved};
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, allocation::AllocationState, keys};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use crate::rig::{FLEET, Rig, condition};

fn drain(value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {keys::DELETE_WHEN_DRAINED: value}}})
}

fn state(state: &str) -> Value {
    json!({"status": {"state": state}})
}

fn join() -> Value {
    json!({"selectors": [{"gameServerState": "Allocated"}]})
}

#[tokio::test]
async fn a_draining_fleet_is_closed_through_a_restart_and_goes_with_its_last_match() {
    let rig = Rig::with_cast().await;
    let orchestrator = rig.orchestrator();
    rig.create_fleet(4).await;
    rig.settles(&[("1", Ready, 4)]).await;
    let playing = orchestrator.take(1, json!({})).await.remove(0);
    let reserved = rig.server_names().await.into_iter().find(|name| *name != playing).unwrap();
    rig.patch::<GameServer>(&reserved, state("Reserved")).await;
    orchestrator.stop().await;

    rig.patch::<Fleet>(FLEET, drain(Some("true"))).await;
    rig.create_autoscaler(json!({"type": "Buffer", "buffer": {"bufferSize": 5, "maxReplicas": 9}})).await;
    let orchestrator = rig.orchestrator();

    for request in [json!({}), join()] {
        assert_eq!(orchestrator.allocate(request).await.state, AllocationState::UnAllocated);
    }
    rig.settles(&[("1", Allocated, 1), ("1", Reserved, 1)]).await;
    let fleet = rig.fleet().await;
    assert_eq!((fleet.spec.replicas, &*condition(&fleet, "Progressing").0), (Some(4), "Draining"));

    rig.patch::<GameServer>(&reserved, state("Shutdown")).await;
    rig.settles(&[("1", Allocated, 1)]).await;
    rig.patch::<GameServer>(&playing, state("RequestReady")).await;
    until("the Fleet is gone", async || rig.list::<Fleet>().await.is_empty()).await;
    assert!(rig.server_names().await.is_empty());
}

#[tokio::test]
async fn a_drain_that_is_called_off_opens_and_refills_the_fleet() {
    let rig = Rig::with_cast().await;
    let orchestrator = rig.orchestrator();
    rig.create_fleet(3).await;
    rig.settles(&[("1", Ready, 3)]).await;
    let playing = orchestrator.take(1, json!({})).await;
    rig.patch::<Fleet>(FLEET, drain(Some("true"))).await;
    rig.settles(&[("1", Allocated, 1)]).await;

    rig.patch::<Fleet>(FLEET, drain(None)).await;

    rig.settles(&[("1", Allocated, 1), ("1", Ready, 2)]).await;
    assert_eq!(orchestrator.take(1, join()).await, playing);
}

#[tokio::test]
async fn a_draining_set_is_replaced_at_once_and_goes_with_its_last_match() {
    let rig = Rig::with_cast().await;
    let orchestrator = rig.orchestrator();
    rig.create_fleet(2).await;
    rig.settles(&[("1", Ready, 2)]).await;
    let playing = orchestrator.take(1, json!({})).await.remove(0);
    let set = rig.list::<GameServerSet>().await[0].name_any();

    rig.patch::<GameServerSet>(&set, drain(Some("true"))).await;

    rig.settles(&[("1", Allocated, 1), ("1", Ready, 2)]).await;
    assert_eq!(orchestrator.allocate(join()).await.state, AllocationState::UnAllocated);
    rig.patch::<GameServer>(&playing, state("Shutdown")).await;
    until(
        "a new set is the only one",
        async || matches!(&rig.list::<GameServerSet>().await[..], [only] if only.name_any() != set),
    )
    .await;
}

#[tokio::test]
async fn a_draining_server_takes_no_join_has_no_room_and_goes_when_its_game_is_ready_again() {
    let rig = Rig::with_cast().await;
    let orchestrator = rig.orchestrator();
    rig.create_fleet(1).await;
    rig.settles(&[("1", Ready, 1)]).await;
    let playing = orchestrator.take(1, json!({})).await.remove(0);
    rig.create_autoscaler(json!({"type": "Counter", "counter": {"key": "seats", "bufferSize": 5, "maxCapacity": 99}}))
        .await;

    rig.patch::<GameServer>(&playing, drain(Some("true"))).await;

    rig.settles(&[("1", Allocated, 1), ("1", Ready, 1)]).await;
    assert_eq!(orchestrator.allocate(join()).await.state, AllocationState::UnAllocated);
    rig.patch::<GameServer>(&playing, state("RequestReady")).await;
    until("the server is gone", async || !rig.server_names().await.contains(&playing)).await;
}

#[tokio::test]
async fn the_annotation_does_nothing_in_a_template() {
    let rig = Rig::with_cast().await;
    rig.create_fleet(1).await;
    rig.patch::<Fleet>(FLEET, json!({"spec": {"template": drain(Some("true"))}})).await;
    let _orchestrator = rig.orchestrator();

    rig.settles(&[("1", Ready, 1)]).await;
}
