//! What Regatta does for a room whose game does nothing.

use kube::ResourceExt;
use regatta_api::{EndReason, Fleet, GameServer, GameServerAllocation, GameServerRecord, keys};
use regatta_apiserver::wait::{eventually, until};
use serde_json::{Value, json};

use super::world;
use crate::{
    cluster,
    world::{World, faulty_fields, merged},
};

fn fleet(world: &World, of_fleet: Value, of_template: Value) -> Value {
    let four = json!({"players": {"capacity": 4}});
    let annotations = merged(json!({keys::SEATS: "players"}), of_template);
    let template = json!({"metadata": {"annotations": annotations}, "spec": world.demo_spec(json!({"lists": four, "counters": four}))});
    json!({"metadata": {"name": "rooms", "annotations": of_fleet}, "spec": {"replicas": 1, "template": template}})
}

fn party(players: &[&str]) -> Value {
    let waits = json!({"annotations": {keys::WAIT: "30s"}});
    json!({"selectors": [{"gameServerState": "Allocated"}, {}], "lists": {"players": {"addValues": players}}, "metadata": waits})
}

#[tokio::test]
async fn a_server_whose_players_never_come_is_reclaimed() {
    let (_guard, world) = world().await;
    let fleet = fleet(&world, json!({keys::CLOSE_EMPTY_AFTER: "1s"}), json!({keys::SEAT_HOLD_SECONDS: "1"}));
    world.post::<Fleet>("", fleet).await.unwrap();
    world.settles("rooms", 1, 0).await;

    let room = world.request(party(&["ann", "bob"])).await.game_server_name;

    world.gone::<GameServer>(&room).await;
    // A cluster keeps no record of a routine end.
    if !cluster::is_named() {
        let record = eventually("its end is recorded", async || world.list::<GameServerRecord>().await.pop()).await;
        assert_eq!(record.labels()[keys::END_REASON], EndReason::EmptyRoom.to_string());
    }
    assert_ne!(world.request(party(&["ann"])).await.game_server_name, room);
}

#[tokio::test]
async fn list_and_counter_autoscalers_count_held_seats() {
    for (kind, field) in [("List", "list"), ("Counter", "counter")] {
        let (_guard, world) = world().await;
        world.post::<Fleet>("", fleet(&world, json!({}), json!({keys::SEAT_HOLD_SECONDS: "3600"}))).await.unwrap();
        world
            .autoscale("rooms", json!({"type": kind, field: {"key": "players", "bufferSize": 2, "maxCapacity": 40}}))
            .await;
        world.settles("rooms", 1, 0).await;

        let answer = world.request(party(&["ann", "bob", "cy"])).await;

        assert_eq!(answer.counters["players"].count, 3);
        until("the Fleet has grown", async || world.get::<Fleet>("rooms").await.spec.replicas == Some(2)).await;
    }
}

#[tokio::test]
async fn a_misplaced_option_a_bad_name_and_a_party_that_cannot_sit_together_are_refused() {
    let (_guard, world) = world().await;
    let misplaced =
        world.post::<Fleet>("", fleet(&world, json!({keys::SEATS: "players"}), json!({}))).await.unwrap_err();
    assert!(misplaced.message.contains("goes in spec.template.metadata.annotations"), "{misplaced:?}");
    world.post::<Fleet>("", fleet(&world, json!({}), json!({keys::SEAT_HOLD_SECONDS: "3600"}))).await.unwrap();
    world.settles("rooms", 1, 0).await;
    let room = world.request(party(&["ann", "bob", "cy"])).await.game_server_name;
    let refusal =
        async |players| world.post::<GameServerAllocation>("", json!({"spec": party(players)})).await.unwrap_err();

    assert_eq!(faulty_fields(&*refusal(&["dee\n"]).await), ["spec.lists[players].addValues[0]"]);
    let conflict = refusal(&["ann", "dee", "eve"]).await;
    assert_eq!((conflict.code, conflict.message.ends_with(&format!("\"ann\" on {room}"))), (409, true), "{conflict:?}");
    assert_eq!(world.get::<GameServer>(&room).await.status.unwrap().lists["players"].values, ["ann", "bob", "cy"]);
}
