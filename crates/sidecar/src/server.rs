//! A GameServer, as far as the SDK shows it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use regatta_model::{
    Counter, GameServerState, List, Players, PublicPort, keys, null_as_default,
    seats::{self, Room, Seat, SeatState},
};
use serde::Deserialize;
use serde_json::json;

use crate::proto::{
    self,
    game_server::{self, status},
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct GameServer {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    generation: i64,
    pub(crate) creation_timestamp: Option<Timestamp>,
    pub(crate) deletion_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "null_as_default")]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_default")]
    pub(crate) annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Spec {
    pub(crate) health: Option<Health>,
    #[serde(deserialize_with = "null_as_default")]
    pub(crate) ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Port {
    pub(crate) protocol: Option<String>,
    pub(crate) container_port: Option<u16>,
    pub(crate) host_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Health {
    pub(crate) disabled: Option<bool>,
    pub(crate) period_seconds: Option<i32>,
    pub(crate) failure_threshold: Option<i32>,
    initial_delay_seconds: Option<i32>,
}

// Each field may be stored as `null`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) state: Option<GameServerState>,
    pub(crate) reserved_until: Option<Timestamp>,
    address: Option<String>,
    addresses: Option<Vec<status::Address>>,
    ports: Option<Vec<PublicPort>>,
    #[serde(deserialize_with = "null_as_default")]
    pub(crate) players: Players,
    #[serde(deserialize_with = "null_as_default")]
    pub(crate) counters: BTreeMap<String, Counter>,
    #[serde(deserialize_with = "null_as_default")]
    pub(crate) lists: BTreeMap<String, List>,
}

impl GameServer {
    /// Of two versions, the later is the larger.
    pub(crate) fn version(&self) -> u64 {
        self.metadata.resource_version.parse().unwrap_or(0)
    }

    pub(crate) fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.status.state.is_some_and(GameServerState::is_final)
    }

    /// Tells one allocation or join from the next. `None` unless the server is Allocated.
    pub(crate) fn last_allocated(&self) -> Option<&str> {
        let at = self.metadata.annotations.get(keys::LAST_ALLOCATED).map_or("", String::as_str);
        (self.status.state == Some(GameServerState::Allocated)).then_some(at)
    }

    /// Whether anyone but the game has allocated or joined this match.
    pub(crate) fn is_allocated_by_matchmaker(&self) -> bool {
        let own = self.metadata.annotations.get(keys::SELF_ALLOCATED).map(String::as_str);
        self.last_allocated().is_some_and(|at| Some(at) != own)
    }

    /// The list of its named seats, if it is a room.
    pub(crate) fn seats(&self) -> Option<&List> {
        self.status.lists.get(seats::list_name(&self.metadata.annotations)?)
    }

    pub(crate) fn has_seats_in(&self, list: &str) -> bool {
        seats::list_name(&self.metadata.annotations) == Some(list)
    }

    pub(crate) fn room(&mut self) -> Option<Room<'_>> {
        Room::new(&mut self.metadata.annotations, &mut self.status.lists, &mut self.status.counters)
    }

    /// In a room, they are the admitted players.
    pub(crate) fn players(&self) -> Players {
        let mut players = self.status.players.clone();
        if let Some(list) = self.seats() {
            let admitted = Seat::all(&self.metadata.annotations).filter(|seat| seat.state == SeatState::Admitted);
            let ids = players.ids.insert(admitted.map(|seat| seat.player.to_owned()).collect());
            players.count = ids.len() as i64;
            players.capacity = list.capacity;
        }
        players
    }

    pub(crate) fn annotation_bytes(&self) -> usize {
        self.metadata.annotations.iter().map(|(key, value)| key.len() + value.len()).sum()
    }

    /// The size of all that a game can grow, as Kubernetes stores it.
    pub(crate) fn data_bytes(&self) -> usize {
        let metadata = &self.metadata;
        let status = &self.status;
        let data = json!([metadata.labels, metadata.annotations, status.counters, status.lists, status.players]);
        let text = data.to_string();
        // Go spells each of these with six bytes.
        text.len() + ['<', '>', '&'].map(|escaped| 5 * text.matches(escaped).count()).iter().sum::<usize>()
    }

    pub(crate) fn to_message(&self) -> proto::GameServer {
        let metadata = &self.metadata;
        let health = self.spec.health.unwrap_or_default();
        let mut object_meta = game_server::ObjectMeta {
            name: metadata.name.clone(),
            namespace: metadata.namespace.clone(),
            uid: metadata.uid.clone(),
            resource_version: metadata.resource_version.clone(),
            generation: metadata.generation,
            creation_timestamp: metadata.creation_timestamp.map_or(0, Timestamp::as_second),
            deletion_timestamp: metadata.deletion_timestamp.map_or(0, Timestamp::as_second),
            annotations: metadata.annotations.clone(),
            labels: metadata.labels.clone(),
        };
        // Games log their server, and pass its annotations on to players.
        object_meta.annotations.remove(keys::SEAT_HOLDERS);
        let health = game_server::spec::Health {
            disabled: health.disabled.unwrap_or(false),
            period_seconds: health.period_seconds.unwrap_or(0),
            failure_threshold: health.failure_threshold.unwrap_or(0),
            initial_delay_seconds: health.initial_delay_seconds.unwrap_or(0),
        };
        proto::GameServer {
            object_meta: Some(object_meta),
            spec: Some(game_server::Spec { health: Some(health) }),
            status: Some(self.status.to_message(self.players())),
        }
    }
}

impl Status {
    fn to_message(&self, players: Players) -> game_server::Status {
        let port = |port: &PublicPort| status::Port { name: port.name.clone(), port: port.port.into() };
        let counter = |counter: &Counter| status::CounterStatus { count: counter.count, capacity: counter.capacity };
        let list = |list: &List| status::ListStatus { capacity: list.capacity, values: list.values.clone() };
        let Players { count, capacity, ids, .. } = players;
        game_server::Status {
            state: self.state.map(|state| state.to_string()).unwrap_or_default(),
            address: self.address.clone().unwrap_or_default(),
            addresses: self.addresses.clone().unwrap_or_default(),
            ports: self.ports.iter().flatten().map(port).collect(),
            players: Some(status::PlayerStatus { count, capacity, ids: ids.unwrap_or_default() }),
            counters: self.counters.iter().map(|(name, value)| (name.clone(), counter(value))).collect(),
            lists: self.lists.iter().map(|(name, value)| (name.clone(), list(value))).collect(),
        }
    }
}
