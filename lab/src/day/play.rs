//! Plays the day's matches, and counts the nodes meanwhile.

use std::{
    collections::BTreeSet,
    future::pending,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Resource,
    api::{Patch, PostParams},
};
use regatta_api::{
    Fleet, FleetAutoscaler, GameServer, GameServerAllocation, GameServerState, allocation::AllocationState, keys,
};
use regatta_runtime::{Cache, Key, Manager};
use serde_json::{Value, from_value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    pool::{self, GAME_CPU},
    scenario::{self, BUFFER_PERCENT, DAY, GAME_START, LEAD_IN, MIN_SERVERS, Match, Speed},
};
use crate::{nodes, product::Product};

const FLEET: &str = "day";
const NAMESPACE: &str = "default";
/// The products' defaults.
const CONSOLIDATE_AFTER: Duration = Duration::from_mins(10);
const AUTOSCALER_SYNC: Duration = Duration::from_secs(30);
const SAMPLES_PER_HOUR: u32 = 60;
const START_TIMEOUT: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_millis(500);

pub(super) struct Day {
    pub(super) client: kube::Client,
    pub(super) product: Product,
    pub(super) speed: Speed,
    pub(super) seed: u64,
    pub(super) consolidates: bool,
}

struct Stage {
    nodes: Cache<Node>,
    pods: Cache<Pod>,
    servers: Cache<GameServer>,
    in_play: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Finished,
    /// Its server, its Pod or its node went before it was over.
    Ended,
    NotServed,
}

/// One moment of the day.
struct Sample {
    matches: usize,
    ready: usize,
    nodes: usize,
    nodes_with_servers: usize,
    nodes_with_matches: usize,
}

impl Day {
    pub(super) async fn play(&self) -> Result<Value> {
        let mut manager = Manager::new(self.client.clone()).namespaces([NAMESPACE]);
        nodes::run_pods(&mut manager, self.product, self.speed.compress(GAME_START));
        nodes::keep_leases(&self.client);
        pool::boot_nodes(&mut manager, self.speed);
        let stage =
            Stage { nodes: manager.cache(), pods: manager.cache(), servers: manager.cache(), in_play: 0.into() };
        let measured = async {
            timeout(START_TIMEOUT, self.open(&stage)).await.context("the Fleet did not start")??;
            self.measure(&stage).await
        };
        tokio::select! {
            figures = measured => figures,
            stopped = manager.run(pending()) => Err(stopped.err().context("the simulated nodes stopped")?.into()),
        }
    }

    /// Returns once the Fleet has its first servers.
    async fn open(&self, stage: &Stage) -> Result<()> {
        let trial = GameServerAllocation::new("", Default::default());
        let dry_run = PostParams { dry_run: true, ..Default::default() };
        while self.api().create(&dry_run, &trial).await.is_err() {
            sleep(POLL).await;
        }

        let mut pod = nodes::placement();
        pod["containers"] =
            json!([{"name": "game", "image": "simulated", "resources": {"requests": {"cpu": GAME_CPU}}}]);
        let wait = if self.consolidates { self.speed.text(CONSOLIDATE_AFTER) } else { "never".into() };
        let fleet: Fleet = from_value(json!({
            "metadata": {"name": FLEET, "annotations": {keys::CONSOLIDATE_AFTER: wait}},
            "spec": {
                "scheduling": "Packed",
                "template": {"spec": {"ports": [{"name": "default", "containerPort": 7654}], "template": {"spec": pod}}},
            },
        }))?;
        self.api().create(&Default::default(), &fleet).await?;
        let buffer =
            json!({"bufferSize": format!("{BUFFER_PERCENT}%"), "minReplicas": MIN_SERVERS, "maxReplicas": 1000});
        let seconds = self.speed.compress(AUTOSCALER_SYNC).as_secs().max(1);
        let autoscaler: FleetAutoscaler = from_value(json!({
            "metadata": {"name": FLEET},
            "spec": {
                "fleetName": FLEET,
                "policy": {"type": "Buffer", "buffer": buffer},
                "sync": {"type": "FixedInterval", "fixedInterval": {"seconds": seconds}},
            },
        }))?;
        self.api().create(&Default::default(), &autoscaler).await?;

        while stage.servers.list().iter().filter(|it| it.state() == GameServerState::Ready).count() < MIN_SERVERS {
            sleep(POLL).await;
        }
        Ok(())
    }

