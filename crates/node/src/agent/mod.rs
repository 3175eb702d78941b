//! The node agent: this machine's scheduler and kubelet.

mod adoption;
mod archive;
mod capacity;
mod claims;
mod container_log;
mod images;
mod kept;
mod lasting;
mod node;
mod pods;
mod ports;
mod start;
mod status;
mod usage;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    convert::Infallible,
    fs, io,
    net::IpAddr,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::channel::mpsc;
use k8s_openapi::api::core::v1::{Node, Pod};
use parking_lot::Mutex;
use regatta_api::GameServerRecord;
use regatta_runtime::{Cache, Client, Controller, Key, Manager};
use tokio::sync::Notify;
use tracing::warn;

pub use self::{container_log::LogStream, node::registered_addresses};
use crate::{
    LogOptions,
    folder::{CLAIMS, HOME, PODS, PodFolder},
    launch::Host,
    machine::Machine,
    procfs, running,
    userns::UserNamespace,
};

/// What a game gets of the daemon's environment. Any other variable might hold a secret.
const INHERITED_VARIABLES: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];

const MIN_BACKOFF: Duration = Duration::from_millis(5);
/// Until a game's exit is stored, its server can be handed out. So after a full disk, the retry is urgent.
const MAX_BACKOFF: Duration = Duration::from_secs(1);

