//! A Fleet of real games on all nodes, with a matchmaker and players who are on none of them.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use kube::ResourceExt;
use regatta_api::{
    Fleet, GameServer, GameServerAllocation, GameServerState,
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};
use regatta_apiserver::wait::until;
use serde_json::json;
use tokio::{
    net::UdpSocket,
    time::{sleep, timeout},
};

use super::Machine;
use crate::world::{World, tell};

pub(super) const FLEET: &str = "arena";
pub(super) const SERVERS: usize = 12;

const REQUEST_INTERVAL: Duration = Duration::from_millis(200);
/// Fewer than the Ready servers on the other nodes, so that a pause of the test's machine cannot use those up.
const MAX_SHORT_MATCHES: usize = 4;
const PACKET_INTERVAL: Duration = Duration::from_millis(100);
/// A request or a packet that has no answer by then has failed.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const SHORT_MATCH: Duration = Duration::from_millis(50);

/// Makes a Fleet with as many servers on each node.
pub(super) async fn spread_fleet(world: &World, replicas: usize) -> Vec<GameServer> {
    let mut spec = world.demo_spec(json!({"counters": {"seats": {"capacity": 1000}}}));
    // Only a preference, or it would keep replacements from the nodes that are left.
    spec["template"]["spec"]["topologySpreadConstraints"] = json!([{
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {keys::ROLE: keys::ROLE_GAME_SERVER}},
    }]);
    world
        .create::<Fleet>(FLEET, json!({"replicas": replicas, "scheduling": "Distributed", "template": {"spec": spec}}))
        .await;
    world.settles(FLEET, replicas, 0).await
}

struct Attempt {
    sent: Instant,
    /// The node of the new match, or why there is none.
    outcome: Result<String, String>,
}

pub(super) struct Traffic<'a> {
    world: &'a World,
    /// The node that requests prefer, since it has the most matches.
    busiest: String,
    /// Long matches, each with a player. The first two are on that node.
    pub(super) matches: Vec<GameServer>,
    /// The servers that have a match, long or short.
    held: RefCell<HashSet<String>>,
    attempts: RefCell<Vec<Attempt>>,
    packets_sent: Cell<usize>,
    /// The server of each packet that had no answer.
    packets_lost: RefCell<Vec<String>>,
}

impl<'a> Traffic<'a> {
    pub(super) async fn toward(world: &'a World, machine: &Machine) -> Self {
        let servers = spread_fleet(world, SERVERS).await.into_iter();
        let (here, elsewhere): (Vec<_>, Vec<_>) = servers.partition(|server| server.node_name() == Some(&machine.name));
        assert!((3..=5).contains(&here.len()), "{} has {} of the servers", machine.name, here.len());
        let matches = vec![here[0].clone(), here[1].clone(), elsewhere[0].clone()];
        for server in &matches {
            assert!(tell(server, "ALLOCATE").await.contains("heard"));
        }
        world.settles(FLEET, SERVERS - matches.len(), matches.len()).await;
        Self {
            world,
            busiest: machine.name.clone(),
            held: RefCell::new(matches.iter().map(ResourceExt::name_any).collect()),
            matches,
            attempts: RefCell::default(),
            packets_sent: Cell::default(),
            packets_lost: RefCell::default(),
        }
    }

    /// Plays short matches and the long ones while `event` lasts, and panics if a server is handed out twice.
    pub(super) async fn during<T>(&self, event: impl Future<Output = T>) -> T {
        self.play_during(Some(MAX_SHORT_MATCHES), event).await
    }

    /// The same, for an event in which requests may hang. They hold up no later ones.
    pub(super) async fn at_full_pace_during<T>(&self, event: impl Future<Output = T>) -> T {
        self.play_during(None, event).await
    }

    async fn play_during<T>(&self, max_short_matches: Option<usize>, event: impl Future<Output = T>) -> T {
        let is_over = Cell::new(false);
        let ticks = stream::repeat(REQUEST_INTERVAL).then(sleep).enumerate().take_while(|_| async { !is_over.get() });
        let matchmaker = ticks.for_each_concurrent(max_short_matches, |(number, ())| self.play_short_match(number));
        let players = join_all(self.matches.iter().map(|server| self.play(server, &is_over)));
        let event = async {
            // Otherwise it would prove nothing that they go elsewhere later.
            until("new matches go to the busiest node", async || self.landings().len() >= 3).await;
            let outcome = event.await;
            is_over.set(true);
            outcome
        };
        tokio::join!(matchmaker, players, event).2
    }

    /// Waits until so many of the requests that were sent after `moment` are over.
    pub(super) async fn await_requests(&self, count: usize, moment: Instant) {
        let sent_since = || self.attempts.borrow().iter().filter(|attempt| attempt.sent > moment).count();
        until("the matchmaker has gone on", async || sent_since() >= count).await;
    }

