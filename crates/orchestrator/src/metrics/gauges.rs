//! The series that are functions of the objects at one moment.

use std::{fmt, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use regatta_api::{
    Amount, Fleet, FleetAutoscaler, GameServer, GameServerSet, autoscaler::FleetAutoscalerStatus, set::Totals,
};
use regatta_determinism::HashMap;
use regatta_model::seats::{self, Seat, SeatState};
use regatta_runtime::{Key, Object};

use super::{
    recorder::series_owner,
    scrape::{Labels, STATES, Scrape, fleet_labels, labels, with},
};
use crate::{autoscaler::policy::active_buffer, conditions, ownership::controller_of};

type Series = Vec<(Labels, i64)>;

#[derive(Debug, Default)]
pub(super) struct Snapshot {
    pub(super) fleets: Vec<Arc<Fleet>>,
    pub(super) sets: Vec<Arc<GameServerSet>>,
    pub(super) servers: Vec<Arc<GameServer>>,
    pub(super) autoscalers: Vec<Arc<FleetAutoscaler>>,
    pub(super) nodes: Vec<Arc<Node>>,
    /// Requests that wait for a server, by namespace.
    pub(super) waiting: HashMap<String, i64>,
    /// The time between the retries of each set that backs off, by its UID.
    pub(super) delays: HashMap<String, Duration>,
}

impl Snapshot {
    pub(super) fn write(&self, scrape: &mut Scrape) -> fmt::Result {
        self.write_servers(scrape)?;
        self.write_seats(scrape)?;
        self.write_fleets(scrape)?;
        self.write_builds(scrape)?;
        self.write_sets(scrape)?;
        self.write_autoscalers(scrape)?;

        let loads = self.servers_per_node();
        let nodes = [true, false].map(|is_empty| {
            (labels([("empty", &is_empty)]), loads.iter().filter(|load| (**load == 0) == is_empty).count() as i64)
        });
        scrape.gauges("agones_nodes_count", "Nodes that can run games.", nodes.into())?;
        self.write_nodes(scrape)?;

        let mut waiting: HashMap<_, _> = self.fleets.iter().filter_map(|fleet| Some((fleet.namespace()?, 0))).collect();
        waiting.extend(self.waiting.clone());
        let waiting = waiting.into_iter().map(|(namespace, count)| (labels([("namespace", &namespace)]), count));
        scrape.gauges("regatta_waiting_requests", "Requests that wait for a server.", waiting.collect())
    }

    /// Nodes with an `agones.dev` taint are set aside for other work.
    pub(super) fn servers_per_node(&self) -> Vec<u32> {
        let is_for_games = |node: &&Arc<Node>| {
            let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
            !taints.any(|taint| taint.key.starts_with("agones.dev/"))
        };
        let names = self.nodes.iter().filter(is_for_games).filter_map(|node| node.metadata.name.as_deref());
        let mut loads: HashMap<_, u32> = names.map(|name| (name, 0)).collect();
        for node in self.servers.iter().filter_map(|server| server.node_name()) {
            loads.entry(node).and_modify(|load| *load += 1);
        }
        loads.into_values().collect()
    }

    fn write_nodes(&self, scrape: &mut Scrape) -> fmt::Result {
        let mut is_used = HashMap::<_, bool>::default();
        for (node, server) in self.servers.iter().filter_map(|server| server.node_name().zip(Some(server))) {
            *is_used.entry(node).or_default() |= server.state().is_in_use();
        }
        let nodes = Vec::from_iter(self.nodes.iter().filter_map(|node| is_used.get(node.metadata.name.as_deref()?)));
        let series = [("InUse", true), ("Idle", false)].map(|(state, wanted)| {
            (labels([("state", &state)]), nodes.iter().filter(|is_used| ***is_used == wanted).count() as i64)
        });
        scrape.gauges("regatta_nodes", "Nodes with a server in use, and nodes with only unused servers.", series.into())
    }

    fn write_servers(&self, scrape: &mut Scrape) -> fmt::Result {
        // A Fleet has a series for every state, so that an alert can compare with zero.
        let mut counts: HashMap<_, HashMap<_, i64>> = self
            .fleets
            .iter()
            .map(|fleet| (Key::of(&**fleet), HashMap::from_iter(STATES.map(|state| (state, 0)))))
            .collect();
        let mut connected = Series::new();
        let mut free = Series::new();
        for server in &self.servers {
            let owner = series_owner(server);
            let players = server.status.as_ref().and_then(|status| status.players.as_ref());
            if let Some(players) = players.filter(|players| players.capacity > 0 || players.count > 0) {
                let labels = with(&fleet_labels(&owner), "name", server.name_any());
                connected.push((labels.clone(), players.count));
                free.push((labels, players.capacity.saturating_sub(players.count)));
            }
            *counts.entry(owner).or_default().entry(server.state()).or_default() += 1;
        }
        let counts = counts.iter().flat_map(|(fleet, counts)| {
            counts.iter().map(|(state, count)| (with(&fleet_labels(fleet), "type", state), *count))
        });
        scrape.gauges("agones_gameservers_count", "Servers in a state.", counts.collect())?;
        scrape.gauges("agones_gameserver_player_connected_total", "Players on a server.", connected)?;
        scrape.gauges("agones_gameserver_player_capacity_total", "Free places on a server.", free)
    }

    fn write_seats(&self, scrape: &mut Scrape) -> fmt::Result {
        let zeros = || SeatState::ALL.map(|state| (state, 0));
        let has_rooms = |fleet: &&Arc<Fleet>| {
            let annotations = fleet.spec.template.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
            annotations.and_then(seats::list_name).is_some()
        };
        let mut counts: HashMap<_, _> =
            self.fleets.iter().filter(has_rooms).map(|fleet| (Key::of(&**fleet), zeros())).collect();
        let rooms = self.servers.iter().filter(|server| seats::list_name(server.annotations()).is_some());
        // The seats of a room end with it.
        for room in rooms.filter(|room| !room.is_leaving() && !room.state().is_final()) {
            let counts = counts.entry(series_owner(room)).or_insert_with(zeros);
            for seat in Seat::all(room.annotations()) {
                counts.iter_mut().for_each(|(state, count)| *count += i64::from(*state == seat.state));
            }
        }
        let series = counts.iter().flat_map(|(fleet, counts)| {
            counts.map(|(state, count)| (with(&fleet_labels(fleet), "state", format!("{state:?}")), count))
        });
        scrape.gauges("regatta_seats", "Seats of named players in a state.", series.collect())
    }

    fn write_fleets(&self, scrape: &mut Scrape) -> fmt::Result {
        let [mut replicas, mut counters, mut lists, mut degraded] = <[Series; 4]>::default();
        for fleet in &self.fleets {
            let named = named(&**fleet);
            let status = fleet.status.clone().unwrap_or_default();
            let counts = [
                ("desired", fleet.spec.replicas.unwrap_or(0)),
                ("total", status.replicas),
                ("ready", status.ready_replicas),
                ("reserved", status.reserved_replicas),
                ("allocated", status.allocated_replicas),
            ];
            replicas.extend(typed(&named, counts));
            counters.extend(status.counters.iter().flat_map(|(key, sums)| totals(&with(&named, "counter", key), sums)));
            lists.extend(status.lists.iter().flat_map(|(key, sums)| totals(&with(&named, "list", key), sums)));
            if let Some((cause, _)) = conditions::degradation(&status.conditions) {
                degraded.push((with(&fleet_labels(&Key::of(&**fleet)), "reason", format!("{:?}", cause.reason)), 1));
            }
        }
        scrape.gauges("agones_fleets_replicas_count", "A Fleet's servers.", replicas)?;
        scrape.gauges("agones_fleet_counters", "A counter, summed over a Fleet.", counters)?;
        scrape.gauges("agones_fleet_lists", "A list, summed over a Fleet.", lists)?;
        scrape.gauges(
            "regatta_fleet_degraded",
            "1 while a Fleet's servers fail to start, or its build has failed.",
            degraded,
        )
    }

    /// The counters come from the Fleets' status, so they outlast a leader.
    fn write_builds(&self, scrape: &mut Scrape) -> fmt::Result {
        let [mut played, mut lost] = <[Vec<_>; 2]>::default();
        let [mut fallbacks, mut canaries] = <[Series; 2]>::default();
        for fleet in &self.fleets {
            let Some(status) = &fleet.status else { continue };
            let of_fleet = fleet_labels(&Key::of(&**fleet));
            for build in &status.builds {
                let of_build = with(&of_fleet, "revision", build.revision);
                played.push((of_build.clone(), build.total.played.unsigned_abs()));
                lost.push((of_build, build.total.lost.unsigned_abs()));
            }
            fallbacks.push((of_fleet.clone(), status.fallback.is_some().into()));
            canaries.push((of_fleet, status.canary.map_or(0, |canary| canary.share.into())));
        }
        scrape.counters("regatta_fleet_matches_played", "A build's matches that are over.", played)?;
        scrape.counters("regatta_fleet_matches_lost", "A build's matches whose game crashed or hung.", lost)?;
        scrape.gauges("regatta_fleet_fallback", "1 while an earlier build serves for a failed one.", fallbacks)?;
        scrape.gauges("regatta_fleet_canary_percent", "The share of new matches that a canary gets.", canaries)
    }

    fn write_sets(&self, scrape: &mut Scrape) -> fmt::Result {
        let mut by_owner = HashMap::<_, Vec<_>>::default();
        for set in &self.sets {
            by_owner.entry(controller_of(&**set).map(|owner| &owner.uid)).or_default().push(set);
        }
        let mut rollouts = Series::new();
        let mut delays = Series::new();
        for fleet in &self.fleets {
            let sets = by_owner.remove(&fleet.metadata.uid.as_ref()).unwrap_or_default();
            let current = sets.iter().filter(|set| set.spec.template.is_equivalent(&fleet.spec.template));
            let current = current.filter_map(|set| set.status.as_ref()).map(|status| status.replicas).sum();
            let desired = fleet.spec.replicas.unwrap_or(0);
            rollouts.extend(typed(&named(&**fleet), [("current_replicas", current), ("desired_replicas", desired)]));
            let delay = sets.iter().filter_map(|set| self.delays.get(set.metadata.uid.as_ref()?)).max();
            delays.push((fleet_labels(&Key::of(&**fleet)), delay.map_or(0, |delay| delay.as_secs() as i64)));
        }
        let help = "Servers of the current template, and those wanted.";
        scrape.gauges("agones_fleet_rollout_percent", help, rollouts)?;
        scrape.gauges("regatta_fleet_backoff_seconds", "The time between the retries of a failing build.", delays)
    }

    fn write_autoscalers(&self, scrape: &mut Scrape) -> fmt::Result {
        let labels_of = |scaler: &FleetAutoscaler| with(&named(scaler), "fleet_name", &scaler.spec.fleet_name);
        let mut of_status = |name: &str, help: &str, read: fn(&FleetAutoscalerStatus) -> i32| {
            let value = |scaler: &FleetAutoscaler| scaler.status.as_ref().map_or(0, read).into();
            let series = self.autoscalers.iter().map(|scaler| (labels_of(scaler), value(scaler)));
            scrape.gauges(&format!("agones_fleet_autoscalers_{name}"), help, series.collect())
        };
        of_status("able_to_scale", "1 if the policy gave a result.", |status| status.able_to_scale.into())?;
        of_status("limited", "1 if a bound changed the result.", |status| status.scaling_limited.into())?;
        of_status("current_replicas_count", "The servers that the Fleet had.", |status| status.current_replicas)?;
        of_status("desired_replicas_count", "The policy's result.", |status| status.desired_replicas)?;

        let mut limits = Series::new();
        let mut sizes = Series::new();
        for scaler in &self.autoscalers {
            let (Some(buffer), labels) = (active_buffer(scaler, regatta_determinism::now()), labels_of(scaler)) else {
                continue;
            };
            limits.extend(typed(&labels, [("min", buffer.min_replicas.unwrap_or(0)), ("max", buffer.max_replicas)]));
            let size = match buffer.buffer_size.clone().unwrap_or_default() {
                Amount::Number(count) => ("count", count),
                share => ("percentage", share.percent().unwrap_or(0).into()),
            };
            sizes.extend(typed(&labels, [size]));
        }
        scrape.gauges("agones_fleet_autoscalers_buffer_limits", "The active Buffer policy's bounds.", limits)?;
        scrape.gauges("agones_fleet_autoscalers_buffer_size", "The active Buffer policy's size.", sizes)
    }
}

fn named(object: &impl Object) -> Labels {
    labels([("namespace", &object.namespace().unwrap_or_default()), ("name", &object.name_any())])
}

fn typed<const N: usize>(base: &Labels, values: [(&str, impl Into<i64>); N]) -> Series {
    values.into_iter().map(|(kind, value)| (with(base, "type", kind), value.into())).collect()
}

fn totals(base: &Labels, sums: &Totals) -> Series {
    let values = [
        ("total_count", sums.count),
        ("total_capacity", sums.capacity),
        ("allocated_count", sums.allocated_count),
        ("allocated_capacity", sums.allocated_capacity),
    ];
    typed(base, values)
}
