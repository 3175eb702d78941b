//! Matches are played while a Fleet is scaled and rolled out, by hand or by an autoscaler.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
    sync::Arc,
    time::Duration,
};

use futures::future::try_join_all;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Pod};
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerSet, GameServerState, keys};
use regatta_runtime::Key;
use regatta_sidecar::proto::Empty;
use regatta_simulation::{BoxError, Context, Simulation, State};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    cluster::{FLEET, Middleware, Replicas, create_fleet, patch_fleet, pause, simulate, with_id},
    game::Game,
    kubelet,
};

const MATCHES: usize = 4;
const BUFFER: i32 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scaling {
    ByHand,
    ByAutoscaler,
}

#[derive(Default)]
struct Matches {
    /// The request that was given each server.
    granted: BTreeMap<String, usize>,
    /// The servers whose games have called `Shutdown`.
    over: BTreeSet<String>,
}

#[test]
fn scaling_and_rollouts_end_no_match_and_converge() {
    simulation(Scaling::ByHand, |kube| kube).seeds(0..8).check();
}

#[test]
fn an_autoscaler_ends_no_match_and_keeps_its_buffer() {
    simulation(Scaling::ByAutoscaler, |kube| kube).seeds(0..8).check();
}

#[test]
#[ignore = "another test runs it"]
fn print_summary() {
    println!("summary: {:?}", simulation(Scaling::ByAutoscaler, |kube| kube).seeds(8..10).check());
}

#[test]
fn separate_processes_give_the_same_histories() {
    let [first, second] = [(); 2].map(|()| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        let output = test.args(["--ignored", "--nocapture", "print_summary"]).output().unwrap();
        let output = String::from_utf8(output.stdout).unwrap();
        output.lines().find_map(|line| Some(line.split_once("summary: ")?.1.to_owned())).expect(&output)
    });
    assert_eq!(first, second);
}

pub(crate) fn simulation(scaling: Scaling, middleware: Middleware) -> Simulation<'static> {
    simulate(move |world| {
        let replicas = Replicas::install(world, &["regatta"], middleware);
        let matches = Arc::new(Mutex::new(Matches::default()));

        let (for_servers, for_pods) = (matches.clone(), matches.clone());
        world.each_write::<GameServer>("no match is ended", move |before, after| {
            !before.is_some_and(|server| is_playing(server, &for_servers.lock()))
                || after
                    .is_some_and(|server| server.state().is_in_use() && server.metadata.deletion_timestamp.is_none())
        });
        world.always("every match has its Pod", move |state| {
            let has_pod = |server: &GameServer| {
                state.get::<Pod>(&Key::of(server)).is_some_and(|pod| pod.metadata.deletion_timestamp.is_none())
            };
            state.list::<GameServer>().iter().all(|server| !is_playing(server, &for_pods.lock()) || has_pod(server))
        });
        world.always("a build has one set, and one revision", |state| {
            let (sets, revisions) = (state.list::<GameServerSet>(), state.list::<ControllerRevision>());
            let builds = sets.iter().map(|set| json!(set.spec.template.metadata));
            let kept = revisions.iter().map(|revision| &revision.data.0["spec"]["template"]["metadata"]);
            BTreeSet::from_iter(builds.map(|it| it.to_string())).len() == sets.len()
                && BTreeSet::from_iter(kept.map(|it| it.to_string())).len() == revisions.len()
        });
        world.eventually("the Fleet is as its spec says", move |state| has_converged(state, scaling));

        world.workload(async move |context| {
            let for_games = matches.clone();
            kubelet::start(&context, move |game| play(game, for_games.clone()));
            create_fleet(&context, 2, json!({})).await?;
            let requests = (0..MATCHES).map(|number| request(&context, &replicas, &matches, number, scaling));
            futures::try_join!(operate(context.named("operator"), scaling), try_join_all(requests)).map(drop)
        });
    })
}

