//! A `regatta up` of the lab's own, on loopback. It uses only what every release offers.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use nix::sys::signal::Signal;
use tempfile::TempDir;
use xtask::workspace;

use crate::processes::Process;

/// Enough for 3,000 games.
pub(crate) const GAME_PORTS: &str = "--port-range=20000-23000";
/// Below the ports that the kernel hands out, so that no connection takes one during a restart.
const OWN_PORTS: Range<u16> = 17_000..18_000;
const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(2);

/// When it is dropped, the daemon and its games stop, and its folder goes.
pub(crate) struct Up {
    pub(crate) program: PathBuf,
    pub(crate) api: SocketAddr,
    pub(crate) allocator: SocketAddr,
    command: Command,
    process: Child,
    folder: TempDir,
}

impl Up {
    pub(crate) fn start(program: &Path, flags: &[&str]) -> Result<Self> {
        // Not in the temporary folder, which may be in memory: commits must reach a disk.
        let folder = tempfile::tempdir_in(workspace::path("target"))?;
        let [api, allocator] = free_addresses()?;
        let mut command = Command::new(program);
        command.arg("up").args(flags).arg("--data-dir").arg(folder.path().join("data"));
        command.args([format!("--api-port={}", api.port()), format!("--allocator-port={}", allocator.port())]);
        let process = spawn_with_log(&mut command, &folder.path().join("log"))?;
        let mut up = Self { program: program.into(), api, allocator, command, process, folder };
        up.wait_until_up()?;
        Ok(up)
    }

    /// Kills the daemon, which leaves its games running, and starts another. Gives the moment of that start.
    pub(crate) fn restart(&mut self) -> Result<Instant> {
        self.process.kill()?;
        self.process.wait()?;
        let began = Instant::now();
        self.process = spawn_with_log(&mut self.command, &self.folder.path().join("log"))?;
        self.wait_until_up()?;
        Ok(began)
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.beside("data")
    }

    /// A path on the data folder's disk.
    pub(crate) fn beside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn process(&self) -> Process {
        Process::of(self.process.id())
    }

    /// The games, and all that runs for them.
    pub(crate) fn pod_processes(&self) -> Result<Vec<Process>> {
        let pods = self.data().join("node/pods");
        Process::trees(|words| words.get(2).is_some_and(|folder| Path::new(folder).starts_with(&pods)))
    }

    /// It needs the flag `--metrics-port`.
    pub(crate) fn metrics_url(&self) -> Result<String> {
        let log = fs::read_to_string(self.beside("log"))?;
        Ok(log.lines().find_map(|line| line.strip_prefix("Metrics are at ")).context("it serves no metrics")?.into())
    }

    pub(crate) async fn kube(&self) -> Result<kube::Client> {
        let kubeconfig = Kubeconfig::read_from(self.data().join("kubeconfig"))?;
        Ok(kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?.try_into()?)
    }

    fn wait_until_up(&mut self) -> Result<()> {
        wait_for_line(&mut self.process, &self.folder.path().join("log"), "Regatta is up")
    }
}

impl Drop for Up {
    fn drop(&mut self) {
        let down = Command::new(&self.program).args(["down", "--now", "--data-dir"]).arg(self.data()).output();
        // A release without `down` stops its games at Ctrl-C.
        if !down.is_ok_and(|down| down.status.success()) && matches!(self.process.try_wait(), Ok(None)) {
            _ = self.process().signal(Signal::SIGINT);
        }
        _ = self.process.wait();
        // If it has crashed instead, they are still there.
        for process in self.pod_processes().unwrap_or_default() {
            _ = process.signal(Signal::SIGKILL);
        }
    }
}

pub(crate) fn free_addresses() -> Result<[SocketAddr; 2]> {
    let addresses = OWN_PORTS.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let mut free = addresses.filter(|address| TcpListener::bind(address).is_ok());
    Ok(free.next().zip(free.next()).context("no port is free")?.into())
}

pub(crate) fn spawn_with_log(command: &mut Command, log: &Path) -> Result<Child> {
    let output = File::create(log)?;
    let spawned = command.stdout(output.try_clone()?).stderr(output).spawn();
    spawned.with_context(|| format!("cannot start {}", command.get_program().display()))
}

pub(crate) fn wait_for_line(process: &mut Child, log: &Path, words: &str) -> Result<()> {
    let began = Instant::now();
    loop {
        let written = fs::read_to_string(log)?;
        if written.contains(words) {
            return Ok(());
        }
        ensure!(process.try_wait()?.is_none() && began.elapsed() < START_TIMEOUT, "it did not start: {written}");
        thread::sleep(POLL);
    }
}
