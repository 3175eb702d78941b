//! A `regatta cluster` process in a node's network, with what Kubernetes does for a Pod: it is restarted, and is in the
//! Service while it is ready. Unlike a Pod, it reaches the API through a proxy, and restarts with no back-off.

use std::{fs, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::Command,
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::proxy::Proxy;
use crate::{
    cluster::{Machine, SYSTEM},
    daemon::BINARY,
    faults::history::{Entry, History},
};

/// Marks their EndpointSlices.
pub(super) const LABEL: &str = "regatta.dev/test";
const HTTPS_PORT: u16 = 8081;
const HEALTH_PORT: u16 = 8080;
const RESTART_DELAY: Duration = Duration::from_secs(1);
const PROBE_PERIOD: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const FAILURE_THRESHOLD: u32 = 2;

pub(super) struct Replica {
    pub(super) proxy: Proxy,
    container: Arc<Container>,
    _tasks: JoinSet<()>,
    _folder: TempDir,
}

struct Container {
    name: String,
    host: String,
    /// The program and its arguments.
    words: Vec<String>,
    kubeconfig: PathBuf,
    process: Mutex<Option<Pid>>,
    may_start: watch::Sender<bool>,
    history: History,
}

impl Replica {
    /// `arguments` are those of the chart's Deployment.
    pub(super) async fn start(
        machine: &Machine,
        arguments: &[String],
        proxy: Proxy,
        admin: kube::Client,
        history: History,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        let container = Arc::new(Container {
            name: format!("regatta-{}", machine.name),
            host: machine.address().await,
            words: [&machine.launcher()[..], &[BINARY.into()], arguments].concat(),
            kubeconfig: folder.path().join("kubeconfig"),
            process: Mutex::default(),
            may_start: watch::Sender::new(true),
            history,
        });
        let kubeconfig = json!({
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", proxy.address)}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        });
        fs::write(&container.kubeconfig, kubeconfig.to_string()).unwrap();
        let mut tasks = JoinSet::new();
        tasks.spawn(container.clone().keep_running());
        tasks.spawn(container.clone().keep_listed(Api::namespaced(admin, SYSTEM)));
        Self { proxy, container, _tasks: tasks, _folder: folder }
    }

    /// As the Lease names it.
    pub(super) fn name(&self) -> &str {
        &self.container.name
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some(process) = *self.container.process.lock() {
            // It may have just ended.
            _ = kill_process(process, signal);
        }
    }

    pub(super) fn allow_restarts(&self, are_allowed: bool) {
        self.container.may_start.send_replace(are_allowed);
    }

    pub(super) async fn is_ready(&self) -> bool {
        self.container.is_ready().await
    }
}

impl Container {
    async fn keep_running(self: Arc<Self>) {
        loop {
            self.may_start.subscribe().wait_for(|may| *may).await.unwrap();
            self.run().await;
            sleep(RESTART_DELAY).await;
        }
    }

    /// Its log goes into the history.
    async fn run(&self) {
        let Self { name, host, words, .. } = self;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(["--pod-name", name, "--advertise-address", host]);
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        command.env("RUST_LOG", "warn,regatta=info").stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        *self.process.lock() = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));

        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        while let Ok(Some(line)) = log.next_line().await {
            let entry = if line.contains("panicked") { Entry::Breach } else { Entry::Note };
            self.history.record(entry(format!("{name}: {line}")));
        }
        // Before the wait, which frees the id for another process.
        *self.process.lock() = None;
        self.history.record(Entry::Note(format!("{name} ended with {}", child.wait().await.unwrap())));
    }

    async fn keep_listed(self: Arc<Self>, slices: Api<EndpointSlice>) {
        let mut failures = FAILURE_THRESHOLD;
        let mut listed = None;
        loop {
            failures = if self.is_ready().await { 0 } else { failures + 1 };
            let is_ready = failures < FAILURE_THRESHOLD;
            let slice = Patch::Apply(json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {"name": self.name, "labels": {"kubernetes.io/service-name": "regatta", LABEL: ""}},
                "addressType": "IPv4",
                "endpoints": [{"addresses": [self.host], "conditions": {"ready": is_ready}}],
                "ports": [{"name": "https", "port": HTTPS_PORT, "protocol": "TCP"}],
            }));
            if listed != Some(is_ready) {
                listed = slices.patch(&self.name, &PatchParams::apply("test"), &slice).await.ok().map(|_| is_ready);
            }
            sleep(PROBE_PERIOD).await;
        }
    }

    async fn is_ready(&self) -> bool {
        let probe = async {
            let mut stream = TcpStream::connect((&*self.host, HEALTH_PORT)).await?;
            let mut reply = String::new();
            stream.write_all(b"GET /ready HTTP/1.0\r\n\r\n").await?;
            stream.read_to_string(&mut reply).await.map(|_| reply.split(' ').nth(1) == Some("200"))
        };
        matches!(timeout(PROBE_TIMEOUT, probe).await, Ok(Ok(true)))
    }
}
