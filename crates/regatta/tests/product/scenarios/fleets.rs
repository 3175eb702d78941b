use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::DeleteParams};
use regatta_api::{
    Fleet, GameServer, GameServerSet, GameServerState,
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};
use regatta_apiserver::wait::{eventually, until};
use serde_json::{Value, json};

use super::world;
use crate::world::{World, assert_answers, tell};

pub(super) fn build(number: &str) -> Value {
    json!({"spec": {"template": {"metadata": {"labels": {"build": number}}}}})
}

/// Asks until it gets a server, of any build or of the one with this label.
pub(super) async fn start_match(world: &World, build: Option<&str>) -> GameServerAllocationStatus {
    let labels = build.map_or(json!({}), |build| json!({"build": build}));
    let request = json!({"selectors": [{"matchLabels": labels}], "metadata": {"annotations": {keys::WAIT: "5s"}}});
    eventually("a server is allocated", async || {
        Some(world.request(request.clone()).await).filter(|answer| answer.state == AllocationState::Allocated)
    })
    .await
}

/// A build that has had a match is trusted, so its rollout need not wait.
pub(crate) async fn play_match(world: &World, build: &str) {
    let name = start_match(world, Some(build)).await.game_server_name;
    tell(&world.get(&name).await, "EXIT").await;
    world.gone::<GameServer>(&name).await;
}

pub(super) async fn has_rolled_to(world: &World, number: &str, ready: usize, allocated: usize) {
    until("only the new build has Ready servers", async || {
        let servers = world.settles("arena", ready, allocated).await;
        let mut ready = servers.iter().filter(|server| server.state() == GameServerState::Ready);
        ready.all(|server| server.labels().get("build").is_some_and(|build| build == number))
    })
    .await;
}

#[tokio::test]
async fn a_match_is_played_ends_and_its_server_is_replaced() {
    let (_guard, world) = world().await;
    world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;

    let server = world.allocate("arena").await;
    assert_answers(&server).await;
    world.settles("arena", 1, 1).await;
    until("the game has seen its allocation", async || {
        world.logs(&server.name_any(), "game").await.contains("state: Allocated")
    })
    .await;

    tell(&server, "EXIT").await;
    world.gone::<GameServer>(&server.name_any()).await;
    world.gone::<Pod>(&server.name_any()).await;
    world.settles("arena", 2, 0).await;
}

#[tokio::test]
async fn a_game_that_crashes_or_stops_its_pings_is_replaced() {
    let (_guard, world) = world().await;
    // The crash gets a long period, or on a busy node its missing pings would be noticed first.
    for (fleet, period, order, cause) in
        [("crash", 600, "CRASH", "exited with code 1"), ("hang", 2, "HANG", "health pings")]
    {
        let spec = world.demo_spec(json!({"health": {"initialDelaySeconds": 2, "periodSeconds": period}}));
        let server = world.ready_fleet(fleet, 1, spec).await.remove(0);

        tell(&server, order).await;

        let message = world.event::<GameServer>(&server.name_any(), "Unhealthy").await;
        assert!(message.contains(cause), "{message}");
        world.gone::<GameServer>(&server.name_any()).await;
        world.settles(fleet, 1, 0).await;
    }
}

#[tokio::test]
async fn scaling_down_spares_allocated_and_reserved_servers() {
    let (_guard, world) = world().await;
    let servers = world.ready_fleet("arena", 4, world.demo_spec(json!({}))).await;
    tell(&servers[0], "RESERVE 0").await;
    world.reaches(&servers[0].name_any(), GameServerState::Reserved).await;
    let allocated = world.allocate("arena").await;

    world.patch::<Fleet>("arena", json!({"spec": {"replicas": 0}})).await;

    until("two servers are left", async || world.list::<GameServer>().await.len() == 2).await;
    assert_answers(&servers[0]).await;
    assert_answers(&allocated).await;
    tell(&servers[0], "READY").await;
    world.settles("arena", 0, 1).await;
}

