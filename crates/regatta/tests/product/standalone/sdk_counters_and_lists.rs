//! The SDK's counters, lists and players, mostly over gRPC.

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use prost_types::FieldMask;
use regatta_api::{Fleet, GameServer};
use regatta_apiserver::wait::{eventually, until};
use regatta_sidecar::proto::{alpha, beta};
use serde_json::{Value, json};

use crate::{daemon::Daemon, game::Game, world::World};

async fn status_reaches(world: &World, server: &str, field: &str, expected: Value) {
    let status = async || json!(world.get::<GameServer>(server).await.status);
    until(&format!("{field} is {expected}"), async || status().await[field] == expected).await;
}

fn refusal<T: std::fmt::Debug>(answer: tonic::Result<T>) -> String {
    let status = answer.unwrap_err();
    assert_eq!(status.code(), tonic::Code::Unknown);
    status.message().into()
}

#[tokio::test]
async fn a_counter_changes_within_its_limits_and_refuses_in_agones_words() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let game = Game::of_new_server(&world, json!({"counters": {"a/b": {"count": 1, "capacity": 50}}})).await;
    let update = async |name: &str, count, capacity, count_diff| {
        let update = beta::CounterUpdateRequest { name: name.into(), count, capacity, count_diff };
        let reply =
            game.beta().update_counter(beta::UpdateCounterRequest { counter_update_request: Some(update) }).await;
        reply.map(|counter| (counter.get_ref().count, counter.get_ref().capacity))
    };

    let outside = "out of range. Count must be within range [0,Capacity]. Found Count:";
    assert_eq!(refusal(update("a/b", None, None, 50).await), format!("{outside} 51, Capacity: 50"));
    assert_eq!(refusal(update("a/b", Some(-1), None, 0).await), format!("{outside} -1, Capacity: 50"));
    assert_eq!(
        refusal(update("a/b", None, Some(-42), 0).await),
        "out of range. Capacity must be greater than or equal to 0. Found Capacity: -42"
    );
    assert_eq!(refusal(update("other", None, None, 1).await), "counter not found: other");
    assert!(refusal(game.beta().update_counter(beta::UpdateCounterRequest::default()).await).contains("nil"));

    assert_eq!(update("a/b", Some(0), None, 0).await.unwrap(), (0, 50));
    assert_eq!(update("a/b", None, None, 9).await.unwrap(), (9, 50));
    assert_eq!(update("a/b", None, Some(5), 0).await.unwrap(), (5, 5));
    let read = game.beta().get_counter(beta::GetCounterRequest { name: "a/b".into() }).await.unwrap().into_inner();
    assert_eq!(read, beta::Counter { name: "a/b".into(), count: 5, capacity: 5 });
    status_reaches(&world, "solo", "counters", json!({"a/b": {"count": 5, "capacity": 5}})).await;
}

