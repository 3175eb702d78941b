//! Turns a Pod into all that its supervisor needs. No I/O happens here.

mod environment;
mod expand;
mod ignored;
mod network;
mod probes;
mod review;
mod security;
mod sources;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;
use regatta_sidecar::Access;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

pub use self::review::{Review, review};
pub(crate) use self::{
    environment::Variable,
    expand::{MAX_EXPANDED_BYTES, expand},
    ignored::without_ignored,
    network::{Forward, Network, POD_ADDRESS, has_own_network},
    probes::{Action, Probe, Probes},
    security::Security,
    sources::{Source, Sources},
    volumes::{File, HostPathType, IMAGE_SCRATCH, Mount, Volume},
};
pub(crate) use crate::roles::{Role, containers, has_sdk, is_sdk};
use crate::{cgroup::Cgroup, images::Image, kept::Kept, machine::Machine, resources::Limits};

/// Everything that a supervisor needs. A later agent reads it too, so a new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Launch {
    /// Present if the supervisor serves the SDK, in place of the sidecar container.
    pub(crate) sdk: Option<Access>,
    /// Init containers first.
    pub(crate) processes: Vec<Process>,
    pub(crate) grace: Duration,
    pub(crate) network: Network,
    pub(crate) volumes: Vec<Volume>,
    /// The group that may read the files of the volumes.
    pub(crate) fs_group: Option<u32>,
    pub(crate) machine: Machine,
    /// The folder that no game may see.
    pub(crate) data_dir: PathBuf,
    /// As in [`Host`].
    pub(crate) home: Option<PathBuf>,
    /// Present if any container runs in its image.
    pub(crate) parts: Option<ContainerParts>,
}

/// What it takes to run an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ContainerParts {
    pub(crate) runc: PathBuf,
    /// Present if the Pod has a network of its own.
    pub(crate) pasta: Option<PathBuf>,
    /// Present unless the daemon runs as root.
    pub(crate) user_namespace: Option<PathBuf>,
}

impl Launch {
    pub(crate) fn rootfs_in_use(&self) -> impl Iterator<Item = &Path> {
        self.processes.iter().filter_map(|process| process.rootfs.as_deref())
    }
}

/// One container.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Process {
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) restart: Restart,
    /// The files of its image. `None` makes it a plain process.
    pub(crate) rootfs: Option<PathBuf>,
    /// The build that a plain process runs, if `regatta run` has had it kept.
    pub(crate) kept: Option<Kept>,
    /// With `$(VAR)` still in it, since only the supervisor knows the SDK's ports.
    pub(crate) command: Vec<String>,
    /// In order: a later one wins.
    pub(crate) variables: Vec<Variable>,
    pub(crate) working_dir: Option<String>,
    pub(crate) has_stdin: bool,
    pub(crate) mounts: Vec<Mount>,
    pub(crate) security: Security,
    pub(crate) limits: Limits,
    /// `None` where none is delegated, and for a plain process with no limits.
    pub(crate) cgroup: Option<Cgroup>,
    pub(crate) probes: Probes,
    pub(crate) post_start: Option<Action>,
    pub(crate) pre_stop: Option<Action>,
    /// `None` is SIGTERM.
    pub(crate) stop_signal: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Restart {
    #[default]
    Never,
    OnFailure,
    Always,
}

/// Why a Pod cannot start.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Blocked {
    /// Empty if it is the Pod as a whole.
    pub(crate) container: String,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

/// What the machine gives every Pod.
#[derive(Clone, Debug)]
pub(crate) struct Host {
    pub(crate) machine: Machine,
    pub(crate) capacity: Limits,
    pub(crate) address: IpAddr,
    /// The same, if players are told that very address and one of the machine's interfaces has it.
    pub(crate) own_address: Option<IpAddr>,
    /// The command of each mapped image.
    pub(crate) commands: BTreeMap<String, Vec<String>>,
    /// What plain processes inherit.
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) data_dir: PathBuf,
    /// If the daemon's home or working folder is in `data_dir`, plain processes share this one instead. It lasts, since
    /// games save there.
    pub(crate) home: Option<PathBuf>,
    pub(crate) claims_dir: PathBuf,
}

/// A Pod, and all that its launch is made from.
pub(crate) struct Inputs<'a> {
    /// It has passed its [`review`], and has none of its ignored fields.
    pub(crate) pod: &'a Pod,
    pub(crate) spec: &'a PodSpec,
    pub(crate) host: &'a Host,
    pub(crate) sources: &'a Sources,
    /// By the container's name. Plain processes have none.
    pub(crate) images: &'a BTreeMap<String, Image>,
    pub(crate) scratch: &'a Path,
}

