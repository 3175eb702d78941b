//! Turns a Pod into the processes that stand for it. No I/O happens here.

mod environment;
mod expand;
mod ignored;

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use k8s_openapi::{
    api::core::v1::{Container, Pod, PodSpec, Probe},
    apimachinery::pkg::util::intstr::IntOrString,
};
use regatta_model::{SDK_PROBE_PORT, keys};
use regatta_sidecar::Access;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    environment::{Source, Sources, Variable, sources_of},
    expand::{MAX_EXPANDED_BYTES, expand},
    ignored::ignored_fields,
};

/// Everything that a supervisor needs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    /// Present if the supervisor serves the SDK, in place of the sidecar container.
    pub(crate) sdk: Option<Access>,
    /// Init containers first.
    pub(crate) processes: Vec<Process>,
    pub(crate) grace: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) restart: Restart,
    /// With `$(VAR)` still in it, since only the supervisor knows the SDK's ports.
    pub(crate) command: Vec<String>,
    /// In order: a later one wins.
    pub(crate) variables: Vec<Variable>,
    pub(crate) working_dir: Option<String>,
    pub(crate) liveness: Option<Liveness>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// Must succeed before the next starts.
    Init,
    /// Starts among the init containers, and runs until the main ones have ended.
    #[serde(rename = "Companion")] // The name in stored launch files.
    Sidecar,
    #[default]
    Main,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Restart {
    #[default]
    Never,
    OnFailure,
    Always,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Liveness {
    /// `None` is the SDK's probe port, which the supervisor picks.
    pub(crate) port: Option<u16>,
    /// `None` only connects.
    pub(crate) http_path: Option<String>,
    pub(crate) delay: Duration,
    pub(crate) period: Duration,
    pub(crate) timeout: Duration,
    pub(crate) failure_threshold: u32,
}

/// Why a Pod cannot start.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Blocked {
    pub(crate) container: String,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

/// What the machine gives every Pod.
#[derive(Clone, Debug)]
pub(crate) struct Host {
    pub(crate) address: IpAddr,
    pub(crate) images: BTreeMap<String, Vec<String>>,
    pub(crate) variables: Vec<(String, String)>,
}

/// The processes for the containers other than the SDK's sidecar.
pub(crate) fn processes(pod: &Pod, host: &Host, sources: &Sources) -> Result<Vec<Process>, Blocked> {
    let Some(spec) = &pod.spec else { return Ok(Vec::new()) };
    let pod_restart = match spec.restart_policy.as_deref() {
        Some("Never") => Restart::Never,
        Some("OnFailure") => Restart::OnFailure,
        _ => Restart::Always,
    };
    let process = |(role, container): (Role, &Container)| {
        let blocked = |reason, message| Blocked { container: container.name.clone(), reason, message };
        Ok(Process {
            name: container.name.clone(),
            role,
            restart: match (role, pod_restart) {
                (Role::Sidecar, _) => Restart::Always,
                (Role::Init, Restart::Always) => Restart::OnFailure,
                (_, restart) => restart,
            },
            command: command(container, host).map_err(|message| blocked("NoCommand", message))?,
            variables: environment::variables(pod, container, host, sources)
                .map_err(|message| blocked("CreateContainerConfigError", message))?,
            working_dir: container.working_dir.clone().filter(|dir| !dir.is_empty()),
            liveness: liveness(spec, container),
        })
    };
    containers(spec).map(process).collect()
}

/// The containers that become processes, in their starting order.
pub(crate) fn containers(spec: &PodSpec) -> impl Iterator<Item = (Role, &Container)> {
    let init = spec.init_containers.iter().flatten().filter(|init| !is_sdk(init));
    let init = init
        .map(|init| (if init.restart_policy.as_deref() == Some("Always") { Role::Sidecar } else { Role::Init }, init));
    init.chain(spec.containers.iter().map(|main| (Role::Main, main)))
}

pub(crate) fn is_sdk(init_container: &Container) -> bool {
    init_container.name == keys::SIDECAR_CONTAINER
}

pub(crate) fn has_sdk(spec: &PodSpec) -> bool {
    spec.init_containers.iter().flatten().any(is_sdk)
}

/// How long the Pod's processes get between SIGTERM and SIGKILL.
pub(crate) fn grace(pod: &Pod) -> Duration {
    let own = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    let seconds = pod.metadata.deletion_grace_period_seconds.or(own).unwrap_or(30);
    Duration::from_secs(seconds.clamp(0, i32::MAX.into()).unsigned_abs())
}

fn command(container: &Container, host: &Host) -> Result<Vec<String>, String> {
    let image = container.image.as_deref().unwrap_or_default();
    let program = host.images.get(image).or(container.command.as_ref()).filter(|program| !program.is_empty());
    let program = program.ok_or_else(|| {
        format!(
            "Container {} has no `command`, and Regatta runs no images on this machine. \
             Start it with `regatta up --image '{}=COMMAND'`, or set `command`.",
            container.name,
            // People paste this into a shell.
            image.replace('\'', r"'\''")
        )
    })?;
    Ok(program.iter().chain(container.args.iter().flatten()).cloned().collect())
}

/// `None` unless the probe asks one of the Pod's own ports. Any other may be another program's.
fn liveness(spec: &PodSpec, container: &Container) -> Option<Liveness> {
    let probe = container.liveness_probe.as_ref()?;
    let (port, http_path) = match (&probe.http_get, &probe.tcp_socket) {
        (Some(get), _) if get.scheme.as_deref() == Some("HTTPS") => return None,
        (Some(get), _) if get.host.is_none() && get.http_headers.is_none() => {
            (&get.port, Some(format!("/{}", get.path.as_deref().unwrap_or_default().trim_start_matches('/'))))
        }
        (None, Some(socket)) if socket.host.is_none() => (&socket.port, None),
        _ => return None,
    };
    let asks_sdk = has_sdk(spec)
        && *port == IntOrString::Int(SDK_PROBE_PORT.into())
        && http_path.as_deref() == Some(keys::GAME_HEALTH_PATH);
    let port = if asks_sdk { None } else { Some(host_port(container, port)?) };

    // A startup probe is not run, so the game gets all the time that it would have allowed.
    let startup = container.startup_probe.as_ref().map(timing);
    let startup = startup.map_or(Duration::ZERO, |(delay, period, failures)| delay + period * failures);
    let (delay, period, failure_threshold) = timing(probe);
    let timeout = Duration::from_secs(positive(probe.timeout_seconds, 1).into());
    Some(Liveness { port, http_path, delay: delay.max(startup), period, timeout, failure_threshold })
}

fn host_port(container: &Container, port: &IntOrString) -> Option<u16> {
    let mut tcp = container.ports.iter().flatten().filter(|declared| declared.protocol.as_deref() != Some("UDP"));
    let declared = tcp.find(|declared| match port {
        IntOrString::Int(number) => declared.container_port == *number,
        IntOrString::String(name) => declared.name.as_ref() == Some(name),
    })?;
    declared.host_port?.try_into().ok()
}

/// The initial delay, the period and the failure threshold, with Kubernetes' defaults.
fn timing(probe: &Probe) -> (Duration, Duration, u32) {
    let seconds = |value, default| Duration::from_secs(positive(value, default).into());
    (seconds(probe.initial_delay_seconds, 0), seconds(probe.period_seconds, 10), positive(probe.failure_threshold, 3))
}

fn positive(value: Option<i32>, default: u32) -> u32 {
    value.filter(|value| *value > 0).map_or(default, i32::unsigned_abs)
}

#[cfg(test)]
mod tests;
