//! `regatta run --goal`.

use regatta_api::{FleetAutoscaler, keys};
use regatta_apiserver::wait::until;

use crate::{
    daemon::{BINARY, Daemon},
    terminal::Terminal,
};

#[tokio::test]
async fn a_goal_has_an_autoscaler_for_as_long_as_run_repeats_it() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    terminal.write_script("arena", &format!("exec {BINARY} demo-game"));
    let run = async |flags: &str| terminal.run(&format!("run {flags} -- ./arena")).await;

    run("--goal 99% --max-replicas 1").await.assert(0, &["fleetautoscaler/arena created", "1 of 1"]);
    run("--goal 95 --max-replicas 2").await.assert(0, &["fleetautoscaler/arena configured"]);
    world.settles("arena", 2, 0).await;
    assert_eq!(world.get::<FleetAutoscaler>("arena").await.metadata.annotations.unwrap()[keys::GOAL], "95%");

    run("").await.assert(0, &["fleetautoscaler/arena deleted", "2 of 2"]);
    run("--goal 0.99").await.assert(2, &["50%"]);
    run("--goal 99% --replicas 2").await.assert(2, &["--replicas"]);

    run("--goal 99% --max-replicas 1").await.assert(0, &["fleetautoscaler/arena created"]);
    terminal.ok("delete fleet arena").await;
    until("the autoscaler goes with its Fleet", async || terminal.ok("get autoscalers -o name").await.is_empty()).await;

    terminal.write("printed.yaml", run("--goal 99% --max-replicas 1 --print").await.out);
    terminal.run("apply -f printed.yaml").await.assert(0, &["fleet/arena created", "fleetautoscaler/arena created"]);
    terminal.ok("delete fleet arena --now").await;
    run("--goal 99%").await.assert(1, &["autoscaler \"arena\" came from a manifest"]);
}
