//! Feeds the scheduler from the caches, sends its writes, and passes its answers on.

use std::{sync::Arc, time::Duration};

use futures::channel::mpsc;
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{GameServer, GameServerState};
use regatta_determinism::HashMap;
use regatta_runtime::{Cache, Change, Client, Event, Key, Leadership, Manager, Object};
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{
    clock::ClockMonitor,
    pool::Eligibility,
    request::AllocationRequest,
    routing::Routing,
    scheduler::{DemandChange, RequestNumber, ScheduleResult, Scheduler},
    send::{probe, send},
    write::{Write, WriteResult},
};
use crate::{
    Caches, GamePod, NodeMonitor,
    debounce::STATUS_DELAY,
    nodes,
    options::is_draining,
    outage::{Availability, OutageDetector},
    ownership::controller_of,
    server,
};

pub(super) struct Driver {
    state: Mutex<State>,
    pub(super) client: Client,
    leadership: Leadership,
    pub(super) outages: OutageDetector,
    demand: mpsc::UnboundedSender<DemandChange>,
    write_ended: Notify,
}

struct State {
    clock: ClockMonitor,
    scheduler: Scheduler,
    callers: HashMap<RequestNumber, Caller>,
}

struct Caller {
    answer: oneshot::Sender<ScheduleResult>,
    has_id: bool,
}

/// A request that the scheduler has. Dropping it withdraws the request.
pub(super) struct Submission {
    driver: Arc<Driver>,
    number: RequestNumber,
    answer: oneshot::Receiver<ScheduleResult>,
    /// No server suited it when it came.
    pub(super) must_wait: bool,
}

impl Driver {
    pub(super) fn start(
        manager: &Manager,
        caches: &Caches,
        monitor: NodeMonitor,
        outages: OutageDetector,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<DemandChange>) {
        let (demand, demand_changes) = mpsc::unbounded();
        let (_, process) = regatta_determinism::uuid().as_u64_pair();
        let for_scheduler = caches.clone();
        let scheduler = Scheduler::new(process, move |server| eligibility(&for_scheduler, &monitor, server));
        let driver = Arc::new(Self {
            state: Mutex::new(State { clock: ClockMonitor::default(), scheduler, callers: HashMap::default() }),
            client: manager.client("GameServerAllocation-Allocator"),
            leadership: manager.leadership(),
            outages,
            demand,
            write_ended: Notify::new(),
        });

        driver.follow(caches);
        (driver, demand_changes)
    }

    /// Keeps the scheduler up to date with the servers, and with all that their eligibility depends on.
    fn follow(self: &Arc<Self>, caches: &Caches) {
        let driver = self.clone();
        caches.servers.observe(move |change| {
            driver.outages.note_write();
            driver.with_scheduler(|scheduler| match change {
                Change::Created(server) | Change::Updated { new: server, .. } => scheduler.observe(server.clone()),
                Change::Deleted(server) => scheduler.forget(server),
            });
        });
        let driver = self.clone();
        caches.servers.observe_lists(move |servers, as_of| driver.with_scheduler(|it| it.observe_list(servers, as_of)));

        self.reconsider_on(&caches.pods, caches, |change, _| Vec::from_iter(change.after().map(|pod| Key::of(&**pod))));
        self.reconsider_on(&caches.nodes, caches, |change, caches| {
            let node = change.after().or(change.before());
            keys_of(node.map(|node| caches.active_by_node.get(&node.name_any())))
        });
        self.reconsider_on(&caches.sets, caches, |change, caches| {
            keys_of(reopened(change).and_then(|set| Some(caches.servers_by_owner.get(&set.uid()?))))
        });
        self.reconsider_on(&caches.fleets, caches, |change, caches| {
            keys_of(reopened(change).map(|fleet| caches.servers_of(fleet)))
        });

        self.reroute_on(&caches.fleets, caches, |fleet| Some((Key::of(fleet), fleet.uid()?)));
        self.reroute_on(&caches.sets, caches, |set| {
            controller_of(set).map(|fleet| (Key::of(set).sibling(&fleet.name), fleet.uid.clone()))
        });
    }

