//! The GameServerSet controller: keeps a number of servers, and replaces those that fail.

pub(crate) mod backoff;
pub(crate) mod next_size;
pub(crate) mod observed;
pub(crate) mod plan;
mod status;

use std::{ops::RangeInclusive, sync::Arc};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{GameServer, GameServerSet, GameServerState, keys};
use regatta_determinism::{HashMap, HashSet};
use regatta_runtime::{
    Change, Client, Controller, Error, Event, IgnoreNotFound, Index, Key, Manager, Outcome, Predicate, ReconcileError,
    Reconciler,
};

use self::{backoff::CrashLoopBackoff, observed::Observed, plan::Plan};
use crate::{
    Caches, GamePod, NodeMonitor,
    autoscaler::preview::Preview,
    cause::{Cause, is_refusal},
    debounce::{Debounced, Trigger, after_allocations, unless_allocation},
    nodes::leaves_differently,
    options::is_draining,
    ownership::{controller_of, dependent_metadata, fleet_of, owner_in},
    recreate,
    server::{self, PortAllocator},
    settings::{FIRST_RETRY, MAX_RETRY},
};

const PARALLEL_WRITES: usize = 16;

/// By the UID of the set.
pub(crate) type BackoffBySet = Arc<Mutex<HashMap<String, CrashLoopBackoff>>>;

pub(crate) fn install(
    manager: &mut Manager,
    caches: &Caches,
    ports: Arc<PortAllocator>,
    nodes: NodeMonitor,
    preview: Preview,
) -> BackoffBySet {
    let backoff = track_backoff(caches);
    let is_stuck_differently = Predicate::new(|change: &Change<GamePod>| {
        change.before().and_then(|pod| server::pending_reason(pod))
            != change.after().and_then(|pod| server::pending_reason(pod))
    });
    let owners = caches.sets.clone();
    let for_pods = caches.clone();
    let for_nodes = caches.clone();
    let for_findings = caches.clone();
    let controller = Controller::new("gameserverset-controller", &caches.sets)
        .owns(caches.servers.filter(Predicate::on_update(counts_differently).and(unless_allocation())))
        .triggered_by(after_allocations(caches.servers.clone(), move |server| {
            owner_in(&owners, server).map(|set| Key::of(&*set))
        }))
        .watches(caches.pods.filter(is_stuck_differently), move |pod| {
            let server = owner_in(&for_pods.servers, pod)?;
            owner_in(&for_pods.sets, &*server).map(|set| Key::of(&*set))
        })
        .watches(caches.nodes.filter(Predicate::on_update(leaves_differently)), move |node| {
            sets_on(&for_nodes, &node.name_any())
        })
        .triggered_by(nodes.subscribe().flat_map(move |node| stream::iter(sets_on(&for_findings, &node))))
        .backoff(FIRST_RETRY, MAX_RETRY)
        .workers(4);
    let servers_by_fleet = caches.servers.index(fleet_of);
    let sets = Sets { caches: caches.clone(), servers_by_fleet, ports, nodes, preview, backoff: backoff.clone() };
    manager.add(controller, Debounced::new(sets, trigger_of));
    backoff
}

fn sets_on(caches: &Caches, node: &str) -> HashSet<Key> {
    let servers = caches.servers_by_node.get(node);
    servers.iter().filter_map(|server| owner_in(&caches.sets, &**server)).map(|set| Key::of(&*set)).collect()
}

fn trigger_of(Sets { caches, .. }: &Sets, key: &Key) -> Trigger {
    let Some(set) = caches.sets.get(key) else { return Trigger::Deleted };
    let servers = caches.servers_by_owner.count(&set.uid().unwrap_or_default());
    Trigger::on(&set.metadata, set.status.as_ref().and_then(|status| status.observed_generation), servers)
}

/// A failed server may be gone before its set runs, so each change is noted as it passes.
fn track_backoff(caches: &Caches) -> BackoffBySet {
    let by_set = BackoffBySet::default();
    let for_sets = by_set.clone();
    let for_servers = by_set.clone();
    caches.sets.observe(move |change| {
        let mut by_set = for_sets.lock();
        let uid = change.after().and_then(|set| set.uid());
        if let Some(gone) = change.before().and_then(|set| set.uid()).filter(|old| Some(old) != uid.as_ref()) {
            by_set.remove(&gone);
        }
        if let Some((uid, set)) = uid.zip(change.after()) {
            by_set.entry(uid).or_insert_with(|| CrashLoopBackoff::restored(set));
        }
    });
    caches.servers.observe(move |change| {
        if let Some(owner) = change.after().and_then(|server| controller_of(&**server))
            && let Some(backoff) = for_servers.lock().get_mut(&owner.uid)
        {
            backoff.observe(change, regatta_determinism::now());
        }
    });
    by_set
}

