//! Named players, who take seats in a Fleet of rooms whose games keep trying to close.
//!
//! A seed gives each [`party`] and its plans. [`playing`] acts them out, through the [`matchmaker`] and at each room's
//! [`door`]. That leaves a [`record`], which [`check`] judges. The fault harness has a few players at a time beside its
//! other work, and [`crowd`] has many.

mod check;
mod crowd;
mod door;
mod matchmaker;
mod party;
mod playing;
mod record;

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use fastrand::Rng;
use futures::{StreamExt, stream};
use kube::{ResourceExt, api::ListParams};
use parking_lot::Mutex;
use regatta_api::{Fleet, GameServer, GameServerState};
use regatta_model::{keys, seats};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

pub(super) use self::check::{COMMON_EVENTS, Tally};
use self::{
    check::Verdict,
    door::Door,
    matchmaker::{Seat, digest},
    record::{Call, Command, FaultSpan, GRACE, HOLD, Look, Record, Reply, Room, SIZE},
};
use super::{
    history::{Entry, History, Leaders},
    race::Span,
    request::{BUILD, PLAYERS},
};
use crate::world::{World, merged};

/// The Fleet.
pub(super) const TABLES: &str = "tables";

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// For each room.
const CLOSE_INTERVAL: Duration = Duration::from_millis(600);
/// A call to an API that is frozen or cut off may never return.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The longest wait for an answer, or for a seat to expire.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);
/// A failure prints the stories of so many players or rooms.
const MAX_STORIES: usize = 5;

pub(super) struct Players {
    world: World,
    /// It is the clock, and tells which rooms a fault has struck.
    history: History,
    seed: u64,
    rooms: usize,
    record: Mutex<Record>,
    last_look: watch::Sender<Option<Look>>,
    /// Of the rooms that were Ready or Allocated at the last look.
    doors: Mutex<Vec<Door>>,
    /// How many players have had a seat.
    seated: watch::Sender<usize>,
    sent_home: watch::Sender<bool>,
}

impl Players {
    pub(super) fn new(world: World, history: History, seed: u64, rooms: usize) -> Self {
        let (record, last_look, doors, seated, sent_home) = Default::default();
        Self { world, history, seed, rooms, record, last_look, doors, seated, sent_home }
    }

    pub(super) async fn open(&self, server_spec: Value) {
        let annotations = json!({
            keys::SEATS: PLAYERS,
            keys::SEAT_HOLD_SECONDS: HOLD.as_secs().to_string(),
            keys::SEAT_GRACE_SECONDS: GRACE.as_secs().to_string(),
        });
        let seats = json!({PLAYERS: {"capacity": SIZE}});
        let template = json!({
            "metadata": {"labels": {BUILD: "0"}, "annotations": annotations},
            "spec": merged(server_spec, json!({"lists": seats, "counters": seats})),
        });
        let metadata = json!({"name": TABLES, "annotations": {keys::CLOSE_EMPTY_AFTER: "1s"}});
        let fleet = json!({"metadata": metadata, "spec": {"replicas": self.rooms, "template": template}});
        self.world.post::<Fleet>("", fleet).await.unwrap();
    }

    /// Parties keep coming, so many at once, until they are sent home. It then waits until every room is empty and has closed.
    pub(super) async fn play(&self, at_once: usize) {
        let parties = async {
            let parties = stream::iter(party::parties(self.seed)).take_until(self.are_sent_home());
            parties.for_each_concurrent(at_once, |party| self.host(party)).await;
            let is_vacant = |look: &Look| look.rooms.values().all(|room| *room == Room::default());
            self.in_time("every room is vacant", self.sees(is_vacant)).await;
            self.record.lock().is_over = true;
        };
        tokio::select! {
            () = parties => {}
            () = self.keep_looking() => {}
            () = self.keep_closing() => {}
        }
    }

    pub(super) fn send_home(&self) {
        self.sent_home.send_replace(true);
    }

    pub(super) fn note_fault(&self, name: String, span: Span, leaders: Leaders, stops_writes: bool) {
        self.record.lock().faults.push(FaultSpan { span, name, leaders, stops_writes });
    }

    /// Writes the verdict into the history. Every call must have ended.
    pub(super) fn judge(&self) {
        let mut record = self.record.lock();
        for (time, entry) in self.history.timed_entries() {
            match entry {
                Entry::Lost(room) => _ = record.lost.entry(room).or_insert(time),
                Entry::WasCutOff { servers, span } => record.cut_offs.extend(servers.into_iter().map(|it| (it, span))),
                _ => {}
            }
        }
        let Verdict { violations, tally } = Verdict::of(&record);
        for (subject, _) in violations.iter().take(MAX_STORIES) {
            self.history.record(Entry::Note(format!("The story of {subject:?}:\n{}", record.story_of(subject))));
        }
        for (subject, violation) in violations {
            self.history.record(Entry::Breach(format!("{violation:?}: {subject}")));
        }
        self.history.record(Entry::Played(tally));
    }

