//! How each fault is brought about.

use std::{fs, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use regatta_apiserver::wait::until;
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::sleep};

use super::{Standalone, host::BYSTANDER};
use crate::{
    daemon::has_ended,
    faults::{check::Audit, history::Entry, process::Process},
};

const DATABASE: &str = "api/state.db";
const PAGE: usize = 4096;

impl Standalone {
    /// Now and then a game or a supervisor dies too, while no daemon is there to see it.
    pub(super) async fn crash(&self, dice: &mut Rng) {
        self.host.stop("KILL").await;
        let Some(game) = self.victim(dice) else { return };
        match dice.u8(0..3) {
            0 => return,
            1 => self.kill_supervisor_of(&game).await,
            _ => {
                self.lose(&game);
                self.kill(game.pid).await;
                // It would otherwise be a race, which the next daemon may lose, to hear of the exit.
                let folder = self.host.machine.file("node/pods").join(game.variable("REGATTA_POD_UID").unwrap());
                until("the exit is reported", async || {
                    // A supervisor stays while it has writes of its game's.
                    self.host.supervisor_of(&game).is_none() || has_ended(&folder)
                })
                .await;
            }
        }
        self.bury(&game);
    }

    /// The daemon is killed as it enters a call: amid the writes of a commit, or between them and its reply.
    pub(super) async fn aim_at_a_commit(&self, dice: &mut Rng) {
        let (call, count) = if dice.bool() { ("pwrite64", dice.u8(2..12)) } else { ("fsync,fdatasync", dice.u8(1..4)) };
        self.note(format!("The daemon will be killed at call {count} of {call}"));
        let tamper = format!("-e trace={call} -e inject={call}:signal=KILL:when={count}");
        self.host.machine.run(&format!("strace -V; strace -f {tamper} -p {} &>/dev/null &", self.host.pid())).await;
    }

    pub(super) async fn write_until_it_crashes(&self) {
        let filler: ConfigMap = serde_json::from_value(json!({"metadata": {"generateName": "filler-"}})).unwrap();
        until("the daemon is killed", async || {
            // The write that meets the crash fails.
            _ = self.host.world().api().create(&PostParams::default(), &filler).await;
            !self.host.is_alive()
        })
        .await;
    }

    /// The second crash comes while the database is opened, or while the games are adopted.
    pub(super) async fn crash_in_start(&self, dice: &mut Rng) {
        self.host.stop("KILL").await;
        self.host.launch().await;
        if dice.bool() {
            let api = ("127.0.0.1", self.host.api_port());
            until("the API listens", async || TcpStream::connect(api).await.is_ok()).await;
        }
        sleep(Duration::from_millis(dice.u64(0..400))).await;
        self.host.stop("KILL").await;
    }

    pub(super) async fn kill_a_supervisor(&self, dice: &mut Rng) {
        self.kill_supervisor_of(&self.victim(dice).expect("a round begins with games")).await;
    }

    pub(super) async fn fill_disk(&self) {
        let refusal = self.host.fill_disk().await;
        self.expect(refusal.message.contains("is full"), || format!("a full disk was reported as {refusal:?}"));
    }

    pub(super) async fn reboot(&self, dice: &mut Rng) {
        let machine = &self.host.machine;
        // Or it could hand out a game that starts after they have been counted.
        self.host.signal("STOP").await;
        let games = self.host.games();
        let processes = machine.processes();
        games.iter().for_each(|game| self.lose(game));
        self.memory.lock().bystanders.clear();
        machine.cut_power().await;
        games.iter().for_each(|game| self.bury(game));

        machine.boot().await;
        for Process { pid, .. } in processes {
            // Each leads a process group, as a game does.
            let start =
                format!("echo {} >/proc/sys/kernel/ns_last_pid; setsid {} & echo $!", pid - 1, BYSTANDER.join(" "));
            assert_eq!(machine.run(&start).await, pid.to_string());
            self.memory.lock().bystanders.insert(pid);
        }
        for folder in fs::read_dir(machine.file("node/pods")).unwrap() {
            let path = folder.unwrap().path().join("report.json");
            let Ok(report) = fs::read(&path) else { continue };
            // A file that was never synced may come back empty.
            let report = if dice.u8(0..4) == 0 { String::new() } else { self.with_bystanders_start(&report) };
            fs::write(path, report).unwrap();
        }
    }

