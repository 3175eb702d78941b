//! What the controllers and the allocator know of nodes beyond their objects.
//!
//! A node gives up its unused servers for one of three reasons: it is `leaving`, its `heartbeats` have stopped, or
//! `consolidation` has picked it. `moves` says which servers that concerns. The set's controller then makes replacements,
//! and `avoidance` keeps those elsewhere.

mod avoidance;
mod consolidation;
mod heartbeats;
mod leaving;
mod moves;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{GameServer, GameServerSet};
use regatta_runtime::{Cache, Change, Key, Leadership, Manager, Scope};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

pub(crate) use self::{
    avoidance::Avoidance,
    leaving::{departure, is_cordoned, is_not_ready, leaves_differently},
    moves::MoveReason,
};
use self::{
    consolidation::Consolidation,
    heartbeats::{Heartbeats, Overdue},
};
use crate::{Caches, ownership::owner_in, recreate};

const LEASE_NAMESPACE: &str = "kube-node-lease";
const TICK: Duration = Duration::from_millis(500);

/// Follows the nodes' health, on a standby too. Clones share one monitor.
#[derive(Clone)]
pub struct NodeMonitor(Arc<Shared>);

struct Shared {
    caches: Caches,
    leadership: Leadership,
    heartbeats: Mutex<Heartbeats>,
    consolidation: Mutex<Consolidation>,
    /// How many games' Pods have each priority.
    priorities: Mutex<BTreeMap<i32, usize>>,
    findings: Mutex<Findings>,
    subscribers: Mutex<Vec<UnboundedSender<String>>>,
}

/// As of the latest tick.
#[derive(Clone, Default, PartialEq)]
struct Findings {
    overdue: BTreeMap<String, Overdue>,
    avoidance: Avoidance,
}

#[derive(PartialEq)]
struct Finding {
    overdue: Option<Overdue>,
    is_avoided: bool,
    is_being_emptied: bool,
}

impl NodeMonitor {
    pub(crate) fn install(manager: &mut Manager, caches: &Caches) -> Self {
        let monitor = Self(Arc::new(Shared {
            caches: caches.clone(),
            leadership: manager.leadership(),
            heartbeats: Mutex::default(),
            consolidation: Mutex::default(),
            priorities: Mutex::default(),
            findings: Mutex::default(),
            subscribers: Mutex::default(),
        }));
        monitor.follow(&manager.scoped_cache(Scope::all().namespaces([LEASE_NAMESPACE])));
        let ticking = monitor.clone();
        manager.add_task("nodes", |shutdown| async move {
            loop {
                tokio::select! {
                    biased;
                    () = sleep(TICK) => ticking.tick(Instant::now()),
                    () = shutdown.requested() => return Ok::<_, Infallible>(()),
                }
            }
        });
        monitor
    }

    fn follow(&self, leases: &Cache<Lease>) {
        leases.transform(|lease| lease.metadata.managed_fields = None);
        let shared = self.0.clone();
        leases.observe(move |change| match change {
            Change::Updated { old, new } if old.spec == new.spec => {}
            Change::Created(lease) | Change::Updated { new: lease, .. } => {
                shared.heartbeats.lock().renew(lease.name_any(), heartbeats::timeout_of(lease), Instant::now());
            }
            Change::Deleted(lease) => shared.heartbeats.lock().forget(&lease.name_any()),
        });
        let shared = self.0.clone();
        self.0.caches.servers.observe(move |change| shared.consolidation.lock().observe(change, Instant::now()));
        let shared = self.0.clone();
        self.0.caches.pods.observe(move |change| {
            let mut priorities = shared.priorities.lock();
            change.after().into_iter().for_each(|pod| *priorities.entry(pod.priority()).or_default() += 1);
            change
                .before()
                .into_iter()
                .for_each(|pod| _ = priorities.entry(pod.priority()).and_modify(|count| *count -= 1));
            priorities.retain(|_, count| *count > 0);
        });
        let shared = self.0.clone();
        self.0.caches.sets.observe(move |change| {
            if let Change::Deleted(set) = change {
                shared.consolidation.lock().forget_set(&set.uid().unwrap_or_default());
            }
        });
    }

    fn tick(&self, now: Instant) {
        let Shared { caches, heartbeats, consolidation, leadership, .. } = &*self.0;
        let mut overdue = heartbeats.lock().overdue(now);
        overdue.retain(|name, _| self.node(name).is_some());
        let is_unmarked = |name: &&String| self.node(name).is_some_and(|node| !leaving::is_marked_down(&node));
        let silent = overdue.keys().filter(|name| overdue[*name] == Overdue::Silent).filter(is_unmarked);
        let silent = silent.cloned().collect();

        // Held to the end, so that a move that is called off meanwhile stays so.
        let mut consolidation = consolidation.lock();
        let servers_on = &|node: &str| caches.servers_by_node.get(node);
        let delay_of = &|server: &GameServer| {
            let set = owner_in(&caches.sets, server).filter(|_| leadership.is_leader() && !self.can_preempt(server))?;
            self.consolidation_delay(&set)
        };
        consolidation.step(&consolidation::Observed { servers_on, delay_of }, now);
        let avoidance = Avoidance { silent, being_emptied: consolidation.being_emptied().map(Into::into) };
        self.publish(Findings { overdue, avoidance });
    }

