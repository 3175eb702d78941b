//! What would become of a cluster's objects if it moved from Agones to Regatta, or back.

mod equivalence;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use regatta_api::{
    Fleet, FleetAutoscaler, GameServer, GameServerAllocationPolicy, GameServerSet, GameServerState, GameServerTemplate,
};
use regatta_determinism::{HashMap, HashSet};
use regatta_runtime::{Key, Object};
use serde_json::Value;

use crate::{
    GamePod,
    decode::decode,
    nodes::departure,
    options::{AutoscalerOptions, FleetOptions},
    ownership::controller_of,
    platform, server,
};

/// Annotation on the Pods of a cluster that picks the host ports itself.
const AUTOPILOT_PORTS: &str = "autopilot.gke.io/host-port-assignment";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    Agones,
    Regatta,
}

/// The cluster's objects. Those of Agones' kinds are as they are stored, since some may not be readable.
#[derive(Default)]
pub struct ClusterObjects {
    pub fleets: Vec<Value>,
    pub sets: Vec<Value>,
    pub servers: Vec<Value>,
    pub autoscalers: Vec<Value>,
    pub policies: Vec<Value>,
    /// The games' Pods.
    pub pods: Vec<GamePod>,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub severity: Severity,
    pub subject: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The move would end a match, roll a Fleet or leave something unserved.
    Blocker,
    Note,
}

impl Finding {
    pub fn blocker(subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self { severity: Severity::Blocker, subject: subject.into(), text: text.into() }
    }

    pub fn note(subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self { severity: Severity::Note, subject: subject.into(), text: text.into() }
    }
}

/// `architectures` are those of Regatta's images.
pub fn review(objects: &ClusterObjects, to: Product, architectures: &[String]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let fleets: Vec<Fleet> = read(&objects.fleets, &mut findings);
    let sets: Vec<GameServerSet> = read(&objects.sets, &mut findings);
    let servers: Vec<GameServer> = read(&objects.servers, &mut findings);
    let autoscalers: Vec<FleetAutoscaler> = read(&objects.autoscalers, &mut findings);
    read::<GameServerAllocationPolicy>(&objects.policies, &mut findings);

    findings.extend(fleets.iter().filter_map(|fleet| rollout(fleet, &sets, to)));
    match to {
        Product::Regatta => {
            findings.extend(fleets.iter().filter_map(refusal));
            findings.extend(servers_at_risk(&servers, objects));
            findings.extend(leaving_nodes(&servers, objects));
            findings.extend(autopilot(&objects.pods));
            findings.extend(fleets.iter().filter_map(|fleet| foreign_template(fleet, architectures)));
            findings.extend(foreign_nodes(&objects.nodes, &servers, architectures));
        }
        Product::Agones => {
            findings.extend(fleets.iter().filter_map(|fleet| ignored_options(fleet, FleetOptions::KEYS)));
            findings.extend(autoscalers.iter().filter_map(|scaler| ignored_options(scaler, AutoscalerOptions::KEYS)));
            findings.extend(autoscalers.iter().filter_map(scaling_to_zero));
        }
    }
    findings
}

fn subject<K: Object>(object: &K) -> String {
    format!("{} {}", K::kind(&()), Key::of(object))
}

/// The objects that the controllers could read.
fn read<K: Object>(stored: &[Value], findings: &mut Vec<Finding>) -> Vec<K> {
    let read_one = |json: &Value| {
        let [namespace, name] = ["namespace", "name"].map(|part| json["metadata"][part].as_str().unwrap_or_default());
        let subject = format!("{} {}", K::kind(&()), Key::new(namespace, name));
        let unknown = decode::<K>(json).unknown_fields.names();
        if !unknown.is_empty() {
            let text = format!("Regatta does not know {}, and would drop that", unknown.join(", "));
            findings.push(Finding::blocker(&subject, text));
        }
        let unreadable =
            |error| Finding::blocker(subject, format!("Regatta cannot read it, and would skip it: {error}"));
        serde_path_to_error::deserialize(json).map_err(|error| findings.push(unreadable(error))).ok()
    };
    stored.iter().filter_map(read_one).collect()
}

fn rollout(fleet: &Fleet, sets: &[GameServerSet], to: Product) -> Option<Finding> {
    let is_same = match to {
        Product::Agones => equivalence::is_same_to_agones,
        Product::Regatta => GameServerTemplate::is_equivalent,
    };
    let own = sets.iter().filter(|set| controller_of(*set).map(|owner| &owner.uid) == fleet.metadata.uid.as_ref());
    let (current, old): (Vec<_>, Vec<_>) = own.partition(|set| is_same(&set.spec.template, &fleet.spec.template));
    let replaced = old.iter().find(|set| set.spec.replicas > 0)?.name_any();
    let is_paused = FleetOptions::of(fleet).is_paused;
    Some(match to {
        Product::Agones if is_paused => {
            Finding::blocker(subject(fleet), "its rollout is paused, and Agones would go on; resume or undo it first")
        }
        _ if current.is_empty() => Finding::blocker(
            subject(fleet),
            format!("{to:?} would roll it, since its template differs from that of its set {replaced}"),
        ),
        _ => Finding::note(subject(fleet), format!("a rollout is under way, and {to:?} will finish it")),
    })
}

