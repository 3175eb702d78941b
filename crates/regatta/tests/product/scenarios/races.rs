//! A real game and a matchmaker reach for the same server or seat. `REGATTA_RACES` sets how often.
//!
//! In a third of the rounds the matchmaker asks once the game's calls have returned. In the others either has a
//! head start of up to a few milliseconds. `crates/sidecar` has a test of each race that needs no timing.

use std::{collections::BTreeMap, env, time::Duration};

use GameServerState::{Allocated, Ready};
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, allocation::AllocationState};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::world;
use crate::world::{World, tell};

const NAME: &str = "room";
const MAX_HEAD_START_MICROS: u64 = 6000;

struct ContestedServer {
    world: World,
    server: GameServer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RaceResult {
    /// The matchmaker asked after the game's calls had returned.
    asked_after: bool,
    game_won: bool,
    matchmaker_won: bool,
    state: Settled,
}

/// Where the server stands once both have their answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Settled {
    InMatch,
    Other,
}

impl ContestedServer {
    async fn game(&self, commands: &str) -> bool {
        tell(&self.server, commands).await.contains("heard")
    }

    /// Asks for a server in that state, and takes its one seat.
    async fn matchmaker(&self, state: GameServerState) -> bool {
        let request = json!({
            "selectors": [{"gameServerState": state, "counters": {"seats": {"minAvailable": 1}}}],
            "counters": {"seats": {"action": "Increment", "amount": 1}},
        });
        self.world.request(request).await.state == AllocationState::Allocated
    }

    async fn stored(&self) -> GameServer {
        self.world.get(NAME).await
    }

    /// Leaves the server empty and in that state, as the allocator and the SDK server see it too.
    async fn reset(&self, state: GameServerState) {
        // This is refused if the seat is free. Either way the SDK server has then seen the newest version.
        self.game("COUNT seats -1").await;
        assert!(self.game(if state == Ready { "READY" } else { "ALLOCATE" }).await);
        let selector = json!({"gameServerState": state, "counters": {"seats": {"minAvailable": 1}}});
        self.world.can_allocate(json!({"selectors": [selector]})).await;
    }

    async fn race(&self, round: u64, commands: &str, state: GameServerState) -> RaceResult {
        self.reset(state).await;
        let head_start = Duration::from_micros(fastrand::Rng::with_seed(round).u64(0..MAX_HEAD_START_MICROS));
        let start = async |is_late| {
            if is_late {
                sleep(head_start).await;
            }
        };
        let commands = commands.replace("ROUND", &round.to_string());
        let asked_after = round.is_multiple_of(3);
        let (game_won, matchmaker_won) = if asked_after {
            (self.game(&commands).await, self.matchmaker(state).await)
        } else {
            let game = async {
                start(round % 3 == 1).await;
                self.game(&commands).await
            };
            let matchmaker = async {
                start(round % 3 == 2).await;
                self.matchmaker(state).await
            };
            tokio::join!(game, matchmaker)
        };

        let answered = self.stored().await.state();
        // It is stored after all that the game called before it.
        assert!(self.game("COUNT barrier 1").await);
        let flushed = self.stored().await.state();
        assert!(answered != Allocated || flushed == Allocated, "a call took effect after its answer, in round {round}");
        let state = if flushed == Allocated { Settled::InMatch } else { Settled::Other };
        RaceResult { asked_after, game_won, matchmaker_won, state }
    }
}

/// Runs the race on a server in `state`, and holds each outcome to `is_lawful`.
async fn run(commands: &str, state: GameServerState, is_lawful: impl Fn(RaceResult, Duration) -> bool) {
    let (_guard, world) = world().await;
    let counters = json!({"seats": {"capacity": 1}, "barrier": {"capacity": i64::MAX}});
    let server = world.ready_server(NAME, world.demo_spec(json!({"counters": counters}))).await;
    let room = ContestedServer { world, server };
    let rounds = env::var("REGATTA_RACES").map_or(21, |text| text.parse().unwrap());

    let mut outcomes = BTreeMap::<_, usize>::new();
    for round in 0..rounds {
        let start = Instant::now();
        let outcome = room.race(round, commands, state).await;
        assert!(is_lawful(outcome, start.elapsed()), "round {round} on {}: {outcome:?}", room.server.name_any());
        *outcomes.entry(outcome).or_default() += 1;
    }
    outcomes.iter().for_each(|(outcome, count)| println!("{commands}: {count:5}  {outcome:?}"));
}

#[tokio::test]
async fn the_last_seat_goes_to_the_game_or_to_a_join() {
    run("COUNT seats 1", Allocated, |outcome, _| outcome.game_won != outcome.matchmaker_won).await;
}

#[tokio::test]
async fn a_server_that_its_game_has_allocated_is_granted_to_nobody() {
    run("ALLOCATE", Ready, |outcome, _| {
        outcome.state == Settled::InMatch && !(outcome.asked_after && outcome.matchmaker_won)
    })
    .await;
}

#[tokio::test]
async fn a_server_is_reserved_or_granted() {
    run("RESERVE 1", Ready, |outcome, took| {
        let may_have_run_out = took > Duration::from_secs(1);
        (outcome.game_won != outcome.matchmaker_won || may_have_run_out)
            && outcome.matchmaker_won == (outcome.state == Settled::InMatch)
    })
    .await;
}

/// A Ready that comes after the SDK server has seen the grant ends that match. One that has returned ends none.
fn spares_a_later_grant(outcome: RaceResult, _: Duration) -> bool {
    outcome.game_won && !(outcome.asked_after && outcome.matchmaker_won && outcome.state != Settled::InMatch)
}

#[tokio::test]
async fn a_second_ready_undoes_no_later_allocation() {
    run("LABEL round ROUND; READY", Ready, spares_a_later_grant).await;
}

#[tokio::test]
async fn the_end_of_a_match_undoes_no_later_join() {
    run("LABEL round ROUND; READY", Allocated, spares_a_later_grant).await;
}
