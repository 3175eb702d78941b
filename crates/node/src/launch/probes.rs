//! Probes and lifecycle hooks.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{self as core, Container, HTTPGetAction, LifecycleHandler, Pod, PodSpec, TCPSocketAction},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use regatta_model::{SDK_PROBE_PORT, keys, pod_options};
use serde::{Deserialize, Serialize};

use super::{has_own_network, has_sdk};
use crate::{machine::Machine, procfs::Protocol};

const UDP_PROBE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Probes {
    pub(crate) startup: Option<Probe>,
    pub(crate) liveness: Option<Probe>,
    /// All must pass.
    pub(crate) readiness: Vec<Probe>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Probe {
    pub(crate) action: Action,
    pub(crate) delay: Duration,
    pub(crate) period: Duration,
    pub(crate) timeout: Duration,
    pub(crate) success_threshold: u32,
    pub(crate) failure_threshold: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Action {
    Exec(Vec<String>),
    Http {
        port: u16,
        path: String,
        headers: Vec<(String, String)>,
    },
    Tcp(u16),
    /// Any reply passes.
    Udp {
        port: u16,
        packet: Vec<u8>,
    },
    /// Asks the SDK server about the game's health pings.
    SdkHealth,
    Sleep(Duration),
}

/// What one container's probes and hooks may ask. They give `None` for what Regatta cannot ask.
pub(super) struct Targets<'a> {
    pod: &'a Pod,
    container: &'a Container,
    has_sdk: bool,
    has_own_network: bool,
}

impl<'a> Targets<'a> {
    pub(super) fn new(pod: &'a Pod, spec: &PodSpec, container: &'a Container, machine: &Machine) -> Self {
        Self { pod, container, has_sdk: has_sdk(spec), has_own_network: has_own_network(pod, machine) }
    }

    pub(super) fn probes(&self) -> Result<Probes, String> {
        let Container { startup_probe, liveness_probe, readiness_probe, .. } = self.container;
        let startup = startup_probe.as_ref().and_then(|probe| self.probe(probe));
        let mut liveness = liveness_probe.clone();
        if let (Some(liveness), Some(skipped), None) = (&mut liveness, startup_probe, &startup) {
            allow_for_startup(liveness, skipped);
        }
        let readiness = readiness_probe.as_ref().and_then(|probe| self.probe(probe));
        Ok(Probes {
            startup,
            liveness: liveness.and_then(|probe| self.probe(&probe)),
            readiness: readiness.into_iter().chain(self.udp_probe()?).collect(),
        })
    }

    pub(super) fn probe(&self, probe: &core::Probe) -> Option<Probe> {
        let seconds = |value, default| Duration::from_secs(or_default(value, default).unsigned_abs().into());
        let exec = probe.exec.as_ref().and_then(|exec| exec.command.clone());
        Some(Probe {
            action: exec.map(Action::Exec).or_else(|| self.request(&probe.http_get, &probe.tcp_socket))?,
            delay: seconds(probe.initial_delay_seconds, 0),
            period: seconds(probe.period_seconds, 10),
            timeout: seconds(probe.timeout_seconds, 1),
            success_threshold: or_default(probe.success_threshold, 1).unsigned_abs(),
            failure_threshold: or_default(probe.failure_threshold, 3).unsigned_abs(),
        })
    }

    pub(super) fn hook(&self, hook: &LifecycleHandler) -> Option<Action> {
        // A probe's command has its `$(VAR)` expanded, and a hook's does not.
        let literal = |words: &Vec<String>| words.iter().map(|word| word.replace('$', "$$")).collect();
        let exec = hook.exec.as_ref().and_then(|exec| exec.command.as_ref()).map(literal).map(Action::Exec);
        let sleep = hook.sleep.as_ref().map(|sleep| sleep.seconds.clamp(0, i32::MAX.into()).unsigned_abs());
        exec.or(sleep.map(Duration::from_secs).map(Action::Sleep)).or_else(|| self.request(&hook.http_get, &None))
    }

    fn request(&self, get: &Option<HTTPGetAction>, socket: &Option<TCPSocketAction>) -> Option<Action> {
        let Some(get) = get else {
            return self.tcp_port(&socket.as_ref().filter(|socket| socket.host.is_none())?.port).map(Action::Tcp);
        };
        if get.host.is_some() || get.scheme.as_deref() == Some("HTTPS") {
            return None;
        }
        let path = format!("/{}", get.path.as_deref().unwrap_or_default().trim_start_matches('/'));
        if self.has_sdk && get.port == IntOrString::Int(SDK_PROBE_PORT.into()) && path == keys::GAME_HEALTH_PATH {
            return Some(Action::SdkHealth);
        }
        let headers = get.http_headers.iter().flatten().map(|header| (header.name.clone(), header.value.clone()));
        let headers: Vec<_> = headers.collect();
        let texts = headers.iter().flat_map(|(name, value)| [name, value]).chain([&path]);
        // A line break would start a header, or a request, of its own.
        if texts.flat_map(|text| text.chars()).any(char::is_control) {
            return None;
        }
        Some(Action::Http { port: self.tcp_port(&get.port)?, path: path.replace(' ', "%20"), headers })
    }

    /// On the machine's network, only a public port is the Pod's. Any other may be another program's.
    fn tcp_port(&self, port: &IntOrString) -> Option<u16> {
        if let (IntOrString::Int(number), true) = (port, self.has_own_network) {
            return (*number).try_into().ok();
        }
        let declared = self.ports(Protocol::Tcp).find(|declared| match port {
            IntOrString::Int(number) => declared.container_port == *number,
            IntOrString::String(name) => declared.name.as_ref() == Some(name),
        });
        self.listening_port(declared?)
    }

    fn udp_probe(&self) -> Result<Option<Probe>, String> {
        let annotations = self.pod.annotations();
        let is_game = annotations.get(keys::CONTAINER) == Some(&self.container.name);
        let Some(text) = annotations.get(keys::UDP_PROBE).filter(|_| is_game) else { return Ok(None) };
        let packet =
            pod_options::packet(text).ok_or_else(|| format!("{} {}", keys::UDP_PROBE, pod_options::PACKET_RULE))?;
        let port = self.ports(Protocol::Udp).find_map(|declared| self.listening_port(declared));
        let port = port.ok_or_else(|| format!("{} needs a UDP port to ask", keys::UDP_PROBE))?;
        Ok(Some(Probe {
            action: Action::Udp { port, packet },
            delay: Duration::ZERO,
            period: UDP_PROBE_PERIOD,
            timeout: UDP_PROBE_PERIOD,
            success_threshold: 1,
            failure_threshold: 3,
        }))
    }

    fn ports(&self, protocol: Protocol) -> impl Iterator<Item = &core::ContainerPort> {
        self.container.ports.iter().flatten().filter(move |declared| Protocol::of(declared) == protocol)
    }

    fn listening_port(&self, declared: &core::ContainerPort) -> Option<u16> {
        if self.has_own_network { declared.container_port } else { declared.host_port? }.try_into().ok()
    }
}

/// For a startup probe that does not run: the game gets all the time that it would have allowed.
pub(super) fn allow_for_startup(liveness: &mut core::Probe, startup: &core::Probe) {
    let attempts = or_default(startup.period_seconds, 10).saturating_mul(or_default(startup.failure_threshold, 3));
    let allowed = attempts.saturating_add(or_default(startup.initial_delay_seconds, 0));
    liveness.initial_delay_seconds = liveness.initial_delay_seconds.max(Some(allowed));
}

fn or_default(value: Option<i32>, default: i32) -> i32 {
    value.filter(|value| *value > 0).unwrap_or(default)
}
