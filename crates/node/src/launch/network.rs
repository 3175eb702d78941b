//! A Pod's network: the machine's, or its own with forwarded ports.

use std::net::{IpAddr, Ipv4Addr};

use k8s_openapi::api::core::v1::Pod;
use regatta_model::{SDK_GRPC_PORT, SDK_HTTP_PORT};
use serde::{Deserialize, Serialize};

use super::{Inputs, containers, is_sdk};
use crate::{machine::Machine, procfs::Protocol};

/// The address of every Pod that has its own network. It is link-local, so that it hides no real host.
pub(crate) const POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 2, 1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Network {
    pub(crate) is_own: bool,
    pub(crate) forwards: Vec<Forward>,
    /// Each is 0 on the machine's network, where the supervisor takes any free port.
    pub(crate) sdk_grpc_port: u16,
    pub(crate) sdk_http_port: u16,
    pub(crate) hostname: String,
    /// What the Pod adds to `/etc/hosts`.
    pub(crate) host_aliases: Vec<String>,
    /// The address that players are told, if the machine has it.
    pub(crate) own_address: Option<IpAddr>,
    /// Whether players are told a loopback address.
    pub(crate) is_for_loopback: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Forward {
    pub(crate) protocol: Protocol,
    /// `None` is every address of the machine.
    pub(crate) address: Option<IpAddr>,
    pub(crate) host_port: u16,
    pub(crate) container_port: u16,
}

/// A plain process is on the machine's network, and a Pod's containers share one.
pub(crate) fn has_own_network(pod: &Pod, machine: &Machine) -> bool {
    pod.spec.as_ref().is_some_and(|spec| {
        spec.host_network != Some(true) && containers(spec).all(|(_, container)| !machine.is_local(pod, container))
    })
}

impl Inputs<'_> {
    pub(super) fn network(&self) -> Network {
        let aliases = self.spec.host_aliases.iter().flatten();
        let aliases =
            aliases.map(|alias| format!("{} {}", alias.ip, alias.hostnames.clone().unwrap_or_default().join(" ")));
        let shared = Network {
            hostname: self.hostname(),
            host_aliases: aliases.collect(),
            own_address: self.host.own_address,
            is_for_loopback: self.host.address.is_loopback(),
            ..Network::default()
        };
        if !has_own_network(self.pod, &self.host.machine) {
            return shared;
        }
        Network {
            is_own: true,
            forwards: self.forwards(),
            sdk_grpc_port: self.sdk_port("--grpc-port=").unwrap_or(SDK_GRPC_PORT),
            sdk_http_port: self.sdk_port("--http-port=").unwrap_or(SDK_HTTP_PORT),
            ..shared
        }
    }

    fn forwards(&self) -> Vec<Forward> {
        let ports = containers(self.spec).flat_map(|(_, container)| container.ports.iter().flatten());
        let forwards = ports.filter_map(|port| {
            Some(Forward {
                protocol: Protocol::of(port),
                // On a machine with several addresses, only a socket that is bound to one replies from it.
                address: port.host_ip.as_ref().and_then(|ip| ip.parse().ok()).or(self.host.own_address),
                host_port: port.host_port?.try_into().ok().filter(|number| *number > 0)?,
                container_port: port.container_port.try_into().ok()?,
            })
        });
        forwards.collect()
    }

    fn sdk_port(&self, flag: &str) -> Option<u16> {
        let sidecar = self.spec.init_containers.iter().flatten().find(|init| is_sdk(init))?;
        sidecar.args.iter().flatten().find_map(|argument| argument.strip_prefix(flag)?.parse().ok())
    }
}
