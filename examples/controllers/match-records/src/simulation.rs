use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::Patch};
use regatta_api::{GameServer, GameServerState};
use regatta_runtime::{Manager, ReconcileError};
use regatta_simulation::{BoxError, Context, Simulation};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{service::Service, tests::as_deployed};

/// Servers' UIDs. As the service, it holds those that it has heard of.
#[derive(Clone, Default)]
struct Matches(Arc<Mutex<BTreeSet<String>>>);

impl Matches {
    fn add(&self, uid: &str) {
        self.0.lock().unwrap().insert(uid.into());
    }

    fn all(&self) -> BTreeSet<String> {
        self.0.lock().unwrap().clone()
    }
}

impl Service for Matches {
    async fn report(&self, record: Value) -> Result<(), ReconcileError> {
        self.add(record["uid"].as_str().unwrap());
        Ok(())
    }
}

/// Two servers of one name, with a match each. The first goes in mid-match, and the second after it.
async fn play(context: Context) -> Result<(), BoxError> {
    let (servers, mut rng) = (context.api::<GameServer>(), context.rng());
    let mut pause = || sleep(Duration::from_millis(rng.u64(..2000)));
    let set_state = async |state: &str| {
        servers.patch("arena", &Default::default(), &Patch::Merge(json!({"status": {"state": state}}))).await
    };
    for outlasts_its_match in [false, true] {
        let server = json!({"metadata": {"name": "arena"}, "spec": {"template": {}}, "status": {"state": "Ready"}});
        servers.create(&Default::default(), &serde_json::from_value(server)?).await?;
        pause().await;
        set_state("Allocated").await?;
        pause().await;
        if outlasts_its_match {
            set_state("Shutdown").await?;
            pause().await;
        }
        servers.delete("arena", &Default::default()).await?;
    }
    Ok(())
}

#[test]
fn each_recorded_match_is_reported_once_it_has_ended() {
    let rbac = Arc::new(as_deployed());
    let simulation = Simulation::new(|world| {
        let (recorded, reported) = (Matches::default(), Matches::default());
        let (rbac, service) = (rbac.clone(), reported.clone());
        world.manager("match-records", move |client| {
            let mut manager = Manager::new(rbac.client(client));
            crate::install(&mut manager, service.clone());
            manager
        });
        world.workload(play);

        let (seen, heard) = (recorded.clone(), reported.clone());
        world.always("no match that runs is reported", move |state| {
            state.list::<ConfigMap>().iter().flat_map(|record| &record.data).for_each(|data| seen.add(&data["uid"]));
            let mut running = state.list::<GameServer>();
            running.retain(|server| server.state() == GameServerState::Allocated);
            running.iter().all(|server| !heard.all().contains(&server.uid().unwrap()))
        });
        world.eventually("each recorded match is reported", move |_| recorded.all() == reported.all());
        world.eventually("no record is left", |state| state.list::<ConfigMap>().is_empty());
    });
    simulation.crds(regatta_api::crds()).seeds(0..50).check();
    assert_eq!(rbac.unused(), [""; 0]);
}
