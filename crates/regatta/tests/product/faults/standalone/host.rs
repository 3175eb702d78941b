//! `regatta up` on a [`Machine`].

use std::{
    collections::BTreeSet,
    fs,
    path::PathBuf,
    sync::{
        OnceLock,
        atomic::{AtomicI32, Ordering::SeqCst},
    },
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    config::{KubeConfigOptions, Kubeconfig},
    core::Status,
};
use parking_lot::Mutex;
use regatta_apiserver::wait::{eventually, until};
use serde_json::json;

use super::machine::{Machine, quote};
use crate::{
    daemon::{Daemon, cgroups_of, remove_cgroup},
    faults::process::Process,
    registry::demo_archive,
    world::World,
};

/// The room on the machine's disk, beside that for an image.
const DISK_MIB: u64 = 32;

/// The command of the programs that take the ids of Regatta's processes after a reboot.
pub(super) const BYSTANDER: [&str; 2] = ["sleep", "1d"];

/// How the demo game runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Games {
    Processes,
    Containers,
}

pub(super) struct Host {
    pub(super) machine: Machine,
    /// For its folder, its ports and its flags.
    daemon: Daemon,
    pid: AtomicI32,
    /// One client serves throughout, so requests also reach a daemon that is still starting.
    world: OnceLock<World>,
    /// The UIDs of the Pods that were seen, after which their cgroups are named.
    pods: Mutex<BTreeSet<String>>,
}

impl Host {
    pub(super) async fn started() -> Self {
        Self::with(Games::Processes).await
    }

    pub(super) async fn with(games: Games) -> Self {
        let daemon = Daemon::new();
        let (demo, image_mib) = match games {
            Games::Processes => (json!({"image": "regatta-demo", "args": []}), 0),
            Games::Containers => {
                let demo = json!({"image": daemon.demo_image(), "args": ["demo-game"]});
                // During a pull, the disk holds the archive's content, its layers and their files.
                (demo, 3 * (fs::metadata(demo_archive()).unwrap().len() >> 20))
            }
        };
        let machine = Machine::new(daemon.path("data"), DISK_MIB + image_mib).await;
        let host = Self { machine, daemon, pid: AtomicI32::default(), world: OnceLock::new(), pods: Mutex::default() };
        host.start().await.unwrap();
        let kubeconfig = Kubeconfig::read_from(host.machine.file("kubeconfig")).unwrap();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        host.world.get_or_init(|| World::new(config.try_into().unwrap(), "default", demo));
        host
    }

    pub(super) fn world(&self) -> &World {
        self.world.get().unwrap()
    }

    pub(super) fn pid(&self) -> i32 {
        self.pid.load(SeqCst)
    }

    pub(super) fn api_port(&self) -> u16 {
        *self.daemon.ports.end()
    }

    /// Does not wait until it is up.
    pub(super) async fn launch(&self) {
        let command = self.daemon.command(&["--keep-games", "--api-port", &self.api_port().to_string()]);
        let words = Vec::from_iter(command.get_args().map(quote)).join(" ");
        let variables = self.machine.clock_variables();
        let output = quote(self.daemon.path("output"));
        let program = quote(command.get_program());
        let pid = self.machine.run(&format!("{variables} {program} {words} &>>{output} & echo $!")).await;
        self.pid.store(pid.parse().unwrap(), SeqCst);
    }

    /// The error is what the daemon printed before it gave up.
    pub(super) async fn start(&self) -> Result<(), String> {
        let earlier = self.output().len();
        self.launch().await;
        eventually("the daemon is up or gone", async || {
            let is_alive = self.is_alive();
            let output = self.output().split_off(earlier);
            if output.contains("Regatta is up") { Some(Ok(())) } else { (!is_alive).then_some(Err(output)) }
        })
        .await
    }

    pub(super) fn is_alive(&self) -> bool {
        self.machine.proc().join(self.pid().to_string()).exists()
    }

    pub(super) async fn signal(&self, signal: &str) {
        self.machine.run(&format!("kill -{signal} {}", self.pid())).await;
    }

    pub(super) async fn stop(&self, signal: &str) {
        self.signal(signal).await;
        until("the daemon is gone", async || !self.is_alive()).await;
    }

    pub(super) fn games(&self) -> Vec<Process> {
        self.machine.processes().into_iter().filter(|process| process.server().is_some()).collect()
    }

    pub(super) fn supervisor_of(&self, game: &Process) -> Option<Process> {
        let folder = game.variable("REGATTA_POD_UID").unwrap();
        let mut processes = self.machine.processes().into_iter();
        processes.find(|process| process.runs("supervise") && process.words[2].ends_with(folder))
    }

    /// Remembers the Pods that have a folder now, and gives their UIDs.
    pub(super) fn note_pods(&self) -> Vec<String> {
        let folders = fs::read_dir(self.machine.file("node/pods")).into_iter().flatten().flatten();
        let uids = Vec::from_iter(folders.map(|folder| folder.file_name().into_string().unwrap()));
        self.pods.lock().extend(uids.clone());
        uids
    }

    /// What Pods have on the machine: processes, folders, mounts and cgroups.
    pub(super) fn leftovers(&self) -> Vec<String> {
        let is_bystander = |process: &Process| process.words == BYSTANDER;
        let processes = self.machine.processes().into_iter();
        let processes = processes.filter(|process| process.pid != self.pid() && !is_bystander(process));
        let mounts = fs::read_to_string(self.machine.proc().join(format!("{}/mounts", self.pid()))).unwrap();
        let within_disk = format!("{}/", self.machine.disk.display());

        let mut found = Vec::from_iter(processes.map(|process| format!("the process {:?}", process.words)));
        found.extend(self.note_pods().iter().map(|uid| format!("the folder {uid}")));
        found.extend(mounts.lines().filter(|line| line.contains(&within_disk)).map(|line| format!("the mount {line}")));
        found.extend(self.cgroups().iter().map(|cgroup| format!("the cgroup {}", cgroup.display())));
        found
    }

    fn cgroups(&self) -> Vec<PathBuf> {
        cgroups_of(&Vec::from_iter(self.pods.lock().clone()))
    }

    /// The database's files may have room left of their own, so it takes writes to use that up too.
    /// Gives the last refusal.
    pub(super) async fn fill_disk(&self) -> Box<Status> {
        let mut bytes = 1 << 17;
        loop {
            self.machine.fill_disk().await;
            match self.store(bytes).await {
                Ok(()) => {}
                Err(refusal) if bytes == 0 => return refusal,
                Err(_) => bytes /= 8,
            }
        }
    }

    /// Writes an object of about this size.
    pub(super) async fn store(&self, bytes: usize) -> Result<(), Box<Status>> {
        let filler = json!({"metadata": {"generateName": "filler-"}, "data": {"text": "x".repeat(bytes)}});
        self.world().post::<ConfigMap>("", filler).await.map(drop)
    }

    /// Of all its runs.
    pub(super) fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.daemon.path("output")).unwrap_or_default()).into()
    }
}

impl Drop for Host {
    /// The machine's processes and files end with it, but its cgroups are those of the real one.
    fn drop(&mut self) {
        self.note_pods();
        self.cgroups().iter().for_each(|cgroup| remove_cgroup(cgroup));
    }
}