fn is_playing(server: &GameServer, matches: &Matches) -> bool {
    server.state().is_in_use() && !matches.over.contains(&server.name_any())
}

async fn play(game: Game, matches: Arc<Mutex<Matches>>) {
    let mut rng = game.context.rng();
    pause(&mut rng, 1000).await;
    game.become_ready().await;
    game.until_state_is(&["Allocated"]).await;
    pause(&mut rng, 8000).await;
    matches.lock().over.insert(game.name.clone());
    // Until its Pod goes, since an SDK server that dies may forget the call.
    loop {
        _ = game.sdk().shutdown(Empty {}).await;
        sleep(Duration::from_secs(2)).await;
    }
}

async fn operate(context: Context, scaling: Scaling) -> Result<(), BoxError> {
    let mut rng = context.rng();
    if scaling == Scaling::ByAutoscaler {
        let policy = json!({"type": "Buffer", "buffer": {"bufferSize": BUFFER, "maxReplicas": 10}});
        let metadata = json!({"name": FLEET, "annotations": {keys::SCALE_DOWN_DELAY: "1s"}});
        let autoscaler = json!({"metadata": metadata, "spec": {"fleetName": FLEET, "policy": policy}});
        context.api::<FleetAutoscaler>().create(&Default::default(), &serde_json::from_value(autoscaler)?).await?;
    }
    // The allocator answers from about now on.
    sleep(Duration::from_secs(5)).await;
    for _ in 0..3 {
        pause(&mut rng, 2000).await;
        let spec = match scaling == Scaling::ByHand && rng.bool() {
            true => json!({"replicas": rng.usize(1..4)}),
            false => json!({"template": {"metadata": {"labels": {"build": rng.u8(1..4).to_string()}}}}),
        };
        patch_fleet(&context, spec).await?;
    }
    Ok(())
}

async fn request(
    context: &Context,
    replicas: &Replicas,
    matches: &Mutex<Matches>,
    number: usize,
    scaling: Scaling,
) -> Result<(), BoxError> {
    let context = context.named(&format!("request {number}"));
    let mut rng = context.rng();
    sleep(Duration::from_secs(5)).await;
    pause(&mut rng, 5000).await;
    if scaling == Scaling::ByHand {
        // So that requests often race a scale-down.
        patch_fleet(&context, json!({"replicas": rng.usize(1..4)})).await?;
        pause(&mut rng, 40).await;
    }
    let spec = json!({"metadata": {"annotations": {keys::WAIT: rng.bool().then_some("5s")}}});
    let spec = if rng.bool() { with_id(spec, number) } else { spec };
    let name = replicas.insist(&spec).await?.game_server_name;
    context.note(format!("gets {name}"));

    let stored = context.state(|state| state.get::<GameServer>(&Key::new("default", &name)));
    let mut matches = matches.lock();
    assert!(
        matches.over.contains(&name) || stored.is_some_and(|server| server.state().is_in_use()),
        "{name} is not Allocated"
    );
    assert_eq!(matches.granted.insert(name, number), None, "a server was given twice");
    Ok(())
}

fn has_converged(state: &State, scaling: Scaling) -> bool {
    let (fleet, servers) = (state.list::<Fleet>().remove(0), state.list::<GameServer>());
    let (wanted, status) = (fleet.spec.replicas.unwrap(), fleet.status.clone().unwrap_or_default());
    let build = &fleet.spec.template.metadata.as_ref().unwrap().labels.as_ref().unwrap()["build"];
    (scaling == Scaling::ByHand || wanted == BUFFER)
        && servers.iter().all(|server| server.state() == GameServerState::Ready && server.labels()["build"] == *build)
        && [servers.len(), state.list::<Pod>().len()] == [wanted as usize; 2]
        && [status.replicas, status.ready_replicas] == [wanted; 2]
        && state.list::<GameServerSet>().len() == 1
}
