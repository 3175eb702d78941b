//! The GameServer controller: gives a server its ports, Pod and address, and notices its end.

mod address;
pub(crate) mod ending;
mod holds;
mod of_set;
mod pending_reason;
mod plan;
mod pod;
mod ports;
pub(crate) mod preview;
pub(crate) mod size;
mod termination;
mod update;

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ContainerStateTerminated;
use kube::{ResourceExt, api::DeleteParams};
use parking_lot::Mutex;
use regatta_api::{EndReason, GameServer, GameServerState, keys, server::Port};
use regatta_determinism::HashMap;
use regatta_runtime::{
    Client, Controller, Error, Event, IgnoreNotFound, Key, Manager, Outcome, Predicate, ReconcileError, Reconciler,
};
use tokio::time::Instant;
use tracing::warn;

pub use self::ending::terminate;
pub(crate) use self::{
    ending::{end_cause, end_reason, remove_as_surplus, was_in_match},
    holds::Holds,
    pending_reason::pending_reason,
    plan::{is_allocatable, would_terminate},
    pod::belongs_to,
    ports::{PortAllocator, split_protocols},
    termination::{READY_CONTAINER, final_exit, signal_of},
};
use self::{
    plan::{Observed, Step},
    termination::Termination,
    update::Update,
};
use crate::{
    Caches, GamePod, NodeMonitor, Settings,
    cause::is_refusal,
    log_tail,
    nodes::leaves_differently,
    ownership::owner_in,
    settings::{FIRST_RETRY, MAX_RETRY},
};

/// How often to look at a Pod that sends no events, because it has lost its label.
const UNWATCHED_POD_RECHECK: Duration = Duration::from_secs(30);
/// How often a server that waits for a taken port looks whether another server has freed one.
const TAKEN_PORT_RECHECK: Duration = Duration::from_secs(10);
/// The server's replacement waits meanwhile. A kubelet that has just reported a crash answers much sooner.
const LOG_TIMEOUT: Duration = Duration::from_millis(500);
/// All of a Fleet's new servers fail together when Pods cannot be made, and only a retry brings each back.
const RETRIES_PER_SECOND: u32 = 200;

pub(crate) fn install(
    manager: &mut Manager,
    caches: &Caches,
    ports: Arc<PortAllocator>,
    nodes: NodeMonitor,
    settings: Settings,
) -> Holds {
    let (holds, releases) = Holds::new();
    let pods_by_node = caches.pods.index(|pod| [pod::node_name(pod).map(str::to_owned)]);
    let unbound_pods = pods_by_node.clone();
    let unbound = move || Vec::from_iter(unbound_pods.get(&None).iter().map(|pod| Key::of(&**pod)));
    let unbound_for_ports = unbound.clone();
    let lists_other_ports = Predicate::on_update(|old, new| ports::held_on(old) != ports::held_on(new));
    let concerns_servers =
        Predicate::on_update(|old, new| address::of_node(old) != address::of_node(new) || leaves_differently(old, new));
    let controller = Controller::new("gameserver-controller", &caches.servers)
        // By name, not by owner: a new server may be waiting for an earlier one's Pod to go.
        .watches(&caches.pods, |pod| [Key::of(pod)])
        .watches(caches.nodes.filter(concerns_servers), move |node| {
            pods_by_node.get(&Some(node.name_any())).into_iter().map(|pod| Key::of(&*pod))
        })
        .watches(caches.nodes.filter(lists_other_ports), move |_| unbound_for_ports())
        .triggered_by(nodes.subscribe().flat_map(move |_| stream::iter(unbound())))
        .triggered_by(releases)
        .backoff(FIRST_RETRY, MAX_RETRY)
        .retry_rate(RETRIES_PER_SECOND, RETRIES_PER_SECOND)
        .workers(32);
    let servers = Servers {
        caches: caches.clone(),
        ports,
        nodes,
        holds: holds.clone(),
        address_lost_at: Mutex::default(),
        settings,
    };
    manager.add(controller, servers);
    holds
}

struct Servers {
    caches: Caches,
    ports: Arc<PortAllocator>,
    nodes: NodeMonitor,
    holds: Holds,
    address_lost_at: Mutex<HashMap<Key, Instant>>,
    settings: Settings,
}

