//! Requests join rooms through two replicas, while the games change the same counter. Each request adds its player to a
//! list, so the servers show who was seated, and how often.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::try_join_all;
use parking_lot::Mutex;
use regatta_api::{GameServer, keys};
use regatta_runtime::Key;
use regatta_sidecar::proto::beta::{CounterUpdateRequest, UpdateCounterRequest};
use regatta_simulation::{BoxError, Context, Fault, Simulation, State};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    cluster::{Middleware, Replicas, create_fleet, pause, simulate, with_id},
    game::Game,
    kubelet,
};

const ROOMS: usize = 2;
const SEATS: usize = 3;
/// They have one id for each seat, so every one of them must be seated.
const PLAYERS: usize = ROOMS * SEATS;
const GOALS: i64 = 3;

/// What the manual names as the two ways in which an id can take a second seat.
pub(crate) const LEADER_RACES: [Fault; 3] = [Fault::TwoLeaders, Fault::SlowRequest, Fault::LateWrite];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Requests {
    /// Each has an id, and is sent until it has a seat.
    Retried,
    /// None has an id, so any replica answers. Some callers leave.
    Once,
}

#[test]
fn an_id_takes_one_seat_and_every_seat_is_found() {
    simulation(Requests::Retried, |kube| kube).without(LEADER_RACES).seeds(0..6).check();
}

#[test]
fn no_seat_is_given_twice_or_lost_by_any_two_writers() {
    simulation(Requests::Once, |kube| kube).seeds(0..6).check();
}

pub(crate) fn simulation(requests: Requests, middleware: Middleware) -> Simulation<'static> {
    simulate(move |world| {
        let replicas = Replicas::install(world, &["regatta-1", "regatta-2"], middleware);
        let granted = Arc::new(Mutex::new(Vec::<(String, String)>::new()));

        let told = granted.clone();
        world.always("no seat is lost", move |state| {
            told.lock().iter().all(|(room, player)| is_seated(state, room, player))
        });
        world.always("a player has one seat, and it is counted", |state| {
            let mut seated = BTreeSet::new();
            state.list::<GameServer>().iter().all(|server| {
                let players = players(server);
                count(server, "seats") == players.len() as i64
                    && players.into_iter().all(|player| seated.insert(player))
            })
        });
        world.each_write::<GameServer>("no call of a game is undone or applied twice", |before, after| {
            let goals = |server| count(server, "goals");
            before.zip(after).is_none_or(|(before, after)| (goals(before)..=GOALS).contains(&goals(after)))
        });

        world.workload(async move |context| {
            kubelet::start(&context, play);
            let counters = json!({"seats": {"capacity": SEATS}, "goals": {"capacity": 100}});
            let server = json!({"counters": counters, "lists": {"players": {"capacity": 100}}});
            create_fleet(&context, ROOMS, json!({"spec": {"template": {"spec": server}}})).await?;
            let joins = (0..PLAYERS).map(async |number| {
                let player = format!("p{number}");
                let room = join(&context, &replicas, requests, &player).await?;
                granted.lock().extend(room.map(|room| (room, player)));
                Ok::<_, BoxError>(())
            });
            try_join_all(joins).await?;
            // Whatever became of those requests, none may still hold a seat that it does not have.
            for number in (PLAYERS..).take_while(|_| context.state(taken_seats) < PLAYERS) {
                replicas.ask(&request(&format!("p{number}"), Some("2s"))).await;
                sleep(Duration::from_secs(1)).await;
                assert!(number < 200, "a free seat is never given out");
            }
            Ok(())
        });
    })
}

async fn play(game: Game) {
    let mut rng = game.context.rng();
    game.become_ready().await;
    game.until_state_is(&["Allocated"]).await;
    for _ in 0..GOALS {
        pause(&mut rng, 100).await;
        let goal = CounterUpdateRequest { name: "goals".into(), count_diff: 1, ..Default::default() };
        // A call that fails may or may not have counted, so it is not repeated.
        _ = game.counters().update_counter(UpdateCounterRequest { counter_update_request: Some(goal) }).await;
    }
}

/// The room that the player was told of.
async fn join(
    context: &Context,
    replicas: &Replicas,
    requests: Requests,
    player: &str,
) -> Result<Option<String>, BoxError> {
    let context = context.named(player);
    let mut rng = context.rng();
    sleep(Duration::from_secs(7)).await;
    pause(&mut rng, 500).await;
    let spec = request(player, rng.bool().then_some("3s"));
    let room = match requests {
        Requests::Retried => Some(replicas.insist(&with_id(spec, player)).await?.game_server_name),
        Requests::Once => {
            let patience = Duration::from_millis([5, 60_000, 60_000][rng.usize(..3)]);
            let answer = timeout(patience, replicas.ask(&spec)).await.ok().flatten().and_then(Result::ok);
            answer.map(|response| response.status.game_server_name).filter(|name| !name.is_empty())
        }
    };
    if let Some(room) = &room {
        context.note(format!("gets a seat in {room}"));
        assert!(context.state(|state| is_seated(state, room, player)), "it was answered before its write");
    }
    Ok(room)
}

fn request(player: &str, wait: Option<&str>) -> Value {
    json!({
        "selectors": [{"gameServerState": "Allocated", "counters": {"seats": {"minAvailable": 1}}}, {}],
        "counters": {"seats": {"action": "Increment", "amount": 1}},
        "lists": {"players": {"addValues": [player]}},
        "metadata": {"annotations": {keys::WAIT: wait}},
    })
}

fn taken_seats(state: &State) -> usize {
    state.list::<GameServer>().iter().map(|server| players(server).len()).sum()
}

fn is_seated(state: &State, room: &str, player: &str) -> bool {
    state
        .get::<GameServer>(&Key::new("default", room))
        .is_some_and(|server| players(&server).iter().any(|it| it == player))
}

pub(crate) fn players(server: &GameServer) -> Vec<String> {
    server.status.as_ref().and_then(|status| Some(status.lists.get("players")?.values.clone())).unwrap_or_default()
}

fn count(server: &GameServer, counter: &str) -> i64 {
    server.status.as_ref().and_then(|status| Some(status.counters.get(counter)?.count)).unwrap_or_default()
}