    /// When each request was sent that got a match on the busiest node, the earliest first. Its answer may have been slow.
    pub(super) fn landings(&self) -> Vec<Instant> {
        let attempts = self.attempts.borrow();
        let landed = attempts.iter().filter(|attempt| attempt.outcome.as_ref() == Ok(&self.busiest));
        let mut landings = Vec::from_iter(landed.map(|attempt| attempt.sent));
        landings.sort();
        landings
    }

    pub(super) fn requests(&self) -> usize {
        self.attempts.borrow().len()
    }

    /// How long after `moment` each request was sent that failed, and why it did. The earliest is first.
    pub(super) fn failures(&self, moment: Instant) -> Vec<(Duration, String)> {
        let attempts = self.attempts.borrow();
        let failed =
            attempts.iter().filter_map(|attempt| Some((attempt.sent - moment, attempt.outcome.clone().err()?)));
        let mut failures = Vec::from_iter(failed);
        failures.sort();
        failures
    }

    pub(super) fn packets_lost(&self) -> Vec<String> {
        self.packets_lost.borrow().clone()
    }

    /// The servers that are Ready or Allocated: those on the busiest node, and the others.
    pub(super) async fn serving(&self) -> (Vec<GameServer>, Vec<GameServer>) {
        let is_serving = |server: &GameServer| {
            !server.is_leaving() && matches!(server.state(), GameServerState::Ready | GameServerState::Allocated)
        };
        let servers = self.world.list::<GameServer>().await.into_iter().filter(is_serving);
        servers.partition(|server| server.node_name() == Some(&self.busiest))
    }

    pub(super) fn assert_nothing_failed(&self, since: Instant) {
        let (failures, lost) = (self.failures(since), self.packets_lost());
        let (requests, packets) = (self.requests(), self.packets_sent.get());
        eprintln!(
            "{} of {requests} requests failed, and {} of {packets} packets were lost",
            failures.len(),
            lost.len()
        );
        assert_eq!((failures, lost), (vec![], vec![]));
    }

    /// Each long match is still Allocated, and its game can still write through its SDK server.
    pub(super) async fn assert_matches_go_on(&self) {
        for server in &self.matches {
            let name = server.name_any();
            let seats = async || self.world.get::<GameServer>(&name).await.status.unwrap().counters["seats"].count;
            let before = seats().await;
            assert_eq!(tell(server, "COUNT seats 1").await, format!("{name} heard: COUNT seats 1"));
            until("the game's write is stored", async || seats().await == before + 1).await;
            let now = self.world.get::<GameServer>(&name).await;
            assert_eq!((now.state(), now.is_leaving()), (GameServerState::Allocated, false), "{name}");
        }
    }

    async fn play_short_match(&self, number: usize) {
        let sent = Instant::now();
        let answer = timeout(ANSWER_TIMEOUT, self.request(number)).await.unwrap_or(Err("no answer".into()));
        let outcome = answer.clone().map(|granted| granted.node_name);
        self.attempts.borrow_mut().push(Attempt { sent, outcome });
        let Ok(GameServerAllocationStatus { game_server_name: name, .. }) = answer else { return };

        assert!(self.held.borrow_mut().insert(name.clone()), "{name} was handed out twice");
        sleep(SHORT_MATCH).await;
        self.held.borrow_mut().remove(&name);
        // Through the API, so that a node that is cut off keeps Ready servers to hand out.
        self.world.patch::<GameServer>(&name, json!({"status": {"state": "Ready"}})).await;
    }

    /// Every second one has an id, and so needs the leader.
    async fn request(&self, number: usize) -> Result<GameServerAllocationStatus, String> {
        let mut spec = json!({"selectors": [{"matchLabels": {keys::FLEET: FLEET}}]});
        if number.is_multiple_of(2) {
            spec["metadata"] = json!({"annotations": {keys::REQUEST_ID: format!("match-{number}")}});
        }
        let request = GameServerAllocation::new("", serde_json::from_value(spec).unwrap());
        let answer = self.world.api().create(&Default::default(), &request).await;
        let status = answer.map_err(|error| error.to_string())?.status.unwrap();
        if status.state == AllocationState::Allocated { Ok(status) } else { Err(format!("{:?}", status.state)) }
    }

    async fn play(&self, server: &GameServer, is_over: &Cell<bool>) {
        let (name, status) = (server.name_any(), server.status.as_ref().unwrap());
        let socket = UdpSocket::bind("0.0.0.0:0").await.unwrap();
        let mut reply = [0; 512];
        while !is_over.get() {
            socket.send_to(b"move", (status.address.as_str(), status.ports[0].port)).await.unwrap();
            self.packets_sent.update(|count| count + 1);
            match timeout(ANSWER_TIMEOUT, socket.recv(&mut reply)).await {
                Ok(length) => assert_eq!(reply[..length.unwrap()], *format!("{name} heard: move\n").as_bytes()),
                Err(_) => self.packets_lost.borrow_mut().push(name.clone()),
            }
            sleep(PACKET_INTERVAL).await;
        }
    }
}