#[tokio::test]
async fn a_new_template_reaches_a_new_set_and_ends_no_match() {
    let (_guard, world) = world().await;
    world.ready_fleet("arena", 4, world.demo_spec(json!({}))).await;
    let first_match = world.allocate("arena").await;

    world.patch::<Fleet>("arena", build("2")).await;
    play_match(&world, "2").await;
    has_rolled_to(&world, "2", 3, 1).await;
    let second_match = world.allocate("arena").await;
    world.patch::<Fleet>("arena", json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}})).await;
    world.patch::<Fleet>("arena", build("3")).await;
    has_rolled_to(&world, "3", 2, 2).await;

    assert_eq!(world.list::<GameServerSet>().await.len(), 3);
    for server in [first_match, second_match] {
        assert_answers(&server).await;
        tell(&server, "EXIT").await;
    }
    has_rolled_to(&world, "3", 4, 0).await;
    until("the old sets are gone", async || world.list::<GameServerSet>().await.len() == 1).await;
}

#[tokio::test]
async fn respelling_a_template_rolls_nothing() {
    let (_guard, world) = world().await;
    let with_cpu = |cpu: &str| {
        let mut spec = world.demo_spec(json!({}));
        spec["template"]["spec"]["containers"][0]["resources"] =
            json!({"requests": {"cpu": "1m"}, "limits": {"cpu": cpu}});
        spec
    };
    world.ready_fleet("arena", 1, with_cpu("1000m")).await;

    world.patch::<Fleet>("arena", json!({"spec": {"replicas": 2, "template": {"spec": with_cpu("1")}}})).await;

    world.settles("arena", 2, 0).await;
    assert_eq!(world.list::<GameServerSet>().await.iter().map(|set| set.spec.replicas).collect::<Vec<_>>(), [2]);
}

#[tokio::test]
async fn a_foreground_deletion_ends_only_when_all_that_the_fleet_made_is_gone() {
    let (_guard, world) = world().await;
    world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;

    world.api::<Fleet>().delete("arena", &DeleteParams::foreground()).await.unwrap();

    world.gone::<Fleet>("arena").await;
    assert_eq!(world.list::<GameServerSet>().await, []);
    assert_eq!(world.list::<GameServer>().await, []);
    assert_eq!(world.list::<Pod>().await, []);
}

#[tokio::test]
async fn a_new_fleet_of_the_same_name_leaves_orphaned_matches_alone() {
    let (_guard, world) = world().await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let server = world.allocate("arena").await;
    world.api::<Fleet>().delete("arena", &DeleteParams::orphan()).await.unwrap();
    world.gone::<Fleet>("arena").await;

    world.create::<Fleet>("arena", json!({"replicas": 1, "template": {"spec": world.demo_spec(json!({}))}})).await;

    until("the new Fleet has a server of its own", async || {
        world
            .get::<Fleet>("arena")
            .await
            .status
            .is_some_and(|status| (status.replicas, status.ready_replicas) == (1, 1))
    })
    .await;
    assert_answers(&server).await;
}

#[tokio::test]
async fn a_fleet_that_is_replaced_without_replicas_keeps_its_count() {
    let (_guard, world) = world().await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;

    let replaced = eventually("the Fleet is replaced", async || {
        let mut fleet = world.get::<Fleet>("arena").await;
        fleet.spec.replicas = None;
        world.api::<Fleet>().replace("arena", &Default::default(), &fleet).await.ok()
    })
    .await;

    assert_eq!(replaced.spec.replicas, Some(1));
}

#[tokio::test]
async fn a_leak_limit_ends_an_idle_match_and_spares_one_with_players() {
    let (_guard, world) = world().await;
    world.ready_fleet("arena", 2, world.demo_spec(json!({"counters": {"players": {"capacity": 9}}}))).await;
    let busy = world.allocate("arena").await;
    let idle = world.allocate("arena").await;
    world.patch::<GameServer>(&busy.name_any(), json!({"status": {"counters": {"players": {"count": 1}}}})).await;
    until("the Fleet has seen the player", async || {
        world.get::<Fleet>("arena").await.status.unwrap().counters["players"].count == 1
    })
    .await;

    let limit = json!({keys::MAX_IDLE_TIME: "1s", keys::IDLE_COUNTER: "players"});
    world.patch::<Fleet>("arena", json!({"metadata": {"annotations": limit}})).await;

    assert!(world.event::<Fleet>("arena", "LeakLimit").await.contains(&idle.name_any()));
    world.settles("arena", 1, 1).await;
    assert_answers(&busy).await;
}
