//! The matchmaker's requests, and their outcomes.
//!
//! Each request adds its id to a list and one to a counter. So its place in the list is its seat, and a
//! request that is applied twice leaves the counter ahead of the list.

use std::{collections::BTreeMap, time::Duration};

use kube::api::PostParams;
use regatta_api::{
    Counter, GameServerAllocation, List,
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::world::World;

pub(super) const FLEET: &str = "arena";
/// The label of a template that a rollout changes.
pub(super) const BUILD: &str = "build";
/// The name of both the counter and the list.
pub(super) const PLAYERS: &str = "players";
pub(super) const SEATS: usize = 6;

const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct MatchRequest {
    pub(super) id: String,
    pub(super) wants: Wants,
    /// Whether it waits a moment for a server.
    pub(super) waits: bool,
    /// The only build on which it would start a match.
    pub(super) build: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wants {
    /// A Ready server, on which it takes the first seat.
    Server,
    /// A seat in a match, or else in a new one.
    Seat,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum MatchResponse {
    Granted {
        server: String,
        seats: Seats,
    },
    /// Regatta said that it has no server.
    Refused,
    /// An error, or no answer. The request is sent again.
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Seats {
    pub(super) count: i64,
    pub(super) ids: Vec<String>,
}

impl MatchRequest {
    /// The spec of its GameServerAllocation.
    pub(super) fn spec(&self) -> Value {
        let mut ready = json!({"matchLabels": {keys::FLEET: FLEET}});
        if let Some(build) = &self.build {
            ready["matchLabels"][BUILD] = json!(build);
        }
        let with_room = json!({
            "matchLabels": {keys::FLEET: FLEET},
            "gameServerState": "Allocated",
            "counters": {PLAYERS: {"minAvailable": 1}},
        });
        let mut annotations = json!({keys::REQUEST_ID: self.id});
        if self.waits {
            annotations[keys::WAIT] = "1s".into();
        }
        json!({
            "selectors": if self.wants == Wants::Seat { vec![with_room, ready] } else { vec![ready] },
            "metadata": {"annotations": annotations},
            "counters": {PLAYERS: {"action": "Increment", "amount": 1}},
            "lists": {PLAYERS: {"addValues": [self.id]}},
        })
    }
}

impl Seats {
    pub(super) fn new(counters: &BTreeMap<String, Counter>, lists: &BTreeMap<String, List>) -> Self {
        Self {
            count: counters.get(PLAYERS).map_or(0, |counter| counter.count),
            ids: lists.get(PLAYERS).map(|list| list.values.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn of(&self, id: &str) -> Option<usize> {
        self.ids.iter().position(|seated| seated == id)
    }
}

impl From<GameServerAllocationStatus> for MatchResponse {
    fn from(answer: GameServerAllocationStatus) -> Self {
        let seats = Seats::new(&answer.counters, &answer.lists);
        match answer.state {
            AllocationState::Allocated => Self::Granted { server: answer.game_server_name, seats },
            AllocationState::UnAllocated | AllocationState::Contention => Self::Refused,
        }
    }
}

/// Sends the request to the Kubernetes API.
pub(super) async fn post(world: &World, request: &MatchRequest) -> MatchResponse {
    post_spec(world, request.spec()).await
}

pub(super) async fn post_spec(world: &World, spec: Value) -> MatchResponse {
    let allocation = GameServerAllocation::new("", serde_json::from_value(spec).unwrap());
    match timeout(TIMEOUT, world.api().create(&PostParams::default(), &allocation)).await {
        Ok(Ok(answer)) => answer.status.unwrap().into(),
        Ok(Err(kube::Error::Api(status))) => MatchResponse::Unknown(format!("{}: {}", status.code, status.message)),
        Ok(Err(error)) => MatchResponse::Unknown(error.to_string()),
        Err(_) => MatchResponse::Unknown("no answer".into()),
    }
}
