//! A Pod's network. If that is its own, pasta connects it to the machine's, and keeps players' addresses.

use std::{
    fs::{self, File},
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    sync::watch,
    time::{sleep, timeout},
};
use tracing::warn;

use super::{
    children::{Child, Children},
    netns, relay,
};
use crate::{
    folder::PodFolder,
    launch::{self, Forward, Launch, POD_ADDRESS},
    logs,
    procfs::{POD_VARIABLE, Protocol},
    step::Step,
};

const GATEWAY: Ipv4Addr = Ipv4Addr::new(169, 254, 2, 2);
/// pasta passes queries for this address on to the machine's resolver, which may be on loopback.
const RESOLVER: Ipv4Addr = Ipv4Addr::new(169, 254, 2, 3);
const START_TIMEOUT: Duration = Duration::from_secs(60);
const RESTART_DELAY: Duration = Duration::from_millis(100);

/// `None` is the machine's.
pub(super) struct Network(Option<Own>);

struct Own {
    namespace: File,
    pasta: PathBuf,
    forwards: Vec<Forward>,
    folder: PodFolder,
    /// `None` until pasta's first start has succeeded or failed.
    is_connected: watch::Sender<Option<bool>>,
}

impl Network {
    /// It is not connected until [`Self::keep_up`] runs.
    pub(super) fn create(folder: &PodFolder, launch: &Launch) -> io::Result<Self> {
        let Some(pasta) = launch.parts.as_ref().and_then(|parts| parts.pasta.clone()) else { return Ok(Self(None)) };
        let namespace = netns::create().step("make the Pod's network")?;
        let mut forwards = Vec::new();
        for forward in &launch.network.forwards {
            match forward.address.filter(|address| address.is_loopback() && forward.protocol == Protocol::Udp) {
                Some(address) => {
                    let public = SocketAddr::new(address, forward.host_port);
                    relay::start(public, forward.container_port, namespace.try_clone()?)
                        .step(format_args!("open the UDP port {public}"))?;
                }
                None => forwards.push(forward.clone()),
            }
        }
        Ok(Self(Some(Own { namespace, pasta, forwards, folder: folder.clone(), is_connected: Default::default() })))
    }

    /// Waits for the first attempt to connect, and says whether it succeeded.
    pub(super) async fn connected(&self) -> bool {
        let Some(own) = &self.0 else { return true };
        own.is_connected.subscribe().wait_for(Option::is_some).await.is_ok_and(|outcome| *outcome == Some(true))
    }

    /// A socket that `task` makes is in this network for good.
    pub(super) fn within<T: Send>(&self, task: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        match &self.0 {
            Some(own) => netns::within(&own.namespace, task),
            None => task(),
        }
    }

    /// A path by which a child can join the Pod's own network.
    pub(super) fn path(&self) -> Option<String> {
        self.0.as_ref().map(|own| format!("/proc/{}/fd/{}", std::process::id(), own.namespace.as_raw_fd()))
    }

    /// Starts pasta, and again whenever it exits, so that the match goes on. It returns if a start fails.
    pub(super) async fn keep_up(&self, children: &Children) -> io::Error {
        let Some(own) = &self.0 else { return std::future::pending().await };
        loop {
            let started = own.connect(children).await;
            own.is_connected.send_replace(Some(started.is_ok()));
            match started {
                Ok(mut pasta) => {
                    let code = pasta.wait().await;
                    warn!("pasta exited with code {code}, and is started again");
                }
                Err(error) => return error,
            }
            sleep(RESTART_DELAY).await;
        }
    }
}