impl Reconciler for Servers {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        // The cache now shows whatever the last run wrote.
        self.ports.release(&key);
        let address_lost_at = self.address_lost_at.lock().remove(&key).unwrap_or_else(Instant::now);
        let Some(server) = self.caches.servers.get(&key) else { return Ok(Outcome::Done) };
        if server.metadata.deletion_timestamp.is_some()
            && let Some(left) = self.holds.wait_left(&key)
        {
            return Ok(Outcome::RequeueAfter(left));
        }

        // Within this run, since a policy that undoes the write would leave no change to start another.
        let server = match of_set::filled_in_again(&server) {
            Some(filled_in) => match client.edit(&*server, |server| *server = filled_in).await.ignore_not_found()? {
                Some(written) => Arc::new(written),
                None => return Ok(Outcome::Done),
            },
            None => server,
        };

        let mut pod = self.caches.pods.get(&key).filter(|pod| pod::belongs_to(pod, &server));
        let mut when_idle = Outcome::Done;
        if pod.is_none() && plan::should_have_pod(&server) {
            // A cache that lags must never end a match.
            pod = client.get_live::<GamePod>(&key).await?.filter(|pod| pod::belongs_to(pod, &server)).map(Arc::new);
            when_idle = Outcome::RequeueAfter(UNWATCHED_POD_RECHECK);
        }
        let node = pod.as_deref().and_then(pod::node_name).and_then(|name| self.caches.nodes.get(&Key::cluster(name)));
        let silent_nodes = self.nodes.silent_nodes();
        let observed = Observed {
            server: &server,
            pod: pod.as_deref(),
            node: node.as_deref(),
            address_grace_left: self.settings.address_grace.saturating_sub(address_lost_at.elapsed()),
            silent_nodes: &silent_nodes,
        };

        let written = match plan::plan(&observed, regatta_determinism::now()) {
            Step::Idle => return Ok(when_idle),
            Step::Wait(delay) => return Ok(Outcome::RequeueAfter(delay)),
            Step::WaitForAddress => {
                self.address_lost_at.lock().insert(key, address_lost_at);
                return Ok(Outcome::RequeueAfter(observed.address_grace_left));
            }
            Step::MoveTakenPorts(pod) => return Ok(self.move_taken_ports(&server, pod, &client).await?),
            Step::AssignPorts => write(&client, &server, self.assign_ports(&server)).await,
            Step::RecreatePod(pod) => withdraw_pod(&client, &server, pod).await.map(drop),
            Step::CallOffConsolidation(node) => self.call_off_consolidation(&node, &server, &client).await,
            Step::Refuse(cause) => write(&client, &server, failure(&server, cause)).await,
            Step::CreatePod => self.create_pod(&server, &client).await,
            Step::Update(update) => write(&client, &server, update).await,
            Step::End(termination) => {
                let requoted = quote_from_log(&client, &observed, &termination).await;
                end(&client, &server, requoted.unwrap_or(termination)).await
            }
            Step::DeletePod(pod) => delete_pod(&client, &server, pod).await,
            Step::Delete => delete(&client, &server).await,
        };
        written.ignore_not_found()?;
        Ok(Outcome::Done)
    }
}

impl Servers {
    fn assign_ports(&self, server: &GameServer) -> Update {
        match self.ports.assign(Key::of(server), server) {
            Ok(ports) => with_ports(server, ports),
            Err(error) => failure(server, error),
        }
    }

    /// The Pod has never run, so a new one with other ports can take its place.
    async fn move_taken_ports(&self, server: &GameServer, pod: &GamePod, client: &Client) -> Result<Outcome, Error> {
        match self.ports.assign(Key::of(server), server) {
            Ok(ports) if ports != server.spec.ports => {
                let server = &withdraw_pod(client, server, pod).await?;
                let event = Event::normal(GameServerState::PortAllocation, "A port was taken; moved to a free one");
                write(client, server, with_ports(server, ports).with_event(event)).await?;
                Ok(Outcome::Done)
            }
            _ => {
                self.ports.release(&Key::of(server));
                if server.state() == GameServerState::Creating {
                    write(client, server, plan::start(server)).await?;
                }
                Ok(Outcome::RequeueAfter(TAKEN_PORT_RECHECK))
            }
        }
    }

    /// The server was only to save a node, so its end is no fault. A set that needs it after all makes another.
    async fn call_off_consolidation(&self, node: &str, server: &GameServer, client: &Client) -> Result<(), Error> {
        self.nodes.call_off_consolidation(node, server);
        client.edit(server, remove_as_surplus).await.map(drop)
    }

