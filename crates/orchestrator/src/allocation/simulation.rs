//! Two schedulers on one pretend API, under seeded random requests, conflicts, lost replies, cancellations,
//! restarts and stale caches. Each request adds its own player to a list and 1 to a counter, so the
//! servers show who was seated, and how often.
//!
//! Unlike `tests/simulated`, it knows when a scheduler has seen every write, and so when a refusal is wrong.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use GameServerState::{Ready, Shutdown};
use fastrand::Rng;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, keys};
use regatta_runtime::{Change, Key};
use serde_json::json;

use super::{
    pool::Eligibility,
    request::AllocationRequest,
    scheduler::{RequestNumber, ScheduleResult, Scheduler},
    write::{Write, WriteResult},
};
use crate::{
    fixtures::{at, server},
    simulation::{for_seeds, store::Store},
};

const SEATS: i64 = 3;
/// The other process takes no request with an id.
const LEADER: usize = 0;

struct Process {
    scheduler: Scheduler,
    /// Each version, and whether it is a deletion.
    unseen: VecDeque<(Arc<GameServer>, bool)>,
    callers: BTreeMap<RequestNumber, usize>,
    /// With the reply, once the API has taken it.
    in_flight: Vec<(Write, Option<Arc<GameServer>>)>,
}

struct Player {
    request: Arc<AllocationRequest>,
    /// The servers that it was told are its own.
    granted: BTreeSet<String>,
    /// It stopped listening while a write might land.
    may_be_seated_unawares: bool,
}

struct World {
    servers: Store<GameServer>,
    processes: Vec<Process>,
    players: Vec<Player>,
    /// The seats that each game has taken by itself.
    own_seats: BTreeMap<String, i64>,
}

#[test]
fn no_server_or_seat_is_given_twice_and_none_is_lost() {
    for_seeds(0..150, |rng| {
        let mut world =
            World { servers: Store::new(), processes: Vec::new(), players: Vec::new(), own_seats: BTreeMap::new() };
        world.processes = vec![world.new_process(rng), world.new_process(rng)];
        for _ in 0..400 {
            world.step(rng);
            world.check();
        }
        world.settle();

        for (number, player) in world.players.iter().enumerate().filter(|(_, player)| !player.may_be_seated_unawares) {
            let live = player.granted.iter().filter(|name| world.live().any(|server| server.name_any() == **name));
            assert_eq!(world.seats_of(number), Vec::from_iter(live.cloned()), "player {number}");
        }
        for player in world.processes.iter().flat_map(|process| process.callers.values()) {
            let request = &world.players[*player].request;
            assert!(!request.wait().is_zero() && !world.has_room_for(request), "player {player} has no answer");
        }
        assert!(world.players.iter().any(|player| !player.granted.is_empty()));
    });
}

impl World {
    fn new_process(&self, rng: &mut Rng) -> Process {
        let unseen = VecDeque::new();
        let mut process = Process {
            scheduler: Scheduler::new(rng.u64(..), |_| Eligibility::Eligible),
            unseen,
            callers: BTreeMap::new(),
            in_flight: Vec::new(),
        };
        self.servers.live.values().for_each(|server| process.scheduler.observe(server.clone()));
        process
    }

    fn step(&mut self, rng: &mut Rng) {
        let index = rng.usize(..2);
        let process = &mut self.processes[index];
        let (number, write) = (rng.choice(process.callers.keys().copied()), rng.choice(0..process.in_flight.len()));
        let server = rng.choice(self.servers.live.keys()).cloned();
        match rng.u8(..100) {
            0..15 => self.arrive(index, rng),
            15..22 => self.retry(rng),
            22..25 => number.into_iter().for_each(|number| {
                self.players[process.callers.remove(&number).unwrap()].may_be_seated_unawares |=
                    !process.scheduler.cancel(number);
            }),
            25..27 => number.into_iter().for_each(|number| process.scheduler.stop_waiting(number)),
            27..47 => write.into_iter().for_each(|write| self.reach_api(index, write)),
            47..65 => write.into_iter().for_each(|write| self.finish(index, write, rng.u8(..3) == 0)),
            65..85 => self.hear(index, rng.usize(..6)),
            85..90 => self.start_server(rng.bool()),
            90..96 => server.into_iter().for_each(|name| self.play(&name, rng.bool())),
            96 | 97 => server.into_iter().for_each(|name| self.servers.edit(&name, |server| turn(server, Shutdown))),
            98 => server.into_iter().for_each(|name| self.servers.delete(&name)),
            _ => {
                process.callers.values().for_each(|player| self.players[*player].may_be_seated_unawares = true);
                self.processes[index] = self.new_process(rng);
            }
        }
        self.follow_up();
    }

