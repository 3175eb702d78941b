use std::collections::BTreeSet;

use futures::future::join_all;
use kube::ResourceExt;
use regatta_api::{
    Fleet, GameServer, GameServerAllocation, GameServerState,
    allocation::{
        AllocationState::{Allocated, UnAllocated},
        GameServerAllocationStatus,
    },
    keys,
};
use regatta_apiserver::wait::until;
use serde_json::json;

use super::world;
use crate::world::{World, faulty_fields};

#[tokio::test]
async fn two_hundred_concurrent_requests_share_out_a_hundred_servers() {
    let (_guard, world) = world().await;
    world.create_dev_fleet("arena", 100, json!({})).await;
    share_out_a_hundred(&world).await;
}

/// Sends 200 requests at once to the Fleet `arena` of 100, and gives the 100 that were granted.
pub(crate) async fn share_out_a_hundred(world: &World) -> Vec<GameServerAllocationStatus> {
    let servers = world.settles("arena", 100, 0).await;

    let answers = join_all((0..200).map(|_| world.request(json!({})))).await;

    let (granted, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(|answer| answer.state == Allocated);
    assert_eq!((granted.len(), refused.iter().filter(|answer| answer.state == UnAllocated).count()), (100, 100));
    let names: BTreeSet<_> = granted.iter().map(|answer| answer.game_server_name.clone()).collect();
    assert_eq!(names, servers.iter().map(GameServer::name_any).collect());
    world.settles("arena", 0, 100).await;
    until("the Fleet has counted them", async || world.get::<Fleet>("arena").await.status.unwrap().allocations == 100)
        .await;
    granted
}

#[tokio::test]
async fn selectors_are_tried_in_order_in_both_spellings() {
    let (_guard, world) = world().await;
    for colour in ["blue", "green", "red", "white"] {
        world.dev_server(colour, json!({"colour": colour})).await;
    }
    let is = |colour| json!({"matchLabels": {"colour": colour}});
    let one_of = json!({"matchExpressions": [{"key": "colour", "operator": "In", "values": ["black", "green"]}]});

    let mut taken = Vec::new();
    for spec in [
        json!({"selectors": [is("black"), is("red"), is("blue")], "required": is("blue")}),
        json!({"preferred": [is("red"), one_of], "required": is("blue")}),
        json!({"preferred": [is("red")], "required": is("white")}),
        json!({"selectors": [is("red")]}),
        json!({"preferred": [is("red")]}),
        json!({"selectors": [{"gameServerState": "Allocated", "matchLabels": {"colour": "red"}}]}),
    ] {
        taken.push(world.request(spec).await.game_server_name);
    }
    assert_eq!(taken, ["red", "green", "white", "", "blue", "red"]);
}

#[tokio::test]
async fn the_answer_and_the_server_carry_the_requests_metadata() {
    let (_guard, world) = world().await;
    world.dev_server("only", json!({"kept": "yes"})).await;

    let spec = json!({"metadata": {"labels": {"map": "dust"}, "annotations": {"match": "id 7"}}, "retiredField": 1});
    let reply: GameServerAllocation = world.post("fieldValidation=Strict", json!({"spec": spec})).await.unwrap();

    let answer = reply.status.as_ref().unwrap();
    let server = world.get::<GameServer>("only").await;
    assert_eq!((reply.name_any().as_str(), answer.source.as_str()), ("only", "local"));
    assert_eq!((answer.address.as_str(), answer.ports[0].port), ("192.0.2.1", 7654));
    assert_eq!(json!(server.labels()), json!({"kept": "yes", "map": "dust"}));
    assert_eq!(server.annotations()["match"], "id 7");
    assert!(server.annotations()[keys::LAST_ALLOCATED].parse::<jiff::Timestamp>().is_ok());
    let mut shown = server.annotations().clone();
    shown.remove(keys::LAST_ALLOCATOR_WRITES);
    assert_eq!(json!(answer.metadata), json!({"labels": server.labels(), "annotations": shown}));
}

#[tokio::test]
async fn a_dry_run_and_a_refused_request_take_nothing() {
    let (_guard, world) = world().await;
    world.dev_server("only", json!({})).await;
    let options = json!({keys::WAIT: "51s", keys::REQUEST_ID: "", keys::RECEIPTS: "0:a:b"});

    world.post::<GameServerAllocation>("dryRun=All", json!({})).await.unwrap();
    let refusal = world.post::<GameServerAllocation>("", json!({"spec": {"metadata": {"annotations": options}}})).await;

    let fields = [keys::RECEIPTS, keys::REQUEST_ID, keys::WAIT].map(|key| format!("spec.metadata.annotations[{key}]"));
    assert_eq!(faulty_fields(&refusal.unwrap_err()), fields);
    assert_eq!(world.get::<GameServer>("only").await.state(), GameServerState::Ready);
}

#[tokio::test]
async fn servers_that_are_allocated_while_the_fleet_scales_to_zero_all_live() {
    let (_guard, world) = world().await;
    world.ready_fleet("arena", 12, world.demo_spec(json!({}))).await;

    let allocate_all = async {
        let mut names = vec![world.request(json!({})).await.game_server_name];
        while names.last().is_some_and(|name| !name.is_empty()) {
            names.push(world.request(json!({})).await.game_server_name);
        }
        names.into_iter().filter(|name| !name.is_empty()).collect::<Vec<_>>()
    };
    let (first, second, _) = tokio::join!(
        allocate_all,
        world.request(json!({})),
        world.patch::<Fleet>("arena", json!({"spec": {"replicas": 0}}))
    );

    let mut granted: Vec<_> =
        first.into_iter().chain((second.state == Allocated).then_some(second.game_server_name)).collect();
    granted.sort();
    let left = world.settles("arena", 0, granted.len()).await;
    assert_eq!(left.iter().map(GameServer::name_any).collect::<Vec<_>>(), granted);
}
