use kube::ResourceExt;
use regatta_api::GameServer;
use serde_json::json;

use crate::{
    daemon::Daemon,
    world::{eventually, tell},
};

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
