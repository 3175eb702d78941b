//! A Fleet is rolled to a build whose games crash.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::Patch};
use regatta_api::{Fleet, GameServer, GameServerState, build::BuildPhase};
use regatta_runtime::Key;
use regatta_simulation::{Fault, Simulation, State, World};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::{Replicas, create_fleet, patch_fleet, simulate},
    game::Game,
    kubelet,
};

const REPLICAS: usize = 2;
const BAD: &str = "bad";

#[derive(Clone, Copy, PartialEq)]
enum Crash {
    AtStart,
    AfterReady,
}

#[test]
fn a_build_that_does_not_start_costs_no_ready_server() {
    let never_shrinks = |world: &mut World| {
        let most = AtomicUsize::new(0);
        world.always("the good build's pool never shrinks", move |state| {
            let ready = good_and_ready(state).min(REPLICAS);
            ready >= most.fetch_max(ready, Ordering::Relaxed)
        });
    };
    // Two leaders may each remove another server of a surplus.
    simulation(Crash::AtStart, never_shrinks).without([Fault::TwoLeaders]).seeds(0..3).check();
}

#[test]
fn a_build_that_crashes_once_it_is_ready_gives_the_pool_back() {
    simulation(Crash::AfterReady, |_| {}).seeds(0..3).check();
}

fn simulation(crash: Crash, add_checks: fn(&mut World)) -> Simulation<'static> {
    simulate(move |world| {
        Replicas::install(world, &["regatta"], |kube| kube);
        add_checks(world);
        world.eventually("the good build serves, and the Fleet says that it is degraded", |state| {
            let conditions = state.list::<Fleet>()[0].status.clone().unwrap_or_default().conditions;
            good_and_ready(state) == REPLICAS
                && conditions.iter().any(|it| it.type_ == "Degraded" && it.status == "True")
        });
        world.workload(async move |context| {
            kubelet::start(&context, move |game| play(game, crash));
            create_fleet(&context, REPLICAS, json!({})).await?;
            let is_trusted = |state: &State| {
                good_and_ready(state) == REPLICAS
                    && state.list::<Fleet>()[0]
                        .status
                        .iter()
                        .flat_map(|status| &status.builds)
                        .any(|build| matches!(build.phase, BuildPhase::Trusted | BuildPhase::Promoted))
            };
            context.until("the first build is trusted", is_trusted).await?;
            patch_fleet(&context, json!({"template": {"metadata": {"labels": {"build": BAD}}}})).await?;
            sleep(Duration::from_secs(3)).await;
            Ok(())
        });
    })
}

fn good_and_ready(state: &State) -> usize {
    let servers = state.list::<GameServer>();
    servers.iter().filter(|server| server.state() == GameServerState::Ready && server.labels()["build"] != BAD).count()
}

async fn play(game: Game, crash: Crash) {
    let server = game.context.state(|state| state.get::<GameServer>(&Key::new("default", &game.name)));
    let is_bad = server.is_some_and(|server| server.labels()["build"] == BAD);
    if !is_bad || crash == Crash::AfterReady {
        game.become_ready().await;
    }
    if is_bad {
        sleep(Duration::from_millis(500)).await;
        let state = json!({"terminated": {"exitCode": 1, "reason": "Error"}});
        let container =
            json!({"name": "game", "image": "game", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        let failed = Patch::Merge(json!({"status": {"phase": "Failed", "containerStatuses": [container]}}));
        // Its Pod may have been removed meanwhile.
        _ = game.context.api::<Pod>().patch_status(&game.name, &Default::default(), &failed).await;
    }
}
