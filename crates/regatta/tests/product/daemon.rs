//! A `regatta up` of a test's own.

use std::{
    fs::{self, File},
    net::{TcpListener, UdpSocket},
    ops::RangeInclusive,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use regatta_apiserver::wait::eventually;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::world::World;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_regatta");
const PORTS_PER_DAEMON: u16 = 128;

pub(crate) struct Daemon {
    folder: TempDir,
    process: Option<Child>,
    pub(crate) ports: RangeInclusive<u16>,
    /// Keeps other tests, in any process, out of `ports`.
    _reservation: TcpListener,
}

impl Daemon {
    pub(crate) fn new() -> Self {
        let mut blocks = (20_000..32_000).step_by(PORTS_PER_DAEMON.into());
        let reserve = |base| {
            let reservation = TcpListener::bind(("127.0.0.1", base)).ok()?;
            // The games of the block's last user may still be dying.
            let is_free = (base + 1..base + PORTS_PER_DAEMON).all(|port| UdpSocket::bind(("0.0.0.0", port)).is_ok());
            is_free.then_some((base, reservation))
        };
        let (base, reservation) = blocks.find_map(reserve).unwrap();
        let ports = base + 1..=base + PORTS_PER_DAEMON - 1;
        Self { folder: TempDir::new().unwrap(), process: None, ports, _reservation: reservation }
    }

    pub(crate) async fn started(flags: &[&str]) -> (Self, World) {
        let mut daemon = Self::new();
        let world = daemon.start(flags).await;
        (daemon, world)
    }

    /// A place for the test's own files.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.path("data/kubeconfig")
    }

    pub(crate) fn command(&self, flags: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.arg("up").arg("--data-dir").arg(self.path("data")).args(flags).current_dir(self.folder.path());
        command.arg(format!("--port-range={}-{}", self.ports.start(), self.ports.end()));
        if !flags.contains(&"--api-port") {
            command.arg("--api-port=0");
        }
        command.env("DAEMON_SECRET", "hunter2").env("XDG_STATE_HOME", self.path("state"));
        command
    }

    pub(crate) async fn start(&mut self, flags: &[&str]) -> World {
        self.spawn(self.command(flags));
        self.printed("Regatta is up").await;
        self.connect().await
    }

    pub(crate) fn spawn(&mut self, mut command: Command) {
        let log = File::create(self.path("output")).unwrap();
        self.process = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().unwrap())
    }

    pub(crate) async fn connect(&self) -> World {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig()).unwrap();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        World::new(config.try_into().unwrap(), "default", serde_json::json!({"image": "regatta-demo", "args": []}))
    }

    /// Waits for a line of output that holds `text`.
    pub(crate) async fn printed(&self, text: &str) -> String {
        let line = async || self.output().lines().find(|line| line.contains(text)).map(str::to_owned);
        eventually(&format!("the daemon prints {text:?}"), line).await
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exited().await
    }

    pub(crate) async fn exited(&mut self) -> ExitStatus {
        let status = eventually("the daemon exits", async || self.process.as_mut().unwrap().try_wait().unwrap()).await;
        self.process = None;
        status
    }

    pub(crate) fn supervisors(&self) -> Vec<Pid> {
        processes_with("cmdline", &self.path("data/node/pods").to_string_lossy())
    }

    /// The supervisors, the games and their children: all that run in this daemon's folder, or whose parent does.
    /// A game of `regatta run` works in the user's folder.
    pub(crate) fn descendants(&self) -> Vec<Pid> {
        let daemon = self.process.as_ref().map(Pid::from_child);
        let is_inside =
            |process: &Path| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(self.folder.path()));
        let belongs = |process: &Path| is_inside(process) || parent_of(process).is_some_and(|it| is_inside(&it));
        processes_where(belongs).into_iter().filter(|pid| Some(*pid) != daemon).collect()
    }

    fn output(&self) -> String {
        fs::read_to_string(self.path("output")).unwrap_or_default()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Any of these may have ended already.
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
        for pid in self.descendants() {
            _ = kill_process(pid, Signal::KILL);
        }
        if std::thread::panicking() {
            eprintln!("--- the daemon's output ---\n{}", self.output());
        }
    }
}

/// Whether the supervisor of this Pod's folder has reported the end of all its processes.
pub(crate) fn has_ended(pod: &Path) -> bool {
    let report = fs::read(pod.join("report.json")).unwrap_or_default();
    serde_json::from_slice::<serde_json::Value>(&report).is_ok_and(|report| report["ending"].is_string())
}

fn parent_of(process: &Path) -> Option<PathBuf> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    Some(Path::new("/proc").join(parent.trim()))
}

fn processes_with(file: &str, text: &str) -> Vec<Pid> {
    processes_where(|process| {
        fs::read(process.join(file)).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    })
}

fn processes_where(test: impl Fn(&Path) -> bool) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").unwrap().flatten().filter(|entry| test(&entry.path()));
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}