pub(crate) fn counts_differently(old: &GameServer, new: &GameServer) -> bool {
    let [old_counts, new_counts] = [old, new]
        .map(|server| server.status.as_ref().map(|status| (&status.counters, &status.lists, &status.players)));
    // Any change to an Allocated server may have overwritten its overflow labels.
    new.state() == GameServerState::Allocated
        || old.state() != new.state()
        || old.is_leaving() != new.is_leaving()
        || old.owner_references() != new.owner_references()
        || old_counts != new_counts
}

struct Sets {
    caches: Caches,
    /// By name, so a Fleet that was deleted and made again finds the servers of the earlier one.
    servers_by_fleet: Index<GameServer, Key>,
    ports: Arc<PortAllocator>,
    nodes: NodeMonitor,
    preview: Preview,
    backoff: BackoffBySet,
}

impl Reconciler for Sets {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        // The cache now shows the servers that the last run made.
        self.ports.release(&key);
        let Some(set) = self.caches.sets.get(&key) else { return Ok(Outcome::Done) };
        let plan = self.plan(&set);
        if plan.is_filled {
            self.update_backoff(&set, CrashLoopBackoff::filled);
        }

        // The status goes first: its conflict reveals a stale spec before anything is done on it.
        if set.status.as_ref() != Some(&plan.status) {
            client.set_status(&*set, &plan.status).await.ignore_not_found()?;
        }
        let removed = write_all(plan.remove.iter().map(|server| remove(&client, server)).collect()).await;
        let overflowed =
            write_all(plan.overflowing.iter().map(|server| apply_overflow(&client, &set, server)).collect()).await;
        let created = write_all((0..plan.create).map(|_| self.create(&client, &set)).collect()).await;
        let removal = summary("Removed", &removed.names).map(|message| Event::normal("SuccessfulDelete", message));
        let creation = summary("Created", &created.names).map(|message| Event::normal("SuccessfulCreate", message));
        removal.into_iter().chain(creation).for_each(|event| client.record(&*set, event));
        if let Some(error) = self.lasting_error(&set, &created.outcome) {
            client.record(&*set, Event::warning("FailedCreate", format!("Cannot create a server: {error}")));
            self.update_backoff(&set, |backoff| backoff.refused(Cause::refusal(error), regatta_determinism::now()));
            // The next run reports the cause, and limits the retry.
            return Ok(Outcome::RequeueAfter(Default::default()));
        }
        removed.outcome.and(overflowed.outcome).and(created.outcome)?;
        Ok(plan.recheck_in.map_or(Outcome::Done, Outcome::RequeueAfter))
    }
}

impl Sets {
    fn plan(&self, set: &GameServerSet) -> Plan {
        let caches = &self.caches;
        let uid = set.uid().unwrap_or_default();
        let servers = caches.servers_by_owner.get(&uid);
        let backoff = self.backoff.lock().get(&uid).cloned().unwrap_or_default();
        let now = regatta_determinism::now();
        let mut observed = Observed {
            set,
            servers: &servers,
            backoff: &backoff,
            free_places: None,
            next_size: &|| self.next_size(set),
            nodes: self.ports.nodes(),
            load: &|node| caches.active_by_node.count(node),
            move_reason: &self.nodes.move_reasons(set),
            pending_reason: &|server| server::pending_reason(&*caches.pods.get(&Key::of(server))?),
        };
        observed.free_places = self.free_places(&observed, now);
        plan::plan(&observed, now)
    }

    fn next_size(&self, set: &GameServerSet) -> Option<RangeInclusive<usize>> {
        let Caches { fleets, sets_by_owner, servers_by_owner, .. } = &self.caches;
        let fleet = owner_in(fleets, set)?;
        let mut others = sets_by_owner.get(&fleet.uid()?);
        others.retain(|other| {
            other.uid() != set.uid() && other.metadata.deletion_timestamp.is_none() && !is_draining(&**other)
        });
        let elsewhere =
            Vec::from_iter(others.iter().flat_map(|other| servers_by_owner.get(&other.uid().unwrap_or_default())));
        // After the servers were read, so that it knows of every end that they show.
        let size = self.preview.size_of(&fleet)?;
        Some(next_size::range(set, &fleet, size, elsewhere.iter().map(AsRef::as_ref)))
    }

