//! A process's environment variables.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVarSource, Pod};
use kube::ResourceExt;
use regatta_model::{PublicPort, keys};
use serde::{Deserialize, Serialize};

use super::{Host, containers};
use crate::procfs::POD_VARIABLE;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) value: String,
    /// Whether `$(VAR)` in the value stands for an earlier variable.
    pub(crate) expands: bool,
}

/// An object that variables come from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    ConfigMap(String),
    Secret(String),
}

/// The content of those that exist.
pub(crate) type Sources = BTreeMap<Source, BTreeMap<String, Vec<u8>>>;

pub(crate) fn sources_of(pod: &Pod) -> BTreeSet<Source> {
    let mut sources = BTreeSet::new();
    for (_, container) in pod.spec.iter().flat_map(containers) {
        sources.extend(container.env_from.iter().flatten().filter_map(whole_source).map(|(source, _)| source));
        let references =
            container.env.iter().flatten().filter_map(|variable| key_source(variable.value_from.as_ref()?));
        sources.extend(references.map(|(source, ..)| source));
    }
    sources
}

pub(super) fn variables(
    pod: &Pod,
    container: &Container,
    host: &Host,
    sources: &Sources,
) -> Result<Vec<Variable>, String> {
    let literal = |(name, value)| Variable { name, value, expands: false };
    let hostname = pod.spec.as_ref().and_then(|spec| spec.hostname.clone()).unwrap_or_else(|| pod.name_any());
    let mut variables: Vec<_> =
        host.variables.iter().cloned().chain([("HOSTNAME".into(), hostname)]).map(literal).collect();

    let mut declared = Vec::new();
    for from in container.env_from.iter().flatten() {
        let Some((source, is_optional)) = whole_source(from) else { continue };
        let prefix = from.prefix.as_deref().unwrap_or_default();
        match sources.get(&source) {
            Some(data) => {
                for (key, value) in data {
                    declared.push(literal((format!("{prefix}{key}"), text(&source, key, value)?)));
                }
            }
            None if is_optional => {}
            None => return Err(format!("{} does not exist", describe(&source))),
        }
    }
    for variable in container.env.iter().flatten() {
        let name = variable.name.clone();
        match &variable.value_from {
            Some(from) => declared.extend(resolve(from, pod, host, sources)?.map(|value| literal((name, value)))),
            None => declared.push(Variable { name, value: variable.value.clone().unwrap_or_default(), expands: true }),
        }
    }

    // A manifest that also serves Kubernetes may set these to numbers that are right only there.
    let mut injected = port_variables(pod);
    injected.insert(POD_VARIABLE.into(), pod.uid().unwrap_or_default());
    let is_sdk_port = |name: &str| [keys::GRPC_PORT_VARIABLE, keys::HTTP_PORT_VARIABLE].contains(&name);
    declared.retain(|variable| !injected.contains_key(&variable.name) && !is_sdk_port(&variable.name));
    variables.extend(injected.into_iter().map(literal).chain(declared));
    Ok(variables)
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

fn resolve(from: &EnvVarSource, pod: &Pod, host: &Host, sources: &Sources) -> Result<Option<String>, String> {
    if let Some((source, key, is_optional)) = key_source(from) {
        return match sources.get(&source).map(|data| data.get(key)) {
            Some(Some(value)) => text(&source, key, value).map(Some),
            _ if is_optional => Ok(None),
            Some(None) => Err(format!("{} has no key {key:?}", describe(&source))),
            None => Err(format!("{} does not exist", describe(&source))),
        };
    }
    let Some(path) = from.field_ref.as_ref().map(|field| field.field_path.as_str()) else { return Ok(None) };
    let entry = |prefix, map: &BTreeMap<String, String>| {
        let key = path.strip_prefix(prefix)?.strip_suffix("']")?;
        Some(map.get(key).cloned().unwrap_or_default())
    };
    let value = match path {
        "metadata.name" => pod.metadata.name.clone(),
        "metadata.namespace" => pod.namespace(),
        "metadata.uid" => pod.uid(),
        "spec.nodeName" => pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        "spec.serviceAccountName" => {
            pod.spec.as_ref().map(|spec| spec.service_account_name.clone().unwrap_or_default())
        }
        "status.hostIP" | "status.hostIPs" | "status.podIP" | "status.podIPs" => Some(host.address.to_string()),
        _ => entry("metadata.labels['", pod.labels()).or(entry("metadata.annotations['", pod.annotations())),
    };
    value.map(Some).ok_or_else(|| format!("{path:?} is no field that a variable can refer to"))
}

/// The source, and whether it is optional.
fn whole_source(from: &EnvFromSource) -> Option<(Source, bool)> {
    let map = from.config_map_ref.as_ref().map(|map| (Source::ConfigMap(map.name.clone()), map.optional));
    let secret = from.secret_ref.as_ref().map(|secret| (Source::Secret(secret.name.clone()), secret.optional));
    map.or(secret).map(|(source, optional)| (source, optional == Some(true)))
}

/// The source, the key in it, and whether that is optional.
fn key_source(from: &EnvVarSource) -> Option<(Source, &str, bool)> {
    let map = from.config_map_key_ref.as_ref().map(|map| (Source::ConfigMap(map.name.clone()), &map.key, map.optional));
    let secret =
        from.secret_key_ref.as_ref().map(|secret| (Source::Secret(secret.name.clone()), &secret.key, secret.optional));
    map.or(secret).map(|(source, key, optional)| (source, key.as_str(), optional == Some(true)))
}

/// A Secret may hold any bytes, and a game must not start with a damaged copy of them.
fn text(source: &Source, key: &str, value: &[u8]) -> Result<String, String> {
    String::from_utf8(value.to_vec())
        .map_err(|_| format!("the key {key:?} of {} is not UTF-8 text, so it cannot be a variable", describe(source)))
}

fn describe(source: &Source) -> String {
    match source {
        Source::ConfigMap(name) => format!("ConfigMap {name:?}"),
        Source::Secret(name) => format!("Secret {name:?}"),
    }
}
