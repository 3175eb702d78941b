//! The Fleet controller: keeps one set for the current template, and drains the others once it can be trusted.
//!
//! 1. `outcomes` notes each match that begins or ends, and `builds` adds those to the Fleet's status.
//! 2. `judgement` says which builds should serve. It asks `trial` whether one has failed, by the rules of `evidence`, and
//!    `fallback` whether the one before does better.
//! 3. `plan` turns that into writes to the `sets`, whose sizes `rollout` works out.

pub(crate) mod builds;
mod evidence;
mod fallback;
mod field_owners;
pub(crate) mod forecast;
mod history;
pub(crate) mod judgement;
pub(crate) mod outcomes;
pub(crate) mod plan;
mod rollout;
pub(crate) mod sets;
pub(crate) mod status;
mod trial;
mod waiting;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{ResourceExt, core::Expression};
use parking_lot::Mutex;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, GameServerTemplate, keys};
use regatta_determinism::HashMap;
use regatta_runtime::{
    Client, Controller, Error, Event, IgnoreNotFound, Index, Key, Manager, Outcome, Predicate, ReconcileError,
    Reconciler, Scope,
};

pub(crate) use self::history::revision_of;
use self::{
    history::Entry,
    judgement::Judgement,
    outcomes::{Uncounted, UncountedBySet},
    plan::Action,
    waiting::WaitingRequests,
};
use crate::{
    Allocator, Caches,
    cause::{Cause, is_refusal},
    debounce::{Debounced, Trigger, after_allocations, unless_allocation},
    options::FleetOptions,
    ownership::{controller_of, create_once, fleet_of, has_dependents},
    settings::{FIRST_RETRY, MAX_RETRY},
};

/// Nothing tells a Fleet that the API would now take its set, or that a server it never saw has gone.
const RECHECK: Duration = Duration::from_secs(5);
/// A build's first crashes are judged without delay. Later ones wait their turn, or a crash loop would flood the API.
const URGENT_CRASHES: i64 = 10;

pub(crate) fn install(manager: &mut Manager, caches: &Caches, allocator: Allocator, min_ready: Duration) {
    let uncounted = Arc::new(Mutex::new(HashMap::<Key, UncountedBySet>::default()));
    let counting = uncounted.clone();
    let leadership = manager.leadership();
    caches.servers.observe(move |change| {
        // A standby must not count what the leader has counted.
        if let Some(more) = Uncounted::of(change, min_ready, regatta_determinism::now())
            && leadership.is_leader()
            && let Some(server) = change.after()
            && let Some(fleet) = fleet_of(server)
        {
            let set = controller_of(&**server).map(|set| set.uid.clone()).unwrap_or_default();
            *counting.lock().entry(fleet).or_default().entry(set).or_default() += more;
        }
    });
    let is_counted =
        Predicate::new(move |change| Uncounted::of(change, min_ready, regatta_determinism::now()).is_some());
    let revisions = manager.scoped_cache(Scope::all().labels(Expression::Exists(keys::FLEET.into())));
    let unless_join = |before: &GameServer| fleet_of(before).filter(|_| before.state() != GameServerState::Allocated);
    let waiting = WaitingRequests::default();
    let controller = Controller::new("fleet-controller", &caches.fleets)
        .owns(&caches.sets)
        .owns(&revisions)
        .watches(caches.servers.filter(is_counted.and(unless_allocation())), fleet_of)
        .triggered_by(after_allocations(caches.servers.clone(), unless_join))
        .triggered_by(waiting.clone().sample(allocator))
        .backoff(FIRST_RETRY, MAX_RETRY)
        .workers(4);
    let fleets = Fleets {
        caches: caches.clone(),
        revisions_by_owner: revisions.index_by_owner(),
        uncounted,
        waiting,
        min_ready,
    };
    manager.add(controller, Debounced::new(fleets, trigger_of));
}

/// A Fleet counts its sets, and seldom its servers.
fn trigger_of(fleets: &Fleets, key: &Key) -> Trigger {
    let Some(fleet) = fleets.caches.fleets.get(key) else { return Trigger::Deleted };
    let status = fleet.status.as_ref();
    let is_new = status.and_then(|status| status.builds.last()).is_some_and(|newest| {
        let crashes = newest.recent.lost + newest.recent.early_crashes;
        newest.on_trial_since.is_some() && newest.failure.is_none() && crashes < URGENT_CRASHES
    });
    let has_crashed =
        |by_set: &UncountedBySet| by_set.values().any(|it| it.outcomes.lost + it.outcomes.early_crashes > 0);
    if is_new && fleets.uncounted.lock().get(key).is_some_and(has_crashed) {
        return Trigger::Urgent;
    }
    Trigger::on(&fleet.metadata, status.and_then(|status| status.observed_generation), 0)
}

