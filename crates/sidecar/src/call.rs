//! The calls that can race a matchmaker, and what each does to one version of the server.
//!
//! Agones refuses calls about counters, lists and players with the code Unknown, and its clients compare the text.

use prost::Message;
use regatta_model::{Counter, GameServerState, List, Players};
use serde::Serialize;
use tonic::Status;

use crate::{
    changes::{Change, CounterEdit, ListEdit, SeatEdit, Transition},
    proto::{Empty, alpha, beta},
    server::GameServer,
};

const MAX_REFUSAL_BYTES: usize = 1024;

pub(crate) type SdkResult<T = SdkResponse> = Result<T, Status>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Call {
    Enter(Transition),
    UpdateCounter { name: String, edit: CounterEdit },
    UpdateList { name: String, edit: ListEdit },
    AddListValue { name: String, value: String },
    RemoveListValue { name: String, value: String },
    PlayerConnect(String),
    PlayerDisconnect(String),
    SetPlayerCapacity(i64),
    Seat(SeatEdit),
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum SdkResponse {
    Empty(Empty),
    Counter(beta::Counter),
    List(beta::List),
    /// Whether a player connected, was admitted or disconnected.
    Bool(alpha::Bool),
}

impl SdkResponse {
    pub(crate) const EMPTY: Self = Self::Empty(Empty {});

    pub(crate) fn encode_to_vec(&self) -> Vec<u8> {
        match self {
            Self::Empty(message) => message.encode_to_vec(),
            Self::Counter(message) => message.encode_to_vec(),
            Self::List(message) => message.encode_to_vec(),
            Self::Bool(message) => message.encode_to_vec(),
        }
    }
}

impl Call {
    /// Makes the call on `server`, which a refusal leaves as it is. Gives the change that it made, and the reply.
    pub(crate) fn apply(&self, server: &mut GameServer) -> SdkResult<(Change, SdkResponse)> {
        let change = self.to_change(server)?;
        let changed = change.applied_within_limits(server).map_err(Status::invalid_argument)?;
        let reply = self.reply(server, &changed)?;
        *server = changed;
        Ok((change, reply))
    }

    fn to_change(&self, server: &GameServer) -> SdkResult<Change> {
        let edit_list = |name: &str, edit: Result<ListEdit, String>| {
            Ok(Change::List { name: name.into(), edit: edit.map_err(Status::unknown)? })
        };
        let players = &server.status.players;
        let ids = players.ids.as_deref().unwrap_or_default();
        match self {
            Self::Enter(transition) => {
                if self.closes_room(server) && has_players(server) {
                    return Err(Status::failed_precondition("the room is not empty; free its seats first"));
                }
                if let Transition::Claim(claim) = transition {
                    claim.check(server).map_err(Status::failed_precondition)?;
                }
                Ok(Change::State(*transition))
            }
            Self::UpdateCounter { name, .. } if server.has_seats_in(name) => {
                Err(Status::unknown(format!("the counter {name} follows the list of seats; change that instead")))
            }
            Self::UpdateCounter { name, edit } => {
                edit.check(*counter(server, name)?).map_err(Status::unknown)?;
                Ok(Change::Counter { name: name.clone(), edit: *edit })
            }
            Self::UpdateList { name, edit } => edit_list(name, Ok(edit.clone())),
            Self::AddListValue { name, value } => edit_list(name, ListEdit::adding(value, name, list(server, name)?)),
            Self::RemoveListValue { name, value } => {
                edit_list(name, ListEdit::removing(value, name, list(server, name)?))
            }
            Self::PlayerConnect(id) if ids.contains(id) => Ok(Change::Players(players.clone())),
            Self::PlayerConnect(_) if ids.len() as i64 >= players.capacity => {
                Err(Status::unknown("players are already at capacity"))
            }
            Self::PlayerConnect(id) => Ok(with_ids(players, ids.iter().chain([id]))),
            Self::PlayerDisconnect(id) if !ids.contains(id) => Ok(Change::Players(players.clone())),
            Self::PlayerDisconnect(id) => Ok(with_ids(players, ids.iter().filter(|other| *other != id))),
            // A lower capacity removes nobody.
            Self::SetPlayerCapacity(capacity) => {
                let mut players = players.clone();
                players.capacity = *capacity;
                Ok(Change::Players(players))
            }
            Self::Seat(edit) => Ok(Change::Seat(edit.clone())),
        }
    }

    /// Whether it would end a room's match, which it may only if no join has come first.
    pub(crate) fn closes_room(&self, server: &GameServer) -> bool {
        use GameServerState::{Allocated, Ready, RequestReady};
        let may_have_match = match self {
            Self::Enter(Transition::Shutdown) => matches!(server.status.state, Some(RequestReady | Ready | Allocated)),
            Self::Enter(Transition::Ready) => server.status.state == Some(Allocated),
            _ => false,
        };
        may_have_match && server.seats().is_some() && !server.is_terminating()
    }

    fn reply(&self, before: &GameServer, after: &GameServer) -> SdkResult {
        match self {
            Self::Enter(_) | Self::SetPlayerCapacity(_) => Ok(SdkResponse::EMPTY),
            Self::UpdateCounter { name, .. } => show_counter(after, name),
            Self::UpdateList { name, .. } | Self::AddListValue { name, .. } | Self::RemoveListValue { name, .. } => {
                show_list(after, name)
            }
            Self::PlayerConnect(_) | Self::PlayerDisconnect(_) => {
                Ok(SdkResponse::Bool(alpha::Bool { bool: before.status.players != after.status.players }))
            }
            Self::Seat(edit) => Ok(SdkResponse::Bool(alpha::Bool { bool: edit.seat_in(before).is_some() })),
        }
    }
}

/// A refusal may quote its call. gRPC carries it in a header, and clients drop a connection whose headers are large.
pub(crate) fn truncated(refusal: Status) -> Status {
    let text = refusal.message();
    let end = refusal.message().floor_char_boundary(MAX_REFUSAL_BYTES);
    if end == text.len() { refusal } else { Status::new(refusal.code(), format!("{}[...]", &text[..end])) }
}

fn has_players(room: &GameServer) -> bool {
    room.status.state == Some(GameServerState::Allocated) && room.seats().is_some_and(|list| !list.values.is_empty())
}

fn with_ids<'a>(players: &Players, ids: impl Iterator<Item = &'a String>) -> Change {
    let ids: Vec<_> = ids.cloned().collect();
    let mut players = players.clone();
    players.count = ids.len() as i64;
    players.ids = Some(ids);
    Change::Players(players)
}

pub(crate) fn show_counter(server: &GameServer, name: &str) -> SdkResult {
    let Counter { count, capacity, .. } = *counter(server, name)?;
    Ok(SdkResponse::Counter(beta::Counter { name: name.into(), count, capacity }))
}

pub(crate) fn show_list(server: &GameServer, name: &str) -> SdkResult {
    let List { capacity, values, .. } = list(server, name)?.clone();
    Ok(SdkResponse::List(beta::List { name: name.into(), capacity, values }))
}

fn counter<'a>(server: &'a GameServer, name: &str) -> SdkResult<&'a Counter> {
    server.status.counters.get(name).ok_or_else(|| Status::unknown(format!("counter not found: {name}")))
}

pub(crate) fn list<'a>(server: &'a GameServer, name: &str) -> SdkResult<&'a List> {
    server.status.lists.get(name).ok_or_else(|| Status::unknown(format!("list not found: {name}")))
}
