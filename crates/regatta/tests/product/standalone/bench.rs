use std::{fs, process::Command};

use regatta_api::{Fleet, GameServer};
use serde_json::{Value, json};

use super::{command::failure_of, script};
use crate::{
    daemon::{BINARY, Daemon},
    matchmaker::Matchmaker,
};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/fleet.yaml");

fn bench(daemon: &Daemon, flags: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(["bench", "--kubeconfig=data/kubeconfig", "--servers=10"]).args(flags).current_dir(daemon.path(""));
    command
}

#[tokio::test]
async fn it_measures_every_route_in_a_fleet_of_its_own_and_leaves_nothing() {
    let (daemon, world) = Daemon::started(&["--allocator-port=0"]).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let address = Matchmaker::of(&daemon).await.address;
    let flags = ["-f", EXAMPLE, "--allocator", &address, "--allocator-certificates=data/allocator", "--json=results"];

    let output = bench(&daemon, &flags).output().unwrap();

    assert!(output.status.success(), "{output:?}");
    let results: Value = serde_json::from_slice(&fs::read(daemon.path("results")).unwrap()).unwrap();
    let done = results["phases"].as_object().unwrap().iter().map(|(name, timing)| (name, &timing["succeeded"]));
    let expected = json!({
        "bare_write": 5, "allocation": 5, "grpc_allocation": 5, "bare_burst": 5, "burst": 5, "grpc_burst": 5, "joins": 5,
    });
    assert_eq!(Value::from_iter(done.map(|(name, count)| (name, count.clone()))), expected);
    assert_eq!((world.list::<Fleet>().await.len(), world.list::<GameServer>().await.len()), (1, 1));
    world.settles("arena", 1, 0).await;
}

#[tokio::test]
async fn it_cleans_up_when_its_time_runs_out() {
    let (daemon, world) = Daemon::started(&[]).await;
    let never_ready = script("sleep 600", json!({}));
    let fleet = json!({"kind": "Fleet", "metadata": {}, "spec": {"template": {"spec": never_ready}}});
    fs::write(daemon.path("fleet.json"), fleet.to_string()).unwrap();

    let message = failure_of(bench(&daemon, &["-f", "fleet.json", "--timeout=5s"]));

    assert!(message.contains("longer than the --timeout of 5s"), "{message}");
    assert!(world.list::<Fleet>().await.is_empty());
}