impl Inputs<'_> {
    /// All but what takes I/O: the SDK's credential, the parts and the cgroups.
    pub(crate) fn launch(&self) -> Result<Launch, Blocked> {
        let volumes =
            self.volumes().map_err(|message| Blocked { container: String::new(), reason: "FailedMount", message })?;
        let processes = containers(self.spec).map(|(role, container)| self.process(role, container));
        Ok(Launch {
            sdk: None,
            processes: processes.collect::<Result<_, _>>()?,
            grace: grace(self.pod),
            network: self.network(),
            volumes,
            fs_group: security::fs_group(self.spec),
            machine: self.host.machine.clone(),
            data_dir: self.host.data_dir.clone(),
            home: self.host.home.clone(),
            parts: None,
        })
    }

    fn process(&self, role: Role, container: &Container) -> Result<Process, Blocked> {
        let blocked = |reason, message| Blocked { container: container.name.clone(), reason, message };
        let misconfigured = |message| blocked("CreateContainerConfigError", message);
        let image = self.images.get(&container.name);
        let working_dirs = [container.working_dir.as_ref(), image.map(|image| &image.working_dir)];
        let lifecycle = container.lifecycle.clone().unwrap_or_default();
        let stop_signals = [lifecycle.stop_signal.as_ref(), image.map(|image| &image.stop_signal)];
        let stop_signal = stop_signals.into_iter().flatten().find(|name| !name.is_empty());
        let targets = probes::Targets::new(self.pod, self.spec, container, &self.host.machine);
        Ok(Process {
            name: container.name.clone(),
            role,
            restart: restart(self.spec, role),
            rootfs: image.map(|image| image.rootfs.clone()),
            kept: None,
            command: self.command(container).map_err(|message| blocked("NoCommand", message))?,
            variables: self.variables(container).map_err(misconfigured)?,
            working_dir: working_dirs.into_iter().flatten().find(|dir| !dir.is_empty()).cloned(),
            has_stdin: container.stdin == Some(true),
            mounts: self.mounts(container).map_err(|message| blocked("FailedMount", message))?,
            security: self.security(container).map_err(misconfigured)?,
            limits: Limits::of(container),
            cgroup: None,
            probes: targets.probes().map_err(misconfigured)?,
            post_start: lifecycle.post_start.and_then(|hook| targets.hook(&hook)),
            pre_stop: lifecycle.pre_stop.and_then(|hook| targets.hook(&hook)),
            stop_signal: stop_signal.map(|name| signal_number(name)).transpose().map_err(misconfigured)?,
        })
    }

    fn command(&self, container: &Container) -> Result<Vec<String>, String> {
        let name = container.image.as_deref().unwrap_or_default();
        let program = self.host.commands.get(name).or(container.command.as_ref()).filter(|words| !words.is_empty());
        let args = container.args.clone().unwrap_or_default();
        // Kubernetes expands no `$(VAR)` in what comes from the image.
        let literal = |words: &[String]| Vec::from_iter(words.iter().map(|word| word.replace('$', "$$")));
        let command = match (program, self.images.get(&container.name)) {
            (Some(program), _) => [program.clone(), args].concat(),
            (None, Some(image)) if args.is_empty() => [literal(&image.entrypoint), literal(&image.cmd)].concat(),
            (None, Some(image)) => [literal(&image.entrypoint), args].concat(),
            (None, None) => Vec::new(),
        };
        if command.is_empty() {
            return Err(format!("Container {} needs a `command`, since its image {name:?} has none", container.name));
        }
        Ok(command)
    }

    fn hostname(&self) -> String {
        self.spec.hostname.clone().unwrap_or_else(|| self.pod.name_any())
    }
}

fn restart(spec: &PodSpec, role: Role) -> Restart {
    match (role, spec.restart_policy.as_deref()) {
        (Role::Sidecar, _) => Restart::Always,
        (_, Some("Never")) => Restart::Never,
        (Role::Init, _) | (_, Some("OnFailure")) => Restart::OnFailure,
        (Role::Main, _) => Restart::Always,
    }
}

/// An image may write `SIGINT`, `INT` or `2`.
fn signal_number(name: &str) -> Result<i32, String> {
    let signals = [
        ("HUP", Signal::HUP),
        ("INT", Signal::INT),
        ("QUIT", Signal::QUIT),
        ("ABRT", Signal::ABORT),
        ("KILL", Signal::KILL),
        ("USR1", Signal::USR1),
        ("USR2", Signal::USR2),
        ("TERM", Signal::TERM),
        ("WINCH", Signal::WINCH),
        ("PWR", Signal::POWER),
    ];
    let name = name.to_ascii_uppercase();
    let mut numbers = signals.into_iter().map(|(short, signal)| (short, signal.as_raw()));
    let found = numbers.find(|(short, number)| *short == name.trim_start_matches("SIG") || name.parse() == Ok(*number));
    found.map(|(_, number)| number).ok_or_else(|| format!("{name} is no signal with which Regatta can stop a game"))
}

/// The ConfigMaps and Secrets that a Pod names.
pub(crate) fn sources_of(pod: &Pod) -> BTreeSet<Source> {
    let Some(spec) = &pod.spec else { return BTreeSet::new() };
    let mut references = volumes::references(spec);
    for (_, container) in containers(spec) {
        references.extend(container.env_from.iter().flatten().filter_map(sources::Reference::of_env_from));
        let from = container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref());
        references.extend(from.filter_map(sources::Reference::of_variable).map(|(reference, _)| reference));
    }
    references.into_iter().map(|reference| reference.source).collect()
}

/// How long the Pod's processes get between SIGTERM and SIGKILL.
pub(crate) fn grace(pod: &Pod) -> Duration {
    let own = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    let seconds = pod.metadata.deletion_grace_period_seconds.or(own).unwrap_or(30);
    Duration::from_secs(seconds.clamp(0, i32::MAX.into()).unsigned_abs())
}

#[cfg(test)]
pub(crate) mod tests;