    fn publish(&self, new: Findings) {
        let old = std::mem::replace(&mut *self.0.findings.lock(), new.clone());
        if old == new || !self.0.leadership.is_leader() {
            return;
        }
        for node in BTreeSet::from_iter(old.nodes().chain(new.nodes())) {
            let (before, after) = (old.of(node), new.of(node));
            if before == after {
                continue;
            }
            match (before.overdue, after.overdue) {
                (None, Some(_)) => warn!("the Lease of node {node} is overdue, so its servers come last"),
                (Some(_), None) => info!("the Lease of node {node} is no longer overdue"),
                _ => {}
            }
            if after.is_being_emptied && !before.is_being_emptied {
                info!("moving the unused servers off node {node}, to empty it");
            }
            self.0.subscribers.lock().retain(|subscriber| subscriber.unbounded_send(node.clone()).is_ok());
        }
    }

    /// Names each node of which the leader has learnt something new.
    pub(crate) fn subscribe(&self) -> UnboundedReceiver<String> {
        let (subscriber, changes) = mpsc::unbounded();
        self.0.subscribers.lock().push(subscriber);
        changes
    }

    /// Whether the node has missed a renewal of its Lease, while others have not.
    pub fn is_overdue(&self, node: &str) -> bool {
        self.0.findings.lock().overdue.contains_key(node)
    }

    /// Gives the reason for each server of a set.
    pub(crate) fn move_reasons(&self, set: &GameServerSet) -> impl Fn(&GameServer) -> Option<MoveReason> + use<> {
        let caches = self.0.caches.clone();
        let overdue = self.0.findings.lock().overdue.clone();
        let observed = moves::Observed {
            is_pinned: avoidance::is_pinned(set),
            recreates: owner_in(&caches.fleets, set).is_some_and(|fleet| recreate::applies_to(&fleet)),
            overdue,
            avoidance: self.avoidance_for(Some(set)),
        };
        move |server| {
            let node = caches.nodes.get(&Key::cluster(server.node_name()?))?;
            moves::reason(&observed, server, &node, || caches.pods.get(&Key::of(server)))
        }
    }

    pub(crate) fn silent_nodes(&self) -> Vec<String> {
        self.0.findings.lock().avoidance.silent.clone()
    }

    /// For a Pod that is made now.
    pub(crate) fn avoidance_for(&self, set: Option<&GameServerSet>) -> Avoidance {
        let found = self.0.findings.lock().avoidance.clone();
        let consolidating = set.filter(|set| self.consolidation_delay(set).is_some());
        moves::avoidance(found, consolidating, |node| self.0.caches.servers_by_node.get(node))
    }

    /// A server has found no room outside the node that was being emptied.
    pub(crate) fn call_off_consolidation(&self, node: &str, server: &GameServer) {
        let mut consolidation = self.0.consolidation.lock();
        consolidation.call_off(node, server, Instant::now());
        let mut findings = self.0.findings.lock().clone();
        if findings.avoidance.being_emptied.take_if(|being_emptied| being_emptied == node).is_some() {
            info!("node {node} keeps its unused servers, since the others have no room");
            self.publish(findings);
        }
    }

    /// Whether the scheduler might end another game to make room for this one's replacement.
    fn can_preempt(&self, server: &GameServer) -> bool {
        let lowest = self.0.priorities.lock().keys().next().copied();
        self.0.caches.pods.get(&Key::of(server)).is_some_and(|pod| Some(pod.priority()) > lowest)
    }

    fn consolidation_delay(&self, set: &GameServerSet) -> Option<Duration> {
        consolidation::delay_of(set, &*owner_in(&self.0.caches.fleets, set)?)
    }

    fn node(&self, name: &str) -> Option<Arc<Node>> {
        self.0.caches.nodes.get(&Key::cluster(name))
    }
}

impl Findings {
    fn nodes(&self) -> impl Iterator<Item = &String> {
        self.overdue.keys().chain(&self.avoidance.being_emptied)
    }

    fn of(&self, node: &String) -> Finding {
        Finding {
            overdue: self.overdue.get(node).copied(),
            is_avoided: self.avoidance.silent.contains(node),
            is_being_emptied: self.avoidance.being_emptied.as_ref() == Some(node),
        }
    }
}
