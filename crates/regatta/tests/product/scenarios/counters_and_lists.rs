use futures::{StreamExt, stream};
use kube::{Api, ResourceExt, api::Patch};
use regatta_api::{GameServer, allocation::AllocationState, keys};
use regatta_apiserver::wait::until;
use serde_json::json;

use super::world;
use crate::world::tell;

const GAME_JOINS: usize = 30;

/// Seats one more, as an allocator does. Gives the newest version, and whether the seat was taken.
async fn seat(servers: &Api<GameServer>, known: &GameServer, guest: String) -> (GameServer, bool) {
    let status = known.status.as_ref().unwrap();
    let guests = status.lists["guests"].values.iter().filter(|guest| guest.starts_with("walk-in"));
    let patch = json!({
        "metadata": {"resourceVersion": known.metadata.resource_version},
        "status": {
            "counters": {"seats": {"count": status.counters["seats"].count + 1}},
            "lists": {"guests": {"values": guests.chain([&guest]).collect::<Vec<_>>()}},
        },
    });
    match servers.patch("busy", &Default::default(), &Patch::Merge(patch)).await {
        Ok(written) => (written, true),
        Err(kube::Error::Api(status)) if status.code == 409 => (servers.get("busy").await.unwrap(), false),
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn a_games_changes_land_once_beside_those_of_a_writer_that_never_pauses() {
    let (_guard, world) = world().await;
    let spec = json!({"counters": {"seats": {"capacity": 1_000_000}}, "lists": {"guests": {}}});
    let server = world.ready_server("busy", world.demo_spec(spec)).await;
    let walk_ins: Vec<_> = (0..GAME_JOINS).map(|number| format!("walk-in-{number}")).collect();

    let game = async {
        for guest in &walk_ins {
            tell(&server, "COUNT seats 1").await;
            tell(&server, &format!("ADD guests {guest}")).await;
        }
    };
    let matchmaker = async {
        let servers = world.api();
        let mut known = server.clone();
        let mut seated = 0;
        let mut attempts = 0;
        while !known.status.as_ref().unwrap().lists["guests"].values.contains(&walk_ins[GAME_JOINS - 1]) {
            let is_seated;
            (known, is_seated) = seat(&servers, &known, format!("matched-{seated}")).await;
            (seated, attempts) = (seated + usize::from(is_seated), attempts + 1);
            assert!(attempts < 5000, "the game's writes are starved");
        }
        assert!(!known.annotations().contains_key(keys::SDK_TURN));
        (known.status.unwrap(), seated)
    };
    let ((), (status, seated)) = tokio::join!(game, matchmaker);

    assert_eq!(status.counters["seats"].count as usize, GAME_JOINS + seated);
    let (matched, kept): (Vec<_>, Vec<_>) =
        status.lists["guests"].values.iter().cloned().partition(|guest| guest.starts_with("matched"));
    assert_eq!(kept, walk_ins);
    assert_eq!(matched, [format!("matched-{}", seated - 1)]);
}

#[tokio::test]
async fn players_leave_through_the_game_while_others_join_through_the_allocator() {
    let (_guard, world) = world().await;
    let spec = json!({"counters": {"seats": {"count": 100}}, "lists": {"notes": {}}});
    let server = world.ready_server("busy", world.demo_spec(spec)).await;
    let join = json!({
        "selectors": [{"gameServerState": "Allocated"}, {}],
        "counters": {"seats": {"action": "Increment", "amount": 1}},
    });
    until("the first has joined", async || world.request(join.clone()).await.state == AllocationState::Allocated).await;

    let joins = stream::iter(1..300).for_each_concurrent(20, async |_| {
        assert_eq!(world.request(join.clone()).await.state, AllocationState::Allocated);
    });
    let leaves = async {
        for _ in 0..100 {
            tell(&server, "COUNT seats -1").await;
        }
        tell(&server, "ADD notes done").await;
    };
    tokio::join!(joins, leaves);

    let status = async || world.get::<GameServer>("busy").await.status.unwrap();
    until("the game's last write is stored", async || status().await.lists["notes"].values == ["done"]).await;
    assert_eq!(status().await.counters["seats"].count, 300);
}