    /// `fleet_of` gives the key and the UID of the Fleet that an object bears on.
    fn reroute_on<K: Object>(
        self: &Arc<Self>,
        cache: &Cache<K>,
        caches: &Caches,
        fleet_of: fn(&K) -> Option<(Key, String)>,
    ) {
        let driver = self.clone();
        let caches = caches.clone();
        cache.observe(move |change| {
            let Some((key, uid)) = change.before().or(change.after()).and_then(|object| fleet_of(object)) else {
                return;
            };
            // The caches are read under the lock, so that an older routing never replaces a newer one.
            driver.with_scheduler(|scheduler| {
                let fleet = caches.fleets.get(&key).filter(|fleet| fleet.metadata.uid.as_ref() == Some(&uid));
                let routing = fleet.as_ref().and_then(|fleet| Routing::of(fleet, &caches.sets_by_owner.get(&uid)));
                if scheduler.route(&uid, routing) {
                    let servers = keys_of(fleet.map(|fleet| caches.servers_of(&fleet)));
                    servers.into_iter().for_each(|server| scheduler.reconsider(server));
                }
            });
        });
    }

    fn reconsider_on<K: Object>(self: &Arc<Self>, cache: &Cache<K>, caches: &Caches, affected: Affected<K>) {
        let driver = self.clone();
        let caches = caches.clone();
        cache.observe(move |change| {
            for server in affected(change, &caches) {
                driver.with_scheduler(|scheduler| scheduler.reconsider(server));
            }
        });
    }

    pub(super) fn submit(self: &Arc<Self>, request: Arc<AllocationRequest>) -> Submission {
        let (sender, answer) = oneshot::channel();
        let caller = Caller { answer: sender, has_id: request.idempotency_key.is_some() };
        let (number, must_wait) = self.with_state(|state| {
            let number = state.scheduler.submit(request);
            state.callers.insert(number, caller);
            (number, state.scheduler.is_waiting(number))
        });
        Submission { driver: self.clone(), number, answer, must_wait }
    }

    pub(super) fn with_scheduler<T>(self: &Arc<Self>, step: impl FnOnce(&mut Scheduler) -> T) -> T {
        self.with_state(|state| step(&mut state.scheduler))
    }

    /// Takes one step, and then does all that follows from it.
    fn with_state<T>(self: &Arc<Self>, step: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = step(&mut state);
        let now = regatta_determinism::now();
        state.scheduler.is_clock_steady = state.clock.is_steady(Instant::now(), now);
        let writes = match self.outages.availability() {
            // Requests keep their places, and are placed anew if a game's write changes their server.
            Availability::Paused => Vec::new(),
            _ => std::iter::from_fn(|| state.scheduler.next_write(now)).collect(),
        };
        let effects = state.scheduler.take_effects();
        for (number, mut answer) in effects.answers {
            let Some(caller) = state.callers.remove(&number) else { continue };
            // Once the lease has run out, the next leader may have given this id or player another server.
            let needs_leader = matches!(&answer, ScheduleResult::Allocated(it) if caller.has_id || it.has_tickets());
            if needs_leader && !self.leadership.is_leader() {
                let advice = if caller.has_id { "retry with the id" } else { "ask again" };
                answer = ScheduleResult::Failed(format!(
                    "the leader changed, and a server may have been allocated; {advice}"
                ));
            }
            // A caller that has left needs no answer.
            _ = caller.answer.send(answer);
        }
        drop(state);
        for change in effects.demand {
            // It fails only once the autoscalers have stopped.
            _ = self.demand.unbounded_send(change);
        }
        // On tasks of their own, so that they end even if their callers leave. A call may be dropped
        // after the runtime has gone.
        if let Ok(runtime) = Handle::try_current() {
            for write in writes {
                runtime.spawn(self.clone().write(write));
            }
        }
        result
    }