fn refusal(fleet: &Fleet) -> Option<Finding> {
    let mut fleet = fleet.clone();
    fleet.apply_defaults();
    let error = [fleet.validate(), FleetOptions::read(&fleet).1].concat().into_iter().next()?;
    Some(Finding::blocker(subject(&fleet), format!("Regatta would refuse to change it: {error}")))
}

/// Leaves out the servers that lack either.
fn with_pod_and_node<'a>(
    servers: impl Iterator<Item = &'a GameServer>,
    objects: &'a ClusterObjects,
) -> impl Iterator<Item = (&'a GameServer, &'a GamePod, &'a Node)> {
    let pods: HashMap<_, _> = objects.pods.iter().map(|pod| (Key::of(pod), pod)).collect();
    let nodes: HashMap<_, _> = objects.nodes.iter().map(|node| (node.name_any(), node)).collect();
    servers.filter_map(move |server| {
        let pod = *pods.get(&Key::of(server))?;
        Some((server, pod, *nodes.get(pod.spec.as_ref()?.node_name.as_ref()?)?))
    })
}

fn servers_at_risk(servers: &[GameServer], objects: &ClusterObjects) -> Vec<Finding> {
    let in_use = servers.iter().filter(|server| server.state().is_in_use() && !server.is_leaving());
    with_pod_and_node(in_use, objects)
        .filter_map(|(server, pod, node)| {
            let cause = server::would_terminate(server, pod, node)?;
            Some(Finding::blocker(subject(server), format!("Regatta would end its match. {cause}")))
        })
        .collect()
}

fn leaving_nodes(servers: &[GameServer], objects: &ClusterObjects) -> BTreeSet<Finding> {
    let ready = servers.iter().filter(|it| it.state() == GameServerState::Ready && controller_of(*it).is_some());
    with_pod_and_node(ready, objects)
        .filter_map(|(_, pod, node)| {
            let why = departure(node, pod.tolerations())?;
            Some(Finding::note(subject(node), format!("it is leaving ({why}), so Regatta will move its Ready servers")))
        })
        .collect()
}

fn foreign_template(fleet: &Fleet, architectures: &[String]) -> Option<Finding> {
    let pod = fleet.spec.template.spec.template.parse().ok()?.spec?;
    let supported = platform::supported(architectures).join(" and ");
    let text = format!("its Pods rule out the nodes that Regatta's sidecar runs on, which are {supported}");
    (!platform::is_allowed_by(&pod, architectures)).then(|| Finding::blocker(subject(fleet), text))
}

/// One finding for each platform that Regatta's images do not run on.
fn foreign_nodes(nodes: &[Node], servers: &[GameServer], architectures: &[String]) -> Vec<Finding> {
    let supported = platform::supported(architectures);
    let mut foreign = BTreeMap::<_, HashSet<_>>::new();
    for node in nodes.iter().filter(|node| !supported.contains(&platform::of(node))) {
        foreign.entry(platform::of(node)).or_default().insert(node.name_any());
    }
    let are_all_foreign = foreign.values().map(HashSet::len).sum::<usize>() == nodes.len();
    let cause = format!("Regatta's images are for {} (see --architectures)", supported.join(" and "));
    let finding = |(platform, names): (String, HashSet<String>)| {
        let subject = format!("Nodes of {platform}");
        match servers.iter().filter(|server| server.node_name().is_some_and(|node| names.contains(node))).count() {
            0 if are_all_foreign => Finding::blocker(subject, format!("{cause}, and no node is")),
            0 => Finding::note(subject, format!("{cause}, so no game will go there")),
            count => {
                Finding::blocker(subject, format!("{cause}, so no new game could go there; servers there: {count}"))
            }
        }
    };
    foreign.into_iter().map(finding).collect()
}

fn autopilot(pods: &[GamePod]) -> Option<Finding> {
    let pod = pods.iter().find(|pod| pod.annotations().contains_key(AUTOPILOT_PORTS))?;
    Some(Finding::blocker(subject(pod), "GKE Autopilot assigns its ports, which Regatta does not support"))
}

fn ignored_options(object: &impl Object, options: &[&str]) -> Option<Finding> {
    let used: Vec<_> = options.iter().copied().filter(|key| object.annotations().contains_key(*key)).collect();
    (!used.is_empty()).then(|| Finding::note(subject(object), format!("Agones ignores {}", used.join(", "))))
}

fn scaling_to_zero(autoscaler: &FleetAutoscaler) -> Option<Finding> {
    fn has_empty_buffer(json: &Value) -> bool {
        match json {
            Value::Object(fields) => json["bufferSize"] == 0 || fields.values().any(has_empty_buffer),
            Value::Array(items) => items.iter().any(has_empty_buffer),
            _ => false,
        }
    }
    let text = "with a bufferSize of 0, Agones would start no server for a request; raise it first";
    has_empty_buffer(&serde_json::json!(autoscaler.spec.policy)).then(|| Finding::blocker(subject(autoscaler), text))
}

#[cfg(test)]
mod tests;
