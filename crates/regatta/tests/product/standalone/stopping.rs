//! Ctrl-C and `regatta down`, and which installation a command means.

use std::{fs, net::UdpSocket};

use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState};
use regatta_apiserver::wait::until;
use rustix::process::Signal;
use serde_json::json;

use super::command::failure_of;
use crate::{
    daemon::{BINARY, Daemon},
    terminal::{Running, Terminal},
    world::{World, assert_answers, tell},
};

/// A Fleet of three: one server is Allocated, one Reserved and one Ready. They are returned in that order.
async fn with_matches(flags: &[&str]) -> (Daemon, World, [GameServer; 3]) {
    let (daemon, world) = Daemon::started(flags).await;
    let mut servers = world.ready_fleet("arena", 3, world.demo_spec(json!({}))).await;
    let playing = world.allocate("arena").await;
    servers.retain(|server| server.name_any() != playing.name_any());
    tell(&servers[0], "RESERVE 0").await;
    let reserved = world.reaches(&servers[0].name_any(), GameServerState::Reserved).await;
    (daemon, world, [playing, reserved, servers.remove(1)])
}

/// It waits for no reply, since the game may be stopped before it sends one.
fn send(server: &GameServer, message: &str) {
    let port = server.status.as_ref().unwrap().ports[0].port;
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(message.as_bytes(), ("127.0.0.1", port)).unwrap();
}

async fn games_left(daemon: &Daemon, count: usize) {
    until(&format!("{count} games are left"), async || daemon.supervisors().len() == count).await;
}

fn down(terminal: &Terminal, daemon: &Daemon, flags: &str) -> Running {
    terminal.start(&format!("down --data-dir {} {flags}", daemon.path("data").display()))
}

#[tokio::test]
async fn ctrl_c_stops_the_unused_servers_and_waits_for_the_matches() {
    let (mut daemon, world, [playing, reserved, _]) = with_matches(&[]).await;

    daemon.signal(Signal::INT);

    daemon.printed("Waiting for 2 matches").await;
    games_left(&daemon, 2).await;
    Terminal::of(daemon.kubeconfig(), "default").run("allocate arena").await.assert(1, &["Regatta is stopping"]);
    assert!(world.logs(&playing.name_any(), "game").await.contains("listening"));
    send(&reserved, "READY");
    games_left(&daemon, 1).await;
    assert_eq!(world.list::<GameServer>().await.len(), 3);
    assert_answers(&playing).await;

    tell(&playing, "QUIT").await;
    assert!(daemon.exited().await.success());
    assert_eq!(daemon.descendants(), []);
    daemon.start(&[]).await.settles("arena", 3, 0).await;
}

#[tokio::test]
async fn a_second_ctrl_c_ends_the_matches() {
    let (mut daemon, ..) = with_matches(&[]).await;
    daemon.signal(Signal::INT);
    daemon.printed("Waiting for 2 matches").await;

    assert!(daemon.stop(Signal::INT).await.success());

    assert_eq!(daemon.descendants(), []);
}

#[tokio::test]
async fn after_down_it_still_takes_two_ctrl_cs_to_end_the_matches() {
    let (mut daemon, _, [playing, ..]) = with_matches(&[]).await;
    let terminal = Terminal::new();
    let mut down = down(&terminal, &daemon, "");
    daemon.printed("Waiting for 2 matches to end. Press Ctrl-C twice").await;

    daemon.signal(Signal::INT);
    daemon.printed("Waiting for 2 matches to end. Press Ctrl-C again").await;
    assert_answers(&playing).await;

    assert!(daemon.stop(Signal::INT).await.success());
    assert_eq!(down.ended().await, 0);
    assert_eq!(daemon.descendants(), []);
}

#[tokio::test]
async fn a_match_is_over_when_its_game_dies_though_another_container_runs_on() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let mut spec = world.demo_spec(json!({"container": "game"}));
    let helper = json!({"name": "helper", "image": "local", "command": ["sleep", "600"]});
    spec["template"]["spec"]["containers"].as_array_mut().unwrap().push(helper);
    world.ready_fleet("duo", 1, spec).await;
    let playing = world.allocate("duo").await;
    daemon.signal(Signal::INT);
    daemon.printed("Waiting for 1 match").await;

    send(&playing, "CRASH");

    assert!(daemon.exited().await.success());
    assert_eq!(daemon.descendants(), []);
    daemon.start(&[]).await.settles("duo", 1, 0).await;
}

