use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::Patch};
use regatta_api::{GameServer, GameServerState};
use regatta_apiserver::rbac::Rbac;
use regatta_runtime::{Key, Manager};
use regatta_simulation::{BoxError, Context, Fault, Simulation, State, World};
use serde_json::json;
use tokio::time::sleep;

use crate::tests::{as_deployed, create_unhealthy};

const COOLDOWN: Duration = Duration::from_secs(1);

fn add_controller(world: &mut World, rbac: Arc<Rbac>) {
    world.manager("auto-restart", move |client| {
        let mut manager = Manager::new(rbac.client(client)).namespaces(["default"]);
        crate::restart::install(&mut manager, COOLDOWN);
        manager
    });
    world.eventually("no manifest is left", |state| state.list::<ConfigMap>().is_empty());
}

fn server(state: &State, name: &str) -> Option<Arc<GameServer>> {
    state.get(&Key::new("default", name))
}

async fn set_state(context: &Context, name: &str, state: &str) -> Result<(), BoxError> {
    let patch = Patch::Merge(json!({"status": {"state": state}}));
    match context.api::<GameServer>().patch(name, &Default::default(), &patch).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => Ok(other.map(drop)?),
    }
}

/// Makes a server that is Unhealthy, and waits for the one that takes its place.
async fn have_restarted(context: &Context, name: &str) -> Result<(), BoxError> {
    let old = create_unhealthy(&context.api(), json!({"name": name})).await;
    let is_new = |state: &State| server(state, name).is_some_and(|new| new.uid() != old.uid());
    context.until("the server is restarted", is_new).await
}

#[test]
fn only_an_unhealthy_server_is_deleted_and_none_is_lost() {
    let rbac = Arc::new(as_deployed());
    let simulation = Simulation::new(|world| {
        add_controller(world, rbac.clone());
        world.workload(async |context| {
            have_restarted(&context, "crashes").await?;
            set_state(&context, "crashes", "Unhealthy").await
        });
        world.workload(async |context| {
            create_unhealthy(&context.api(), json!({"name": "recovers"})).await;
            sleep(COOLDOWN.mul_f64(0.8 + context.rng().f64())).await;
            set_state(&context, "recovers", "Ready").await
        });
        world.each_write::<GameServer>("only an Unhealthy server is deleted", |before, after| {
            after.is_some() || before.is_some_and(|server| server.state() == GameServerState::Unhealthy)
        });
        world.eventually("both servers run", |state| {
            let runs = |name| server(state, name).is_some_and(|server| server.state() != GameServerState::Unhealthy);
            runs("crashes") && runs("recovers")
        });
    });
    // Timing decides whether a server recovers, or is restarted first.
    simulation.crds(regatta_api::crds()).without_comparison().seeds(0..25).check();
    assert_eq!(rbac.unused(), [""; 0]);
}

#[test]
fn a_server_that_its_user_deletes_after_a_restart_stays_deleted() {
    let rbac = Arc::new(as_deployed());
    let simulation = Simulation::new(|world| {
        add_controller(world, rbac.clone());
        world.workload(async |context| {
            have_restarted(&context, "solo").await?;
            context.until("the restart is over", |state| state.list::<ConfigMap>().is_empty()).await?;
            context.api::<GameServer>().delete("solo", &Default::default()).await?;
            Ok(())
        });
        world.eventually("it is gone", |state| server(state, "solo").is_none());
    });
    // A create takes no condition, so nothing can call back one that is on its way.
    simulation.crds(regatta_api::crds()).without([Fault::LateWrite, Fault::TwoLeaders]).seeds(0..25).check();
}
