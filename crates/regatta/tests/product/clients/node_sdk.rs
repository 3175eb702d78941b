use kube::ResourceExt;
use regatta_api::{Fleet, GameServer};
use regatta_apiserver::wait::eventually;
use rustix::process::Signal;
use serde_json::json;

use crate::{daemon::Daemon, terminal::Terminal, world::tell};

const GAME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node-game/game.js");

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in tests/node-game"]
async fn a_game_on_the_official_node_sdk_plays_a_match_and_is_replaced() {
    let (_daemon, world) = Daemon::started(&["--image", &format!("node-game=node '{GAME}'")]).await;
    let spec = world.demo_spec(json!({
        "health": {"initialDelaySeconds": 5, "periodSeconds": 2},
        "template": {"spec": {"containers": [{"name": "game", "image": "node-game"}]}},
    }));
    let name = world.ready_fleet("arena", 1, spec).await[0].name_any();

    world.request(json!({"metadata": {"labels": {"map": "harbour"}}})).await;

    let server = eventually("the game has seen its allocation through its watch", async || {
        Some(world.get::<GameServer>(&name).await)
            .filter(|server| server.labels().contains_key("agones.dev/sdk-loaded"))
    })
    .await;
    assert_eq!(server.labels()["agones.dev/sdk-loaded"], "harbour");
    assert_eq!(tell(&server, "play").await, format!("{name} played on harbour"));
    world.gone::<GameServer>(&name).await;
    world.settles("arena", 1, 0).await;
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in tests/node-game"]
async fn a_game_on_the_official_node_sdk_keeps_its_match_through_sigterm_a_rollout_and_delete() {
    let flags = ["--image", &format!("node-game=node '{GAME}'")];
    let (mut daemon, world) = Daemon::started(&flags).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    let spec = world.demo_spec(json!({"template": {"spec": {"containers": [{"name": "game", "image": "node-game"}]}}}));
    world.ready_fleet("arena", 2, spec).await;
    let playing = world.allocate("arena").await;
    let pid = tell(&playing, "pid").await;

    assert!(daemon.stop(Signal::TERM).await.success());
    assert_eq!(tell(&playing, "pid").await, pid);
    let world = daemon.start(&flags).await;

    world.patch::<Fleet>("arena", json!({"spec": {"template": {"metadata": {"labels": {"build": "2"}}}}})).await;
    terminal.ok("rollout status arena").await;
    assert_eq!(tell(&playing, "pid").await, pid);

    let mut delete = terminal.start("delete fleet arena");
    world.settles("arena", 0, 1).await;
    assert_eq!(tell(&playing, "pid").await, pid);

    tell(&playing, "play").await;
    assert_eq!(delete.ended().await, 0);
    assert_eq!(world.list::<Fleet>().await, []);
}
