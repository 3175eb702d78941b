//! A match goes on while the API is away, and nobody is given what its game took meanwhile.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerAllocation, GameServerState, allocation::AllocationState};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::Signal;
use serde_json::json;

use super::full_disk::{LITTLE, limit_files, make_room};
use crate::{
    daemon::{Daemon, has_ended},
    world::{World, tell},
};

struct Games {
    playing: GameServer,
    spare: GameServer,
}

impl Games {
    async fn start(world: &World) -> Self {
        let spec = world.demo_spec(json!({"counters": {"seats": {"capacity": 3}}}));
        let playing = world.ready_server("playing", spec.clone()).await;
        tell(&playing, "ALLOCATE").await;
        Self { playing, spare: world.ready_server("spare", spec).await }
    }

    async fn play_without_the_api(&self) {
        let (seated, claimed) = tokio::join!(
            tell(&self.playing, "COUNT seats 1; COUNT seats 1; COUNT seats 1; ALLOCATE"),
            tell(&self.spare, "RESERVE 0")
        );
        assert!(seated.contains("heard"), "{seated}");
        assert!(claimed.contains("the API server does not answer"), "{claimed}");
        assert!(tell(&self.playing, "COUNT seats 1").await.contains("Found Count: 4, Capacity: 3"));
    }
}

async fn assert_nothing_is_given_twice(world: &World) {
    let with_room = json!({"gameServerState": "Allocated", "counters": {"seats": {"minAvailable": 1}}});
    let join = json!({"spec": {"selectors": [with_room]}});
    let first_answer = eventually("a join is answered", async || world.post("", join.clone()).await.ok());
    let first_answer: GameServerAllocation = first_answer.await;

    assert_eq!(first_answer.status.unwrap().state, AllocationState::UnAllocated);
    assert_eq!(world.get::<GameServer>("playing").await.status.unwrap().counters["seats"].count, 3);
    world.reaches("spare", GameServerState::Ready).await;
}

#[tokio::test]
async fn through_a_crash() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let games = Games::start(&world).await;

    daemon.stop(Signal::KILL).await;
    games.play_without_the_api().await;

    assert_nothing_is_given_twice(&daemon.start(&[]).await).await;
}

#[tokio::test]
async fn through_a_freeze() {
    let (daemon, world) = Daemon::started(&[]).await;
    let games = Games::start(&world).await;

    daemon.signal(Signal::STOP);
    games.play_without_the_api().await;
    daemon.signal(Signal::CONT);

    assert_nothing_is_given_twice(&world).await;
}

#[tokio::test]
async fn through_a_full_disk() {
    let (daemon, world) = Daemon::started(&[]).await;
    let games = Games::start(&world).await;

    limit_files(&daemon, Some(LITTLE));
    games.play_without_the_api().await;
    make_room(&daemon);

    assert_nothing_is_given_twice(&world).await;
}

#[tokio::test]
async fn the_last_writes_of_a_game_that_exits_while_the_daemon_is_away_are_stored() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let server = world.ready_server("solo", world.demo_spec(json!({}))).await;
    let pod = daemon.path("data/node/pods").join(world.get::<Pod>("solo").await.uid().unwrap());
    daemon.stop(Signal::TERM).await;

    tell(&server, "LABEL winner ann").await;
    tell(&server, "CRASH").await;
    until("the exit is reported", async || has_ended(&pod)).await;
    let world = daemon.start(&[]).await;

    let ended = world.reaches("solo", GameServerState::Unhealthy).await;
    assert_eq!(ended.labels()["agones.dev/sdk-winner"], "ann");
    until("the supervisor is gone", async || daemon.supervisors().is_empty()).await;
}
