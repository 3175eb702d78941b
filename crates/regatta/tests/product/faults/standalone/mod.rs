//! The stage of one machine: a real `regatta up`, with real games.

mod cases;
mod containers;
mod faults;
mod host;
mod machine;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use fastrand::Rng;
use parking_lot::Mutex;
use regatta_api::keys;
use serde_json::{Value, json};

use self::host::{Games, Host};
use super::{
    check::Audit,
    history::{Entry, History, Moment},
    process::Process,
    request::{self, MatchRequest, MatchResponse},
    seeds::for_seeds,
    stage::{self, Exit, Stage},
    tunnel::Tunnel,
};
use crate::world::World;

const SEEDS_AT_ONCE: usize = 3;

#[tokio::test]
#[ignore = "needs root, libfaketime and strace"]
async fn no_fault_breaks_a_guarantee() {
    for_seeds(0..3, SEEDS_AT_ONCE, async |seed, history| Standalone::new(Games::Processes, seed, history).await).await;
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    FullDisk,
    ClockForward,
    CrashInCommit,
    KilledSupervisor,
    DamagedDatabase,
    CrashInStart,
    Reboot,
    ClockBack,
    /// A crash that lasts until SDK servers answer by themselves.
    Outage,
    /// The same, with a daemon that is stopped and then goes on.
    Freeze,
}

impl stage::Fault for Fault {
    const ALL: &[Self] = &[
        Self::Crash,
        Self::FullDisk,
        Self::ClockForward,
        Self::CrashInCommit,
        Self::Outage,
        Self::KilledSupervisor,
        Self::DamagedDatabase,
        Self::CrashInStart,
        Self::Reboot,
        Self::Freeze,
        Self::ClockBack,
    ];
    const PER_SEED: usize = 4;

    fn lasts_ms(self) -> Range<u64> {
        match self {
            Self::FullDisk => 300..4500,
            Self::Outage | Self::Freeze => 3000..4500,
            _ => 0..400,
        }
    }

    fn is_outage(self) -> bool {
        matches!(self, Self::Outage | Self::Freeze)
    }

    fn stops_writes(self) -> bool {
        !matches!(self, Self::KilledSupervisor | Self::ClockForward | Self::ClockBack)
    }
}

struct Standalone {
    games: Games,
    seed: u64,
    host: Host,
    history: History,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The process of each server's game.
    games: BTreeMap<String, i32>,
    /// The servers whose games died while no daemon ran, and when.
    dead: BTreeMap<String, Moment>,
    /// The processes that got the ids of Regatta's at the last boot.
    bystanders: BTreeSet<i32>,
    /// To the SDK servers of containers, by server.
    tunnels: BTreeMap<String, Tunnel>,
    clock_offset: i64,
    sound_database: Vec<u8>,
}

impl Standalone {
    async fn new(games: Games, seed: u64, history: History) -> Self {
        Self { games, seed, host: Host::with(games).await, history, memory: Mutex::default() }
    }

    fn note(&self, text: String) {
        self.history.record(Entry::Note(text));
    }

    fn expect(&self, holds: bool, otherwise: impl FnOnce() -> String) {
        if !holds {
            self.history.record(Entry::Breach(otherwise()));
        }
    }
}

impl Stage for Standalone {
    type Fault = Fault;

    const HAS_SDK: bool = true;

    fn world(&self) -> World {
        self.host.world().clone()
    }

    /// A busy test machine must not pass for a game that hangs.
    fn server_spec(&self) -> Value {
        self.world().demo_spec(json!({"health": {"failureThreshold": 12}}))
    }

    async fn allocate(&self, request: &MatchRequest) -> MatchResponse {
        let outcome = request::post(self.host.world(), request).await;
        if let MatchResponse::Granted { server, .. } = &outcome
            && let Some(died) = self.memory.lock().dead.get(server)
        {
            let is_it = |entry: &Entry| matches!(entry, Entry::Asked(asked) if asked.id == request.id);
            let was_asked_before = self.history.entries()[..*died].iter().any(is_it);
            self.expect(was_asked_before, || format!("{} was given the dead server {server}", request.id));
        }
        outcome
    }

    async fn inject(&self, fault: Fault, dice: &mut Rng) {
        match fault {
            Fault::Crash | Fault::Outage => self.crash(dice).await,
            Fault::Freeze => self.host.signal("STOP").await,
            Fault::CrashInCommit => self.aim_at_a_commit(dice).await,
            Fault::CrashInStart => self.crash_in_start(dice).await,
            Fault::KilledSupervisor => self.kill_a_supervisor(dice).await,
            Fault::FullDisk => self.fill_disk().await,
            Fault::Reboot => self.reboot(dice).await,
            Fault::DamagedDatabase => self.damage_database(dice).await,
            Fault::ClockForward => self.move_clock(1, dice).await,
            Fault::ClockBack => self.move_clock(-1, dice).await,
        }
    }

    async fn heal(&self, fault: Fault, _: &mut Rng) {
        match fault {
            Fault::FullDisk => self.host.machine.free_disk(),
            Fault::CrashInCommit => self.write_until_it_crashes().await,
            Fault::DamagedDatabase => self.restore_database(),
            Fault::Freeze => self.host.signal("CONT").await,
            _ => {}
        }
        if let Fault::Crash
        | Fault::Outage
        | Fault::CrashInCommit
        | Fault::CrashInStart
        | Fault::Reboot
        | Fault::DamagedDatabase = fault
        {
            self.host.start().await.unwrap();
        }
    }

    /// Also holds each server to the one process that it began with, and looks after the bystanders.
    async fn running(&self) -> BTreeSet<String> {
        self.host.note_pods();
        let processes = self.host.machine.processes();
        let mut memory = self.memory.lock();
        memory.bystanders.retain(|pid| {
            let survives = self.host.machine.proc().join(pid.to_string()).exists();
            self.expect(survives, || format!("the bystander {pid} was killed"));
            survives
        });
        let games = processes.iter().filter_map(|process| Some((process.server()?.to_owned(), process.pid)));
        let servers = games.map(|(server, pid)| {
            let is_same = *memory.games.entry(server.clone()).or_insert(pid) == pid;
            self.expect(is_same, || format!("the game of {server} was started twice"));
            server
        });
        servers.collect()
    }

    fn sdk_ports(&self) -> BTreeMap<String, u16> {
        let port_of = |game: &Process| {
            let port = game.variable(keys::HTTP_PORT_VARIABLE)?.parse().ok()?;
            if self.games == Games::Processes {
                return Some(port);
            }
            let tunnels = &mut self.memory.lock().tunnels;
            Some(tunnels.entry(game.server()?.into()).or_insert_with(|| Tunnel::to(game.clone(), port)).port)
        };
        self.host.games().iter().filter_map(|game| Some((game.server()?.into(), port_of(game)?))).collect()
    }

    async fn end_match(&self, server: &str, exit: Exit) {
        self.host.games().iter().filter(|game| game.server() == Some(server)).for_each(|game| game.tell(exit.packet()));
    }

    async fn leaks(&self) -> Vec<String> {
        self.host.leftovers()
    }
}

impl Drop for Standalone {
    fn drop(&mut self) {
        if Audit::of(&self.history.entries()).is_broken() {
            println!("--- the daemon's output for seed {} ---\n{}", self.seed, self.host.output());
        }
    }
}