struct Fleets {
    caches: Caches,
    revisions_by_owner: Index<ControllerRevision, String>,
    uncounted: Arc<Mutex<HashMap<Key, UncountedBySet>>>,
    waiting: WaitingRequests,
    min_ready: Duration,
}

impl Reconciler for Fleets {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let mut uncounted = self.uncounted.lock().remove(&key).unwrap_or_default();
        let Some(fleet) = self.caches.fleets.get(&key) else { return Ok(Outcome::Done) };
        let outcome = self.sync(&fleet, &mut uncounted, &client).await;
        for (set, mut earlier) in uncounted {
            let mut by_fleet = self.uncounted.lock();
            let by_set = by_fleet.entry(key.clone()).or_default();
            earlier += by_set.remove(&set).unwrap_or_default();
            by_set.insert(set, earlier);
        }
        Ok(outcome?)
    }
}

impl Fleets {
    /// Leaves in `uncounted` what is still to be counted.
    async fn sync(&self, fleet: &Fleet, uncounted: &mut UncountedBySet, client: &Client) -> Result<Outcome, Error> {
        let uid = fleet.uid().unwrap_or_default();
        let sets = &self.caches.sets_by_owner.get(&uid);
        let history = self.revisions_by_owner.get(&uid);
        let (revision, entries) = history::plan(fleet, &history, sets);
        let now = regatta_determinism::now();
        let servers = &self.caches.servers_by_owner;
        let judgement = &judgement::judge(&builds::Observed {
            fleet,
            revision,
            history: &history.iter().map(|kept| history::number_of(kept)).collect::<Vec<_>>(),
            sets,
            servers: &|set| servers.get(&set.uid().unwrap_or_default()),
            uncounted,
            min_ready: self.min_ready,
            now,
        });
        if let Some(order) = FleetOptions::of(fleet).undo {
            undo(client, fleet, history::undo(&history, order, judgement.undo_revision)).await.ignore_not_found()?;
            return Ok(Outcome::Done);
        }
        // A history that cannot be written must not hold up the rollout.
        let recorded = record(client, fleet, entries).await;

        let mut plan = plan::plan(
            &plan::Observed {
                fleet,
                sets,
                judgement,
                has_servers: &|set| servers.count(&set.uid().unwrap_or_default()) > 0,
                is_serving: &|set| sets::is_serving(&servers.get(&set.uid().unwrap_or_default())),
                template_of: &|number| history::template_at(&history, number),
            },
            now,
        );
        let is_cache_stale = keep_sets_in_use(client, &mut plan.actions).await?;
        let refusal = apply_all(client, fleet, std::mem::take(&mut plan.actions)).await?;
        let recheck = (refusal.is_some() || is_cache_stale).then_some(RECHECK);
        plan.cause = refusal.or(plan.cause);

        let allocations = uncounted.values().map(|of_set| of_set.new_matches).sum();
        let mut status = status::status(fleet, sets, judgement, &plan, allocations, now);
        status.waiting_requests = self.waiting.of(&Key::of(fleet));
        if fleet.status.as_ref() != Some(&status) {
            let written = client.set_status(fleet, &status).await.ignore_not_found();
            // Without an answer it may have been stored, and a crash that counts twice could fail a good build.
            if written.as_ref().is_err_and(|error| error.status().is_none_or(|answer| answer.code >= 500)) {
                uncounted.clear();
            }
            written?;
            announcement(fleet, judgement).into_iter().for_each(|event| client.record(fleet, event));
        }
        uncounted.clear();
        recorded?;
        Ok(recheck.into_iter().chain(plan.recheck_in).min().map_or(Outcome::Done, Outcome::RequeueAfter))
    }
}

/// The event for a fallback that begins, or that ends by itself.
fn announcement(fleet: &Fleet, judgement: &Judgement) -> Option<Event> {
    match (fleet.status.as_ref()?.fallback, judgement.fallback) {
        (None, Some(_)) => Some(Event::warning("FellBack", &judgement.failure.as_ref()?.message)),
        (Some(ended), None) if ended.failed_revision == judgement.revision && judgement.failure.is_none() => {
            let message =
                format!("Revision {} did no better, so {} serves again", ended.revision, ended.failed_revision);
            Some(Event::warning("WentForward", message))
        }
        _ => None,
    }
}

