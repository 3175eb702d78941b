//! What an operator sees of named seats.

use k8s_openapi::api::core::v1::{Event, Pod};
use regatta_api::{Fleet, GameServer, GameServerRecord, keys};
use regatta_apiserver::wait::until;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::metrics::scrape;
use crate::{
    daemon::Daemon,
    terminal::Terminal,
    world::{World, tell},
};

const FLAGS: &[&str] = &["--metrics-port=0"];

/// Rooms of three seats, which expire the moment that their player drops, and never otherwise.
async fn rooms(world: &World, name: &str, replicas: usize) {
    let annotations = json!({keys::SEATS: "guests", keys::SEAT_HOLD_SECONDS: "3600", keys::SEAT_GRACE_SECONDS: "0"});
    let spec = world.demo_spec(json!({"lists": {"guests": {"capacity": 3}}}));
    let template = json!({"metadata": {"annotations": annotations}, "spec": spec});
    world.create::<Fleet>(name, json!({"replicas": replicas, "template": template})).await;
    world.settles(name, replicas, 0).await;
}

async fn tickets(terminal: &Terminal, arguments: &str) -> Vec<String> {
    let printed = terminal.ok(&format!("allocate --wait=50s {arguments}")).await;
    printed.lines().map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
}

async fn players(terminal: &Terminal, arguments: &str) -> Vec<Value> {
    let list: Value = serde_json::from_str(&terminal.ok(&format!("get players {arguments} -o json")).await).unwrap();
    list["items"].as_array().unwrap().clone()
}

async fn room_of(world: &World, terminal: &Terminal, arguments: &str) -> GameServer {
    world.get(players(terminal, arguments).await[0]["server"].as_str().unwrap()).await
}

/// To a game on a loaded machine, the API may seem to be away.
async fn join(room: &GameServer, ticket: &str) {
    until("the player is admitted", async || tell(room, &format!("JOIN {ticket}")).await.contains("heard")).await;
}

#[tokio::test]
async fn players_are_found_by_fleet_server_or_name() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    tokio::join!(rooms(&world, "chat", 2), rooms(&world, "lobby", 1));
    terminal.run("get players").await.assert(0, &["No players in namespace \"default\""]);
    let party = tickets(&terminal, "chat --player ann --player bob").await;
    tickets(&terminal, "chat --player cy --player dev").await;
    tickets(&terminal, "lobby --player ann").await;
    let room = room_of(&world, &terminal, "bob").await;
    join(&room, &party[1]).await;
    tell(&room, "ADD guests \u{1b}[2J").await;
    until("that is stored", async || players(&terminal, "--fleet chat").await.len() == 5).await;

    let name = room.metadata.name.as_ref().unwrap();
    let table = terminal.ok(&format!("get players --server {name} --no-headers")).await;
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(rows[0][..4], ["ann", name, "chat", "Held"]);
    assert!(("50m"..="60m").contains(&rows[0][4]), "{table}");
    assert_eq!(rows[1..], [["bob", name, "chat", "Admitted", "-"], [r"\u{1b}[2J", name, "chat", "Added", "-"]]);
    for format in ["json", "yaml", "name", "wide"] {
        assert!(!terminal.ok(&format!("get players -o {format}")).await.contains('\u{1b}'), "{format}");
    }
    assert_eq!(terminal.ok("get players --fleet lobby -o name").await, "player/ann\n");
    assert_eq!(Vec::from_iter(players(&terminal, "ann").await.iter().map(|it| &it["fleet"])), ["chat", "lobby"]);
    let elsewhere = Terminal::of(daemon.kubeconfig(), "other");
    assert_eq!([players(&elsewhere, "").await.len(), players(&elsewhere, "ann -A").await.len()], [0, 2]);

    assert_eq!(tickets(&terminal, "chat --player bob").await, party[1..]);
    world.ready_fleet("plain", 0, world.demo_spec(json!({}))).await;
    for (line, code, part) in [
        ("get players bob zed", 3, "no seat for \"zed\" in"),
        ("get players --fleet chta", 1, "did you mean \"chat\"?"),
        ("get players --server nowhere", 1, "\"nowhere\""),
        ("get players --crashed", 2, "that filter is for"),
        ("get servers --server one", 2, "--server is for"),
        ("allocate chat --player ann --player cy", 1, "cy"),
        ("allocate chat --player eve --player fay", 3, "has 2 free seats"),
        ("allocate plain --player ann", 1, keys::SEATS),
    ] {
        terminal.run(line).await.assert(code, &[part]);
    }
}

#[tokio::test]
async fn only_the_server_itself_shows_a_ticket() {
    let (daemon, world) = Daemon::started(FLAGS).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    rooms(&world, "chat", 1).await;
    let ticket = tickets(&terminal, "chat --player ann").await.remove(0);
    let secret = ticket.split_once(':').unwrap().0;
    let room = room_of(&world, &terminal, "ann").await;
    join(&room, &ticket).await;
    assert!(terminal.ok("get servers -o json").await.contains(secret));

    let mut shown = vec![scrape(&daemon).await, json!(world.list::<Pod>().await).to_string()];
    let lines = ["get players -o wide", "get players -o json", "get servers -o wide", "doctor", "logs chat"];
    for line in lines.into_iter().chain(["allocate chat --player bob -o json"]) {
        let ran = terminal.run(line).await;
        assert!(!ran.out.is_empty(), "{line}: {ran:#?}");
        shown.push(ran.out + &ran.err);
    }
    tell(&room, "CRASH").await;
    until("its end is recorded", async || !world.list::<GameServerRecord>().await.is_empty()).await;
    shown.push(json!([world.list::<GameServerRecord>().await, world.list::<Event>().await]).to_string());
    shown.push(daemon.output());

    for text in shown {
        assert!(!text.contains(secret) && !text.contains(keys::SEAT_HOLDERS), "{text}");
    }
}

#[tokio::test]
async fn seats_are_counted_once_and_their_series_go_with_the_fleet() {
    let (mut daemon, world) = Daemon::started(FLAGS).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    // Admitted, Dropped and Held now; and then held, admitted and expired so far.
    let shows = async |daemon: &Daemon, expected: &[&str]| {
        until(&format!("the seats' series are {expected:?}"), async || {
            let page = scrape(daemon).await;
            assert!(!page.contains("guest-"), "{page}");
            let series = page.lines().filter(|line| line.starts_with("regatta_seats"));
            series.map(|line| line.rsplit(' ').next().unwrap()).eq(expected.iter().copied())
        })
        .await;
    };
    rooms(&world, "chat", 1).await;
    let party = tickets(&terminal, "chat --player guest-1 --player guest-2 --player guest-3").await;
    tickets(&terminal, "chat --player guest-3").await;
    let room = room_of(&world, &terminal, "").await;
    for ticket in [&party[0], &party[0], &party[1]] {
        join(&room, ticket).await;
    }
    tell(&room, "DROP guest-2").await;
    shows(&daemon, &["1", "0", "1", "3", "2", "1"]).await;

    assert!(daemon.stop(Signal::TERM).await.success());
    let world = daemon.start(FLAGS).await;
    shows(&daemon, &["1", "0", "1"]).await;
    join(&room, &party[2]).await;
    shows(&daemon, &["2", "0", "0", "0", "1", "0"]).await;

    world.api::<Fleet>().delete("chat", &Default::default()).await.unwrap();
    shows(&daemon, &[]).await;
}
