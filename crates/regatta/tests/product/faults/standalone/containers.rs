//! The same faults, with the game in a container.

use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState};
use regatta_apiserver::wait::until;
use serde_json::json;

use super::{
    SEEDS_AT_ONCE, Standalone,
    host::{Games, Host},
};
use crate::faults::seeds::for_seeds;

/// It has no long outage: a killed supervisor, a damaged database, a crash in the start, a reboot and a full disk.
const USUAL_SEED: u64 = 4;

#[tokio::test]
#[ignore = "needs root, libfaketime, strace, runc, skopeo and pasta"]
async fn no_fault_breaks_a_guarantee() {
    let stage = async |seed, history| Standalone::new(Games::Containers, seed, history).await;
    for_seeds(USUAL_SEED..USUAL_SEED + 1, SEEDS_AT_ONCE, stage).await;
}

#[tokio::test]
#[ignore = "needs root, libfaketime, runc, skopeo and pasta"]
async fn nothing_is_left_of_games_and_supervisors_that_are_killed_with_or_without_a_daemon() {
    let host = Host::with(Games::Containers).await;
    let world = host.world();
    let victims = ["game-1", "supervisor-1", "game-2", "supervisor-2"];
    for name in victims {
        world.ready_server(name, world.demo_spec(json!({}))).await;
    }
    world.ready_server("playing", world.demo_spec(json!({}))).await;
    let game = |server| host.games().into_iter().find(|game| game.server() == Some(server)).unwrap();
    let playing = game("playing");
    let kill = async |server, other| {
        let supervisor = host.supervisor_of(&game(other)).unwrap();
        host.machine.run(&format!("kill -KILL {} {}", game(server).pid, supervisor.pid)).await;
    };
    assert!(host.leftovers().iter().any(|found| found.starts_with("the cgroup")));

    kill("game-1", "supervisor-1").await;
    host.stop("KILL").await;
    kill("game-2", "supervisor-2").await;
    host.start().await.unwrap();

    for name in victims {
        world.reaches(name, GameServerState::Unhealthy).await;
    }
    until("only the match runs", async || host.games().len() == 1).await;
    assert_eq!(game("playing").pid, playing.pid);
    for server in world.list::<GameServer>().await {
        world.api::<GameServer>().delete(&server.name_any(), &Default::default()).await.unwrap();
        world.gone::<GameServer>(&server.name_any()).await;
    }
    until("nothing is left", async || host.leftovers().is_empty()).await;
}
