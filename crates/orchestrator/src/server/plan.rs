//! A server's next step.

use std::time::Duration;

use GameServerState::{Creating, Error, PortAllocation, Ready, RequestReady, Scheduled, Shutdown, Starting, Unhealthy};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{Node, NodeAddress},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use regatta_api::{EndReason, GameServer, GameServerState, keys, server::Port};
use regatta_runtime::Event;

use super::{
    address, of_set, pod, ports,
    termination::{Termination, termination},
    update::{Update, clear_managed_fields, status_of},
};
use crate::{
    GamePod,
    nodes::{self, Avoidance},
    options::is_draining,
    ownership::is_of_set,
};

/// A game that turns Ready and dies unused keeps its place until it is this old, so that it cannot spin.
/// One that dies sooner is held back by its set's back-off.
const MIN_FAILED_START: SignedDuration = SignedDuration::from_secs(2);
/// A game that turns Ready this soon after its Pod's start gets the Pod's IP with that write, and saves one.
const POD_IP_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);

pub(super) struct Observed<'a> {
    pub(super) server: &'a GameServer,
    /// The server's own Pod. Where [`should_have_pod`], `None` must come from a live read.
    pub(super) pod: Option<&'a GamePod>,
    /// The Pod's node.
    pub(super) node: Option<&'a Node>,
    /// How much longer the server's address may be missing from the node.
    pub(super) address_grace_left: Duration,
    /// The nodes that a new Pod would avoid for their silence.
    pub(super) silent_nodes: &'a [String],
}

#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    Idle,
    Wait(Duration),
    WaitForAddress,
    AssignPorts,
    /// The Pod fits no node. If a port is the reason, pick another.
    MoveTakenPorts(&'a GamePod),
    /// The Pod fits no node, and avoids one that it no longer should.
    RecreatePod(&'a GamePod),
    /// The Pod finds no room outside this node.
    CallOffConsolidation(String),
    /// A set made the server, which admission would have refused for this cause.
    Refuse(String),
    CreatePod,
    Update(Update),
    End(Termination),
    DeletePod(&'a GamePod),
    Delete,
}

pub(super) fn should_have_pod(server: &GameServer) -> bool {
    let is_running = !matches!(server.state(), PortAllocation | Creating | Unhealthy | Error);
    is_running && !server.is_leaving() && server.dev_address().is_none()
}

pub(super) fn plan<'a>(observed: &Observed<'a>, now: Timestamp) -> Step<'a> {
    let server = observed.server;
    if server.metadata.deletion_timestamp.is_some() {
        return finalize(server, observed.pod);
    }
    match (server.state(), server.dev_address(), observed.pod) {
        (Shutdown, ..) => Step::Delete,
        (state, ..) if is_draining(server) && !state.is_in_use() => Step::Delete,
        (Unhealthy | Error, ..) => Step::Idle,
        (PortAllocation | Creating, _, None) if let Some(cause) = of_set::refusal(server) => Step::Refuse(cause),
        (PortAllocation | Creating | RequestReady, Some(address), _) => {
            let addresses = vec![NodeAddress { type_: "InternalIP".into(), address: address.into() }];
            Step::Update(ready(server, now).with(|server| address::publish(server, address, address, addresses)))
        }
        (_, Some(_), _) => Step::Idle,
        (PortAllocation, None, _) => Step::AssignPorts,
        // Someone's webhook may have added a port to those that the set assigned.
        (Creating, None, None) if server.spec.ports.iter().any(lacks_number) => Step::AssignPorts,
        (Creating, None, None) => Step::CreatePod,
        (Creating | Starting, None, Some(pod)) if let Some(step) = stop_avoiding(pod, observed.silent_nodes) => step,
        // A move that has failed halfway goes on with no further write, which would cut its back-off short.
        (Creating, None, Some(pod)) if may_move_ports(server, pod) && is_split(server) => Step::MoveTakenPorts(pod),
        (Creating, None, Some(pod)) if must_show_start(server, pod) => Step::Update(start(server)),
        (_, None, None) => Step::End(Termination::new(EndReason::Removed, "The Pod is gone")),
        (_, None, Some(pod)) => follow_pod(observed, pod, now),
    }
}

