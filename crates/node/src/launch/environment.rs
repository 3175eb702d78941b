//! A container's environment variables.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, EnvVarSource, Pod, ResourceFieldSelector};
use kube::ResourceExt;
use regatta_model::{PublicPort, keys};
use serde::{Deserialize, Serialize};

use super::{IMAGE_SCRATCH, Inputs, POD_ADDRESS, Source, containers, has_own_network, sources::Reference};
use crate::{procfs::POD_VARIABLE, resources};

const SCRATCH_VARIABLE: &str = "REGATTA_SCRATCH_DIR";
/// For an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) value: String,
    /// Whether `$(VAR)` in the value stands for an earlier variable.
    pub(crate) expands: bool,
}

fn literal((name, value): (String, String)) -> Variable {
    Variable { name, value, expands: false }
}

impl Inputs<'_> {
    pub(super) fn variables(&self, container: &Container) -> Result<Vec<Variable>, String> {
        let is_image = self.images.contains_key(&container.name);
        let scratch = if is_image { IMAGE_SCRATCH.into() } else { self.scratch.display().to_string() };
        let mut defaults = self.inherited(container, &scratch);
        defaults.push(("HOSTNAME".into(), self.hostname()));

        let mut injected = BTreeMap::from([
            (POD_VARIABLE.to_owned(), self.pod.uid().unwrap_or_default()),
            (SCRATCH_VARIABLE.to_owned(), scratch),
        ]);
        if !has_own_network(self.pod, &self.host.machine) {
            injected.extend(port_variables(self.pod));
        }
        // A manifest that also serves Kubernetes may set these to numbers that are right only there.
        let is_sdk_port = |name: &str| [keys::GRPC_PORT_VARIABLE, keys::HTTP_PORT_VARIABLE].contains(&name);
        let mut declared = self.declared(container)?;
        declared.retain(|variable| !injected.contains_key(&variable.name) && !is_sdk_port(&variable.name));
        defaults.retain(|(name, _)| !is_sdk_port(name));
        Ok(defaults.into_iter().chain(injected).map(literal).chain(declared).collect())
    }

    /// What comes from the image, or for a plain process from the daemon.
    fn inherited(&self, container: &Container, scratch: &str) -> Vec<(String, String)> {
        if let Some(image) = self.images.get(&container.name) {
            let own = image.env.iter().filter_map(|variable| variable.split_once('='));
            let all = [("PATH", DEFAULT_PATH)].into_iter().chain(own);
            return all.map(|(name, value)| (name.into(), value.into())).collect();
        }
        let mut variables = self.host.variables.clone();
        // Another user could not write to the daemon's.
        if self.security(container).is_ok_and(|security| security.user.is_some()) {
            variables.push(("HOME".into(), scratch.into()));
        }
        variables
    }

    fn declared(&self, container: &Container) -> Result<Vec<Variable>, String> {
        let mut declared = Vec::new();
        for from in container.env_from.iter().flatten() {
            let Some(reference) = Reference::of_env_from(from) else { continue };
            let prefix = from.prefix.as_deref().unwrap_or_default();
            for (key, value) in reference.data(self.sources)?.into_iter().flatten() {
                declared.push(literal((format!("{prefix}{key}"), text(&reference.source, key, value)?)));
            }
        }
        for variable in container.env.iter().flatten() {
            let name = variable.name.clone();
            match &variable.value_from {
                Some(from) => declared.extend(self.resolve(from, container)?.map(|value| literal((name, value)))),
                None => {
                    declared.push(Variable { name, value: variable.value.clone().unwrap_or_default(), expands: true });
                }
            }
        }
        Ok(declared)
    }

    fn resolve(&self, from: &EnvVarSource, container: &Container) -> Result<Option<String>, String> {
        if let Some((reference, key)) = Reference::of_variable(from) {
            return reference.value(self.sources, key)?.map(|value| text(&reference.source, key, value)).transpose();
        }
        if let Some(selector) = &from.resource_field_ref {
            return self.resource_field(selector, &container.name).map(Some);
        }
        from.field_ref.as_ref().map(|field| self.field(&field.field_path)).transpose()
    }

    /// A field of the Pod, as the downward API gives it.
    pub(super) fn field(&self, path: &str) -> Result<String, String> {
        let Self { pod, spec, host, .. } = self;
        let entry = |prefix, map: &BTreeMap<String, String>| {
            let key = path.strip_prefix(prefix)?.strip_suffix("']")?;
            Some(map.get(key).cloned().unwrap_or_default())
        };
        let value = match path {
            "metadata.name" => pod.metadata.name.clone(),
            "metadata.namespace" => pod.namespace(),
            "metadata.uid" => pod.uid(),
            "metadata.labels" => Some(lines(pod.labels())),
            "metadata.annotations" => Some(lines(pod.annotations())),
            "spec.nodeName" => spec.node_name.clone(),
            "spec.serviceAccountName" => Some(spec.service_account_name.clone().unwrap_or_default()),
            "status.podIP" | "status.podIPs" if has_own_network(pod, &host.machine) => Some(POD_ADDRESS.to_string()),
            "status.hostIP" | "status.hostIPs" | "status.podIP" | "status.podIPs" => Some(host.address.to_string()),
            _ => entry("metadata.labels['", pod.labels()).or(entry("metadata.annotations['", pod.annotations())),
        };
        value.ok_or_else(|| format!("{path:?} is no field that a Pod can refer to"))
    }

    /// `own` is the container that is meant if the selector names none.
    pub(super) fn resource_field(&self, selector: &ResourceFieldSelector, own: &str) -> Result<String, String> {
        let name = selector.container_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(own);
        let (_, container) = containers(self.spec)
            .find(|(_, container)| container.name == name)
            .ok_or_else(|| format!("{} refers to the container {name:?}, which does not exist", selector.resource))?;
        resources::resource_field(container, selector, self.host.capacity)
    }
}

fn lines(map: &BTreeMap<String, String>) -> String {
    Vec::from_iter(map.iter().map(|(key, value)| format!("{key}={}", serde_json::json!(value)))).join("\n")
}

fn port_variables(pod: &Pod) -> BTreeMap<String, String> {
    let listed = pod.annotations().get(keys::PUBLIC_PORTS).and_then(|json| serde_json::from_str(json).ok());
    let ports: Vec<PublicPort> = listed.unwrap_or_default();
    let mut variables = BTreeMap::from_iter(ports.first().map(|first| ("PORT".into(), first.port.to_string())));
    let named = ports.iter().map(|port| (port.name.as_str(), port.port));
    // A TCPUDP port was split in two, but its author knows it by one name.
    let unsplit = ports.iter().filter_map(|port| {
        let name = port.name.strip_suffix("-tcp")?;
        ports.contains(&PublicPort::new(format!("{name}-udp"), port.port)).then_some((name, port.port))
    });
    for (name, number) in named.chain(unsplit).filter(|(name, _)| !name.is_empty()) {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
        variables.entry(format!("REGATTA_PORT_{name}")).or_insert(number.to_string());
    }
    variables
}

/// A Secret may hold any bytes, and a game must not start with a damaged copy of them.
fn text(source: &Source, key: &str, value: &[u8]) -> Result<String, String> {
    String::from_utf8(value.to_vec())
        .map_err(|_| format!("the key {key:?} of {source} is not UTF-8 text, so it cannot be a variable"))
}