    fn arrive(&mut self, index: usize, rng: &mut Rng) {
        let (number, is_party) = (self.players.len(), rng.bool());
        let labels = json!({"party": is_party.to_string()});
        let with_room =
            json!({"matchLabels": labels, "gameServerState": "Allocated", "counters": {"seats": {"minAvailable": 1}}});
        let empty = json!({"matchLabels": labels});
        let annotations = json!({
            keys::REQUEST_ID: (index == LEADER && rng.bool()).then(|| number.to_string()),
            keys::WAIT: (rng.u8(..3) == 0).then_some("9s"),
            "latest": rng.u8(..2).to_string(),
        });
        let spec = json!({
            "selectors": if is_party { json!([with_room, empty]) } else { json!([empty]) },
            "counters": {"seats": {"action": "Increment", "amount": 1}},
            "lists": {"players": {"addValues": [number.to_string()]}},
            "metadata": {"annotations": annotations},
        });
        let request = crate::fixtures::request(spec);
        self.players.push(Player { request, granted: BTreeSet::new(), may_be_seated_unawares: false });
        self.submit(index, number);
    }

    fn retry(&mut self, rng: &mut Rng) {
        let latest =
            (0..self.players.len()).rev().filter(|number| self.players[*number].request.idempotency_key.is_some());
        rng.choice(latest.take(3).collect::<Vec<_>>()).into_iter().for_each(|number| self.submit(LEADER, number));
    }

    fn submit(&mut self, index: usize, player: usize) {
        let process = &mut self.processes[index];
        process.callers.insert(process.scheduler.submit(self.players[player].request.clone()), player);
    }

    fn start_server(&mut self, is_party: bool) {
        let metadata =
            json!({"name": format!("gs-{}", self.servers.version), "labels": {"party": is_party.to_string()}});
        let mut server = server(
            json!({"metadata": metadata, "spec": {"counters": {"seats": {"capacity": SEATS}}, "lists": {"players": {}}}}),
        );
        turn(&mut server, Ready);
        self.servers.create(server);
    }

    /// The game takes a seat of its own, or gives one back.
    fn play(&mut self, name: &str, takes: bool) {
        let own = self.own_seats.entry(name.into()).or_default();
        self.servers.edit(name, |server| {
            let is_running = server.state().is_in_use();
            let count = &mut server.status.as_mut().unwrap().counters.get_mut("seats").unwrap().count;
            let change = if takes { i64::from(is_running && *count < SEATS) } else { -i64::from(*own > 0) };
            (*count, *own) = (*count + change, *own + change);
        });
    }

    /// Brings up to this many changes to a scheduler.
    fn hear(&mut self, index: usize, most: usize) {
        for _ in 0..most {
            let Process { scheduler, unseen, .. } = &mut self.processes[index];
            match unseen.pop_front() {
                Some((server, true)) => scheduler.forget(&server),
                Some((server, false)) => scheduler.observe(server),
                None => return,
            }
            self.follow_up();
        }
    }

    fn edit(&mut self, seen: &GameServer, edit: impl FnOnce(&mut GameServer)) -> Option<Arc<GameServer>> {
        self.servers.is_current(seen).then(|| {
            self.servers.edit(&seen.name_any(), edit);
            self.servers.live[&seen.name_any()].clone()
        })
    }

