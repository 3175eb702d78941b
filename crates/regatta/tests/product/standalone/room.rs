//! Fleets that want more servers than the machine has ports.

use regatta_api::{Fleet, GameServer, GameServerState, keys};
use regatta_apiserver::wait::until;
use serde_json::json;

use crate::{
    daemon::Daemon,
    world::{World, tell},
};

async fn count(world: &World, fleet: &str, is_counted: impl Fn(&GameServer) -> bool) -> usize {
    let is_of_fleet = |server: &&GameServer| server.metadata.labels.as_ref().unwrap()[keys::FLEET] == fleet;
    world.list::<GameServer>().await.iter().filter(is_of_fleet).filter(|server| is_counted(server)).count()
}

#[tokio::test]
async fn few_servers_of_a_huge_fleet_wait_and_they_leave_another_fleet_its_ports() {
    let mut daemon = Daemon::new();
    daemon.ports = *daemon.ports.start()..=daemon.ports.start() + 7;
    let world = daemon.start(&[]).await;
    world.ready_fleet("small", 4, world.demo_spec(json!({}))).await;
    let is_ready = |server: &GameServer| server.state() == GameServerState::Ready;

    let template = json!({"spec": world.demo_spec(json!({}))});
    world.create::<Fleet>("huge", json!({"replicas": 2_000_000_000, "template": template})).await;
    world.condition::<Fleet>("huge", "Degraded", "NoRoom").await;
    let is_settled =
        async || count(&world, "huge", is_ready).await == 4 && count(&world, "huge", |_| true).await == 4 + 64;
    until("64 servers wait", is_settled).await;

    for _ in 0..2 {
        let mut matches = Vec::new();
        for _ in 0..4 {
            matches.push(world.allocate("small").await);
        }
        for server in &matches {
            tell(server, "EXIT").await;
        }
        world.settles("small", 4, 0).await;
    }
    assert!(is_settled().await);
}
