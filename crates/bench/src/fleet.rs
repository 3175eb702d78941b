//! The benchmark's own Fleet.

use std::time::Duration;

use anyhow::{Context, bail};
use kube::{
    Api,
    api::{ListParams, ObjectMeta, Patch},
};
use regatta_api::{Counter, Fleet, GameServer, keys};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::load::progress;

/// The counter that joins add to, and its capacity.
pub(crate) const COUNTER: &str = "bench-seats";
pub(crate) const SEATS: usize = 1000;

const POLL: Duration = Duration::from_millis(100);
/// A build that fails for this long will not fill the Fleet.
const DEGRADED_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct OwnFleet {
    pub(crate) name: String,
    pub(crate) namespace: String,
    model: Fleet,
    fleets: Api<Fleet>,
    servers: Api<GameServer>,
}

impl OwnFleet {
    pub(crate) fn new(client: kube::Client, namespace: &str, model: Fleet) -> Self {
        Self {
            name: format!("bench-{:08x}", fastrand::u32(..)),
            namespace: namespace.into(),
            model,
            fleets: Api::namespaced(client.clone(), namespace),
            servers: Api::namespaced(client, namespace),
        }
    }

    /// These, and the label of this Fleet's servers.
    pub(crate) fn labels(&self, mut others: Value) -> Value {
        others[keys::FLEET] = self.name.as_str().into();
        others
    }

    pub(crate) async fn start(&self, servers: usize) -> anyhow::Result<Duration> {
        let fleet = modelled_on(&self.model, &self.name, servers)?;
        let start = Instant::now();
        self.fleets.create(&Default::default(), &fleet).await.context("cannot create the Fleet")?;
        self.has_ready(servers).await?;
        Ok(start.elapsed())
    }

    pub(crate) async fn grow_to(&self, servers: usize) -> anyhow::Result<()> {
        let patch = Patch::Merge(json!({"spec": {"replicas": servers}}));
        self.fleets.patch(&self.name, &Default::default(), &patch).await.context("cannot scale the Fleet")?;
        Ok(())
    }

    /// Waits until the Fleet is filled, with at least this many Ready.
    pub(crate) async fn has_ready(&self, count: usize) -> anyhow::Result<()> {
        let bar = progress("starting", 0);
        let mut healthy_at = Instant::now();
        loop {
            let fleet = self.fleets.get(&self.name).await.context("cannot read the Fleet")?;
            let wanted = fleet.spec.replicas.unwrap_or(0);
            let status = fleet.status.unwrap_or_default();
            let started = status.ready_replicas + status.allocated_replicas;
            if started >= wanted && usize::try_from(status.ready_replicas)? >= count {
                return Ok(());
            }
            bar.set_length(wanted.try_into()?);
            bar.set_position(started.try_into()?);
            match status.conditions.iter().find(|it| it.type_ == "Degraded" && it.status == "True") {
                Some(cause) if healthy_at.elapsed() > DEGRADED_TIMEOUT => {
                    bail!("the Fleet does not fill: {}", cause.message)
                }
                Some(_) => {}
                None => healthy_at = Instant::now(),
            }
            sleep(POLL).await;
        }
    }

    pub(crate) async fn servers(&self) -> anyhow::Result<Vec<GameServer>> {
        Ok(self.servers.list(&self.selection()).await.context("cannot list the servers")?.items)
    }

    /// A bare write.
    pub(crate) async fn touch(&self, server: &str) -> anyhow::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {"bench": fastrand::u32(..).to_string()}}}));
        self.servers.patch(server, &Default::default(), &patch).await?;
        Ok(())
    }

    pub(crate) async fn remove(&self) -> anyhow::Result<()> {
        match self.fleets.delete(&self.name, &Default::default()).await {
            Ok(_) => {}
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            Err(error) => return Err(error).context("cannot delete the Fleet"),
        }
        while !self.servers.list(&self.selection().limit(1)).await?.items.is_empty() {
            sleep(5 * POLL).await;
        }
        Ok(())
    }

    fn selection(&self) -> ListParams {
        ListParams::default().labels(&format!("{}={}", keys::FLEET, self.name))
    }
}

fn modelled_on(model: &Fleet, name: &str, servers: usize) -> anyhow::Result<Fleet> {
    let mut fleet = Fleet { metadata: ObjectMeta::default(), spec: model.spec.clone(), status: None };
    fleet.metadata.name = Some(name.into());
    fleet.spec.replicas = Some(servers.try_into()?);
    // By these, real matchmakers would send players to the benchmark's servers.
    fleet.spec.template.metadata.iter_mut().for_each(|metadata| metadata.labels = None);
    let seats: Counter = serde_json::from_value(json!({"count": 0, "capacity": SEATS}))?;
    fleet.spec.template.spec.counters.insert(COUNTER.into(), seats);
    Ok(fleet)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fleet_has_its_models_servers_but_nothing_that_a_matchmaker_selects() {
        let template =
            json!({"metadata": {"labels": {"game": "arena"}}, "spec": {"container": "game", "template": {}}});
        let model = json!({"metadata": {"name": "arena", "namespace": "live"}, "spec": {"template": template}});

        let fleet = json!(modelled_on(&serde_json::from_value(model).unwrap(), "bench", 7).unwrap());

        assert_eq!((&fleet["metadata"], &fleet["spec"]["replicas"]), (&json!({"name": "bench"}), &json!(7)));
        assert_eq!(fleet["spec"]["template"]["metadata"], json!({}));
        assert_eq!(fleet["spec"]["template"]["spec"]["container"], "game");
    }
}
