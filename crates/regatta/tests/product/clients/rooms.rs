//! The game, the matchmaker and the player of `examples/rooms`, in the cases that their lesson cannot show.

use std::fs;

use regatta_api::{GameServer, GameServerRecord};
use regatta_apiserver::wait::{self, eventually, until};
use rustix::process::Signal;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use crate::{
    daemon::Daemon,
    terminal::{ROOT, Ran, Running, Terminal},
    world::World,
};

/// Longer than any test.
const FOR_EVER: u32 = 3600;

struct Example {
    daemon: Daemon,
    world: World,
    terminal: Terminal,
}

#[derive(Clone, Debug, PartialEq)]
struct Seat {
    address: String,
    ticket: String,
}

impl Example {
    async fn start(hold_seconds: u32, grace_seconds: u32) -> Self {
        let (daemon, world) = Daemon::started(&[]).await;
        let terminal = Terminal::of(daemon.kubeconfig(), "default");
        let mut fleet = fs::read_to_string(format!("{ROOT}/examples/rooms/fleet.yaml")).unwrap();
        for (from, to) in [
            ("replicas: 2", "replicas: 1".into()),
            (r#""60""#, format!(r#""{hold_seconds}""#)),
            (r#""30""#, format!(r#""{grace_seconds}""#)),
            ("game.js]", format!("'{ROOT}/examples/rooms/game.js']")),
            // A loaded machine may take long to start Node.js.
            ("      ports:", "      health: {initialDelaySeconds: 300}\n      ports:".into()),
        ] {
            assert!(fleet.contains(from), "{from}");
            fleet = fleet.replace(from, &to);
        }
        terminal.write("fleet.yaml", fleet);
        terminal.ok("apply -f fleet.yaml").await;
        world.settles("chat", 1, 0).await;
        Self { daemon, world, terminal }
    }

    fn node(&self, script: &str, arguments: &[&str]) -> std::process::Command {
        let mut node = self.terminal.program("node");
        node.arg(format!("{ROOT}/examples/rooms/{script}")).args(arguments);
        node
    }

    async fn matchmake<const N: usize>(&self, party: [&str; N]) -> [Seat; N] {
        let ran = Ran::of(self.node("matchmaker.js", &party)).await;
        assert_eq!(ran.code, 0, "{ran:#?}");
        let seats = ran.out.lines().map(|line| line.split_once(' ').unwrap());
        let seats = seats.map(|(address, ticket)| Seat { address: address.into(), ticket: ticket.into() });
        Vec::from_iter(seats).try_into().unwrap()
    }

    async fn state_of(&self, player: &str) -> String {
        let list: Value =
            serde_json::from_str(&self.terminal.run(&format!("get players {player} -o json")).await.out).unwrap();
        list["items"][0]["state"].as_str().unwrap_or("no seat").into()
    }

    async fn reaches(&self, player: &str, state: &str) {
        until(&format!("{player} is {state}"), async || self.state_of(player).await == state).await;
    }

    async fn room_closes_itself(&self) {
        let record = eventually("a room ends", async || self.world.list::<GameServerRecord>().await.pop()).await;
        assert!(record.spec.in_match && record.spec.reason.is_normal(), "{record:#?}");
        self.world.gone::<GameServer>(&record.spec.server).await;
    }
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    /// Shows the ticket, and waits for nothing.
    async fn open(seat: &Seat) -> Self {
        let mut connection = Self(BufReader::new(TcpStream::connect(&seat.address).await.unwrap()));
        connection.say(&seat.ticket).await;
        connection
    }

    /// To a game on a loaded machine, the API may seem to be away.
    async fn answered(seat: &Seat) -> (Self, String) {
        eventually("the door says yes or no", async || {
            let mut connection = Self::open(seat).await;
            let answer = connection.hear().await;
            (answer != "Try again.\n").then_some((connection, answer))
        })
        .await
    }

    async fn admitted(seat: &Seat) -> Self {
        let (connection, answer) = Self::answered(seat).await;
        assert_eq!(answer, format!("Welcome, {}.\n", seat.ticket.split_once(':').unwrap().1));
        connection
    }

    async fn refused(seat: &Seat) {
        let (mut connection, answer) = Self::answered(seat).await;
        assert_eq!([answer, connection.hear().await], ["You have no seat here.\n", ""]);
    }

    async fn say(&mut self, line: &str) {
        self.0.write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    /// Empty once the room has hung up.
    async fn hear(&mut self) -> String {
        let mut line = String::new();
        timeout(wait::TIMEOUT, self.0.read_line(&mut line)).await.expect("the room is silent").unwrap();
        line
    }
}

fn forged(seat: &Seat) -> Seat {
    Seat { ticket: format!("x{}", seat.ticket), ..seat.clone() }
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in examples/rooms"]
async fn a_seat_follows_its_players_newest_connection_until_the_player_leaves() {
    let example = Example::start(FOR_EVER, FOR_EVER).await;
    let [ann, bob] = example.matchmake(["ann", "b:ob"]).await;
    assert_eq!(ann.address, bob.address);

    let mut old = Connection::admitted(&ann).await;
    let mut new = Connection::admitted(&ann).await;
    assert_eq!(old.hear().await, "");
    // The game takes a name's steps in turn, so the second refusal comes after all that the old close led to.
    for _ in 0..2 {
        Connection::refused(&forged(&ann)).await;
    }
    assert_eq!(example.state_of("ann").await, "Admitted");
    new.say("still here").await;
    assert_eq!(new.hear().await, "ann: still here\n");

    // It closes while PlayerConnect is in flight.
    drop(Connection::open(&bob).await);
    example.reaches("b:ob", "Dropped").await;
    assert_eq!(example.matchmake(["b:ob"]).await[0], bob);
    let mut back = Connection::admitted(&bob).await;

    new.say("/leave").await;
    assert_eq!(new.hear().await, "Goodbye.\n");
    example.reaches("ann", "no seat").await;
    Connection::refused(&ann).await;

    back.say("/leave").await;
    example.room_closes_itself().await;
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in examples/rooms"]
async fn a_room_closes_when_its_last_seat_has_expired() {
    let example = Example::start(1, FOR_EVER).await;
    example.matchmake(["eve"]).await;
    example.room_closes_itself().await;
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in examples/rooms"]
async fn in_an_outage_a_known_player_returns_and_any_other_tries_until_there_is_an_answer() {
    let mut example = Example::start(FOR_EVER, FOR_EVER).await;
    let [ann] = example.matchmake(["ann"]).await;
    let _first = Connection::admitted(&ann).await;

    assert!(example.daemon.stop(Signal::TERM).await.success());
    let mut stranger = Running::start(example.node("play.js", &[&ann.address, &forged(&ann).ticket, "hello"]));
    stranger.printed(&["Try again."]).await;
    let _second = Connection::admitted(&ann).await;

    example.daemon.start(&[]).await;
    stranger.printed(&["You have no seat here."]).await;
    assert_eq!(stranger.ended().await, 3);
}
