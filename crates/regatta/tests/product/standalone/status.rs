//! `regatta status`, in each state that one machine can be in.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{daemon::Daemon, terminal::Terminal};

#[tokio::test]
async fn status_names_the_folder_and_its_contents_while_the_daemon_runs_and_after() {
    Terminal::new().run("status").await.assert(3, &["Not installed", "regatta up"]);
    Terminal::new().run("status --data-dir .").await.assert(1, &["no data folder"]);
    let (mut daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;
    world.can_allocate(json!({})).await;
    world.allocate("arena").await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    let folder = daemon.path("data").canonicalize().unwrap().display().to_string();
    let holds = "2: 1 Allocated, 1 Ready";

    let process = daemon.pid().as_raw_pid().to_string();
    terminal.run("status").await.assert(0, &["Running", &folder, &process, "state.db", holds]);
    terminal.with_new_token("support", "--role view").await.run("status").await.assert(0, &["state.db", holds]);
    let matchmaker = terminal.with_new_token("lobby", "--role allocate").await;
    matchmaker.run("status").await.assert(0, &["Running", "you may not list them"]);

    daemon.stop(Signal::TERM).await;
    terminal.run("status").await.assert(3, &["Stopped", &folder, holds, "its games still run"]);
    let ran = Terminal::new().run(&format!("status --data-dir {folder} -o json")).await;
    let status: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(
        json!([ran.code, status["state"], status["runningGames"], status["holds"]["fleets"]]),
        json!([3, "Stopped", 2, 1])
    );

    std::fs::write(daemon.path("data/api/state.db"), "torn").unwrap();
    terminal.run("status").await.assert(3, &["Stopped", "its database cannot be read"]);
}
