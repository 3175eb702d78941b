//! Players hold seats, come or stay away, and leave, while their rooms close.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::try_join_all;
use parking_lot::Mutex;
use regatta_api::{GameServer, GameServerState, keys};
use regatta_sidecar::proto::{alpha::PlayerId, beta::RemoveListValueRequest};
use regatta_simulation::{BoxError, Context};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::{Replicas, create_fleet, pause, simulate},
    game::Game,
    joins::{LEADER_RACES, players},
    kubelet,
};

const SEATS: usize = 2;
const PLAYERS: usize = 5;

type Games = Arc<Mutex<BTreeMap<String, Game>>>;

#[test]
fn a_player_has_one_seat_and_no_room_closes_under_one() {
    let simulation = simulate(|world| {
        let replicas = Replicas::install(world, &["regatta"], |kube| kube);
        world.always("a player has one seat, and a room is not over its size", |state| {
            let mut seated = BTreeSet::new();
            let mut rooms = state.list::<GameServer>().into_iter().map(|server| players(&server));
            rooms.all(|room| room.len() <= SEATS && room.into_iter().all(|player| seated.insert(player)))
        });
        world.each_write::<GameServer>("no room closes under a seat", |before, after| {
            let is_open = |server: &GameServer| server.state() == GameServerState::Allocated;
            before.is_none_or(|room| players(room).is_empty())
                || after.is_some_and(|room| is_open(room) || players(room).is_empty())
        });
        world.eventually("every seat is free, and every room has closed", |state| {
            let servers = state.list::<GameServer>();
            servers.len() == 2 && servers.iter().all(|server| server.state() == GameServerState::Ready)
        });

        world.workload(async move |context| {
            let games = Games::default();
            let running = games.clone();
            kubelet::start(&context, move |game| {
                running.lock().insert(game.name.clone(), game.clone());
                async move { game.become_ready().await }
            });
            let options = json!({keys::SEATS: "players", keys::SEAT_HOLD_SECONDS: "2"});
            let template =
                json!({"metadata": {"annotations": options}, "spec": {"lists": {"players": {"capacity": SEATS}}}});
            let fleet =
                json!({"metadata": {"annotations": {keys::CLOSE_EMPTY_AFTER: "1s"}}, "spec": {"template": template}});
            create_fleet(&context, 2, fleet).await?;
            try_join_all((0..PLAYERS).map(|number| visit(&context, &replicas, &games, format!("p{number}"))))
                .await
                .map(drop)
        });
    });
    simulation.without(LEADER_RACES).seeds(0..6).check();
}

async fn visit(context: &Context, replicas: &Replicas, games: &Games, player: String) -> Result<(), BoxError> {
    let context = context.named(&player);
    let mut rng = context.rng();
    sleep(Duration::from_secs(7)).await;
    pause(&mut rng, 5000).await;
    let spec =
        json!({"selectors": [{"gameServerState": "Allocated"}, {}], "lists": {"players": {"addValues": [player]}}});
    let seat = replicas.insist(&spec).await?;
    context.note(format!("gets a seat in {}", seat.game_server_name));
    let tickets: BTreeMap<String, String> = serde_json::from_str(&seat.metadata.unwrap().annotations[keys::TICKETS])?;

    // Some come too late.
    pause(&mut rng, 3000).await;
    let game = games.lock()[&seat.game_server_name].clone();
    let answer = game.players().player_connect(PlayerId { player_id: tickets[&player].clone() }).await;
    if answer.is_ok_and(|admitted| !admitted.get_ref().bool) {
        return Ok(());
    }
    pause(&mut rng, 2000).await;
    // An SDK server that dies may forget the call, so the game frees the seat until it is free.
    let has_seat = |server: &Arc<GameServer>| players(server).contains(&player);
    while context.state(|state| {
        state.list().iter().any(|server| has_seat(server) && server.metadata.name == Some(game.name.clone()))
    }) {
        _ = game
            .counters()
            .remove_list_value(RemoveListValueRequest { name: "players".into(), value: player.clone() })
            .await;
        sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}