#[tokio::test]
async fn a_daemon_that_is_stopped_while_it_waits_comes_back_at_its_size_and_open() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (mut daemon, _, [playing, reserved, _]) = with_matches(&[]).await;
        daemon.signal(Signal::INT);
        games_left(&daemon, 2).await;

        daemon.stop(signal).await;
        let world = daemon.start(&[]).await;

        send(&reserved, "READY");
        world.settles("arena", 2, 1).await;
        world.allocate("arena").await;
        assert_answers(&playing).await;
    }
}

#[tokio::test]
async fn down_waits_for_the_matches_whatever_becomes_of_the_daemon() {
    let (mut daemon, _, [playing, reserved, _]) = with_matches(&["--keep-games"]).await;
    let terminal = Terminal::new();

    let mut down = down(&terminal, &daemon, "");
    down.printed(&["Waiting for 2 matches", "--now"]).await;
    games_left(&daemon, 2).await;
    daemon.stop(Signal::KILL).await;

    send(&reserved, "READY");
    down.printed(&["Waiting for 1 match"]).await;
    assert_answers(&playing).await;
    send(&playing, "EXIT");
    assert_eq!(down.ended().await, 0);
    assert_eq!(daemon.descendants(), []);
    daemon.start(&[]).await.settles("arena", 3, 0).await;
}

#[tokio::test]
async fn down_ends_matches_only_with_now() {
    for has_daemon in [true, false] {
        let (mut daemon, _, [playing, ..]) = with_matches(&[]).await;
        let terminal = Terminal::new();
        if !has_daemon {
            daemon.stop(Signal::TERM).await;
        }
        let mut interrupted = down(&terminal, &daemon, "");
        interrupted.printed(&["Waiting for 2 matches"]).await;
        games_left(&daemon, 2).await;
        interrupted.signal(Signal::INT);
        assert_eq!(interrupted.ended().await, 1);
        assert_answers(&playing).await;

        assert_eq!(down(&terminal, &daemon, "--now").ended().await, 0);

        until("nothing runs", async || daemon.descendants().is_empty()).await;
    }
}

#[tokio::test]
async fn down_does_not_guess_at_matches_without_the_database() {
    let (mut daemon, _, servers) = with_matches(&[]).await;
    let terminal = Terminal::new();
    daemon.stop(Signal::TERM).await;
    fs::remove_dir_all(daemon.path("data/api")).unwrap();

    down(&terminal, &daemon, "").printed(&["is missing", "regatta down --now"]).await;
    assert_answers(&servers[2]).await;

    assert_eq!(down(&terminal, &daemon, "--now").ended().await, 0);
    games_left(&daemon, 0).await;
}

#[tokio::test]
async fn a_start_with_another_address_is_refused_while_matches_run() {
    let (mut daemon, _, [playing, ..]) = with_matches(&[]).await;
    daemon.stop(Signal::TERM).await;

    assert!(failure_of(daemon.command(&["--address", "127.0.0.2"])).contains("pass --address 127.0.0.1"));

    assert_answers(&playing).await;
}

#[tokio::test]
async fn commands_name_a_daemon_that_runs_with_another_data_folder() {
    let terminal = Terminal::new();
    let ports = Daemon::new();
    let up = format!("up --api-port {}", ports.ports.start());
    terminal.start(&up).printed(&["Ctrl-C"]).await;
    terminal.run("backup first").await.assert(0, &["objects from", ".local/share/regatta to first"]);

    let mut elsewhere = terminal.start(&format!("{up} --data-dir elsewhere"));
    elsewhere.printed(&["Ctrl-C"]).await;

    for line in ["backup second", "down", "down --now"] {
        terminal.run(line).await.assert(1, &["runs in", "/elsewhere", "--data-dir"]);
    }
    for line in ["get fleets", &format!("run -- {BINARY} demo-game")] {
        terminal.run(line).await.assert(1, &["runs in", "/elsewhere/kubeconfig"]);
    }
    terminal.run("down --data-dir elsewere").await.assert(1, &["no data folder"]);
    terminal.ok("down --data-dir elsewhere").await;
    assert_eq!(elsewhere.ended().await, 0);
    terminal.run("down").await.assert(0, &["Nothing runs"]);
}
