//! How the SDK's writes reach the API: at what rate, and through which faults.

use std::collections::BTreeSet;

use futures::{TryStreamExt, future::join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::WatchEvent};
use regatta_api::{GameServer, GameServerState, keys};
use regatta_apiserver::wait::until;
use rustix::process::{Signal, kill_process};
use serde_json::json;
use tokio::time::Instant;

use crate::{daemon::Daemon, game::Game};

const SIDECAR: &str = keys::SIDECAR_CONTAINER;

#[tokio::test]
async fn a_chatty_game_is_held_to_its_rate_of_writes_and_loses_nothing() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let game = Game::of_new_server(&world, json!({})).await;
    let version = world.get::<GameServer>("solo").await.resource_version().unwrap();
    let mut events = Box::pin(world.api::<GameServer>().watch(&Default::default(), &version).await.unwrap());

    let start = Instant::now();
    let mut shots = 0;
    while start.elapsed().as_secs() < 2 {
        shots += 1;
        game.ask("PUT /metadata/annotation", json!({"key": "shots", "value": shots.to_string()})).await;
    }

    let mut counts = BTreeSet::from([0]);
    while counts.last() != Some(&shots) {
        if let WatchEvent::Modified(server) = events.try_next().await.unwrap().unwrap() {
            counts.extend(server.annotations().get("agones.dev/sdk-shots").map(|text| text.parse::<u32>().unwrap()));
        }
    }
    let writes = counts.len() - 1;
    let allowed = 10.0 + 5.0 * start.elapsed().as_secs_f64();
    assert!(writes as f64 <= allowed, "{writes} writes for {shots} calls in {:?}", start.elapsed());
}

#[tokio::test]
async fn each_claim_is_stored_by_the_time_of_its_answer() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let game = Game::of_new_server(&world, json!({"counters": {"seats": {}}})).await;
    for count in 1..=64 {
        game.ask("PATCH /v1beta1/counters/seats", json!({"countDiff": 1})).await;
        assert_eq!(world.get::<GameServer>("solo").await.status.unwrap().counters["seats"].count, count);
    }
}

#[tokio::test]
async fn of_concurrent_updates_to_a_list_the_last_one_stands() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let game = Game::of_new_server(&world, json!({"lists": {"guests": {}}})).await;

    let replies =
        join_all((0..8).map(|guest| game.ask("PATCH /v1beta1/lists/guests", json!({"values": [guest.to_string()]}))));

    for (guest, reply) in replies.await.iter().enumerate() {
        assert_eq!(reply["values"], json!([guest.to_string()]));
    }
}

#[tokio::test]
async fn an_annotation_that_cannot_fit_is_refused_at_once() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let game = Game::of_new_server(&world, json!({})).await;
    for (key, status) in [("a", 200), ("b", 200), ("c", 400), ("a", 200)] {
        let annotation = json!({"key": key, "value": "x".repeat(100_000)}).to_string();
        assert_eq!(game.call("PUT /metadata/annotation", &annotation).await.0, status, "{key}");
    }
}

#[tokio::test]
async fn a_game_that_fills_its_server_and_crashes_turns_unhealthy() {
    let (daemon, world) = Daemon::started(&[]).await;
    let game = Game::of_new_server(&world, json!({"lists": {"notes": {}}})).await;
    game.ok("POST /allocate", "").await;

    let mut size = 1 << 19;
    for number in 0.. {
        let value = json!({"value": format!("{number}{}", "x".repeat(size))}).to_string();
        match game.call("POST /v1beta1/lists/notes:addValue", &value).await {
            (200, _) => {}
            (400, refusal) if size == 0 => {
                assert!(refusal["message"].as_str().unwrap().contains("1 MiB"), "{refusal}");
                break;
            }
            (400, _) => size /= 4,
            other => panic!("{other:?}"),
        }
    }
    for pid in daemon.descendants().into_iter().filter(|pid| !daemon.supervisors().contains(pid)) {
        // A child may have gone with its parent.
        _ = kill_process(pid, Signal::KILL);
    }

    world.reaches("solo", GameServerState::Unhealthy).await;
}

#[tokio::test]
async fn writes_wait_out_a_stale_token_and_land_on_what_others_wrote_meanwhile() {
    let (daemon, world) = Daemon::started(&[]).await;
    let spec = json!({"counters": {"rooms": {"capacity": 10}, "seats": {"capacity": 10}}});
    let game = Game::of_new_server(&world, spec).await;
    game.server().await;
    let token = daemon.path(&format!("data/node/pods/{}/token", world.get::<Pod>("solo").await.uid().unwrap()));
    let valid = std::fs::read(&token).unwrap();

    std::fs::write(&token, "expired").unwrap();
    game.ask("PATCH /v1beta1/counters/rooms", json!({"countDiff": 2})).await;
    game.ask("PATCH /v1beta1/counters/seats", json!({"countDiff": 2})).await;
    game.ok("POST /ready", "").await;
    until("the API has refused it", async || world.logs("solo", SIDECAR).await.contains("401")).await;
    let counters = json!({"rooms": {"count": 5}, "seats": {"count": 9}});
    world.patch::<GameServer>("solo", json!({"status": {"counters": counters}})).await;
    std::fs::write(&token, valid).unwrap();

    let counters = world.reaches("solo", GameServerState::Ready).await.status.unwrap().counters;
    assert_eq!((counters["rooms"].count, counters["seats"].count), (7, 10));
    until("the cut is logged", async || world.logs("solo", SIDECAR).await.contains("changed the counter seats")).await;
}
