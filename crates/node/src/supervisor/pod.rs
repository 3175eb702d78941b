//! What a Pod's containers share: namespaces, volumes, the network and the SDK.

use std::{collections::BTreeMap, fs::File, io, net::Ipv4Addr, os::fd::AsFd, path::PathBuf};

use futures::{
    FutureExt,
    stream::{self, FusedStream},
};
use regatta_model::keys;
use regatta_sidecar::{Listeners, Sidecar};
use rustix::{
    net::sockopt::set_ip_freebind,
    thread::{LinkNameSpaceType, move_into_link_name_space},
};
use tokio::net::TcpSocket;
use tracing::info;

use super::{children::Children, network::Network, peers, volumes::Volumes};
use crate::{
    folder::PodFolder,
    launch::{Launch, MAX_EXPANDED_BYTES, Process, Variable, expand},
    mount::{self, Bind},
    report::Failure,
    sandbox,
    step::Step,
};

const BACKLOG: u32 = 128;

pub(super) struct Pod {
    pub(super) folder: PodFolder,
    pub(super) launch: Launch,
    pub(super) children: Children,
    pub(super) network: Network,
    pub(super) sidecar: Option<Sidecar>,
    /// Where the SDK server answers the probe of the game's health.
    pub(super) sdk_probe_port: u16,
    /// In the order of the launch's processes.
    settings: Vec<Settings>,
    volumes: Volumes,
}

/// The part of a container's settings that is known only once the Pod is set up.
pub(super) struct Settings {
    pub(super) variables: BTreeMap<String, String>,
    pub(super) binds: Vec<Bind>,
}

impl Settings {
    pub(super) fn expand(&self, words: &[String]) -> io::Result<Vec<String>> {
        let mut budget = MAX_EXPANDED_BYTES;
        words.iter().map(|word| expand(word, &self.variables, &mut budget)).collect()
    }
}

/// One container of a Pod that is set up.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) pod: &'a Pod,
    pub(super) position: usize,
    pub(super) process: &'a Process,
    pub(super) settings: &'a Settings,
}

impl Member<'_> {
    pub(super) fn dir(self) -> PathBuf {
        self.pod.folder.container_dir(self.position)
    }
}

impl Pod {
    pub(super) fn set_up(folder: PodFolder, mut launch: Launch, sidecar: Option<Sidecar>) -> io::Result<Self> {
        enter_namespaces(&launch).step("make the Pod's namespaces")?;
        if launch.processes.iter().any(|process| process.rootfs.is_none()) {
            sandbox::scope_signals()?;
        }
        let children = Children::start_reaping()?;
        let volumes = Volumes::create(&folder, &mut launch)?;
        let network = Network::create(&folder, &launch)?;

        let mut sdk_variables = BTreeMap::new();
        let mut sdk_probe_port = 0;
        if let Some(sidecar) = sidecar.clone() {
            let listeners = listen_for_sdk(&network, &launch)?;
            let grpc_port = listeners.grpc.local_addr()?.port();
            let rest_port = listeners.rest.local_addr()?.port();
            info!("serving the SDK on 127.0.0.1: gRPC on port {grpc_port}, REST on port {rest_port}");
            sdk_variables.insert(keys::GRPC_PORT_VARIABLE.into(), grpc_port.to_string());
            sdk_variables.insert(keys::HTTP_PORT_VARIABLE.into(), rest_port.to_string());
            sdk_probe_port = listeners.probes.local_addr()?.port();
            tokio::spawn(sidecar.run(listeners));
        }

        let mut settings = Vec::new();
        for (position, process) in launch.processes.iter().enumerate() {
            let variables = resolve(&process.variables, sdk_variables.clone()).step("set its variables")?;
            let binds = volumes.stage(&folder.container_dir(position), &process.mounts, &variables)?;
            settings.push(Settings { variables, binds });
        }
        Ok(Self { folder, launch, children, network, sidecar, sdk_probe_port, settings, volumes })
    }

    pub(super) fn member(&self, position: usize) -> Member<'_> {
        Member { pod: self, position, process: &self.launch.processes[position], settings: &self.settings[position] }
    }

    /// Keeps the network up and watches the volumes' sizes. Each goes on when the other fails, so that a game that is evicted
    /// can still reach its players.
    pub(super) fn failures(&self) -> impl FusedStream<Item = Failure> {
        let network = self.network.keep_up(&self.children).map(|error| Failure::new("NetworkFailed", error));
        let volumes = self.volumes.until_too_large().map(|message| Failure::new("Evicted", message));
        stream::select(network.into_stream(), volumes.into_stream())
    }
}

/// The supervisor mounts volumes and images as root of a namespace, so the machine never sees those mounts, and they
/// end with it.
fn enter_namespaces(launch: &Launch) -> io::Result<()> {
    if let Some(path) = launch.parts.as_ref().and_then(|parts| parts.user_namespace.as_ref()) {
        move_into_link_name_space(File::open(path)?.as_fd(), Some(LinkNameSpaceType::User))?;
    }
    if launch.parts.is_some() || !launch.volumes.is_empty() { mount::unshare(0, 0) } else { Ok(()) }
}

fn listen_for_sdk(network: &Network, launch: &Launch) -> io::Result<Listeners> {
    let listen = |port: u16| {
        let socket = network.within(TcpSocket::new_v4)?;
        // The Pod's loopback has no address until pasta has started.
        set_ip_freebind(&socket, true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into()).step(format_args!("serve the SDK on port {port}"))?;
        socket.listen(BACKLOG)
    };
    Ok(Listeners {
        grpc: listen(launch.network.sdk_grpc_port)?,
        rest: listen(launch.network.sdk_http_port)?,
        probes: listen(0)?,
        // Only the Pod reaches its own network.
        admits: if launch.network.is_own { |_| true } else { peers::is_trusted },
    })
}

fn resolve(declared: &[Variable], mut variables: BTreeMap<String, String>) -> io::Result<BTreeMap<String, String>> {
    let mut budget = MAX_EXPANDED_BYTES;
    for Variable { name, value, expands } in declared {
        let value = if *expands { expand(value, &variables, &mut budget)? } else { value.clone() };
        variables.insert(name.clone(), value);
    }
    Ok(variables)
}
