//! The FleetAutoscaler controller: sets a Fleet's replicas whenever the Fleet changes, and at an interval.
//!
//! `policy` asks `buffer`, `capacity` or a `remote` for a recommendation. A `goal` may raise its buffer, and `stabilization` delays a scale-down.

pub(crate) mod buffer;
mod capacity;
pub(crate) mod demand;
pub(crate) mod goal;
mod http;
pub(crate) mod policy;
pub(crate) mod preview;
pub(crate) mod recommendation;
mod remote;
pub(crate) mod stabilization;
mod status;

use std::{cell::RefCell, mem, time::Duration};

use futures::{StreamExt, channel::mpsc, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{Fleet, FleetAutoscaler};
use regatta_determinism::{HashMap, HashSet};
use regatta_runtime::{
    Cache, Client, Controller, Event, IgnoreNotFound, Key, Manager, Outcome, Predicate, ReconcileError, Reconciler,
};
use tokio::time::Instant;

use self::{
    demand::Demand,
    goal::{Sizing, SlowShrink, Unit},
    policy::Decision,
    preview::{GoalBuffers, Preview},
    recommendation::{Observed, Recommendation},
    remote::Poller,
    stabilization::StabilizationWindow,
    status::{Applied, Run},
};
use crate::{
    Allocator, Caches, Goal,
    allocation::DemandChange,
    debounce::{Debounced, Trigger},
    meter::Meter,
    options::{AutoscalerOptions, is_draining},
    ownership::fleet_of,
    set::counts_differently,
    settings::{FIRST_RETRY, MAX_RETRY},
};

/// A goal's buffer shrinks with time alone, so its autoscaler runs at least this often.
const GOAL_INTERVAL: Duration = Duration::from_secs(10);
/// Until one of a Fleet's servers has turned Ready.
const ASSUMED_LOAD_SECONDS: f64 = 10.0;

pub(crate) fn install(
    manager: &mut Manager,
    caches: &Caches,
    allocator: Allocator,
    meter: Meter,
    demand_changes: mpsc::UnboundedReceiver<DemandChange>,
) -> Preview {
    let autoscalers = manager.cache::<FleetAutoscaler>();
    let by_fleet = autoscalers.index(|autoscaler| [fleet_key(autoscaler)]);
    let goal_buffers = GoalBuffers::default();
    let preview = Preview {
        caches: caches.clone(),
        allocator: allocator.clone(),
        by_fleet: by_fleet.clone(),
        goal_buffers: goal_buffers.clone(),
    };
    let by_namespace = autoscalers.index(FleetAutoscaler::namespace);
    let for_demand = by_fleet.clone();
    let in_demand = demand_changes.ready_chunks(1024).flat_map(move |changes| {
        let autoscalers = HashSet::from_iter(changes).into_iter().flat_map(|change| match change {
            DemandChange::Fleet(fleet) => for_demand.get(&fleet),
            DemandChange::Namespace(namespace) => by_namespace.get(&namespace),
        });
        stream::iter(autoscalers.map(|autoscaler| Key::of(&*autoscaler)).collect::<Vec<_>>())
    });
    let (answers, responded) = mpsc::unbounded();
    let edited = Predicate::generation_changed().or(Predicate::annotations_changed());
    // Several autoscalers on one Fleet keep to their intervals, or they would fight at full speed.
    let only_one_of = move |fleet: Key| match &by_fleet.get(&fleet)[..] {
        [only] => Some(Key::of(&**only)),
        _ => None,
    };
    let for_servers = only_one_of.clone();
    let controller = Controller::new("fleetautoscaler-controller", autoscalers.filter(edited))
        .watches(&caches.fleets, move |fleet| only_one_of(Key::of(fleet)))
        // A decision reads the servers, and may have seen a state that was too brief to show in the Fleet's status.
        .watches(caches.servers.filter(Predicate::on_update(counts_differently)), move |server| {
            fleet_of(server).and_then(&for_servers)
        })
        .triggered_by(responded)
        .triggered_by(in_demand)
        .backoff(FIRST_RETRY, MAX_RETRY)
        .workers(4);
    let reconciler = Autoscalers {
        caches: caches.clone(),
        allocator,
        meter,
        autoscalers,
        states: Mutex::default(),
        goal_buffers,
        answers,
    };
    manager.add(controller, Debounced::new(reconciler, Autoscalers::trigger_of));
    preview
}

fn fleet_key(autoscaler: &FleetAutoscaler) -> Key {
    Key::of(autoscaler).sibling(&autoscaler.spec.fleet_name)
}

fn interval(autoscaler: &FleetAutoscaler) -> Duration {
    let seconds = autoscaler.spec.sync.as_ref().and_then(|sync| u64::try_from(sync.fixed_interval?.seconds).ok());
    Duration::from_secs(seconds.filter(|seconds| *seconds > 0).unwrap_or(30))
}

struct Autoscalers {
    caches: Caches,
    allocator: Allocator,
    meter: Meter,
    autoscalers: Cache<FleetAutoscaler>,
    states: Mutex<HashMap<Key, AutoscalerState>>,
    goal_buffers: GoalBuffers,
    /// Wakes an autoscaler whose webhook or module has answered.
    answers: mpsc::UnboundedSender<Key>,
}

/// What lasts from run to run, for one spec and one Fleet.
#[derive(Default)]
struct AutoscalerState {
    /// The autoscaler's UID and generation, and the Fleet's UID.
    identity: (Option<String>, Option<i64>, Option<String>),
    /// By their index in the chain.
    pollers: HashMap<usize, Poller>,
    shrinks: HashMap<Unit, SlowShrink>,
    window: StabilizationWindow,
    scaled_at: Option<Time>,
}

impl Reconciler for Autoscalers {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let state = self.states.lock().remove(&key);
        let autoscaler =
            self.autoscalers.get(&key).filter(|autoscaler| autoscaler.metadata.deletion_timestamp.is_none());
        let Some(autoscaler) = autoscaler else {
            self.goal_buffers.lock().remove(&key);
            return Ok(Outcome::Done);
        };
        let fleet = self.caches.fleets.get(&fleet_key(&autoscaler));

        let identity = (autoscaler.uid(), autoscaler.metadata.generation, fleet.as_ref().and_then(|fleet| fleet.uid()));
        let mut state = state.filter(|state| state.identity == identity).unwrap_or_default();
        state.identity = identity;
        let outcome = self.run(&autoscaler, fleet.as_deref(), &mut state, &client).await;
        self.states.lock().insert(key, state);
        outcome
    }
}