    fn reach_api(&mut self, index: usize, write: usize) {
        let (write, reply) = self.processes[index].in_flight.swap_remove(write);
        let reply = reply.or_else(|| self.edit(&write.seen, |server| write.allocate(server)));
        self.processes[index].in_flight.push((write, reply));
    }

    fn finish(&mut self, index: usize, write: usize, loses_reply: bool) {
        let (write, reply) = self.processes[index].in_flight.swap_remove(write);
        let outcome = reply.filter(|_| !loses_reply).map(WriteResult::Written).unwrap_or_else(|| {
            self.edit(&write.seen, |server| write.fence(server));
            let live = self.servers.live.get(&write.seen.name_any()).cloned();
            live.map_or(WriteResult::Gone, |server| WriteResult::Settled {
                server,
                error: loses_reply.then(|| "lost".into()),
            })
        });
        self.processes[index].scheduler.finish(&Key::of(&*write.seen), outcome, tokio::time::Instant::now());
    }

    /// Does what the driver does after each step, and checks the answers.
    fn follow_up(&mut self) {
        while let Some(change) = self.servers.deliver() {
            let effects = (change.after().or(change.before()).unwrap().clone(), matches!(change, Change::Deleted(_)));
            self.processes.iter_mut().for_each(|process| process.unseen.push_back(effects.clone()));
        }
        for index in 0..self.processes.len() {
            let Process { scheduler, in_flight, .. } = &mut self.processes[index];
            in_flight.extend(std::iter::from_fn(|| scheduler.next_write(at(0))).map(|write| (write, None)));
            for (number, answer) in scheduler.take_effects().answers {
                let Some(player) = self.processes[index].callers.remove(&number) else { continue };
                match answer {
                    ScheduleResult::Allocated(response) => {
                        let name = response.status.game_server_name;
                        let is_live = self.live().any(|server| server.name_any() == name);
                        assert!(!is_live || self.seats_of(player).contains(&name), "answered before the write");
                        self.players[player].granted.insert(name);
                    }
                    ScheduleResult::NoMatch if self.processes[index].unseen.is_empty() => {
                        assert!(!self.has_room_for(&self.players[player].request), "refused while there was room");
                    }
                    ScheduleResult::NoMatch | ScheduleResult::Failed(_) => {}
                    other => panic!("{other:?}"),
                }
            }
        }
    }

    fn check(&self) {
        let mut seated = BTreeSet::new();
        for server in self.live() {
            let (count, players) = (server.status.as_ref().unwrap().counters["seats"].count, players_on(server));
            assert_eq!(count, players.len() as i64 + self.own_seats.get(&server.name_any()).unwrap_or(&0));
            assert!(server.labels()["party"] == "true" || players.len() <= 1, "a server was given twice");
            assert!(players.iter().all(|player| seated.insert(player)), "a player is on two servers");
        }
    }

    fn settle(&mut self) {
        while let Some(index) = self.processes.iter().position(|it| !it.in_flight.is_empty() || !it.unseen.is_empty()) {
            self.hear(index, usize::MAX);
            if let Some(last) = self.processes[index].in_flight.len().checked_sub(1) {
                self.reach_api(index, last);
                self.finish(index, last, false);
            }
            self.follow_up();
            self.check();
        }
    }

    fn live(&self) -> impl Iterator<Item = &Arc<GameServer>> {
        self.servers.live.values().filter(|server| !server.is_leaving())
    }

    fn seats_of(&self, player: usize) -> Vec<String> {
        self.live()
            .filter(|server| players_on(server).contains(&player.to_string()))
            .map(|server| server.name_any())
            .collect()
    }

    fn has_room_for(&self, request: &AllocationRequest) -> bool {
        self.live().any(|server| request.accepts(server))
    }
}

fn players_on(server: &GameServer) -> &[String] {
    &server.status.as_ref().unwrap().lists["players"].values
}

fn turn(server: &mut GameServer, state: GameServerState) {
    server.status.as_mut().unwrap().state = Some(state);
}