/// Whether a server may be handed out. It stays Ready for a while after it no longer should be.
pub(crate) fn is_allocatable(server: &GameServer, pod: Option<&GamePod>, node: Option<&Node>) -> bool {
    let is_running = pod.is_some_and(|pod| pod::belongs_to(pod, server) && termination(pod).is_none());
    let is_reachable = match node.zip(server.status.as_ref()) {
        Some((node, status)) => address::is_on(node, &status.address),
        // The Pods of a deleted node linger for about a minute.
        None => server.node_name().is_none(),
    };
    server.dev_address().is_some() || (is_running && is_reachable)
}

/// Why a server whose game runs well would be ended all the same, if nothing changes.
pub(crate) fn would_terminate(server: &GameServer, pod: &GamePod, node: &Node) -> Option<String> {
    let observed =
        Observed { server, pod: Some(pod), node: Some(node), address_grace_left: Duration::ZERO, silent_nodes: &[] };
    match follow_node(&observed, pod, node, Timestamp::MAX) {
        Step::End(end) if pod::belongs_to(pod, server) && termination(pod).is_none() => Some(end.cause),
        _ => None,
    }
}

/// For a Pod that fits no node, perhaps only because of those that it avoids.
fn stop_avoiding<'a>(pod: &'a GamePod, silent_nodes: &[String]) -> Option<Step<'a>> {
    pod::scheduling_refusal(pod).filter(|_| pod.metadata.deletion_timestamp.is_none())?;
    let Avoidance { silent, being_emptied } = Avoidance::of(pod);
    let is_outdated = silent.iter().any(|node| !silent_nodes.contains(node));
    being_emptied.map(Step::CallOffConsolidation).or(is_outdated.then_some(Step::RecreatePod(pod)))
}

fn lacks_number(port: &Port) -> bool {
    port.is_assigned() && port.host_port.is_none()
}

/// Most servers go straight to Scheduled, which saves a write.
fn must_show_start(server: &GameServer, pod: &GamePod) -> bool {
    pod::scheduling_refusal(pod).is_some() || !is_split(server)
}

fn is_split(server: &GameServer) -> bool {
    ports::split_protocols(&server.spec.ports) == server.spec.ports
}

fn may_move_ports(server: &GameServer, pod: &GamePod) -> bool {
    let is_refused = pod::scheduling_refusal(pod).is_some() && termination(pod).is_none();
    is_refused && server.spec.ports.iter().any(Port::is_assigned)
}

pub(super) fn start(server: &GameServer) -> Update {
    Update::of(server).to(Starting).with(|server| server.spec.ports = ports::split_protocols(&server.spec.ports))
}

fn finalize<'a>(server: &GameServer, pod: Option<&'a GamePod>) -> Step<'a> {
    let is_ours = |finalizer: &String| [keys::FINALIZER, keys::LEGACY_FINALIZER].contains(&finalizer.as_str());
    match pod {
        Some(pod) if pod.metadata.deletion_timestamp.is_none() => Step::DeletePod(pod),
        None if server.finalizers().iter().any(is_ours) => {
            Step::Update(Update::of(server).with(|server| server.finalizers_mut().retain(|name| !is_ours(name))))
        }
        _ => Step::Idle,
    }
}

fn follow_pod<'a>(observed: &Observed<'a>, pod: &'a GamePod, now: Timestamp) -> Step<'a> {
    let server = observed.server;
    if let Some(termination) = termination(pod) {
        let early_by = time_left(server.creation_timestamp().as_ref(), MIN_FAILED_START, now);
        return early_by.filter(|_| server.state() == Ready).map_or(Step::End(termination), Step::Wait);
    }
    match observed.node {
        Some(node) => follow_node(observed, pod, node, now),
        None if may_move_ports(server, pod) => Step::MoveTakenPorts(pod),
        None => Step::Idle,
    }
}