#[tokio::test]
async fn a_list_changes_within_its_limits_and_refuses_in_agones_words() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let game = Game::of_new_server(&world, json!({"lists": {"maps": {"values": ["a"], "capacity": 2}}})).await;
    let sdk = || game.beta();
    let name = || "maps".to_owned();
    let add =
        async |value: &str| sdk().add_list_value(beta::AddListValueRequest { name: name(), value: value.into() }).await;
    let remove = async |value: &str| {
        sdk().remove_list_value(beta::RemoveListValueRequest { name: name(), value: value.into() }).await
    };
    let resize = async |capacity, mask: &[&str]| {
        let list = Some(beta::List { name: name(), capacity, values: Vec::new() });
        let update_mask = Some(FieldMask { paths: mask.iter().map(|&path| path.into()).collect() });
        sdk().update_list(beta::UpdateListRequest { list, update_mask }).await
    };

    assert_eq!(refusal(add("a").await), "already exists. Value: a already in List: maps");
    assert_eq!(add("b").await.unwrap().get_ref().values, ["a", "b"]);
    assert_eq!(refusal(add("c").await), "out of range. No available capacity. Current Capacity: 2, List Size: 2");
    assert_eq!(refusal(remove("c").await), "not found: value c not in list maps");
    assert!(refusal(remove(&"c".repeat(100_000)).await).len() < 2000);
    assert_eq!(remove("a").await.unwrap().get_ref().values, ["b"]);
    assert_eq!(
        refusal(resize(1001, &["capacity"]).await),
        "out of range. Capacity must be within range [0,1000]. Found Capacity: 1001"
    );
    assert!(refusal(resize(5, &["size"]).await).contains("[size] are invalid"));
    assert_eq!(refusal(sdk().get_list(beta::GetListRequest { name: "other".into() }).await), "list not found: other");
    assert_eq!(
        resize(7, &[]).await.unwrap().into_inner(),
        beta::List { name: name(), capacity: 7, values: vec!["b".into()] }
    );
    status_reaches(&world, "solo", "lists", json!({"maps": {"values": ["b"], "capacity": 7}})).await;
}

#[tokio::test]
async fn a_list_grows_to_a_thousand_in_any_fleet_and_namespace_and_keeps_its_values() {
    let (_daemon, mut world) = Daemon::started(&[]).await;
    let namespace: Namespace = serde_json::from_value(json!({"metadata": {"name": "eu"}})).unwrap();
    kube::Api::all(world.client.clone()).create(&Default::default(), &namespace).await.unwrap();
    world.namespace = namespace.name_any();
    let spec = Game::spec(json!({"lists": {"guests": {"values": ["ann", "bo"], "capacity": 5}}}));
    world.create::<Fleet>("lobby", json!({"replicas": 1, "template": {"spec": spec}})).await;
    let server = eventually("it has a server", async || world.list::<GameServer>().await.pop()).await.name_any();

    let unset_values = json!({"capacity": 1000, "values": null});
    let reply = Game::of(&world, &server).await.ask("PATCH /v1beta1/lists/guests", unset_values).await;

    assert_eq!(reply, json!({"name": "guests", "capacity": "1000", "values": ["ann", "bo"]}));
    status_reaches(&world, &server, "lists", json!({"guests": {"values": ["ann", "bo"], "capacity": 1000}})).await;
}

#[tokio::test]
async fn players_connect_while_there_is_room_and_a_lower_capacity_removes_nobody() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let game = Game::of_new_server(&world, json!({"players": {"initialCapacity": 2}})).await;
    let mut sdk = game.alpha();
    let id = |id: &str| alpha::PlayerId { player_id: id.into() };

    for (player, is_new) in [("ann", true), ("bo", true), ("ann", false)] {
        assert_eq!(sdk.player_connect(id(player)).await.unwrap().get_ref().bool, is_new);
    }
    assert_eq!(refusal(sdk.player_connect(id("cy")).await), "players are already at capacity");
    assert!(refusal(sdk.set_player_capacity(alpha::Count { count: -1 }).await).contains("negative"));
    sdk.set_player_capacity(alpha::Count { count: 1 }).await.unwrap();
    assert_eq!(sdk.get_player_capacity(alpha::Empty {}).await.unwrap().get_ref().count, 1);
    assert_eq!(sdk.get_player_count(alpha::Empty {}).await.unwrap().get_ref().count, 2);
    for was_there in [true, false] {
        assert_eq!(sdk.is_player_connected(id("ann")).await.unwrap().get_ref().bool, was_there);
        assert_eq!(sdk.player_disconnect(id("ann")).await.unwrap().get_ref().bool, was_there);
    }
    assert_eq!(sdk.get_connected_players(alpha::Empty {}).await.unwrap().get_ref().list, ["bo"]);
    status_reaches(&world, "solo", "players", json!({"count": 1, "capacity": 1, "ids": ["bo"]})).await;
}
