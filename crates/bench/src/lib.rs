//! Measures a game-server orchestrator from outside, so that one tool serves for Regatta and for Agones.
//!
//! A [`Bench`] makes a Fleet of its own, and runs phases on it. The floor for each allocation is a bare
//! write of one GameServer, timed in the same run.

mod fleet;
mod grants;
mod load;
mod report;
mod route;

use std::time::Duration;

use anyhow::ensure;
use kube::ResourceExt;
use regatta_api::Fleet;
use serde_json::{Value, json};

use self::{
    fleet::{OwnFleet, SEATS},
    grants::Grants,
    load::Load,
    route::Route,
};
pub use self::{load::Timing, report::Report, route::Grpc};

/// So far apart that each request finds the product idle.
const STEADY_GAP: Duration = Duration::from_millis(200);
const BURST_CLIENTS: usize = 50;
const JOIN_CLIENTS: usize = 20;
const LOBBIES: usize = 5;
/// Marks the servers that take joins.
const LOBBY: &str = "regatta.dev/bench-lobby";
/// What one phase leaves to do, such as events and totals, must not be charged to the next.
const SETTLE_TIME: Duration = Duration::from_secs(2);

/// Fewer would leave a phase with no request.
pub const MIN_SERVERS: usize = 10;

pub struct Bench {
    client: kube::Client,
    fleet: OwnFleet,
    grants: Grants,
    /// How many servers have been asked for.
    taken: usize,
    report: Report,
}

impl Bench {
    /// Its Fleet will have `servers` like those of `model`. Nothing is made yet.
    pub fn new(client: kube::Client, namespace: &str, model: Fleet, servers: usize) -> Self {
        let fleet = OwnFleet::new(client.clone(), namespace, model);
        Self { client, fleet, grants: Grants::default(), taken: 0, report: Report { servers, ..Report::default() } }
    }

    pub fn fleet_name(&self) -> &str {
        &self.fleet.name
    }

    /// The phases that have finished.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Makes the Fleet, and times it until all of its servers are Ready.
    pub async fn start(&mut self) -> anyhow::Result<()> {
        self.report.start_seconds = Some(self.fleet.start(self.report.servers).await?.as_secs_f64());
        Ok(())
    }

    /// Times allocations that come one at a time, and as many bare writes.
    pub async fn steady(&mut self, grpc: Option<&Grpc>) -> anyhow::Result<()> {
        let load = Load::Steady { count: self.burst_size().min(100), gap: STEADY_GAP };
        self.bare_writes("bare_write", load).await?;
        self.allocations("allocation", None, load, json!({})).await?;
        if grpc.is_some() {
            self.allocations("grpc_allocation", grpc, load, json!({})).await?;
        }
        Ok(())
    }

    /// Times allocations that all come at once, and as many bare writes.
    pub async fn bursts(&mut self, grpc: Option<&Grpc>) -> anyhow::Result<()> {
        let load = Load::Burst { count: self.burst_size(), clients: BURST_CLIENTS };
        self.bare_writes("bare_burst", load).await?;
        self.allocations("burst", None, load, json!({})).await?;
        if grpc.is_some() {
            self.allocations("grpc_burst", grpc, load, json!({})).await?;
        }
        Ok(())
    }

    /// Times players who all want a seat on one of a few servers, each of which has room for them all.
    pub async fn joins(&mut self) -> anyhow::Result<()> {
        let opening = Load::Burst { count: LOBBIES, clients: 1 };
        self.allocations("lobbies", None, opening, json!({LOBBY: "true"})).await?;
        self.report.phases.remove("lobbies");
        tokio::time::sleep(SETTLE_TIME).await;

        let labels = self.fleet.labels(json!({LOBBY: "true"}));
        let load = Load::Burst { count: self.burst_size(), clients: JOIN_CLIENTS };
        let (timing, seats) = load.run("joins", |_| route::join(&self.client, &self.fleet.namespace, &labels)).await;
        seats.iter().for_each(|(server, seat)| self.grants.seat(server, *seat));
        self.finish("joins", timing).await
    }

    /// Deletes the Fleet, and waits until its servers have gone.
    pub async fn clean_up(&self) -> anyhow::Result<()> {
        self.fleet.remove().await
    }

    fn burst_size(&self) -> usize {
        (self.report.servers / 2).min(SEATS)
    }

    async fn bare_writes(&mut self, name: &str, load: Load) -> anyhow::Result<()> {
        let servers = Vec::from_iter(self.fleet.servers().await?.iter().map(ResourceExt::name_any));
        ensure!(!servers.is_empty(), "the servers of the Fleet {} have gone", self.fleet.name);
        tokio::time::sleep(SETTLE_TIME).await;
        let (timing, _) = load.run(name, |index| self.fleet.touch(&servers[index % servers.len()])).await;
        self.note(name, timing)
    }

    async fn allocations(&mut self, name: &str, grpc: Option<&Grpc>, load: Load, marks: Value) -> anyhow::Result<()> {
        self.taken += load.count();
        self.fleet.grow_to(self.taken.max(self.report.servers)).await?;
        self.fleet.has_ready(load.count()).await?;
        tokio::time::sleep(SETTLE_TIME).await;

        let route = Route::open(&self.client, grpc).await?;
        let labels = self.fleet.labels(json!({}));
        let (timing, servers) = load.run(name, |_| route.allocate(&self.fleet.namespace, &labels, &marks)).await;
        servers.iter().for_each(|server| self.grants.server(server));
        self.finish(name, timing).await
    }

    async fn finish(&mut self, name: &str, timing: Timing) -> anyhow::Result<()> {
        self.note(name, timing)?;
        self.report.given_twice = self.grants.given_twice();
        self.report.not_stored = self.grants.not_stored(&self.fleet.servers().await?);
        Ok(())
    }

    fn note(&mut self, name: &str, timing: Timing) -> anyhow::Result<()> {
        ensure!(timing.succeeded > 0, "every request of {name:?} failed: {}", timing.first_failure.unwrap_or_default());
        self.report.phases.insert(name.into(), timing);
        Ok(())
    }
}
