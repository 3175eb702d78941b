//! The harness must catch an allocator that is wrong. These take the place of a real daemon's own.

use std::{collections::BTreeSet, ops::Range, path::Path, time::Duration};

use fastrand::Rng;
use kube::{ResourceExt, api::Patch};
use regatta_api::{
    GameServer,
    GameServerState::{Allocated, Ready},
};
use serde_json::json;
use tokio::{sync::Mutex, time::sleep};

use super::{
    check::{Audit, Violation},
    observation::Server,
    process::Process,
    request::{MatchRequest, MatchResponse, PLAYERS, SEATS, Wants},
    seeds,
    stage::{Exit, Fault, Stage},
};
use crate::{daemon::Daemon, world::World};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    /// It takes no turns, and writes whatever the server's version is by then.
    Unconditional,
    /// Its joins are answered, and never stored.
    Unwritten,
    /// It serves a retry as a new request.
    Forgetful,
}

#[derive(Clone, Copy, Debug)]
struct Calm;

impl Fault for Calm {
    const ALL: &[Self] = &[Self];
    const PER_SEED: usize = 0;

    fn lasts_ms(self) -> Range<u64> {
        0..1
    }
}

struct OwnAllocator {
    daemon: Daemon,
    world: World,
    flaw: Option<Flaw>,
    turn: Mutex<()>,
}

impl OwnAllocator {
    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn games(&self) -> impl Iterator<Item = Process> {
        let processes = self.daemon.descendants().into_iter();
        let processes = processes.filter_map(|pid| Process::read(Path::new("/proc"), pid.as_raw_pid()));
        processes.filter(|process| process.server().is_some())
    }
}

impl Stage for OwnAllocator {
    type Fault = Calm;

    fn world(&self) -> World {
        self.world.clone()
    }

    async fn allocate(&self, request: &MatchRequest) -> MatchResponse {
        let _turn = if self.has(Flaw::Unconditional) { None } else { Some(self.turn.lock().await) };
        let objects = self.world.list::<GameServer>().await;
        let servers = || objects.iter().map(|object| (object, Server::from(object))).filter(|(_, it)| !it.is_leaving);
        let matches = || servers().filter(|(_, server)| server.state == Allocated);

        let known = matches().find(|(_, server)| server.seats.of(&request.id).is_some());
        if let Some((object, server)) = known.filter(|_| !self.has(Flaw::Forgetful)) {
            return MatchResponse::Granted { server: object.name_any(), seats: server.seats };
        }
        let with_room = matches().filter(|(_, server)| request.wants == Wants::Seat && server.seats.ids.len() < SEATS);
        let has_build = |server: &Server| request.build.as_ref().is_none_or(|build| server.build == *build);
        let chosen = with_room.chain(servers().filter(|(_, server)| server.state == Ready && has_build(server))).next();
        let Some((object, Server { state, mut seats, .. })) = chosen else { return MatchResponse::Refused };

        seats.count += 1;
        seats.ids.extend(seats.of(&request.id).is_none().then(|| request.id.clone()));
        let counters = json!({PLAYERS: {"count": seats.count}});
        let lists = json!({PLAYERS: {"values": seats.ids}});
        let mut patch = json!({"status": {"state": Allocated, "counters": counters, "lists": lists}});
        if self.has(Flaw::Unconditional) {
            // A slow network, so that other requests read the same version.
            sleep(Duration::from_millis(200)).await;
        } else {
            patch["metadata"] = json!({"resourceVersion": object.resource_version()});
        }
        if !(self.has(Flaw::Unwritten) && state == Allocated) {
            let api = self.world.api::<GameServer>();
            let name = object.name_any();
            if let Err(error) = api.patch(&name, &Default::default(), &Patch::Merge(patch)).await {
                return MatchResponse::Unknown(error.to_string());
            }
        }
        MatchResponse::Granted { server: object.name_any(), seats }
    }

    async fn inject(&self, _: Calm, _: &mut Rng) {}

    async fn heal(&self, _: Calm, _: &mut Rng) {}

    async fn running(&self) -> BTreeSet<String> {
        self.games().filter_map(|game| game.server().map(str::to_owned)).collect()
    }

    async fn end_match(&self, server: &str, exit: Exit) {
        self.games().filter(|game| game.server() == Some(server)).for_each(|game| game.tell(exit.packet()));
    }

    async fn leaks(&self) -> Vec<String> {
        self.daemon.descendants().iter().map(|pid| format!("process {pid}")).collect()
    }
}

async fn violations(flaw: Option<Flaw>) -> Vec<Violation> {
    let (_, history) = seeds::run(1, &async |_, _| {
        let (daemon, world) = Daemon::started(&[]).await;
        OwnAllocator { daemon, world, flaw, turn: Mutex::default() }
    })
    .await;
    println!("{history}");
    Audit::of(&history.entries()).violations.into_iter().collect()
}

#[tokio::test]
async fn without_a_flaw_the_same_allocator_passes() {
    assert_eq!(violations(None).await, []);
}

#[tokio::test]
async fn one_that_writes_without_the_precondition_gives_a_seat_twice() {
    let found = violations(Some(Flaw::Unconditional)).await;
    assert!(found.iter().any(|violation| matches!(violation, Violation::SeatGivenTwice { .. })), "{found:?}");
}

#[tokio::test]
async fn one_that_answers_without_writing_loses_a_grant() {
    let found = violations(Some(Flaw::Unwritten)).await;
    assert!(found.iter().any(|violation| matches!(violation, Violation::GrantLost { .. })), "{found:?}");
}

#[tokio::test]
async fn one_that_forgets_ids_serves_a_request_twice() {
    let found = violations(Some(Flaw::Forgetful)).await;
    let is_served_twice =
        |violation| matches!(violation, &Violation::IdOnTwoServers { .. } | &Violation::SeatsMiscounted { .. });
    assert!(found.iter().any(is_served_twice), "{found:?}");
}