    async fn create_pod(&self, server: &GameServer, client: &Client) -> Result<(), Error> {
        let mut pod = match pod::build(server, &self.settings) {
            Ok(pod) => pod,
            Err(error) => return write(client, server, failure(server, error)).await,
        };
        let avoidance = self.nodes.avoidance_for(owner_in(&self.caches.sets, server).as_deref());
        avoidance.apply(&mut pod, pod::beside_games());
        let Err(error) = client.create(pod).await else { return Ok(()) };
        // The cache may lag, or the Pod may have lost the label by which it is watched.
        if client.get_live::<GamePod>(&Key::of(server)).await?.is_some_and(|pod| pod::belongs_to(&pod, server)) {
            return write(client, server, plan::start(server)).await;
        }
        if let Some(node) = avoidance.being_emptied.filter(|_| is_refusal(&error)) {
            return self.call_off_consolidation(&node, server, client).await;
        }
        if is_refusal(&error) {
            return write(client, server, failure(server, error)).await;
        }
        client.record(server, Event::warning(GameServerState::Creating, format!("Cannot create the Pod: {error}")));
        Err(error)
    }
}

fn failure(server: &GameServer, cause: impl std::fmt::Display) -> Update {
    let cause = cause.to_string();
    warn!("{cause}");
    let update = Update::of(server).with(|server| {
        server.annotations_mut().insert(keys::ERRORED_AT.into(), format!("{:.0}", regatta_determinism::now()));
        terminate(server, GameServerState::Error, EndReason::FailedStart, &cause);
    });
    update.with_event(Event::warning(GameServerState::Error, cause))
}

fn with_ports(server: &GameServer, ports: Vec<Port>) -> Update {
    Update::of(server).to(GameServerState::Creating).with(|server| server.spec.ports = ports)
}

async fn write(client: &Client, server: &GameServer, update: Update) -> Result<(), Error> {
    client.edit(server, |server| *server = *update.server).await?;
    if let Some(event) = update.event {
        client.record(server, event);
    }
    Ok(())
}

/// A long stack trace pushes its error line out of the output that a Pod's status has.
async fn quote_from_log(client: &Client, observed: &Observed<'_>, termination: &Termination) -> Option<Termination> {
    let exit = termination::cut_exit(observed.pod?, termination)?;
    let log = log_tail::read(client, observed.server, LOG_TIMEOUT).await?;
    // A kubelet that cannot find a log may send a line of its own instead.
    let output = Some(String::from_utf8_lossy(&log).into_owned()).filter(|output| output.contains('\n'))?;
    Some(Termination::after(&ContainerStateTerminated { message: Some(output), ..exit.clone() }))
}

async fn end(client: &Client, server: &GameServer, termination: Termination) -> Result<(), Error> {
    let state = termination.state();
    let Termination { reason, cause } = termination;
    let reason = if reason.is_normal() { ending::reason_to_leave(server.state()) } else { reason };
    let event = if reason.is_normal() { Event::routine(state, &cause) } else { Event::warning(state, &cause) };
    let update = Update::of(server).with(|server| terminate(server, state, reason, &cause));
    write(client, server, update.with_event(event)).await?;
    if reason.is_fault_of_build() {
        warn!("{cause}");
    }
    Ok(())
}

/// Takes a server back to before it had its Pod. The state goes first, since in any later one a missing Pod would end the server.
async fn withdraw_pod(client: &Client, server: &GameServer, pod: &GamePod) -> Result<GameServer, Error> {
    let creating = Update::of(server).to(GameServerState::Creating).server;
    let written = client.edit(server, |server| *server = *creating).await?;
    client.delete(pod).await?;
    Ok(written)
}

async fn delete_pod(client: &Client, server: &GameServer, pod: &GamePod) -> Result<(), Error> {
    client.delete_with(pod, DeleteParams::default()).await?;
    client.record(server, Event::routine(server.state(), "Deleting the Pod"));
    Ok(())
}

async fn delete(client: &Client, server: &GameServer) -> Result<(), Error> {
    // A deletion is a write too, which adds its time to the server.
    let mut shrunk = server.clone();
    if size::shrink(&mut shrunk) {
        return client.edit(server, |server| *server = shrunk).await.map(drop);
    }
    client.delete(server).await?;
    client.record(server, Event::routine(GameServerState::Shutdown, "Deletion started"));
    Ok(())
}
