use std::collections::BTreeSet;

use futures::{StreamExt, future::join_all, stream};
use regatta_api::{GameServer, GameServerAllocation, allocation::GameServerAllocationStatus, keys};
use serde_json::{Value, json};

use super::world;
use crate::world::{World, faulty_fields, merged};

fn join() -> Value {
    let with_room = json!({"gameServerState": "Allocated", "counters": {"players": {"minAvailable": 1}}});
    json!({"selectors": [with_room, {}], "counters": {"players": {"action": "Increment", "amount": 1}}})
}

async fn five_servers_of(world: &World, capacity: i64) {
    world.create_dev_fleet("arena", 5, json!({"counters": {"players": {"capacity": capacity}}})).await;
    world.settles("arena", 5, 0).await;
}

async fn twenty_at_a_time(world: &World, joins: usize) -> Vec<GameServerAllocationStatus> {
    stream::iter(0..joins).map(|_| world.request(join())).buffer_unordered(20).collect().await
}

/// Highest first.
async fn counts(world: &World) -> Vec<i64> {
    let servers = world.list::<GameServer>().await.into_iter();
    let mut counts: Vec<_> = servers.map(|server| server.status.unwrap().counters["players"].count).collect();
    counts.sort_by(|left, right| right.cmp(left));
    counts
}

#[tokio::test]
async fn a_thousand_joins_are_all_seated_on_one_server() {
    let (_guard, world) = world().await;
    five_servers_of(&world, 1000).await;

    let answers = twenty_at_a_time(&world, 1000).await;

    assert_eq!(BTreeSet::from_iter(answers.iter().map(|answer| &answer.game_server_name)).len(), 1);
    assert_eq!(
        BTreeSet::from_iter(answers.iter().map(|answer| answer.counters["players"].count)),
        (1..=1000).collect()
    );
    assert_eq!(counts(&world).await, [1000, 0, 0, 0, 0]);
}

#[tokio::test]
async fn servers_fill_one_by_one_and_only_those_beyond_the_last_seat_are_refused() {
    let (_guard, world) = world().await;
    five_servers_of(&world, 7).await;

    twenty_at_a_time(&world, 24).await;
    assert_eq!(counts(&world).await, [7, 7, 7, 3, 0]);

    let answers = twenty_at_a_time(&world, 20).await;
    assert_eq!(answers.iter().filter(|answer| !answer.game_server_name.is_empty()).count(), 11);
    assert_eq!(counts(&world).await, [7; 5]);
}

#[tokio::test]
async fn eight_requests_with_one_id_take_one_seat_and_a_different_one_is_refused() {
    let (_guard, world) = world().await;
    five_servers_of(&world, 1).await;
    let request = merged(join(), json!({"metadata": {"annotations": {keys::REQUEST_ID: "match-7"}}}));

    let answers = join_all((0..8).map(|_| world.request(request.clone()))).await;

    assert!(answers.iter().all(|answer| answer.counters["players"].count == 1 && *answer == answers[0]), "{answers:?}");
    let other = merged(request, json!({"metadata": {"labels": {"map": "dust"}}}));
    let refusal = world.post::<GameServerAllocation>("", json!({"spec": other})).await.unwrap_err();
    assert_eq!(faulty_fields(&refusal), ["spec.metadata.annotations[regatta.dev/request-id]"]);
    assert_eq!(counts(&world).await, [1, 0, 0, 0, 0]);
}

#[tokio::test]
async fn a_player_is_added_to_a_list_and_found_there_again_and_an_unknown_key_only_warns() {
    let (_guard, world) = world().await;
    world.create_dev_fleet("arena", 2, json!({"lists": {"players": {"capacity": 4}}})).await;
    world.settles("arena", 2, 0).await;
    let add = |player| json!({"lists": {"players": {"addValues": [player]}}, "counters": {"typo": {"capacity": 1}}});
    world.request(add("ann")).await;
    let bobs = world.request(add("bob")).await.game_server_name;

    let has_bob = json!({"gameServerState": "Allocated", "lists": {"players": {"containsValue": "bob"}}});
    let answer = world.request(merged(add("eve"), json!({"selectors": [has_bob]}))).await;

    assert_eq!((&answer.game_server_name, json!(answer.lists["players"].values)), (&bobs, json!(["bob", "eve"])));
    assert!(world.event::<GameServer>(&bobs, "ActionSkipped").await.contains("typo"));
}
