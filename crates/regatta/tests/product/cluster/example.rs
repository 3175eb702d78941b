use std::{env, fs};

use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState};
use regatta_apiserver::wait::eventually;
use serde_json::json;

use super::{healthy_pair, run, world};
use crate::world::{assert_answers, tell};

const MANIFEST: &str = include_str!("../../../../../examples/controllers/auto-restart/deploy.yaml");

#[tokio::test]
#[ignore = "needs a cluster"]
async fn auto_restart_runs_from_its_own_manifest_and_brings_a_crashed_server_back() {
    let (_scratch, world) = world().await;
    healthy_pair().await;
    let image = env::var("REGATTA_TEST_IMAGE").unwrap().replace("/regatta:", "/auto-restart:");
    let manifest = tempfile::NamedTempFile::new().unwrap();
    fs::write(&manifest, MANIFEST.replace("localhost/auto-restart:0.1.0", &image).replace("=5m", "=2s")).unwrap();
    run("kubectl", &["-n", &world.namespace, "apply", "-f", manifest.path().to_str().unwrap()]).await;
    run("kubectl", &["-n", &world.namespace, "rollout", "status", "deployment/auto-restart", "--timeout=5m"]).await;
    let old = world.ready_server("solo", world.demo_spec(json!({}))).await;

    tell(&old, "CRASH").await;

    let new = eventually("the server is back", async || {
        let server = world.api::<GameServer>().get_opt("solo").await.unwrap()?;
        (server.uid() != old.uid() && server.state() == GameServerState::Ready).then_some(server)
    });
    assert_answers(&new.await).await;
}