impl Autoscalers {
    /// An autoscaler reads all servers of its Fleet, and each of them wakes it.
    fn trigger_of(&self, key: &Key) -> Trigger {
        let Some(autoscaler) = self.autoscalers.get(key) else { return Trigger::Deleted };
        let status = autoscaler.status.as_ref();
        // A wake from zero must not wait, and has few servers to read.
        if status.is_some_and(status::is_at_zero) && self.allocator.is_awaited(&fleet_key(&autoscaler)) {
            return Trigger::Urgent;
        }
        let servers = status.and_then(|status| status.current_replicas.try_into().ok()).unwrap_or(0);
        Trigger::on(&autoscaler.metadata, status.and_then(|status| status.observed_generation), servers)
    }

    async fn run(
        &self,
        autoscaler: &FleetAutoscaler,
        fleet: Option<&Fleet>,
        state: &mut AutoscalerState,
        client: &Client,
    ) -> Result<Outcome, ReconcileError> {
        let (options, _) = AutoscalerOptions::read(autoscaler);
        let mut next_run = interval(autoscaler).min(options.goal.map_or(Duration::MAX, |_| GOAL_INTERVAL));
        let run = match fleet {
            None => Run::NoFleet,
            Some(fleet) if fleet.metadata.deletion_timestamp.is_some() || is_draining(fleet) => {
                return Ok(Outcome::RequeueAfter(next_run));
            }
            Some(fleet) => {
                let (Decision { recommendation, policy, failures }, explanation) =
                    self.decide(autoscaler, &options, fleet, state);
                let before = fleet.spec.replicas.unwrap_or(0);
                let current = fleet.status.as_ref().map_or(0, |status| status.replicas);
                let kept =
                    Applied { policy, failures, current, wanted: before, size: before, bound: None, explanation };
                match recommendation {
                    Recommendation::Pending => return Ok(Outcome::RequeueAfter(next_run)),
                    Recommendation::Failed(why) => Run::Failed(why),
                    Recommendation::Inactive => Run::Inactive { current, size: before },
                    Recommendation::Keep => Run::Applied(kept),
                    Recommendation::Scale { replicas: wanted, bound } => {
                        let (size, held_for) =
                            state.window.hold(wanted, before, options.scale_down_delay, Instant::now());
                        next_run = next_run.min(held_for.unwrap_or(next_run));
                        if size != before {
                            scale(client, autoscaler, fleet, size).await?;
                            state.scaled_at = Some(Time(regatta_determinism::now()));
                        }
                        Run::Applied(Applied { wanted, size, bound, ..kept })
                    }
                }
            }
        };

        let mut status = status::status(autoscaler, &run, regatta_determinism::now());
        status.last_scale_time = state.scaled_at.clone().or(status.last_scale_time);
        if autoscaler.status.as_ref() != Some(&status) {
            client.set_status(autoscaler, &status).await.ignore_not_found()?;
            status::events(autoscaler, &run, &status).into_iter().for_each(|event| client.record(autoscaler, event));
        }
        state.scaled_at = None;
        Ok(Outcome::RequeueAfter(next_run))
    }

