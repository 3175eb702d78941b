use regatta_api::GameServer;
use tokio::process::Command;

use crate::{
    daemon::Daemon,
    game::{Game, conformance},
    local::LocalSdk,
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node-game/conformance.js");

async fn make_every_call(game: Game) {
    let mut node = Command::new("node");
    let output = node.arg(SCRIPT).env("AGONES_SDK_GRPC_PORT", game.grpc_port.to_string()).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in tests/node-game"]
async fn the_official_node_sdk_passes_the_conformance_test_of_local_mode() {
    let sdk = LocalSdk::start(&["--test", conformance::ALL_CALLS], &[]);
    make_every_call(sdk.game().await).await;
    let (code, output) = sdk.stop().await;
    assert_eq!(code, 0, "{output}");
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in tests/node-game"]
async fn the_official_node_sdk_makes_every_call_on_a_real_server() {
    let (_daemon, world) = Daemon::started(&[]).await;
    make_every_call(Game::of_new_server(&world, conformance::spec()).await).await;
    world.gone::<GameServer>("solo").await;
}
