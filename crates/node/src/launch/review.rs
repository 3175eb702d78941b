//! Names what a Pod asks for and this machine cannot give.
//!
//! The lists hold what is honoured or makes no difference, so a field that Kubernetes adds is named
//! until somebody decides otherwise.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Volume};
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use super::{containers, has_own_network, ignored::remove_ignored, probes::Targets, security, volumes};
use crate::machine::Machine;

const POD_FIELDS: &[&str] = &[
    "automountServiceAccountToken",
    "containers",
    "dnsPolicy",
    "enableServiceLinks",
    "hostNetwork",
    "hostUsers",
    "hostname",
    "imagePullSecrets",
    "initContainers",
    "nodeName",
    "os",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "restartPolicy",
    "runtimeClassName",
    "schedulerName",
    "securityContext",
    "serviceAccount",
    "serviceAccountName",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
    "volumes",
];
const CONTAINER_FIELDS: &[&str] = &[
    "args",
    "command",
    "env",
    "envFrom",
    "image",
    "imagePullPolicy",
    "lifecycle",
    "name",
    "ports",
    "resources",
    "restartPolicy",
    "securityContext",
    "stdin",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "volumeDevices",
    "volumeMounts",
    "workingDir",
];
const VOLUME_FIELDS: &[&str] =
    &["configMap", "downwardAPI", "emptyDir", "hostPath", "name", "persistentVolumeClaim", "projected", "secret"];
const PROJECTION_FIELDS: &[&str] = &["configMap", "downwardAPI", "secret"];
const ONLY_KUBERNETES: &str = "only Kubernetes has it";
const NEEDS_IMAGE: &str = "a plain process cannot have it";

/// Each entry starts with a field, as the annotation `regatta.dev/ignored-fields` takes it.
#[derive(Debug, Default, PartialEq)]
pub struct Review {
    /// Volumes, limits and security settings, each with the reason. They keep the Pod from starting.
    pub unsupported: Vec<String>,
    /// What the Pod runs without.
    pub ignored: Vec<String>,
}

pub fn review(pod: &Pod, machine: &Machine) -> Review {
    let (remaining, ignored) = remove_ignored(pod);
    let mut reviewer = Reviewer { pod, machine, review: Review { ignored, ..Review::default() } };
    if let Some(spec) = remaining.as_ref().or(pod.spec.as_ref()) {
        reviewer.pod(spec);
        volumes::mounted(spec).for_each(|volume| reviewer.volume(spec, volume));
        for (_, container) in containers(spec) {
            reviewer.container(spec, container);
            reviewer.security(spec, container);
        }
    }
    reviewer.review
}

struct Reviewer<'a> {
    pod: &'a Pod,
    machine: &'a Machine,
    review: Review,
}