    /// After a real boot, a process may even start at the same tick as the one whose id it has.
    fn with_bystanders_start(&self, report: &[u8]) -> String {
        let Ok(mut report) = serde_json::from_slice::<Value>(report) else { return String::new() };
        if let Some(process) = report.pointer_mut("/containers/0/state/Running/process")
            && let Ok(stat) = fs::read_to_string(self.host.machine.proc().join(format!("{}/stat", process["pid"])))
        {
            process["start_ticks"] = stat.split(' ').nth(21).unwrap().parse::<u64>().unwrap().into();
        }
        report.to_string()
    }

    pub(super) async fn damage_database(&self, dice: &mut Rng) {
        // After a crash, SQLite's log would hold sound copies of the damaged pages.
        self.host.stop("TERM").await;
        let path = self.host.machine.file(DATABASE);
        let mut bytes = fs::read(&path).unwrap();
        self.memory.lock().sound_database = bytes.clone();
        self.note(format!("The database {}", damage(&mut bytes, dice)));
        fs::write(&path, &bytes).unwrap();

        let Err(refusal) = self.host.start().await else { panic!("the daemon started on a damaged database") };
        self.expect(refusal.contains(DATABASE), || format!("the refusal does not name the database: {refusal}"));
        self.expect(fs::read(&path).unwrap() == bytes, || "the damaged database was changed".into());
    }

    pub(super) fn restore_database(&self) {
        fs::write(self.host.machine.file(DATABASE), &self.memory.lock().sound_database).unwrap();
    }

    /// The clock stays where it is put. The furthest back is 1970, as after a flat battery.
    pub(super) async fn move_clock(&self, direction: i64, dice: &mut Rng) {
        const HOUR: i64 = 3600;
        let jump = direction * dice.choice([HOUR, 30 * 24 * HOUR, 60 * 365 * 24 * HOUR]).unwrap();
        let offset = (self.memory.lock().clock_offset + jump).max(HOUR - Timestamp::now().as_second());
        self.memory.lock().clock_offset = offset;
        self.host.machine.set_clock(offset);
        self.note(format!("The clock is {offset} s off"));

        let probe = json!({"metadata": {"name": "clock"}});
        let stamp = self.host.world().post::<ConfigMap>("dryRun=All", probe).await.unwrap().metadata.creation_timestamp;
        let error = stamp.unwrap().0.as_second() - Timestamp::now().as_second() - offset;
        assert!(error.abs() < HOUR / 2, "the daemon's clock has not jumped");
    }

    /// More often than not, a game with a match.
    fn victim(&self, dice: &mut Rng) -> Option<Process> {
        let matches = Audit::of(&self.history.entries()).matches();
        let prefers_match = dice.u8(0..3) > 0;
        let mut games = self.host.games();
        dice.fork().shuffle(&mut games);
        let has_match = |game: &Process| matches.iter().any(|server| game.server() == Some(server));
        games.into_iter().max_by_key(|game| prefers_match && has_match(game))
    }

    async fn kill_supervisor_of(&self, game: &Process) {
        self.lose(game);
        if let Some(supervisor) = self.host.supervisor_of(game) {
            self.kill(supervisor.pid).await;
            until("the supervisor is gone", async || self.host.supervisor_of(game).is_none()).await;
        }
    }

    /// A scale-down may just have ended it.
    async fn kill(&self, pid: i32) {
        self.host.machine.run(&format!("kill -KILL {pid} || true")).await;
    }

    fn lose(&self, game: &Process) {
        self.history.record(Entry::Lost(game.server().unwrap().into()));
    }

    fn bury(&self, game: &Process) {
        self.memory.lock().dead.insert(game.server().unwrap().into(), self.history.now());
    }
}

/// Says what it did.
fn damage(database: &mut Vec<u8>, dice: &mut Rng) -> &'static str {
    match dice.u8(0..5) {
        0 => {
            dice.fill(&mut database[..100]);
            "has noise for a header"
        }
        1 => {
            database[PAGE..3 * PAGE].fill(0);
            "has zeros for its first tables"
        }
        2 => {
            database.truncate(database.len() / 2);
            "is cut in half"
        }
        3 => {
            database.clear();
            "is empty"
        }
        _ => {
            // SQLite keeps the format's version here.
            database[60..64].copy_from_slice(&1000_u32.to_be_bytes());
            "is of a later format"
        }
    }
}