    async fn write(self: Arc<Self>, write: Write) {
        let outcome = if write.needs_leader && !self.leadership.is_leader() {
            self.with_scheduler(Scheduler::close);
            WriteResult::Refused("this replica no longer leads".into())
        } else if self.outages.availability() == Availability::Available {
            send(&self.client, &write).await
        } else {
            probe(&self.client, &write, &self.outages).await
        };
        if matches!(outcome, WriteResult::Written(_)) {
            self.outages.note_answer();
        }
        let has_landed =
            self.with_scheduler(|scheduler| scheduler.finish(&Key::of(&*write.seen), outcome, Instant::now()));
        self.write_ended.notify_waiters();
        if has_landed {
            sleep(STATUS_DELAY).await;
            self.client.record(&*write.seen, Event::routine(GameServerState::Allocated, "Allocated"));
            for skipped in write.skipped {
                self.client.record(&*write.seen, Event::warning("ActionSkipped", skipped));
            }
        }
    }

    pub(super) async fn watch_for_outages(self: Arc<Self>) {
        // An empty step sends the writes that a pause has held back.
        self.outages.probe(&self.client, &self.leadership, || self.with_state(|_| ())).await;
    }

    pub(super) async fn writes_ended(&self) {
        loop {
            let write_ended = self.write_ended.notified();
            if !self.state.lock().scheduler.is_writing() {
                return;
            }
            write_ended.await;
        }
    }
}

impl Submission {
    pub(super) async fn answer(&mut self, wait: Duration) -> ScheduleResult {
        if !wait.is_zero() {
            if let Ok(answer) = timeout(wait, &mut self.answer).await {
                return answer.unwrap_or(ScheduleResult::Closed);
            }
            self.driver.with_scheduler(|scheduler| scheduler.stop_waiting(self.number));
        }
        (&mut self.answer).await.unwrap_or(ScheduleResult::Closed)
    }

    /// Whether the request is sure to have taken nothing.
    pub(super) fn withdraw(&self) -> bool {
        self.driver
            .with_state(|state| state.callers.remove(&self.number).is_some() && state.scheduler.cancel(self.number))
    }
}

impl Drop for Submission {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// The servers whose eligibility a change may have changed.
type Affected<K> = fn(&Change<K>, &Caches) -> Vec<Key>;

fn keys_of(servers: Option<Vec<Arc<GameServer>>>) -> Vec<Key> {
    servers.iter().flatten().map(|server| Key::of(&**server)).collect()
}

/// The object, if this change calls off its drain.
fn reopened<K: ResourceExt>(change: &Change<K>) -> Option<&K> {
    match change {
        Change::Updated { old, new } if is_draining(&**old) && !is_draining(&**new) => Some(new),
        _ => None,
    }
}

fn eligibility(caches: &Caches, monitor: &NodeMonitor, server: &GameServer) -> Eligibility {
    let node = server.node_name().and_then(|name| caches.nodes.get(&Key::cluster(name)));
    let pod = caches.pods.get(&Key::of(server));
    if !server::is_allocatable(server, pod.as_deref(), node.as_deref()) {
        return Eligibility::Ineligible;
    }
    if is_draining(server) || caches.has_draining_owner(server) {
        return Eligibility::Draining;
    }
    let tolerations = pod.as_deref().map(GamePod::tolerations).unwrap_or_default();
    match node.as_deref().zip(server.node_name()) {
        Some((node, name)) if nodes::is_not_ready(node) || monitor.is_overdue(name) => Eligibility::NodeSuspect,
        Some((node, _)) if nodes::departure(node, tolerations).is_some() => Eligibility::NodeLeaving,
        _ => Eligibility::Eligible,
    }
}