    fn free_places(&self, observed: &Observed, now: Timestamp) -> Option<usize> {
        let Caches { fleets, sets, pods, .. } = &self.caches;
        let fleet = owner_in(fleets, observed.set).filter(|fleet| recreate::applies_to(fleet))?;
        // These two stay until someone acts or their replacement has started, so a wait for them would never end.
        let is_orphan = |server: &GameServer| {
            controller_of(server).is_none() || owner_in(sets, server).is_some_and(|set| controller_of(&*set).is_none())
        };
        let is_moving = |server: &GameServer| !server.is_leaving() && observed.should_move(server);

        let servers = self.servers_by_fleet.get(&Key::of(&*fleet));
        let awaited = servers.iter().filter(|server| !is_orphan(server) && !is_moving(server));
        let taken =
            awaited.filter(|server| recreate::takes_a_place(server, pods.get(&Key::of(&***server)).as_deref(), now));
        Some(usize::try_from(fleet.spec.replicas.unwrap_or(0)).unwrap_or(0).saturating_sub(taken.count()))
    }

    async fn create(&self, client: &Client, set: &GameServerSet) -> Result<String, Error> {
        let mut server = new_server(set);
        // Otherwise the server's own controller tries again, and reports why it cannot.
        if server.state() == GameServerState::PortAllocation
            && let Ok(ports) = self.ports.assign(Key::of(set), &server)
        {
            server.spec.ports = ports;
            server.status.get_or_insert_default().state = Some(GameServerState::Creating);
        }
        // On a cluster, that spares it the webhooks. Its own controller checks it instead.
        server.apply_defaults();
        Ok(client.create(server).await?.name_any())
    }

    /// The error of a pass's creations, if it counts against the build. Any other is only retried.
    fn lasting_error<'a>(&self, set: &GameServerSet, created: &'a Result<(), Error>) -> Option<&'a Error> {
        let mut has_lasted = false;
        self.update_backoff(set, |backoff| {
            has_lasted = backoff.note_creations(created.is_ok(), regatta_determinism::now())
        });
        created.as_ref().err().filter(|error| has_lasted || is_refusal(error))
    }

    fn update_backoff(&self, set: &GameServerSet, update: impl FnOnce(&mut CrashLoopBackoff)) {
        self.backoff.lock().get_mut(&set.uid().unwrap_or_default()).map(update);
    }
}

struct Written {
    /// The servers whose writes succeeded.
    names: Vec<String>,
    /// The first error.
    outcome: Result<(), Error>,
}

/// Finishes every write, since the next run must wait to see each.
async fn write_all(writes: Vec<impl Future<Output = Result<String, Error>>>) -> Written {
    let results: Vec<_> = stream::iter(writes).buffer_unordered(PARALLEL_WRITES).collect().await;
    let names = results.iter().flatten().cloned().collect();
    Written { names, outcome: results.into_iter().try_for_each(|result| result.map(drop)) }
}

/// One event tells of a whole pass, since each costs the API a write.
fn summary(verb: &str, names: &[String]) -> Option<String> {
    match names {
        [] => None,
        [only] => Some(format!("{verb} server {only}")),
        [first, others @ ..] => Some(format!("{verb} server {first} and {} more", others.len())),
    }
}

/// Conditional on the version that was seen, so a server that was allocated meanwhile stays.
async fn remove(client: &Client, server: &GameServer) -> Result<String, Error> {
    client.edit(server, server::remove_as_surplus).await.ignore_not_found()?;
    Ok(format!("{} ({})", server.name_any(), server.state()))
}

async fn apply_overflow(client: &Client, set: &GameServerSet, server: &GameServer) -> Result<String, Error> {
    let overflow = set.spec.allocation_overflow.clone().unwrap_or_default();
    let edit = |server: &mut GameServer| {
        server.labels_mut().extend(overflow.labels);
        server.annotations_mut().extend(overflow.annotations);
    };
    client.edit(server, edit).await.ignore_not_found()?;
    Ok(server.name_any())
}

pub(crate) fn new_server(set: &GameServerSet) -> GameServer {
    let template = &set.spec.template;
    let mut server =
        GameServer { metadata: dependent_metadata(set, template), spec: template.spec.clone(), status: None };
    server.metadata.finalizers = template.metadata.as_ref().and_then(|metadata| metadata.finalizers.clone());
    server.spec.scheduling = set.spec.scheduling;
    let labels = server.labels_mut();
    labels.insert(keys::GAME_SERVER_SET.into(), set.name_any());
    labels.insert(keys::FLEET.into(), set.labels().get(keys::FLEET).cloned().unwrap_or_default());
    server
}

/// A new server of the set once it is Ready. Only its labels and its status are for reading, so that copies are small.
pub(crate) fn ready_server(set: &GameServerSet) -> GameServer {
    let mut server = new_server(set);
    server.apply_defaults();
    server.status.get_or_insert_default().state = Some(GameServerState::Ready);
    GameServer { spec: Default::default(), ..server }
}
