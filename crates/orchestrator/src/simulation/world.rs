//! One Fleet under the real plans, with their writes applied as the API would and checked as they land.

use std::{
    collections::{BTreeMap, HashMap},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use GameServerState::{Ready, Scheduled, Shutdown, Unhealthy};
use kube::ResourceExt;
use regatta_api::{
    EndReason, Fleet, GameServer, GameServerSet, GameServerState, GameServerTemplate, autoscaler::Policy, keys,
};
use serde_json::json;
use tokio::time::Instant;

use super::store::Store;
use crate::{
    autoscaler::demand::Demand,
    autoscaler::{
        policy, preview,
        recommendation::{Observed, Recommendation},
        stabilization::StabilizationWindow,
    },
    fixtures::{at, merged},
    fleet::{
        self, builds,
        judgement::judge,
        outcomes::{Uncounted, UncountedBySet},
        plan::Action,
    },
    recreate,
    server::terminate,
    set::{self, backoff::CrashLoopBackoff},
};

pub(super) const FLEET: &str = "fleet";
const MIN_READY: Duration = Duration::from_secs(10);

pub(super) struct World {
    pub(super) fleets: Store<Fleet>,
    pub(super) sets: Store<GameServerSet>,
    pub(super) servers: Store<GameServer>,
    pub(super) policy: Option<Policy>,
    pub(super) scale_down_delay: Duration,
    pub(super) second: i64,
    /// How many servers have been made.
    pub(super) started: usize,
    /// No server may be made that takes the Fleet past this many.
    pub(super) ceiling: Option<usize>,
    /// The ceiling of a Fleet of this many replicas, if its strategy has one.
    ceiling_of: Box<dyn Fn(i32) -> Option<usize>>,
    /// No Ready server of this set may be removed.
    pub(super) untouchable: Option<String>,
    backoff: HashMap<String, CrashLoopBackoff>,
    uncounted: UncountedBySet,
    history: BTreeMap<i64, GameServerTemplate>,
    window: (StabilizationWindow, Instant),
    /// For each key, the versions of the three stores that its next run waits for.
    awaited: HashMap<String, [usize; 3]>,
}

impl World {
    pub(super) fn new(
        fleet: Fleet,
        policy: Option<Policy>,
        ceiling_of: impl Fn(i32) -> Option<usize> + 'static,
    ) -> Self {
        let mut fleets = Store::new();
        fleets.create(fleet);
        fleets.deliver();
        let mut world = Self {
            fleets,
            sets: Store::new(),
            servers: Store::new(),
            policy,
            scale_down_delay: Duration::ZERO,
            second: 0,
            started: 0,
            ceiling: None,
            ceiling_of: Box::new(ceiling_of),
            untouchable: None,
            backoff: HashMap::new(),
            uncounted: UncountedBySet::default(),
            history: BTreeMap::new(),
            window: (StabilizationWindow::default(), Instant::now()),
            awaited: HashMap::new(),
        };
        world.reset_ceiling();
        world
    }

    pub(super) fn replicas(&self) -> i32 {
        self.fleets.live[FLEET].spec.replicas.unwrap()
    }

    pub(super) fn scale(&mut self, replicas: i32) {
        self.fleets.edit_spec(FLEET, |fleet| fleet.spec.replicas = Some(replicas));
        self.ceiling = self.ceiling.max((self.ceiling_of)(replicas));
    }

    /// For a Fleet at rest, whose earlier sizes no longer excuse anything.
    pub(super) fn reset_ceiling(&mut self) {
        self.ceiling = (self.ceiling_of)(self.replicas());
    }

    pub(super) fn live(&self, test: impl Fn(GameServerState) -> bool) -> Vec<Arc<GameServer>> {
        self.servers.live.values().filter(|server| test(server.state())).cloned().collect()
    }

    pub(super) fn turn(&mut self, server: &GameServer, state: GameServerState) {
        let now = at(self.second).to_string();
        self.servers.edit(&server.name_any(), |server| {
            server.status.as_mut().unwrap().state = Some(state);
            server.annotations_mut().extend((state == Ready).then(|| (keys::READY_AT.into(), now)));
        });
    }

    pub(super) fn evict(&mut self, server: &GameServer) {
        self.servers.edit(&server.name_any(), |server| terminate(server, Unhealthy, EndReason::Evicted, "Evicted"));
    }

    /// Brings up to this many changes to each cache.
    pub(super) fn deliver(&mut self, [fleets, sets, servers]: [usize; 3]) {
        (0..fleets).map_while(|_| self.fleets.deliver()).for_each(drop);
        for change in (0..sets).map_while(|_| self.sets.deliver()) {
            if let Some(set) = change.after() {
                self.backoff.entry(set.name_any()).or_insert_with(|| CrashLoopBackoff::restored(set));
            }
        }
        for change in (0..servers).map_while(|_| self.servers.deliver()) {
            if let Some(backoff) = change.after().and_then(|server| self.backoff.get_mut(set_of(server))) {
                backoff.observe(&change, at(self.second));
            }
            if let Some((server, more)) = change.after().zip(Uncounted::of(&change, MIN_READY, at(self.second))) {
                *self.uncounted.entry(set_of(server).into()).or_default() += more;
            }
        }
    }

    /// Loses all that is in memory, and lists anew.
    pub(super) fn restart(&mut self) {
        self.deliver([usize::MAX; 3]);
        self.backoff = self.sets.cached.values().map(|set| (set.name_any(), CrashLoopBackoff::restored(set))).collect();
        self.window.0 = StabilizationWindow::default();
        self.uncounted.clear();
    }

    /// Runs a key's reconciler, unless the caches have yet to show its last writes.
    fn run(&mut self, key: &str, reconcile: impl FnOnce(&mut Self)) {
        let versions = |world: &Self| [world.fleets.version, world.sets.version, world.servers.version];
        let [fleets, sets, servers] = self.awaited.get(key).copied().unwrap_or_default();
        if self.fleets.has_shown(fleets) && self.sets.has_shown(sets) && self.servers.has_shown(servers) {
            let before = versions(self);
            reconcile(self);
            let after = versions(self);
            self.awaited
                .insert(key.into(), [0, 1, 2].map(|kind| if after[kind] > before[kind] { after[kind] } else { 0 }));
        }
    }

    fn demand(&self) -> Demand {
        Demand { servers: self.servers.cached.values().cloned().collect(), ..Demand::default() }
    }

    fn next_size(&self, set: &GameServerSet) -> Option<RangeInclusive<usize>> {
        let annotations = json!({keys::SCALE_DOWN_DELAY: format!("{}s", self.scale_down_delay.as_secs())});
        let spec = json!({"fleetName": FLEET, "policy": self.policy.as_ref()?});
        let autoscaler = merged(json!({"metadata": {"annotations": annotations}}), json!({"spec": spec}));
        let fleet = &self.fleets.cached[FLEET];
        let size = preview::next_size(&autoscaler, fleet, None, || self.demand(), &|_| 0, at(self.second))?;
        let elsewhere = self.servers.cached.values().filter(|server| set_of(server) != set.name_any());
        Some(set::next_size::range(set, fleet, size, elsewhere.map(AsRef::as_ref)))
    }

    pub(super) fn run_autoscaler(&mut self) {
        let Some(policy) = self.policy.clone() else { return };
        self.run("autoscaler", |world| {
            let fleet = world.fleets.cached[FLEET].clone();
            let observed = Observed {
                fleet: &fleet,
                demand: &world.demand(),
                load: &|_| 0,
                answer: &|_, _| Recommendation::Pending,
                for_goal: &|_, _| 0,
                party_size: None,
                now: at(world.second),
            };
            let Recommendation::Scale { replicas, .. } = policy::decide(&policy, &observed).recommendation else {
                panic!("no result")
            };
            let (before, now) =
                (fleet.spec.replicas.unwrap(), world.window.1 + Duration::from_secs(world.second as u64));
            let (size, _) = world.window.0.hold(replicas, before, world.scale_down_delay, now);
            if size != before {
                world.scale(size);
            }
        });
    }

    pub(super) fn run_fleet(&mut self) {
        self.run(FLEET, |world| {
            let (fleet, sets) =
                (world.fleets.cached[FLEET].clone(), Vec::from_iter(world.sets.cached.values().cloned()));
            let (revision, now) = (fleet.annotations()["revision"].parse().unwrap(), at(world.second));
            world.history.retain(|_, template| *template != fleet.spec.template);
            world.history.insert(revision, fleet.spec.template.clone());
            let servers = |set: &GameServerSet| {
                Vec::from_iter(world.servers.cached.values().filter(|server| set_of(server) == set.name_any()).cloned())
            };
            let judgement = &judge(&builds::Observed {
                fleet: &fleet,
                revision,
                history: &Vec::from_iter(world.history.keys().copied()),
                sets: &sets,
                servers: &servers,
                uncounted: &world.uncounted,
                min_ready: MIN_READY,
                now,
            });
            let has_servers = &|set: &GameServerSet| !servers(set).is_empty();
            let is_serving = &|set: &GameServerSet| fleet::sets::is_serving(&servers(set));
            let template_of = &|revision| world.history.get(&revision).cloned();
            let plan = fleet::plan::plan(
                &fleet::plan::Observed { fleet: &fleet, sets: &sets, judgement, has_servers, is_serving, template_of },
                now,
            );
            if plan.actions.iter().all(|action| world.apply(action)) && world.fleets.is_current(&fleet) {
                let status = Some(fleet::status::status(&fleet, &sets, judgement, &plan, 0, now));
                if status != fleet.status {
                    world.fleets.edit(FLEET, |fleet| fleet.status = status);
                }
                world.uncounted.clear();
            }
        });
    }

    /// False on a conflict.
    fn apply(&mut self, action: &Action) -> bool {
        match action {
            Action::Configure(set, _) | Action::Delete(set) if !self.sets.is_current(set) => return false,
            Action::Create(set) => self.sets.create(GameServerSet::clone(set)),
            Action::Scale(set, replicas) => self.sets.edit_spec(&set.name_any(), |set| set.spec.replicas = *replicas),
            Action::Configure(set, configured) => self.sets.edit(&set.name_any(), |set| set.clone_from(configured)),
            Action::Delete(set) => {
                let left = self.servers.live.values().filter(|server| set_of(server) == set.name_any());
                assert_eq!(left.count(), 0, "a set was deleted with its servers");
                self.sets.delete(&set.name_any());
            }
        }
        true
    }

    pub(super) fn run_set(&mut self, name: &str) {
        self.run(name, |world| {
            let set = world.sets.cached[name].clone();
            let servers =
                Vec::from_iter(world.servers.cached.values().filter(|server| set_of(server) == name).cloned());
            let fleet = &world.fleets.cached[FLEET];
            let free_places = (fleet.spec.replicas.unwrap() as usize).saturating_sub(world.servers.cached.len());
            let observed = set::observed::Observed {
                set: &set,
                servers: &servers,
                backoff: &world.backoff[name],
                free_places: recreate::applies_to(fleet).then_some(free_places),
                next_size: &|| world.next_size(&set),
                nodes: 1,
                load: &|_| 0,
                move_reason: &|_| None,
                pending_reason: &|_| None,
            };
            let plan = set::plan::plan(&observed, at(world.second));
            if plan.is_filled {
                world.backoff.get_mut(name).unwrap().filled();
            }
            if set.status.as_ref() != Some(&plan.status) {
                if !world.sets.is_current(&set) {
                    return;
                }
                world.sets.edit(name, |set| set.status = Some(plan.status));
            }
            plan.remove.iter().for_each(|server| world.remove(server));
            (0..plan.create).for_each(|_| world.create(&set));
        });
    }

    fn remove(&mut self, seen: &GameServer) {
        if self.servers.is_current(seen) {
            let state = self.servers.live[&seen.name_any()].state();
            assert!(!state.is_in_use(), "a match was ended");
            assert!(
                state != Ready || self.untouchable.as_deref() != Some(set_of(seen)),
                "a bad build cost a Ready server"
            );
            self.servers.edit(&seen.name_any(), |server| {
                server.annotations_mut().insert(keys::CAUSE.into(), crate::server::ending::SURPLUS.into());
                server.status.as_mut().unwrap().state = Some(Shutdown);
            });
        }
    }

    fn create(&mut self, set: &GameServerSet) {
        let mut server = set::new_server(set);
        server.apply_defaults();
        server.status.as_mut().unwrap().state = Some(Scheduled);
        self.servers.create(server);
        self.started += 1;
        let count = self.live(|state| !state.is_final()).len();
        assert!(
            self.ceiling.is_none_or(|ceiling| count <= ceiling),
            "{count} servers pass the surge bound {:?}",
            self.ceiling
        );
    }
}

pub(super) fn set_of(server: &GameServer) -> &str {
    &server.labels()[keys::GAME_SERVER_SET]
}