    async fn are_sent_home(&self) {
        self.sent_home.subscribe().wait_for(|are| *are).await.unwrap();
    }

    async fn call(&self, door: &Door, command: Command) -> Reply {
        let began = self.history.elapsed();
        let reply = async {
            tokio::select! {
                biased;
                reply = door.send(&command) => reply,
                // On a cluster, nothing says that a port is dead.
                () = self.has_ended(door) => Reply::Gone,
            }
        };
        let reply = self.in_time(&format!("{} answers {command:?}", door.room), reply).await.unwrap_or(Reply::Gone);
        let span = Span { began, ended: self.history.elapsed() };
        self.record.lock().calls.push(Call { span, room: door.room.clone(), command, reply });
        reply
    }

    async fn has_ended(&self, door: &Door) {
        // The game that ends a room still replies.
        sleep(LOOK_INTERVAL).await;
        self.sees(|look| !look.rooms.contains_key(&door.room)).await;
    }

    /// `None` if the players are sent home first.
    async fn await_expiry(&self, Seat { door, ticket, .. }: &Seat) -> Option<()> {
        let what = format!("the seat of {ticket} in {} expires", door.room);
        tokio::select! {
            expired = self.in_time(&what, self.sees(|look| !look.shows(&door.room, ticket))) => expired,
            () = self.are_sent_home() => None,
        }
    }

    /// Waits for a look that begins after now, and passes the test.
    async fn sees(&self, test: impl Fn(&Look) -> bool) {
        let now = self.history.elapsed();
        let passes = |look: &Option<Look>| look.as_ref().is_some_and(|look| look.span.began > now && test(look));
        self.last_look.subscribe().wait_for(passes).await.unwrap();
    }

    async fn in_time<T>(&self, what: &str, work: impl Future<Output = T>) -> Option<T> {
        let outcome = timeout(RECOVERY_TIMEOUT, work).await.ok();
        self.record.lock().timeouts.extend(outcome.is_none().then(|| what.to_owned()));
        outcome
    }

    async fn keep_looking(&self) {
        let api = self.world.api::<GameServer>();
        let of_fleet = ListParams::default().labels(&format!("{}={TABLES}", keys::FLEET));
        loop {
            let began = self.history.elapsed();
            if let Ok(Ok(servers)) = timeout(CALL_TIMEOUT, api.list(&of_fleet)).await {
                let span = Span { began, ended: self.history.elapsed() };
                let servers = || servers.iter().filter(|server| !server.is_leaving() && !server.state().is_final());
                let rooms: BTreeMap<_, _> = servers().map(|server| (server.name_any(), room_of(server))).collect();
                *self.doors.lock() = servers().filter_map(door_of).collect();
                self.record.lock().looks.push(Look { span, rooms: rooms.clone() });
                self.last_look.send_replace(Some(Look { span, rooms }));
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    async fn keep_closing(&self) {
        let mut dice = Rng::with_seed(self.seed);
        let interval = CLOSE_INTERVAL / self.rooms as u32;
        loop {
            sleep(interval).await;
            if let Some(door) = self.pick_door(&mut dice) {
                self.try_to_close(&door).await;
            }
        }
    }

    /// A quarter of the games leave that to their Fleet. Most others go back to Ready, which costs no new game.
    async fn try_to_close(&self, door: &Door) {
        if !digest(&door.room).is_multiple_of(4) {
            self.call(door, if fastrand::u8(0..16) == 0 { Command::Shutdown } else { Command::Ready }).await;
        }
    }

    fn pick_door(&self, dice: &mut Rng) -> Option<Door> {
        dice.choice(self.doors.lock().iter()).cloned()
    }

    fn seated_in(&self, room: &str) -> Vec<String> {
        let look = self.last_look.borrow();
        look.as_ref().and_then(|look| look.rooms.get(room)).map(|room| room.list.clone()).unwrap_or_default()
    }
}

fn room_of(server: &GameServer) -> Room {
    let status = server.status.as_ref();
    Room {
        is_allocated: server.state() == GameServerState::Allocated,
        list: status.and_then(|status| status.lists.get(PLAYERS)).map(|list| list.values.clone()).unwrap_or_default(),
        count: status.and_then(|status| status.counters.get(PLAYERS)).map_or(0, |counter| counter.count as usize),
        tickets: seats::Seat::all(server.annotations()).map(|seat| seat.ticket()).collect(),
    }
}

fn door_of(server: &GameServer) -> Option<Door> {
    let is_open = matches!(server.state(), GameServerState::Ready | GameServerState::Allocated);
    let status = server.status.as_ref().filter(|_| is_open)?;
    Some(Door { room: server.name_any(), address: SocketAddr::new(status.address.parse().ok()?, status.ports[0].port) })
}