impl Reviewer<'_> {
    fn refuse_if(&mut self, is_asked: bool, field: &str, why: &str) {
        let entry = format!("{field} ({why})");
        if is_asked && !self.review.unsupported.contains(&entry) {
            self.review.unsupported.push(entry);
        }
    }

    fn pod(&mut self, spec: &PodSpec) {
        let is_local = |(_, container)| self.machine.is_local(self.pod, container);
        let has_images = !containers(spec).all(is_local);
        let has_processes = containers(spec).any(is_local);
        let ignored = unknown_fields(&json!(spec), |field| match field {
            // A preference is met as well as it can be on the only node.
            "affinity" => !json!(spec.affinity).to_string().contains("requiredDuringScheduling"),
            "hostIPC" | "hostPID" | "shareProcessNamespace" => !has_images,
            "hostAliases" => !has_processes,
            _ => POD_FIELDS.contains(&field),
        });
        self.review.ignored.extend(ignored);

        let sysctls = spec.security_context.as_ref().and_then(|context| context.sysctls.as_deref());
        let memory_limit = spec.resources.as_ref().and_then(|resources| resources.limits.as_ref()?.get("memory"));
        self.refuse_if(sysctls.is_some_and(|all| !all.is_empty()), "securityContext.sysctls", ONLY_KUBERNETES);
        self.refuse_if(spec.runtime_class_name.is_some(), "runtimeClassName", ONLY_KUBERNETES);
        self.refuse_if(spec.host_users == Some(false), "hostUsers", ONLY_KUBERNETES);
        self.refuse_if(memory_limit.is_some(), "resources", "set the memory limit on each container");
    }

    fn volume(&mut self, spec: &PodSpec, volume: &Volume) {
        let projections = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        let sources = projections.flat_map(|source| keys_outside(&json!(source), PROJECTION_FIELDS));
        let medium = volume.empty_dir.as_ref().and_then(|empty| empty.medium.clone());
        let medium = medium.filter(|medium| !["", "Memory"].contains(&medium.as_str()));
        let mut kinds = keys_outside(&json!(volume), VOLUME_FIELDS).into_iter().chain(sources).chain(medium);
        let Some(kind) = kinds.next() else { return };
        for (_, container) in containers(spec) {
            let is_mounted = volumes::mounts_of(container).any(|mount| mount.name == volume.name);
            let field = format!("{}.volumeMounts.{}", container.name, volume.name);
            self.refuse_if(is_mounted, &field, &format!("only Kubernetes has {kind} volumes"));
        }
    }

    fn container(&mut self, spec: &PodSpec, container: &Container) {
        let field = |name: &str| format!("{}.{name}", container.name);
        let targets = Targets::new(self.pod, spec, container, self.machine);
        let runs = |probe: &Option<_>| probe.as_ref().is_some_and(|probe| targets.probe(probe).is_some());
        let mut ignored = unknown_fields(&json!(container), |name| match name {
            "startupProbe" => runs(&container.startup_probe),
            "livenessProbe" => runs(&container.liveness_probe),
            "readinessProbe" => runs(&container.readiness_probe),
            _ => CONTAINER_FIELDS.contains(&name),
        });
        let lifecycle = container.lifecycle.clone().unwrap_or_default();
        for (name, hook) in [("postStart", lifecycle.post_start), ("preStop", lifecycle.pre_stop)] {
            ignored.extend(hook.filter(|hook| targets.hook(hook).is_none()).map(|_| format!("lifecycle.{name}")));
        }
        let limits = container.resources.iter().flat_map(|resources| resources.limits.iter().flatten());
        let is_unenforced = |name: &str| name == "ephemeral-storage" || (name == "cpu" && !self.machine.limits_cpu);
        ignored
            .extend(limits.filter(|(name, _)| is_unenforced(name)).map(|(name, _)| format!("resources.limits.{name}")));
        let from_file = container
            .env
            .iter()
            .flatten()
            .filter(|variable| variable.value_from.as_ref().is_some_and(|from| from.file_key_ref.is_some()));
        ignored.extend(from_file.map(|variable| format!("env.{}", variable.name)));
        self.review.ignored.extend(ignored.iter().map(|name| field(name)));

        let has_devices = container.volume_devices.as_ref().is_some_and(|devices| !devices.is_empty());
        self.refuse_if(has_devices, &field("volumeDevices"), ONLY_KUBERNETES);
        for mount in volumes::mounts_of(container) {
            let field = field(&format!("volumeMounts.{}", mount.name));
            let propagates = mount.mount_propagation.as_deref() == Some("Bidirectional");
            let is_recursive = mount.recursive_read_only.as_deref() == Some("Enabled");
            self.refuse_if(!self.machine.has_namespaces, &field, "this user may make no namespaces");
            self.refuse_if(propagates, &field, "only Kubernetes has Bidirectional mounts");
            self.refuse_if(is_recursive, &field, "only Kubernetes has recursiveReadOnly");
        }

        let is_unforwarded = !self.machine.is_local(self.pod, container) && !has_own_network(self.pod, self.machine);
        for port in container.ports.iter().flatten() {
            let is_mapped = port.host_port.is_some_and(|public| public != 0 && public != port.container_port);
            let why = "the Pod is on the machine's network, so an image's ports need the policy Passthrough";
            self.refuse_if(is_unforwarded && is_mapped, &field("ports"), why);
            let is_sctp = port.protocol.as_deref() == Some("SCTP") && has_own_network(self.pod, self.machine);
            self.refuse_if(is_sctp, &field("ports"), "only Kubernetes forwards SCTP");
        }
    }

    fn security(&mut self, spec: &PodSpec, container: &Container) {
        let machine = self.machine;
        let is_local = machine.is_local(self.pod, container);
        let context = security::effective(spec, container);
        let own = json!(container.security_context);
        let field = |name: &str| match own.get(name) {
            Some(_) => format!("{}.securityContext.{name}", container.name),
            None => format!("securityContext.{name}"),
        };
        let mut refuse_if = |is_asked: bool, name: &str, why: &str| self.refuse_if(is_asked, &field(name), why);

        let seccomp = context.seccomp_profile.as_ref().map(|profile| profile.type_.as_str());
        let has_app_armor = context.app_armor_profile.as_ref().is_some_and(|profile| profile.type_ != "Unconfined");
        let has_se_linux = context.se_linux_options.as_ref().is_some_and(|options| *options != Default::default());
        let changes = context.capabilities.clone().unwrap_or_default();
        let added: Vec<_> = security::capability_names(&changes.add).collect();
        refuse_if(context.privileged == Some(true), "privileged", ONLY_KUBERNETES);
        refuse_if(context.proc_mount.as_deref() == Some("Unmasked"), "procMount", ONLY_KUBERNETES);
        refuse_if(seccomp == Some("Localhost"), "seccompProfile", "only Kubernetes has Localhost profiles");
        refuse_if(has_app_armor, "appArmorProfile", ONLY_KUBERNETES);
        refuse_if(has_se_linux, "seLinuxOptions", ONLY_KUBERNETES);
        let has_unknown = added.iter().any(|name| CapabilitySet::from_name(name).is_none());
        refuse_if(has_unknown, "capabilities", "name each one to add, as Linux does");

        if !is_local {
            return;
        }
        refuse_if(context.read_only_root_filesystem == Some(true), "readOnlyRootFilesystem", NEEDS_IMAGE);
        refuse_if(seccomp == Some("RuntimeDefault"), "seccompProfile", NEEDS_IMAGE);
        if !machine.is_root() {
            let why = "a plain process can have it only if Regatta runs as root";
            let is_other = |id: Option<i64>, own: u32| id.is_some_and(|id| id != i64::from(own));
            let of_pod = spec.security_context.clone().unwrap_or_default();
            let has_groups = of_pod.supplemental_groups.iter().flatten().any(|id| *id != i64::from(machine.gid));
            refuse_if(is_other(context.run_as_user, machine.uid), "runAsUser", why);
            refuse_if(is_other(context.run_as_group, machine.gid), "runAsGroup", why);
            refuse_if(is_other(of_pod.fs_group, machine.gid), "fsGroup", why);
            refuse_if(has_groups, "supplementalGroups", why);
            refuse_if(!added.is_empty(), "capabilities", why);
        }
    }
}

fn unknown_fields(object: &Value, is_honoured: impl Fn(&str) -> bool) -> Vec<String> {
    let is_empty = |value: &Value| [json!({}), json!([]), json!(""), json!(false)].contains(value);
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(name, value)| !is_empty(value) && !is_honoured(name)).map(|(name, _)| name.clone()).collect()
}

fn keys_outside(object: &Value, known: &[&str]) -> Vec<String> {
    let keys = object.as_object().into_iter().flat_map(|fields| fields.keys());
    keys.filter(|key| !known.contains(&key.as_str())).cloned().collect()
}
