//! The Fleet as the API shows it, beside the games that really run.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use kube::{ResourceExt, api::ListParams};
use regatta_api::{
    Fleet, GameServer,
    GameServerState::{self, Allocated, Ready},
};
use serde_json::json;

use super::{
    players::TABLES,
    race::ROOMS,
    request::{BUILD, FLEET, Seats},
    stage::Stage,
};

/// How the label begins of a build whose matches all crash.
pub(super) const BAD: &str = "bad-";

pub(super) fn is_bad(build: &str) -> bool {
    build.starts_with(BAD)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Observation {
    /// What the Fleet's spec asks for.
    pub(super) replicas: usize,
    pub(super) build: String,
    pub(super) has_fallen_back: bool,
    /// The Ready and the Allocated servers, as the Fleet's status counts them.
    pub(super) reported: [usize; 2],
    pub(super) servers: BTreeMap<String, Server>,
    pub(super) running: BTreeSet<String>,
    /// The servers of the racing Fleet whose games run.
    pub(super) rooms: BTreeMap<String, Server>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Server {
    pub(super) state: GameServerState,
    pub(super) is_leaving: bool,
    pub(super) build: String,
    pub(super) seats: Seats,
}

impl Observation {
    pub(super) async fn take(stage: &impl Stage) -> kube::Result<Self> {
        let world = stage.world();
        let fleet = world.api::<Fleet>().get(FLEET).await?;
        let servers = world.api::<GameServer>().list(&ListParams::default()).await?;
        let status = fleet.status.unwrap_or_default();
        let spec = json!(fleet.spec);
        let servers = servers.iter().map(|server| (server.name_any(), Server::from(server)));
        let servers = servers.filter(|(name, _)| !name.starts_with(TABLES));
        let (mut rooms, servers): (BTreeMap<_, _>, _) = servers.partition(|(name, _)| name.starts_with(ROOMS));
        let mut running = stage.running().await;
        rooms.retain(|name, _| running.contains(name));
        running.retain(|name| !name.starts_with(ROOMS) && !name.starts_with(TABLES));
        Ok(Self {
            replicas: spec["replicas"].as_u64().unwrap() as usize,
            build: spec["template"]["metadata"]["labels"][BUILD].as_str().unwrap().into(),
            has_fallen_back: status.fallback.is_some(),
            reported: [status.ready_replicas, status.allocated_replicas].map(|count| count as usize),
            servers,
            running,
            rooms,
        })
    }

    pub(super) fn in_state(&self, state: GameServerState) -> impl Iterator<Item = (&String, &Server)> {
        self.servers.iter().filter(move |(_, server)| server.state == state && !server.is_leaving)
    }

    /// What keeps the Fleet from being as its spec asks, with a good build in the place of a bad one.
    pub(super) fn unsettled(&self) -> Option<&'static str> {
        let [ready, allocated] = [Ready, Allocated].map(|state| self.in_state(state).count());
        let should_serve = |build: &str| if is_bad(&self.build) { !is_bad(build) } else { build == self.build };
        let serving = self.in_state(Ready).filter(|(_, server)| should_serve(&server.build)).count();
        // A failed build keeps up to `maxSurge` servers, for requests that name it.
        let max_others = if is_bad(&self.build) { self.replicas.div_ceil(4) } else { 0 };
        let faults = [
            (ready + allocated != self.servers.len(), "a server is neither Ready nor Allocated"),
            (self.has_fallen_back != is_bad(&self.build), "the Fleet has misjudged its build"),
            (ready - serving > max_others, "Ready servers have an old or a bad build"),
            (serving != self.replicas.saturating_sub(allocated), "the number of Ready servers is wrong"),
            (self.reported != [ready, allocated], "the Fleet's status is wrong"),
            (!self.running.iter().eq(self.servers.keys()), "the games that run are not those of the servers"),
        ];
        faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
    }
}

impl From<&GameServer> for Server {
    fn from(server: &GameServer) -> Self {
        Self {
            state: server.state(),
            is_leaving: server.is_leaving(),
            build: server.labels().get(BUILD).cloned().unwrap_or_default(),
            seats: server.status.as_ref().map(|status| Seats::new(&status.counters, &status.lists)).unwrap_or_default(),
        }
    }
}

impl fmt::Display for Observation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { replicas, build, reported, servers, running, .. } = self;
        let fallback = if self.has_fallen_back { ", fallen back" } else { "" };
        write!(formatter, "{replicas} replicas of build {build}{fallback}, reported as {reported:?}")?;
        for (name, Server { state, is_leaving, build, seats: Seats { count, ids } }) in servers {
            let leaving = if *is_leaving { ", leaving" } else { "" };
            let game = if running.contains(name) { "" } else { ", no game" };
            write!(formatter, "\n{:19}{name}: build {build}, {state}{leaving}{game}, {count} {ids:?}", "")?;
        }
        let mut strays = running.iter().filter(|name| !servers.contains_key(*name));
        strays.try_for_each(|name| write!(formatter, "\n{:19}{name}: a game with no server", ""))
    }
}