fn time_left(since: Option<&Time>, span: SignedDuration, now: Timestamp) -> Option<Duration> {
    let left = span - now.duration_since(since?.0);
    // Any longer, and the other machine's clock must be ahead of ours.
    (left.is_positive() && left <= span).then(|| left.unsigned_abs())
}

fn follow_node<'a>(observed: &Observed<'a>, pod: &GamePod, node: &Node, now: Timestamp) -> Step<'a> {
    let server = observed.server;
    let state = server.state();
    let no_status = Default::default();
    let status = server.status.as_ref().unwrap_or(&no_status);
    let is_on_node = status.node_name == node.name_any();
    let is_reachable = is_on_node && address::is_on(node, &status.address);

    if is_reachable {
        let lacks_pod_ip = address::of_pod(pod).any(|ip| !status.addresses.contains(&ip));
        let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
        let update = match state {
            RequestReady => ready(server, now),
            Creating | Starting => scheduled(server),
            _ if let Some(update) = notice(server, nodes::departure(node, pod.tolerations())) => update,
            Scheduled if lacks_pod_ip && let Some(left) = time_left(started, POD_IP_TIMEOUT, now) => {
                return Step::Wait(left);
            }
            _ if lacks_pod_ip => Update::of(server),
            _ => return Step::Idle,
        };
        Step::Update(update.with(|server| status_of(server).addresses = address::all(pod, node)))
    } else if state.is_before_ready() || status.node_name.is_empty() {
        // No player has the address yet. A game may set its own state before it has one.
        let update = match state {
            RequestReady => ready(server, now),
            Creating | Starting => scheduled(server),
            _ if status.node_name.is_empty() => Update::of(server),
            _ => Update::of(server).with_event(Event::warning(state, "The node's address changed")),
        };
        let Some(best) = address::best(node) else { return Step::Idle };
        Step::Update(update.with(|server| {
            address::publish(server, best, &node.name_any(), address::all(pod, node));
            // They are over a third of a server's size, and of the cost of each write. Nobody applies a set's servers.
            if is_of_set(server) {
                clear_managed_fields(server);
            }
        }))
    } else if is_on_node && !observed.address_grace_left.is_zero() {
        Step::WaitForAddress
    } else {
        let cause = format!("The Pod's node no longer has the address {}", status.address);
        Step::End(Termination::new(EndReason::NodeLost, cause))
    }
}

/// Tells the game, through its watch, that its node is leaving or no longer is.
fn notice(server: &GameServer, departure: Option<&str>) -> Option<Update> {
    if server.annotations().get(keys::NODE_LEAVING).map(String::as_str) == departure {
        return None;
    }
    let update = Update::of(server);
    Some(match departure {
        Some(why) => update
            .with(|server| _ = server.annotations_mut().insert(keys::NODE_LEAVING.into(), why.into()))
            .with_event(Event::normal("NodeLeaving", format!("The node is leaving: {why}"))),
        None => update.with(|server| _ = server.annotations_mut().remove(keys::NODE_LEAVING)),
    })
}

fn scheduled(server: &GameServer) -> Update {
    Update::of(server).to(Scheduled).with_event(Event::routine(Scheduled, "The server has its address and ports"))
}

fn ready(server: &GameServer, now: Timestamp) -> Update {
    let update = Update::of(server).to(Ready).with(|server| {
        server.annotations_mut().insert(keys::READY_AT.into(), format!("{now:.3}"));
        // The next match must not answer retries of this one's requests.
        server.annotations_mut().remove(keys::RECEIPTS);
    });
    update.with_event(Event::routine(Ready, "The server can be allocated"))
}

#[cfg(test)]
mod tests;
