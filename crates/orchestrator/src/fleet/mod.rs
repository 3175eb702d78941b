//! The Fleet controller: keeps one set for the current template, and drains the others.

mod history;
pub(crate) mod plan;
mod rollout;
pub(crate) mod status;

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{ResourceExt, core::Expression};
use parking_lot::Mutex;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use regatta_runtime::{
    Change, Client, Controller, Error, Event, IgnoreNotFound, Index, Key, Manager, Outcome, Predicate, ReconcileError,
    Reconciler, Scope,
};

use self::{history::Entry, plan::Action};
use crate::{
    Caches,
    cause::{Cause, is_refusal},
    debounce::{Debounced, Trigger},
    options::{FleetOptions, Undo},
    ownership::{fleet_of, has_dependents},
    settings::{FIRST_RETRY, MAX_RETRY},
};

/// Nothing tells a Fleet that the API would now take its set, or that a server it never saw has gone.
const RECHECK: Duration = Duration::from_secs(5);

pub(crate) fn install(manager: &mut Manager, caches: &Caches) {
    let uncounted = Arc::new(Mutex::new(HashMap::new()));
    let counting = uncounted.clone();
    let leadership = manager.leadership();
    caches.servers.observe(move |change| {
        // A standby must not count what the leader has counted.
        if is_allocation(change)
            && leadership.is_leader()
            && let Some(fleet) = change.after().and_then(|server| fleet_of(server))
        {
            *counting.lock().entry(fleet).or_default() += 1;
        }
    });
    let revisions = manager.scoped_cache(Scope::all().labels(Expression::Exists(keys::FLEET.into())));
    let controller = Controller::new("fleet-controller", &caches.fleets)
        .owns(&caches.sets)
        .owns(&revisions)
        .watches(caches.servers.filter(Predicate::new(is_allocation)), fleet_of)
        .backoff(FIRST_RETRY, MAX_RETRY)
        .workers(4);
    let fleets = Fleets { caches: caches.clone(), revisions_by_owner: revisions.index_by_owner(), uncounted };
    manager.add(controller, Debounced::new(fleets, trigger_of));
}

/// A Fleet counts its sets, and not its servers.
fn trigger_of(fleets: &Fleets, key: &Key) -> Trigger {
    let Some(fleet) = fleets.caches.fleets.get(key) else { return Trigger::Deleted };
    Trigger::on(&fleet.metadata, fleet.status.as_ref().and_then(|status| status.observed_generation), 0)
}

fn is_allocation(change: &Change<GameServer>) -> bool {
    let is_allocated = |server: &GameServer| server.state() == GameServerState::Allocated;
    matches!(change, Change::Updated { old, new } if !is_allocated(old) && is_allocated(new))
}

struct Fleets {
    caches: Caches,
    revisions_by_owner: Index<ControllerRevision, String>,
    /// Allocations that each Fleet's status has yet to count.
    uncounted: Arc<Mutex<HashMap<Key, i64>>>,
}

impl Reconciler for Fleets {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        let Some(fleet) = self.caches.fleets.get(&key) else {
            self.uncounted.lock().remove(&key);
            return Ok(Outcome::Done);
        };
        let uid = fleet.uid().unwrap_or_default();
        let sets = self.caches.sets_by_owner.get(&uid);
        let history = self.revisions_by_owner.get(&uid);
        if let Some(order) = FleetOptions::of(&fleet).undo {
            undo(&client, &fleet, &history, order).await.ignore_not_found()?;
            return Ok(Outcome::Done);
        }

        let (revision, entries) = history::plan(&fleet, &history, &sets);
        // A history that cannot be written must not hold up the rollout.
        let recorded = record(&client, &fleet, entries).await;

        let has_servers = |set: &GameServerSet| self.caches.servers_by_owner.count(&set.uid().unwrap_or_default()) > 0;
        let mut plan = plan::plan(&fleet, revision, &sets, has_servers);
        let is_cache_stale = keep_sets_in_use(&client, &mut plan.actions).await?;
        let refusal = apply_all(&client, &fleet, std::mem::take(&mut plan.actions)).await?;
        let outcome = if refusal.is_some() || is_cache_stale { Outcome::RequeueAfter(RECHECK) } else { Outcome::Done };
        plan.cause = refusal.or(plan.cause);

        let allocations = self.uncounted.lock().get(&key).copied().unwrap_or(0);
        let status = status::status(&fleet, &sets, &plan, allocations, Timestamp::now());
        if fleet.status.as_ref() != Some(&status) {
            client.set_status(&*fleet, &status).await.ignore_not_found()?;
            self.uncounted.lock().entry(key).and_modify(|uncounted| *uncounted -= allocations);
        }
        recorded?;
        Ok(outcome)
    }
}

/// Undoes the rollout, or says why not. Either way it removes the annotation that asked for that.
async fn undo(client: &Client, fleet: &Fleet, history: &[Arc<ControllerRevision>], order: Undo) -> Result<(), Error> {
    let mut handled = fleet.clone();
    handled.annotations_mut().remove(keys::UNDO);
    let why = match history::undo(fleet, history, order) {
        Err(missing) => missing,
        Ok((number, template)) => {
            let mut undone = handled.clone();
            undone.spec.template = template;
            // Whoever pauses a bad rollout and then undoes it wants that to take effect.
            undone.annotations_mut().remove(keys::PAUSED);
            let event = Event::normal("Undone", format!("Went back to the template of revision {number}"));
            match client.edit(fleet, |fleet| *fleet = undone).await {
                Err(error) if is_refusal(&error) => error.to_string(),
                written => return written.map(|_| client.record(fleet, event)),
            }
        }
    };
    client.edit(fleet, |fleet| *fleet = handled).await?;
    client.record(fleet, Event::warning("UndoFailed", format!("Cannot undo: {why}")));
    Ok(())
}

async fn record(client: &Client, fleet: &Fleet, entries: Vec<Entry<'_>>) -> Result<(), Error> {
    for entry in entries.into_iter().filter(|_| fleet.metadata.deletion_timestamp.is_none()) {
        let written = match entry {
            Entry::Add(revision) => client.create(*revision).await.map(drop),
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
        match apply(client, action).await.ignore_not_found() {
            Err(error) if is_refusal(&error) => return Ok(Some(Cause::refusal(error))),
            applied => applied?.into_iter().for_each(|event| client.record(fleet, event)),
        }
    }
    Ok(None)
}

async fn apply(client: &Client, action: Action<'_>) -> Result<Event, Error> {
    let (reason, message) = match action {
        Action::Create(set) => {
            ("CreatingGameServerSet", format!("Created set {}", client.create(*set).await?.name_any()))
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
    Ok(Event::normal(reason, message))
}
