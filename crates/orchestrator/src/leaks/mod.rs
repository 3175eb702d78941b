//! The leak controller: ends Allocated servers that outstay a limit which their Fleet opted into, and rooms that stay empty.

mod timers;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use regatta_api::{EndReason, GameServer, GameServerState, keys};
use regatta_determinism::HashMap;
use regatta_model::outage::RECOVERY_DELAY;
use regatta_runtime::{
    Client, Controller, Event, IgnoreNotFound, Key, Manager, Outcome, Predicate, ReconcileError, Reconciler,
};
use tokio::time::Instant;

use self::timers::{LeakStatus, LeakTimers};
use crate::{
    Caches,
    metrics::recorder::SharedRecorder,
    options::{self, FleetOptions},
    outage::{Availability, OutageDetector},
    ownership::owner_in,
    server,
    settings::{FIRST_RETRY, MAX_RETRY},
};

pub(crate) fn install(
    manager: &mut Manager,
    caches: &Caches,
    recorder: SharedRecorder,
    outages: OutageDetector,
    may_follow_outage: bool,
) {
    let timers = Arc::new(Mutex::new(HashMap::default()));
    let running = timers.clone();
    // For every Fleet, and on a standby too, so that neither opting in nor a new leader starts from zero.
    caches.servers.observe(move |change| {
        let Some(key) = change.after().or(change.before()).map(|server| Key::of(&**server)) else { return };
        let mut running = running.lock();
        let next = LeakTimers::after(running.remove(&key), change, Instant::now(), regatta_determinism::now());
        running.extend(next.map(|timers| (key, timers)));
    });

    let is_allocated = |server: &Arc<GameServer>| server.state() == GameServerState::Allocated;
    let allocated = caches.servers.filter(Predicate::new(move |change| change.after().is_some_and(is_allocated)));
    let for_fleets = caches.clone();
    let controller = Controller::new("leak-controller", allocated)
        .watches(caches.fleets.filter(Predicate::annotations_changed()), move |fleet| {
            for_fleets.servers_of(fleet).into_iter().filter(is_allocated).map(|server| Key::of(&*server))
        })
        .backoff(FIRST_RETRY, MAX_RETRY)
        .workers(4);
    manager.add(
        controller,
        Leaks { caches: caches.clone(), timers, recorder, outages, may_follow_outage, first_run: OnceLock::new() },
    );
}

struct Leaks {
    caches: Caches,
    timers: Arc<Mutex<HashMap<Key, LeakTimers>>>,
    recorder: SharedRecorder,
    outages: OutageDetector,
    may_follow_outage: bool,
    /// When this replica began to lead, or later.
    first_run: OnceLock<Instant>,
}

impl Reconciler for Leaks {
    async fn reconcile(&self, key: Key, client: Client) -> Result<Outcome, ReconcileError> {
        // An outage of writes leaves no leader to notice it.
        let is_new_leader =
            self.may_follow_outage && self.first_run.get_or_init(Instant::now).elapsed() < RECOVERY_DELAY;
        let Some(timers) = self.timers.lock().get(&key).cloned() else { return Ok(Outcome::Done) };
        let server = &*timers.server;
        let set = owner_in(&self.caches.sets, server);
        let Some(fleet) = set.and_then(|set| owner_in(&self.caches.fleets, &*set)) else { return Ok(Outcome::Done) };

        let (limit, cause) = match timers.status(&FleetOptions::of(&fleet), Instant::now()) {
            LeakStatus::Unlimited => return Ok(Outcome::Done),
            LeakStatus::Within(left) => return Ok(Outcome::RequeueAfter(left)),
            // The game may have taken players, or ended its match, while the API was away.
            LeakStatus::Leaked(..) if is_new_leader || self.outages.availability() != Availability::Available => {
                return Ok(Outcome::RequeueAfter(RECOVERY_DELAY));
            }
            LeakStatus::Leaked(limit, cause) => (limit, cause),
        };
        let reason = if limit == keys::CLOSE_EMPTY_AFTER { EndReason::EmptyRoom } else { EndReason::LeakLimit };
        let ended =
            client.edit(server, |server| server::terminate(server, GameServerState::Shutdown, reason, &cause)).await;
        // That is how a room usually ends, so its record is enough.
        if ended.ignore_not_found()?.is_some() && reason != EndReason::EmptyRoom {
            let mut recorder = self.recorder.lock();
            let of_fleet = Key::of(&*fleet);
            if self.caches.fleets.get(&of_fleet).is_some() {
                recorder.count_leak(of_fleet, limit.trim_start_matches(options::PREFIX));
            }
            // On the Fleet too, since the server is about to vanish.
            client.record(&*fleet, Event::warning("LeakLimit", format!("Ended {}. {cause}", key.name())));
            client.record(server, Event::warning("LeakLimit", cause));
        }
        Ok(Outcome::Done)
    }
}