impl Own {
    async fn connect(&self, children: &Children) -> io::Result<Child> {
        let (started, pid_file) = io::pipe()?;
        let (messages, stderr) = io::pipe()?;
        let mut command = Command::new(&self.pasta);
        command.args(arguments(&self.forwards)).env(POD_VARIABLE, self.folder.uid());
        command.stdin(self.namespace.try_clone()?).stdout(pid_file).stderr(stderr);
        let pasta = children.spawn(command).step("run pasta")?;
        let log = self.folder.network_log();
        let recorder = tokio::spawn(logs::record(pipe::Receiver::from_owned_fd(messages.into())?, log.clone()));

        // It writes its PID once the network works.
        let mut started = pipe::Receiver::from_owned_fd(started.into())?;
        if let Ok(Ok(_)) = timeout(START_TIMEOUT, started.read_u8()).await {
            return Ok(pasta);
        }
        drop(pasta);
        recorder.await?;
        let cause = logs::excerpt(&log).unwrap_or_else(|| "it gave no reason".into());
        Err(io::Error::other(format!("cannot connect the Pod's network with pasta: {cause}")))
    }
}

/// Only what every release of pasta since March 2023 takes.
fn arguments(forwards: &[Forward]) -> Vec<String> {
    let fixed = format!(
        "--foreground --quiet --stderr --pid /dev/stdout --runas 0 --netns /proc/self/fd/0 --no-netns-quit \
         --config-net --ns-ifname eth0 --address {POD_ADDRESS} --netmask 24 --gateway {GATEWAY} \
         --dns-forward {RESOLVER} --no-map-gw --tcp-ns none --udp-ns none"
    );
    let mut words: Vec<_> = fixed.split(' ').map(str::to_owned).collect();
    for (protocol, flag) in [(Protocol::Tcp, "--tcp-ports"), (Protocol::Udp, "--udp-ports")] {
        let of_protocol = forwards.iter().filter(|forward| forward.protocol == protocol);
        let mut specs: Vec<_> = of_protocol.map(port_spec).collect();
        // Otherwise it forwards every port that the Pod opens, the SDK's among them.
        if specs.is_empty() {
            specs.push("none".into());
        }
        words.extend(specs.into_iter().flat_map(|spec| [flag.into(), spec]));
    }
    words
}

fn port_spec(Forward { address, host_port, container_port, .. }: &Forward) -> String {
    let address = address.map(|address| format!("{address}/")).unwrap_or_default();
    format!("{address}{host_port}:{container_port}")
}

/// The files that tell an image's programs about the network, each with its path there.
pub(super) fn etc_files(network: &launch::Network) -> [(&'static Path, String); 3] {
    // A machine may lack either file.
    let of_machine = |path| fs::read_to_string(path).unwrap_or_default();
    let hostname = &network.hostname;
    let mut resolvers = of_machine("/etc/resolv.conf");
    let mut hosts = format!("{}\n127.0.1.1 {hostname}", of_machine("/etc/hosts"));
    if network.is_own {
        resolvers = without_loopback(&resolvers);
        hosts = format!("127.0.0.1 localhost\n::1 localhost\n{POD_ADDRESS} {hostname}");
    }
    [
        ("/etc/resolv.conf".as_ref(), resolvers),
        ("/etc/hosts".as_ref(), format!("{hosts}\n{}\n", network.host_aliases.join("\n"))),
        ("/etc/hostname".as_ref(), format!("{hostname}\n")),
    ]
}

fn without_loopback(resolv_conf: &str) -> String {
    let is_loopback = |line: &str| {
        let address = line.strip_prefix("nameserver").and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        address.is_some_and(|address: IpAddr| address.is_loopback())
    };
    let replace = |line: &str| if is_loopback(line) { format!("nameserver {RESOLVER}\n") } else { format!("{line}\n") };
    resolv_conf.lines().map(replace).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_declared_ports_are_forwarded() {
        let forward = |address| Forward { protocol: Protocol::Udp, address, host_port: 7001, container_port: 7654 };
        let words = arguments(&[forward(None), forward(Some([192, 0, 2, 1].into()))]).join(" ");
        assert!(words.ends_with("--tcp-ports none --udp-ports 7001:7654 --udp-ports 192.0.2.1/7001:7654"), "{words}");
    }

    #[test]
    fn a_resolver_on_the_machines_loopback_is_reached_through_pasta() {
        let replaced = without_loopback("nameserver 127.0.0.53\nnameserver 192.0.2.53\nsearch example.com");
        assert_eq!(replaced, "nameserver 169.254.2.3\nnameserver 192.0.2.53\nsearch example.com\n");
    }
}