pub struct Config {
    /// Where the agent keeps its Pods' folders. The path must be absolute.
    pub dir: PathBuf,
    /// The folder that no game may see. It holds `dir`.
    pub data_dir: PathBuf,
    pub machine: Machine,
    /// The Pods' host IP. Players are told it, unless there is a `host_name`.
    pub address: IpAddr,
    /// The name that players are told. It is never looked up.
    pub host_name: Option<String>,
    /// Other programs' ports are reported within this range.
    pub port_range: RangeInclusive<u16>,
    /// The command that stands for each image.
    pub images: BTreeMap<String, Vec<String>>,
    /// This program, given this word and a folder, must call [`supervise`](crate::supervise).
    pub supervisor_subcommand: &'static str,
    /// How supervisors reach the API.
    pub api_url: String,
    pub api_ca_pem: String,
    /// Makes the credential with which a Pod's supervisor serves the SDK.
    pub issue_token: Box<dyn Fn(&Pod) -> String + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use the node's folder: {0}")]
    Folder(#[from] io::Error),
    #[error("cannot register this machine as a Node: {0}")]
    Api(#[from] regatta_runtime::Error),
}

/// A handle on the running agent.
#[derive(Clone)]
pub struct Agent(Arc<Shared>);

struct Shared {
    config: Config,
    host: Host,
    client: Client,
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    tracked: Mutex<HashMap<Key, pods::Tracked>>,
    capacity: Mutex<capacity::Capacity>,
    meter: usage::Meter,
    host_ports: Mutex<ports::HostPorts>,
    lasting_folders: Mutex<lasting::LastingFolders>,
    /// Queues a Pod whose supervisor has written a report, or has exited.
    wake: mpsc::UnboundedSender<Key>,
    port_conflict: Notify,
    warned: Mutex<HashSet<String>>,
    userns: UserNamespace,
    images: images::Images,
    archive: archive::Archive,
    programs: kept::Programs,
}

impl Agent {
    /// Registers the Node, adopts the Pods of an earlier run, and adds the agent to `manager`.
    ///
    /// When it returns, the API has caught up with the games: none that died or allocated itself in
    /// the meantime can be handed out.
    pub async fn start(manager: &mut Manager, config: Config) -> Result<Self, StartError> {
        config.machine.isolation_warning().inspect(|warning| warn!("{warning}"));
        let (wake, woken) = mpsc::unbounded();
        let shared = Arc::new(Shared {
            host: host(&config),
            client: manager.client("node-agent"),
            nodes: manager.cache(),
            pods: manager.cache(),
            tracked: Mutex::default(),
            capacity: Mutex::new(capacity::Capacity::new(crate::usage::capacity())),
            meter: usage::Meter::new(manager.cache(), config.dir.join(PODS)),
            host_ports: Mutex::default(),
            lasting_folders: Mutex::default(),
            port_conflict: Notify::new(),
            warned: Mutex::default(),
            userns: UserNamespace::default(),
            images: images::Images::open(&config.dir)?,
            archive: archive::Archive::open(&config.dir)?,
            programs: kept::Programs::new(manager, &config),
            config,
            wake,
        });
        fs::create_dir_all(shared.config.dir.join(PODS))?;
        if let Some(home) = shared.host.home.as_ref().filter(|home| !home.exists()) {
            fs::create_dir(home)?;
            warn!(
                "Games cannot see the data folder, so their home is {}. Move any files of theirs there",
                home.display()
            );
        }
        running::announce_api(&shared.config.dir, &shared.config.api_url, &shared.config.api_ca_pem)?;
        node::register(&shared.client, &shared.config).await?;
        let adopted = shared.adopt().await?;
        // A scan reads the sockets of every game. With games, the earlier run's list will do until the next one.
        if adopted.is_empty() {
            node::publish_foreign_ports(&shared).await?;
        }
        let reconnects = adoption::reconnect_sdks(&manager.cache(), adopted);
        manager.add_task("SDK reconnects", |shutdown| async move {
            tokio::select! { () = reconnects => {}, () = shutdown.requested() => {} }
            Ok::<_, Infallible>(())
        });

        claims::install(manager);
        let pods = shared.pods.clone();
        let agent = shared.clone();
        manager.add(
            Controller::new("node-agent", &pods).triggered_by(woken).backoff(MIN_BACKOFF, MAX_BACKOFF).workers(8),
            move |key: Key, client: Client| {
                let pod = pods.get(&key);
                let agent = agent.clone();
                async move { agent.sync(&key, pod.as_deref(), &client).await }
            },
        );
        let agent = shared.clone();
        manager.add_task("node status", |shutdown| async move {
            node::maintain(&agent, shutdown).await;
            Ok::<_, Infallible>(())
        });
        manager.metrics().register_collector(shared.meter.clone());
        let agent = shared.clone();
        manager.add_task("unused images", |shutdown| async move {
            tokio::select! { () = agent.remove_unused_images() => {}, () = shutdown.requested() => {} }
            Ok::<_, Infallible>(())
        });
        let records = manager.cache::<GameServerRecord>();
        let agent = shared.clone();
        records.observe(move |_| agent.archive.note_change());
        let agent = shared.clone();
        manager.add_task("kept logs", |shutdown| async move {
            tokio::select! { () = agent.archive.keep_within_bounds(&records) => {}, () = shutdown.requested() => {} }
            Ok::<_, Infallible>(())
        });
        let agent = shared.clone();
        manager.add_task("unused programs", |shutdown| async move {
            tokio::select! { () = agent.programs.remove_unused() => {}, () = shutdown.requested() => {} }
            Ok::<_, Infallible>(())
        });
        Ok(Self(shared))
    }

    /// Keeps the program that such a Pod would run, if it names one. Gives a warning if that is not done.
    pub async fn keep_program(&self, pod: &Pod) -> Option<String> {
        self.0.programs.keep_ahead(pod).await
    }

    /// The `timestamp`, `window` and `containers` of each running Pod's `PodMetrics`, by its UID.
    pub async fn pod_metrics(&self) -> io::Result<BTreeMap<String, serde_json::Value>> {
        Ok(self.0.meter.pod_metrics().await?)
    }

    /// Reads a container's log. An error's message is for the user.
    pub fn logs(&self, pod_uid: &str, container: &str, options: LogOptions) -> io::Result<LogStream> {
        container_log::open(self.0.folder(pod_uid), container, options)
    }

    /// The same for the Pod of a server that has ended, given the name of its record. `None` if the log is not kept.
    pub async fn kept_logs(
        &self,
        pod: &Key,
        record: &str,
        container: &str,
        options: LogOptions,
    ) -> io::Result<Option<LogStream>> {
        let record =
            self.0.client.get_live::<GameServerRecord>(&pod.sibling(record)).await.map_err(io::Error::other)?;
        // The right to read a log is granted by the Pod's name.
        let Some(record) = record.filter(|record| record.spec.server == pod.name()) else { return Ok(None) };
        self.0.archive.with_folder(&record.spec, |folder| container_log::open(folder, container, options)).transpose()
    }
}

fn host(config: &Config) -> Host {
    let inherited = INHERITED_VARIABLES.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?)));
    let mut variables: Vec<_> = inherited.collect();
    let is_hidden = |folder: &Path| folder.canonicalize().is_ok_and(|real| real.starts_with(&config.data_dir));
    let home = config.dir.join(HOME);
    let mut needs_home = is_hidden(".".as_ref());
    for (name, folder) in &mut variables {
        if ["HOME", "TMPDIR"].contains(&name.as_str()) && is_hidden(folder.as_ref()) {
            *folder = home.display().to_string();
            needs_home = true;
        }
    }
    Host {
        machine: config.machine.clone(),
        capacity: crate::usage::capacity(),
        address: config.address,
        own_address: Some(config.address).filter(|own| config.host_name.is_none() && procfs::is_own_address(*own)),
        commands: config.images.clone(),
        variables,
        data_dir: config.data_dir.clone(),
        home: needs_home.then_some(home),
        claims_dir: config.dir.join(CLAIMS),
    }
}

impl Shared {
    fn folder(&self, uid: &str) -> PodFolder {
        PodFolder::at(self.config.dir.join(PODS).join(uid))
    }
}
