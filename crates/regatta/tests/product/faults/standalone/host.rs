//! `regatta up` on a [`Machine`].

use std::{
    env, fs,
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
use regatta_apiserver::wait::{eventually, until};
use serde_json::json;

use super::machine::{Machine, quote};
use crate::{
    daemon::{BINARY, Daemon},
    faults::process::Process,
    world::World,
};

pub(super) struct Host {
    pub(super) machine: Machine,
    /// For its folder, its ports and its flags.
    daemon: Daemon,
    pid: AtomicI32,
    /// One client serves throughout, so requests also reach a daemon that is still starting.
    world: OnceLock<World>,
}

impl Host {
    pub(super) async fn started() -> Self {
        let daemon = Daemon::new();
        let machine = Machine::new(daemon.path("data")).await;
        let host = Self { machine, daemon, pid: AtomicI32::default(), world: OnceLock::new() };
        host.start().await.unwrap();
        let kubeconfig = Kubeconfig::read_from(host.machine.file("kubeconfig")).unwrap();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        let demo = json!({"image": "regatta-demo", "args": []});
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
        let program = quote(env::var("REGATTA_BINARY").unwrap_or(BINARY.into()));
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
