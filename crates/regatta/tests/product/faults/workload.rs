//! Plays a schedule on a stage, and writes the history. It judges nothing.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ListParams, Patch};
use parking_lot::Mutex;
use regatta_api::{Fleet, GameServer, GameServerState};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    check::Audit,
    history::{Entry, History},
    observation::Observation,
    players::{Players, TABLES},
    race::{Look, ROOMS, Races, Span},
    request::{BUILD, FLEET, MatchRequest, MatchResponse, PLAYERS, SEATS, Wants},
    schedule::{FIRST_REPLICAS, MATCHES_KEPT, Round, Step},
    stage::{Exit, Fault, Stage},
};
use crate::world::merged;

const PARTIES_AT_ONCE: usize = 3;
const PAUSE: Duration = Duration::from_millis(100);
/// A call to an API that is frozen or cut off may never return.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Workload<'a, S> {
    pub(super) stage: &'a S,
    pub(super) history: &'a History,
    /// Those of the present round.
    pub(super) races: Mutex<Races>,
    pub(super) players: Players,
}

impl<S: Stage> Workload<'_, S> {
    pub(super) async fn play(&self, rounds: &[Round<S::Fault>]) {
        self.open().await;
        let work = async { self.play_rounds(rounds).await.ok_or(()) };
        let players = async {
            if S::HAS_SDK {
                self.players.play(PARTIES_AT_ONCE).await;
                self.players.judge();
            }
            Ok(())
        };
        if tokio::try_join!(work, players).is_ok() {
            self.clear().await;
        }
    }

    /// `None` if it has given up.
    async fn play_rounds(&self, rounds: &[Round<S::Fault>]) -> Option<()> {
        for round in rounds {
            self.prepare(round).await;
            tokio::select! {
                () = self.play_round(round) => {}
                () = self.keep_observing() => {}
            }
            self.observe_until("the API answers", |_| true).await;
            self.await_unhealthy().await;
            self.end_races();
            if round.bad_build.is_some() && !self.audit().is_broken() {
                self.await_fallback().await;
            }
            // What follows a violation would only wait in vain, and bury it.
            if self.audit().is_broken() {
                return None;
            }
        }
        self.players.send_home();
        self.ask_again().await;
        if self.audit().is_broken() {
            return None;
        }
        let last = self.settle().await.or(self.observe().await)?;
        self.history.record(Entry::Ended(last));
        self.end_races();
        Some(())
    }

    /// Makes the Fleet and a match, so that even the first fault has something to lose.
    async fn open(&self) {
        let capacities = json!({"counters": {PLAYERS: {"capacity": SEATS}}, "lists": {PLAYERS: {"capacity": SEATS}}});
        let template =
            json!({"metadata": {"labels": {BUILD: "0"}}, "spec": merged(self.stage.server_spec(), capacities)});
        self.stage.world().create::<Fleet>(FLEET, json!({"replicas": FIRST_REPLICAS, "template": template})).await;
        if S::HAS_SDK {
            self.open_rooms().await;
            self.players.open(self.stage.server_spec()).await;
        }
        self.observe_until("the Fleet is ready", |seen| seen.unsettled().is_none()).await;
        self.ask(&MatchRequest { id: "first".into(), wants: Wants::Server, waits: true, build: None }).await;
    }

    /// A rollout may still be under way when the round begins.
    async fn prepare(&self, round: &Round<S::Fault>) {
        self.make_room().await;
        if let Some(number) = round.bad_build {
            self.introduce_bad_build(number).await;
        }
        if S::HAS_SDK {
            self.prepare_rooms().await;
        }
        self.observe_until("a server is Ready", |seen| seen.in_state(GameServerState::Ready).next().is_some()).await;
    }

    pub(super) async fn make_room(&self) {
        for server in self.audit().matches().iter().skip(MATCHES_KEPT) {
            self.end_match(server).await;
        }
    }

    async fn play_round(&self, Round { fault, strikes_at, lasts, dice, steps, .. }: &Round<S::Fault>) {
        let work = join_all(steps.iter().map(async |(at, step)| {
            sleep(*at).await;
            self.take(step).await;
        }));
        let trouble = async {
            let mut dice = Rng::with_seed(*dice);
            sleep(*strikes_at).await;
            self.history.record(Entry::Injecting { fault: format!("{fault:?}"), leaders: fault.leaders() });
            let struck = self.history.elapsed();
            self.stage.inject(*fault, &mut dice).await;
            let began = self.history.elapsed();
            sleep(*lasts).await;
            self.races.lock().outages.extend(fault.is_outage().then(|| Span { began, ended: self.history.elapsed() }));
            self.stage.heal(*fault, &mut dice).await;
            self.history.record(Entry::Healed);
            let span = Span { began: struck, ended: self.history.elapsed() };
            self.players.note_fault(format!("{fault:?}"), span, fault.leaders(), fault.stops_writes());
        };
        tokio::join!(work, trouble);
    }

    async fn take(&self, step: &Step) {
        match step {
            Step::Ask(request) => {
                self.ask(request).await;
            }
            Step::Scale { replicas } => self.change_fleet(FLEET, json!({"replicas": replicas})).await,
            Step::RollOut { build } => {
                self.roll_out(&build.to_string()).await;
                if S::HAS_SDK {
                    let template = json!({"metadata": {"labels": {BUILD: build.to_string()}}});
                    self.change_fleet(TABLES, json!({"template": template})).await;
                }
            }
            Step::EndMatch { pick } => {
                // One match always plays on.
                if let matches @ [_, _, ..] = &self.audit().matches()[..] {
                    self.end_match(&matches[pick % matches.len()]).await;
                }
            }
            Step::CrashMatch => {
                if let Some(server) = self.audit().matches_on_bad_builds().first() {
                    self.end_match(server).await;
                }
            }
            Step::Race(_) | Step::ScaleRooms { .. } if !S::HAS_SDK => {}
            Step::Race(race) => self.race(race).await,
            Step::ScaleRooms { replicas } => self.change_fleet(ROOMS, json!({"replicas": replicas})).await,
        }
    }

    pub(super) async fn ask(&self, request: &MatchRequest) -> Option<MatchResponse> {
        self.persist(&format!("{} is answered", request.id), async || {
            let asked = self.history.record(Entry::Asked(request.clone()));
            let outcome = self.stage.allocate(request).await;
            let is_known = !matches!(outcome, MatchResponse::Unknown(_));
            self.history.record(Entry::Answered { asked, outcome: outcome.clone() });
            is_known.then_some(outcome)
        })
        .await
    }

    /// Every id must still lead to its seat.
    async fn ask_again(&self) {
        join_all(self.audit().seated().iter().map(|request| self.ask(request))).await;
    }

    pub(super) async fn change_fleet(&self, fleet: &str, spec: Value) {
        let patch = Patch::Merge(json!({"spec": spec}));
        self.persist("the Fleet takes a change", async || {
            call(self.stage.world().api::<Fleet>().patch(fleet, &Default::default(), &patch)).await
        })
        .await;
        self.history.record(Entry::Note(format!("Changed the Fleet {fleet}: {spec}")));
    }

    /// On a bad build, the game crashes.
    pub(super) async fn end_match(&self, server: &str) {
        // A game that Regatta has stopped must not pass for one that finished or crashed.
        if self.stage.running().await.contains(server) && self.audit().matches().iter().any(|name| name == server) {
            let (entry, exit) = match self.audit().has_bad_build(server) {
                true => (Entry::Crashing(server.into()), Exit::Crash),
                false => (Entry::Finishing(server.into()), Exit::Shutdown),
            };
            self.history.record(entry);
            self.stage.end_match(server, exit).await;
        }
    }

    /// A Fleet replaces an Unhealthy server too quickly for a look to be sure to find it, but its event stays.
    async fn await_unhealthy(&self) {
        let noted = async {
            while let awaited @ [_, ..] = &self.audit().not_yet_unhealthy()[..] {
                let events = call(self.stage.world().api::<Event>().list(&ListParams::default())).await;
                let events = events.into_iter().flatten().filter(|event| event.reason.as_deref() == Some("Unhealthy"));
                let names: BTreeSet<_> = events.filter_map(|event| event.involved_object.name).collect();
                for name in awaited.iter().filter(|name| names.contains(*name)) {
                    self.history.record(Entry::TurnedUnhealthy(name.clone()));
                }
                sleep(PAUSE).await;
            }
        };
        if timeout(S::RECOVERY_TIMEOUT, noted).await.is_err() {
            self.history.record(Entry::Ended(self.observe().await.unwrap_or_default()));
        }
    }

    async fn clear(&self) {
        join_all(self.audit().matches().iter().map(|server| self.end_match(server))).await;
        for fleet in if S::HAS_SDK { &[FLEET, ROOMS, TABLES][..] } else { &[FLEET] } {
            self.stage.world().api::<Fleet>().delete(fleet, &Default::default()).await.unwrap();
        }
        let cleared = async {
            while !self.leaks().await.is_empty() {
                sleep(PAUSE).await;
            }
        };
        if timeout(S::RECOVERY_TIMEOUT, cleared).await.is_err() {
            for leak in self.leaks().await {
                self.history.record(Entry::Leaked(leak));
            }
        }
    }

    async fn leaks(&self) -> Vec<String> {
        let world = self.stage.world();
        let servers = world.list::<GameServer>().await.into_iter().map(|server| ("server", server.metadata));
        let pods = world.list::<Pod>().await.into_iter().map(|pod| ("Pod", pod.metadata));
        let objects = servers.chain(pods).map(|(kind, metadata)| format!("the {kind} {}", metadata.name.unwrap()));
        let games = self.stage.running().await.into_iter().map(|name| format!("the game of {name}"));
        objects.chain(games).chain(self.stage.leaks().await).collect()
    }

    pub(super) async fn observe(&self) -> Option<Observation> {
        let began = self.history.now();
        let began_at = self.history.elapsed();
        let observation = call(Observation::take(self.stage)).await?;
        let span = Span { began: began_at, ended: self.history.elapsed() };
        self.races.lock().looks.push(Look { span, rooms: observation.rooms.clone() });
        self.history.record(Entry::Saw { began, observation: observation.clone() });
        Some(observation)
    }

    async fn keep_observing(&self) {
        loop {
            self.observe().await;
            sleep(2 * PAUSE).await;
        }
    }

    pub(super) async fn observe_until(&self, what: &str, holds: impl Fn(&Observation) -> bool) -> Option<Observation> {
        self.persist(what, async || self.observe().await.filter(&holds)).await
    }

    /// Tries until `attempt` gives something. Having to give up is a breach.
    pub(super) async fn persist<T>(&self, what: &str, attempt: impl AsyncFn() -> Option<T>) -> Option<T> {
        let attempts = async {
            let mut pause = PAUSE;
            loop {
                if let Some(found) = attempt().await {
                    return found;
                }
                sleep(pause).await;
                pause = (pause * 5 / 4).min(10 * PAUSE);
            }
        };
        let found = timeout(S::RECOVERY_TIMEOUT, attempts).await.ok();
        if found.is_none() {
            self.history.record(Entry::Breach(format!("gave up waiting until {what}")));
        }
        found
    }

    pub(super) fn audit(&self) -> Audit {
        Audit::of(&self.history.entries())
    }
}

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Option<T> {
    timeout(CALL_TIMEOUT, request).await.ok()?.ok()
}