    async fn measure(&self, stage: &Stage) -> Result<Value> {
        let began = Instant::now();
        let at = |time| began + self.speed.compress(time);
        let matches = scenario::matches(self.seed).into_iter().map(|planned| async move {
            sleep_until(at(planned.start)).await;
            self.host(stage, planned).await.map(|fate| (planned, fate))
        });
        let fates = FuturesUnordered::from_iter(matches).try_collect::<Vec<_>>();
        let samples = futures::stream::iter(0..24 * SAMPLES_PER_HOUR).then(|number| async move {
            sleep_until(at(LEAD_IN + DAY * number / (24 * SAMPLES_PER_HOUR))).await;
            let sample = stage.sample();
            if number % SAMPLES_PER_HOUR == 0 {
                let Sample { matches, nodes, nodes_with_matches, .. } = sample;
                let (hour, least) = (number / SAMPLES_PER_HOUR, scenario::least_nodes(matches));
                eprintln!("hour {hour}: {matches} matches on {nodes_with_matches} of {nodes} nodes; {least} would do");
            }
            Ok(sample)
        });
        let (fates, samples) = tokio::try_join!(fates, samples.try_collect::<Vec<_>>())?;

        // A Fleet that starts from nothing refuses requests, but must end no match even then.
        let requests = Vec::from_iter(fates.iter().filter(|(planned, _)| planned.start >= LEAD_IN));
        let hours =
            |of: fn(&Sample) -> usize| samples.iter().map(of).sum::<usize>() as f64 / f64::from(SAMPLES_PER_HOUR);
        let (all, least) = (hours(|it| it.nodes), hours(|it| scenario::least_nodes(it.matches)));
        Ok(json!({
            "requests": requests.len(),
            "not_served": requests.iter().filter(|(_, fate)| *fate == Fate::NotServed).count(),
            "matches_ended": fates.iter().filter(|(_, fate)| *fate == Fate::Ended).count(),
            "node_hours": {
                "all": all,
                "least": least,
                "with_matches": hours(|it| it.nodes_with_matches),
                "with_only_unused_servers": hours(|it| it.nodes_with_servers - it.nodes_with_matches),
                "empty": hours(|it| it.nodes - it.nodes_with_servers),
            },
            "times_the_least": all / least,
            // A product that falls behind holds less than the buffer, and so needs fewer nodes.
            "ready_percent": 100.0 * hours(|it| it.ready) / hours(|it| it.ready + it.matches),
            "fewest_nodes": samples.iter().map(|it| it.nodes).min(),
            "most_nodes": samples.iter().map(|it| it.nodes).max(),
        }))
    }

    /// Asks once for a server, plays on it, and shuts it down as the game would.
    async fn host(&self, stage: &Stage, planned: Match) -> Result<Fate> {
        let selectors = json!({"selectors": [{"matchLabels": {"agones.dev/fleet": FLEET}}]});
        let request = GameServerAllocation::new("", from_value(selectors)?);
        let answer = self.api().create(&Default::default(), &request).await;
        let status = answer.inspect_err(|error| eprintln!("a request failed: {error}")).ok().and_then(|it| it.status);
        let Some(granted) = status.filter(|status| status.state == AllocationState::Allocated) else {
            return Ok(Fate::NotServed);
        };
        stage.in_play.fetch_add(1, Relaxed);
        sleep(self.speed.compress(planned.length)).await;
        stage.in_play.fetch_sub(1, Relaxed);

        let name = &granted.game_server_name;
        if !stage.still_hosts(name) {
            eprintln!("the match on {name} was ended");
            return Ok(Fate::Ended);
        }
        let shutdown = Patch::Merge(json!({"status": {"state": GameServerState::Shutdown}}));
        self.api::<GameServer>().patch(name, &Default::default(), &shutdown).await?;
        Ok(Fate::Finished)
    }

    fn api<K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), NAMESPACE)
    }
}

impl Stage {
    fn still_hosts(&self, server: &str) -> bool {
        let key = Key::new(NAMESPACE, server);
        let (Some(server), Some(pod)) = (self.servers.get(&key), self.pods.get(&key)) else { return false };
        server.state() == GameServerState::Allocated
            && [server.meta(), pod.meta()].iter().all(|it| it.deletion_timestamp.is_none())
            && self.node_of(&server).is_some()
    }

    /// If it still exists.
    fn node_of<'a>(&self, server: &'a GameServer) -> Option<&'a str> {
        server.node_name().filter(|name| self.nodes.get(&Key::cluster(name)).is_some())
    }

    fn sample(&self) -> Sample {
        let servers = self.servers.list();
        let held =
            BTreeSet::from_iter(servers.iter().filter_map(|it| Some((self.node_of(it)?, it.state().is_in_use()))));
        let nodes_with_servers = BTreeSet::from_iter(held.iter().map(|(node, _)| node)).len();
        Sample {
            matches: self.in_play.load(Relaxed),
            ready: servers.iter().filter(|it| it.state() == GameServerState::Ready).count(),
            // The cache may have changed meanwhile.
            nodes: self.nodes.list().len().max(nodes_with_servers),
            nodes_with_servers,
            nodes_with_matches: held.iter().filter(|(_, is_in_use)| *is_in_use).count(),
        }
    }
}