    /// Keeps just the pollers that the decision asked, so that an entry out of turn makes no calls. The text explains the goal's buffer.
    fn decide(
        &self,
        autoscaler: &FleetAutoscaler,
        options: &AutoscalerOptions,
        fleet: &Fleet,
        state: &mut AutoscalerState,
    ) -> (Decision, String) {
        let AutoscalerState { pollers, shrinks, .. } = state;
        let (shrinks, explanation) = (RefCell::new(shrinks), RefCell::new(String::new()));
        let for_goal = |unit: Unit, free| {
            let Some(goal) = options.goal else { return 0 };
            let sizing = self.size_for(goal, fleet, &unit, free, &mut shrinks.borrow_mut());
            explanation.replace(sizing.explain(&unit));
            self.goal_buffers.lock().insert(Key::of(autoscaler), sizing.size);
            sizing.size
        };
        let idle = RefCell::new(mem::take(pollers));
        let asked = RefCell::new(pollers);
        let answer = |chain_index, remote| {
            let poller = idle.borrow_mut().remove(&chain_index).unwrap_or_else(|| {
                let fleets = self.caches.fleets.clone();
                let fleet = Key::of(fleet);
                let answers = self.answers.clone();
                let key = Key::of(autoscaler);
                // It fails only once the controller has stopped.
                let wake = move || _ = answers.unbounded_send(key.clone());
                Poller::start(remote, interval(autoscaler), move || fleets.get(&fleet), wake)
            });
            asked.borrow_mut().entry(chain_index).or_insert(poller).latest()
        };
        let now = regatta_determinism::now();
        let most_wanted = |demand: &Demand| policy::most_wanted(&autoscaler.spec.policy, fleet, demand, now);
        let observed = Observed {
            fleet,
            demand: &Demand::of(fleet, &self.caches, &self.allocator, most_wanted),
            load: &|node| self.caches.active_by_node.count(node),
            answer: &answer,
            for_goal: &for_goal,
            party_size: options.party_size,
            now,
        };
        (policy::decide(&autoscaler.spec.policy, &observed), explanation.take())
    }

    fn size_for(
        &self,
        goal: Goal,
        fleet: &Fleet,
        unit: &Unit,
        free: u64,
        shrinks: &mut HashMap<Unit, SlowShrink>,
    ) -> Sizing {
        let reading = self.meter.read(&Key::of(fleet), unit);
        let (load_seconds, now) = (reading.load_seconds.unwrap_or(ASSUMED_LOAD_SECONDS), self.meter.now());
        let shrink = shrinks.entry(unit.clone()).or_insert_with(|| SlowShrink::starting_at(free, load_seconds, now));
        shrink.follow(Sizing::new(goal, &reading.flows, load_seconds, now), now)
    }
}

async fn scale(client: &Client, autoscaler: &FleetAutoscaler, fleet: &Fleet, size: i32) -> Result<(), ReconcileError> {
    let change = format!("Fleet {} from {} to {size}", fleet.name_any(), fleet.spec.replicas.unwrap_or(0));
    let scaled = client.scale(fleet, size).await;
    let event = match &scaled {
        Ok(()) => Event::normal("AutoScalingFleet", format!("Scaled {change}")),
        Err(error) => Event::warning("AutoScalingFleetError", format!("Cannot scale {change}: {error}")),
    };
    client.record(autoscaler, event);
    Ok(scaled?)
}
