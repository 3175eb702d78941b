//! The workload's part that plays the [`race`](super::race)s.

use std::mem;

use futures::future::join_all;
use regatta_api::{Fleet, GameServerState};
use serde_json::json;

use super::{
    history::Entry,
    race::{Act, Action, Call, MAX_ROOMS, ROOM_SEATS, ROOMS, Race, Span},
    request::{self, MatchResponse, PLAYERS},
    stage::Stage,
    workload::Workload,
};
use crate::{game::Game, world::merged};

impl<S: Stage> Workload<'_, S> {
    pub(super) async fn open_rooms(&self) {
        let seats = json!({PLAYERS: {"capacity": ROOM_SEATS}});
        let capacities = json!({"counters": seats, "lists": seats, "players": {"initialCapacity": ROOM_SEATS}});
        let template = json!({"spec": merged(self.stage.server_spec(), capacities)});
        self.stage.world().create::<Fleet>(ROOMS, json!({"replicas": MAX_ROOMS, "template": template})).await;
    }

    /// A round begins with a room that can be allocated, or scaled down. One match may play on.
    pub(super) async fn prepare_rooms(&self) {
        self.change_fleet(ROOMS, json!({"replicas": MAX_ROOMS})).await;
        let vacate = [Call::RemoveValue, Call::Count { diff: -1 }, Call::Ready];
        join_all(self.games().into_iter().skip(1).map(async |(room, game)| self.call(&room, &game, &vacate).await))
            .await;
        self.persist("a room is Ready", async || {
            let seen = self.observe().await?;
            let is_ready = seen.rooms.values().any(|room| room.state == GameServerState::Ready && !room.is_leaving);
            if !is_ready && let Some((room, game)) = self.games().pop() {
                self.call(&room, &game, &[Call::Ready]).await;
            }
            is_ready.then_some(())
        })
        .await;
    }

    /// Every game takes part, so that the matchmaker meets one whichever room it is given.
    pub(super) async fn race(&self, race: &Race) {
        let mut games = self.games();
        if race.calls.contains(&Call::Shutdown) {
            games.truncate(1);
        }
        let calls = join_all(games.iter().map(|(room, game)| self.call(room, game, &race.calls)));
        if race.asks_after {
            calls.await;
            self.ask_for_room(race).await;
        } else {
            tokio::join!(calls, self.ask_for_room(race));
        }
    }

    pub(super) fn end_races(&self) {
        self.history.record(Entry::Raced(mem::take(&mut self.races.lock())));
    }

    fn games(&self) -> Vec<(String, Game)> {
        let ports = self.stage.sdk_ports().into_iter().filter(|(server, _)| server.starts_with(ROOMS));
        ports.map(|(room, rest_port)| (room, Game { grpc_port: 0, rest_port })).collect()
    }

    async fn call(&self, room: &str, game: &Game, calls: &[Call]) {
        for call in calls {
            let began = self.history.elapsed();
            let action = Action::Call(call.clone(), call.make(game).await);
            let span = Span { began, ended: self.history.elapsed() };
            self.races.lock().acts.push(Act { room: room.into(), span, action });
        }
    }

    async fn ask_for_room(&self, race: &Race) {
        let began = self.history.elapsed();
        let what = format!("{} is answered", race.request.id);
        let answer = self.persist(&what, async || match request::post_spec(&self.stage.world(), race.spec()).await {
            MatchResponse::Unknown(_) => None,
            known => Some(known),
        });
        if let Some(MatchResponse::Granted { server, .. }) = answer.await {
            let span = Span { began, ended: self.history.elapsed() };
            self.races.lock().acts.push(Act { room: server, span, action: Action::Grant(race.request.wants) });
        }
    }
}
