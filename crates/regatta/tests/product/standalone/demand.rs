//! Recorded demand, from the allocation to the commands that read it.

use kube::ResourceExt;
use regatta_api::DemandRecord;
use rustix::process::Signal;
use serde_json::json;

use crate::{
    daemon::Daemon,
    terminal::{ROOT, Terminal},
};

#[tokio::test]
async fn demand_outlasts_a_restart_and_a_viewer_gets_it_replayed_and_judged() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let admin = Terminal::of(daemon.kubeconfig(), "default");
    let replay = format!("replay --fleet arena -f {ROOT}/examples/autoscaler.yaml");
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    world.autoscale("arena", json!({"type": "Buffer", "buffer": {"bufferSize": 1, "maxReplicas": 500}})).await;
    admin.run(&replay).await.assert(1, &["no demand is recorded"]);
    world.allocate("arena").await;
    world.settles("arena", 1, 1).await;

    daemon.stop(Signal::TERM).await;
    let world = daemon.start(&[]).await;

    let viewer = admin.with_new_token("support", "--role view").await;
    viewer.ok(&replay).await;
    let record = world.list::<DemandRecord>().await.pop().unwrap();
    let matches = json!({"started": 600, "ended": 600, "totalMillis": 600 * 60_000});
    let busy = json!({"spec": {"requests": vec![20; 30], "matches": matches, "loadMillis": 10_000}});
    world.patch::<DemandRecord>(&record.name_any(), busy).await;
    viewer.run("doctor arena").await.assert(0, &["Note:", "The buffer of 1", "too small", "10.0 s to load"]);
}