/// Undoes the rollout, or says why not. Either way it removes the annotation that asked for that.
async fn undo(client: &Client, fleet: &Fleet, target: Result<(i64, GameServerTemplate), String>) -> Result<(), Error> {
    let mut handled = fleet.clone();
    handled.annotations_mut().remove(keys::UNDO);
    let why = match target {
        Err(missing) => missing,
        Ok((number, template)) => {
            let mut undone = handled.clone();
            undone.spec.template = template;
            // Whoever holds a bad rollout and then undoes it wants that to take effect.
            undone.annotations_mut().retain(|key, _| ![keys::PAUSED, keys::CANARY].contains(&key.as_str()));
            let event = Event::normal("Undone", format!("Went back to the template of revision {number}"));
            match client.edit(fleet, |fleet| *fleet = undone).await {
                Err(error) if is_refusal(&error) => error.to_string(),
                written => {
                    let written = written?;
                    client.record(fleet, event);
                    return hand_fields_back(client, fleet, &written).await;
                }
            }
        }
    };
    client.edit(fleet, |fleet| *fleet = handled).await?;
    client.record(fleet, Event::warning("UndoFailed", format!("Cannot undo: {why}")));
    Ok(())
}

async fn hand_fields_back(client: &Client, before: &Fleet, undone: &Fleet) -> Result<(), Error> {
    let Some(writer) = &field_owners::writer_of_template(before, undone) else { return Ok(()) };
    let edit = |fleet: Fleet| async move { client.edit(&fleet, |fleet| field_owners::hand_back(fleet, writer)).await };
    client.retry_on_conflict(&Key::of(undone), edit).await.map(drop)
}

async fn record(client: &Client, fleet: &Fleet, entries: Vec<Entry<'_>>) -> Result<(), Error> {
    for entry in entries.into_iter().filter(|_| fleet.metadata.deletion_timestamp.is_none()) {
        let written = match entry {
            Entry::Add(revision) => {
                let is_current = |kept: &_| history::is_current(kept, fleet);
                create_once(client, fleet, &fleet.spec.template, *revision, is_current).await.map(drop)
            }
            Entry::Renumber(revision, number) => {
                client.edit(revision, |revision| revision.revision = Some(number)).await.map(drop)
            }
            Entry::Drop(revision) => client.delete(revision).await,
        };
        written.ignore_not_found()?;
    }
    Ok(())
}

/// Drops the deletion of each set that has servers after all, and says whether there was one. A new leader's cache may
/// lack all that its predecessor made.
async fn keep_sets_in_use(client: &Client, actions: &mut Vec<Action<'_>>) -> Result<bool, Error> {
    let planned = actions.len();
    for action in std::mem::take(actions) {
        match action {
            Action::Delete(set) if has_dependents::<GameServer>(client, set, keys::GAME_SERVER_SET).await? => {}
            action => actions.push(action),
        }
    }
    Ok(actions.len() < planned)
}

/// Stops at a write that the API refuses, and gives its cause.
async fn apply_all(client: &Client, fleet: &Fleet, actions: Vec<Action<'_>>) -> Result<Option<Cause>, Error> {
    for action in actions {
        match apply(client, fleet, action).await.ignore_not_found() {
            Err(error) if is_refusal(&error) => return Ok(Some(Cause::refusal(error))),
            applied => applied?.into_iter().flatten().for_each(|event| client.record(fleet, event)),
        }
    }
    Ok(None)
}

async fn apply(client: &Client, fleet: &Fleet, action: Action<'_>) -> Result<Option<Event>, Error> {
    let (reason, message) = match action {
        Action::Create(set) => {
            let template = &set.spec.template.clone();
            let has_template = |set: &GameServerSet| set.spec.template.is_equivalent(template);
            let Some(set) = create_once(client, fleet, template, *set, has_template).await? else { return Ok(None) };
            ("CreatingGameServerSet", format!("Created set {}", set.name_any()))
        }
        Action::Scale(set, replicas) => {
            client.scale(set, replicas).await?;
            ("ScalingGameServerSet", format!("Scaled set {} from {} to {replicas}", set.name_any(), set.spec.replicas))
        }
        Action::Configure(set, configured) => {
            client.edit(set, |set| *set = *configured).await?;
            ("UpdatingGameServerSet", format!("Updated the settings of set {}", set.name_any()))
        }
        Action::Delete(set) => {
            client.delete(set).await?;
            ("DeletingGameServerSet", format!("Deleted set {}, which is empty", set.name_any()))
        }
    };
    Ok(Some(Event::normal(reason, message)))
}
