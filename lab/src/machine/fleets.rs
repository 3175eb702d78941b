//! The Fleets that the experiments set up, and the requests for their servers.

use anyhow::{Result, ensure};
use kube::{Api, ResourceExt, api::ListParams};
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerState, keys};
use regatta_bench::Bench;
use serde_json::{Value, json};

use crate::up::Up;

/// The demo game. The health pings of 2,000 of them would fill two cores.
pub(super) fn game() -> Value {
    let pod = json!({"spec": {"containers": [{"name": "game", "image": "regatta-demo"}]}});
    json!({"spec": {"health": {"disabled": true}, "ports": [{"containerPort": 7654}], "template": pod}})
}

/// A request for any Ready server of a Fleet.
pub(super) fn any_of(fleet: &str) -> Value {
    json!({"selectors": [{"matchLabels": {keys::FLEET: fleet}}]})
}

/// The same, which waits as long as it may.
pub(super) fn waiting_for(fleet: &str) -> Value {
    let mut spec = any_of(fleet);
    spec["metadata"] = json!({"annotations": {keys::WAIT: "50s"}});
    spec
}

pub(super) struct Fleets(kube::Client);

impl Fleets {
    pub(super) async fn of(up: &Up) -> Result<Self> {
        Ok(Self(up.kube().await?))
    }

    /// Names the Fleet, once all of its servers are Ready.
    pub(super) async fn start(&self, template: Value, servers: usize) -> Result<String> {
        let model = serde_json::from_value(json!({"metadata": {}, "spec": {"template": template}}))?;
        let mut bench = Bench::new(self.0.clone(), "default", model, servers);
        bench.start().await?;
        Ok(bench.fleet_name().into())
    }

    pub(super) async fn add_empty(&self, name: &str) -> Result<()> {
        let fleet = json!({"metadata": {"name": name}, "spec": {"replicas": 0, "template": game()}});
        Api::<Fleet>::default_namespaced(self.0.clone())
            .create(&Default::default(), &serde_json::from_value(fleet)?)
            .await?;
        Ok(())
    }

    /// It starts one server if a request waits, and no more. Its interval is too long to fall into a measurement.
    pub(super) async fn add_autoscaler(&self, fleet: &str) -> Result<()> {
        let policy = json!({"type": "Buffer", "buffer": {"bufferSize": 0, "maxReplicas": 1}});
        let sync = json!({"type": "FixedInterval", "fixedInterval": {"seconds": 3600}});
        let autoscaler =
            json!({"metadata": {"name": fleet}, "spec": {"fleetName": fleet, "policy": policy, "sync": sync}});
        self.autoscalers().create(&Default::default(), &serde_json::from_value(autoscaler)?).await?;
        Ok(())
    }

    pub(super) async fn remove_autoscaler(&self, fleet: &str) -> Result<()> {
        self.autoscalers().delete(fleet, &Default::default()).await?;
        Ok(())
    }

    pub(super) async fn servers(&self, fleet: &str) -> Result<Vec<GameServer>> {
        let selection = ListParams::default().labels(&format!("{}={fleet}", keys::FLEET));
        Ok(Api::default_namespaced(self.0.clone()).list(&selection).await?.items)
    }

    pub(super) async fn server_names(&self, fleet: &str) -> Result<Vec<String>> {
        Ok(self.servers(fleet).await?.iter().map(ResourceExt::name_any).collect())
    }

    /// Fails if a server was handed out twice, or was not stored.
    pub(super) async fn verify_allocated(&self, fleet: &str, granted: usize) -> Result<()> {
        let stored = self.servers(fleet).await?.iter().filter(|it| it.state() == GameServerState::Allocated).count();
        ensure!(stored == granted, "{granted} servers were granted, but {stored} are Allocated");
        Ok(())
    }

    fn autoscalers(&self) -> Api<FleetAutoscaler> {
        Api::default_namespaced(self.0.clone())
    }
}
