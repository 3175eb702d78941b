//! A `regatta up` of a test's own.

use std::{
    env,
    fs::{self, File},
    iter::successors,
    net::{TcpListener, UdpSocket},
    ops::RangeInclusive,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    thread,
    time::{Duration, Instant},
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use regatta_apiserver::wait::eventually;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{registry::demo_archive, world::World};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_regatta");
const PORTS_PER_DAEMON: u16 = 128;
/// The user and group of a rootless daemon, and the first of its subordinate ids.
pub(crate) const ORDINARY_USER: u32 = 61_234;
const FIRST_SUBORDINATE_ID: u32 = 900_000;
const CGROUP_REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives a private mount namespace the account in `./etc`, and a `/dev/net/tun` as distributions have it.
const ROOTLESS_SETUP: &str = r#"
    for file in passwd group subuid subgid; do mount --bind "etc/$file" "/etc/$file"; done
    mount -t tmpfs -o mode=755 tmpfs /dev/net
    mknod -m 666 /dev/net/tun c 10 200
    exec setpriv --reuid "$0" --regid "$0" --clear-groups "$@"
"#;

pub(crate) struct Daemon {
    folder: TempDir,
    process: Option<Child>,
    is_rootless: bool,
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
        Self { folder: TempDir::new().unwrap(), process: None, is_rootless: false, ports, _reservation: reservation }
    }

    /// One that a test, as root, runs as the user `ordinary`. That user exists only for the daemon.
    pub(crate) fn rootless() -> Self {
        let mut daemon = Self::new();
        daemon.is_rootless = true;
        let home = daemon.folder.path();
        chown(home, Some(ORDINARY_USER), Some(ORDINARY_USER)).unwrap();
        let account = format!("ordinary:x:{ORDINARY_USER}:{ORDINARY_USER}::{}:/bin/sh", home.display());
        let range = format!("ordinary:{FIRST_SUBORDINATE_ID}:65536\n");
        fs::create_dir(daemon.path("etc")).unwrap();
        fs::write(daemon.path("etc/passwd"), format!("root:x:0:0::/root:/bin/sh\n{account}\n")).unwrap();
        fs::write(daemon.path("etc/group"), format!("root:x:0:\nordinary:x:{ORDINARY_USER}:\n")).unwrap();
        fs::write(daemon.path("etc/subuid"), &range).unwrap();
        fs::write(daemon.path("etc/subgid"), &range).unwrap();
        daemon
    }

    /// Puts a file where a rootless daemon can reach it, which the build's folder may not be.
    pub(crate) fn share(&self, file: &Path) -> PathBuf {
        let shared = self.folder.path().join(file.file_name().unwrap());
        if !shared.exists() && fs::hard_link(file, &shared).is_err() {
            fs::copy(file, &shared).unwrap();
        }
        shared
    }

    /// The name of the demo game's image, as an archive that needs no registry.
    pub(crate) fn demo_image(&self) -> String {
        // To a daemon, a file that other tests link to would seem to change.
        let copy = self.path("demo-image.tar");
        if !copy.exists() {
            fs::copy(demo_archive(), &copy).unwrap();
        }
        format!("oci-archive:{}", copy.display())
    }

    /// Writes the login file of the daemon's user.
    pub(crate) fn docker_login(&self, content: &str) {
        fs::create_dir_all(self.path("docker")).unwrap();
        fs::write(self.path("docker/config.json"), content).unwrap();
    }

    /// The `regatta` command, as the daemon's user runs it. `REGATTA_BINARY` names another build for a daemon of this user.
    pub(crate) fn program(&self) -> Command {
        if !self.is_rootless {
            return Command::new(env::var("REGATTA_BINARY").unwrap_or(BINARY.into()));
        }
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", ROOTLESS_SETUP]).arg(ORDINARY_USER.to_string());
        command.arg(self.share(Path::new(BINARY))).current_dir(self.folder.path());
        command.env("HOME", self.folder.path()).env("USER", "ordinary").env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.env_remove("XDG_RUNTIME_DIR");
        command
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
        let mut command = self.program();
        command.arg("up").arg("--data-dir").arg(self.path("data")).args(flags).current_dir(self.folder.path());
        command.arg(format!("--port-range={}-{}", self.ports.start(), self.ports.end()));
        if !flags.contains(&"--api-port") {
            command.arg("--api-port=0");
        }
        command.env("DAEMON_SECRET", "hunter2").env("XDG_STATE_HOME", self.path("state"));
        command.env("DOCKER_CONFIG", self.path("docker"));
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
        processes_naming(&self.path("data/node/pods"))
    }

    /// The supervisors, the games and their children: all that run in this daemon's folder, or have such an ancestor.
    /// A game of `regatta run` works in the user's folder.
    pub(crate) fn descendants(&self) -> Vec<Pid> {
        let daemon = self.process.as_ref().map(Pid::from_child);
        let is_inside =
            |process: &Path| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(self.folder.path()));
        let belongs =
            |process: &Path| successors(Some(process.to_owned()), |it| parent_of(it)).any(|it| is_inside(&it));
        processes_where(belongs).into_iter().filter(|pid| Some(*pid) != daemon).collect()
    }

    pub(crate) fn output(&self) -> String {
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
        // pasta leaves its parent and its folder, but its command line names the Pod's.
        for pid in [self.descendants(), self.supervisors()].concat() {
            _ = kill_process(pid, Signal::KILL);
        }
        let pods = fs::read_dir(self.path("data/node/pods")).into_iter().flatten().flatten();
        let uids: Vec<_> = pods.filter_map(|pod| pod.file_name().into_string().ok()).collect();
        cgroups_of(&uids).iter().for_each(|cgroup| remove_cgroup(cgroup));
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

/// The cgroups that are named after one of these Pods.
pub(crate) fn cgroups_of(uids: &[String]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut unvisited = Vec::from_iter((!uids.is_empty()).then(|| PathBuf::from("/sys/fs/cgroup")));
    while let Some(parent) = unvisited.pop() {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let is_named = uids.iter().any(|uid| entry.file_name().to_string_lossy().contains(uid));
            if is_named { found.push(entry.path()) } else { unvisited.push(entry.path()) }
        }
    }
    found
}

/// Ends its processes first.
pub(crate) fn remove_cgroup(cgroup: &Path) {
    let deadline = Instant::now() + CGROUP_REMOVAL_TIMEOUT;
    while fs::remove_dir(cgroup).is_err() && cgroup.exists() && Instant::now() < deadline {
        let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
            // It may have ended already.
            _ = kill_process(pid, Signal::KILL);
        }
        thread::sleep(Duration::from_millis(2));
    }
}

fn parent_of(process: &Path) -> Option<PathBuf> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    Some(Path::new("/proc").join(parent.trim()))
}

/// Those with this path in their command line.
pub(crate) fn processes_naming(path: &Path) -> Vec<Pid> {
    let names_it = |words: Vec<u8>| String::from_utf8_lossy(&words).contains(&*path.to_string_lossy());
    processes_where(|process| fs::read(process.join("cmdline")).is_ok_and(names_it))
}

fn processes_where(test: impl Fn(&Path) -> bool) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").unwrap().flatten().filter(|entry| test(&entry.path()));
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}
