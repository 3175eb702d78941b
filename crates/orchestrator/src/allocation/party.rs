//! The players for whom a request wants named seats.
//!
//! A request only adds values to a list. It is the server that says whether that list holds its seats, so a party counts only in a room.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{FieldError, GameServer, GameServerState, List, allocation::ListAction};
use regatta_model::seats::{self, MAX_NAME_BYTES, Room, Seat};
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::condition::{Attribute, Condition};
use crate::digest::short_digest;

/// About 128 bits, in letters and digits.
const SECRET_LENGTH: usize = 22;

#[derive(Clone, Debug)]
pub(super) struct Party {
    pub(super) list: String,
    /// In the request's order, each once.
    pub(super) players: Vec<String>,
    members: BTreeSet<String>,
    /// Those whose seats the request frees.
    leavers: BTreeSet<String>,
    capacity: Option<i64>,
    /// Why no room may take it.
    pub(super) fault: Option<FieldError>,
    /// From the system's secure generator. Each ticket is a digest of it, so that none gives another away.
    seed: Uuid,
}

impl Party {
    /// `None` if the action adds nobody.
    pub(super) fn new(list: &str, action: &ListAction) -> Option<Self> {
        let leavers = BTreeSet::from_iter(action.delete_values.iter().cloned());
        let mut members = BTreeSet::new();
        let added = action.add_values.iter().filter(|player| !leavers.contains(*player));
        let players: Vec<_> = added.filter(|player| members.insert(String::clone(player))).cloned().collect();
        (!players.is_empty()).then(|| Self {
            list: list.into(),
            fault: check(list, &action.add_values),
            players,
            members,
            leavers,
            capacity: action.capacity.filter(|capacity| *capacity <= List::MAX_CAPACITY),
            seed: regatta_determinism::uuid(),
        })
    }

    pub(super) fn applies_to(&self, server: &GameServer) -> bool {
        seats::list_name(server.annotations()) == Some(&self.list) && self.list_on(server).is_some()
    }

    /// Whether a server may take the party, if none of it sits there. One that is at fault passes, to be refused by name.
    pub(super) fn has_seats_free_on(&self, server: &GameServer) -> bool {
        let Some(list) = self.list_on(server) else { return true };
        let staying = match self.leavers.is_empty() {
            true => list.values.len(),
            false => list.values.iter().filter(|player| !self.leavers.contains(*player)).count(),
        };
        let is_locked = list.capacity == 0 && server.state() == GameServerState::Allocated;
        let capacity = usize::try_from(self.capacity.filter(|_| !is_locked).unwrap_or(list.capacity)).unwrap_or(0);
        staying + self.players.len() <= capacity || self.fault.is_some() || !self.applies_to(server)
    }

    /// [`Self::has_seats_free_on`] for an index, if only the number of free seats decides it.
    pub(super) fn condition(&self) -> Option<Condition<'_>> {
        let is_plain = self.leavers.is_empty() && self.capacity.is_none() && self.fault.is_none();
        is_plain.then(|| Condition::within(Attribute::FreeSeats, &self.list, self.players.len() as i64..=i64::MAX))
    }

    /// All that [`Self::has_seats_free_on`] depends on.
    pub(super) fn without_names(&self) -> impl Serialize {
        (&self.list, self.players.len(), &self.leavers, self.capacity, self.fault.is_some())
    }

    /// Whether every player has a seat in this room's match.
    pub(super) fn is_seated_in(&self, room: &GameServer) -> bool {
        let values = self.list_on(room).map_or(&[][..], |list| &list.values);
        // Most parties are new, which the search for one player shows.
        room.state() == GameServerState::Allocated
            && self.players.first().is_some_and(|player| values.contains(player))
            && values.iter().filter(|value| self.members.contains(*value)).count() >= self.players.len()
    }

    /// The room as it would be if none of the party sat there.
    pub(super) fn removed_from(&self, room: &GameServer) -> GameServer {
        let mut room = room.clone();
        if let Some(list) = room.status.as_mut().and_then(|status| status.lists.get_mut(&self.list)) {
            list.values.retain(|player| !self.members.contains(player));
        }
        room_of(&mut room).into_iter().for_each(|mut room| room.follow_list());
        room
    }

    pub(super) fn hold_seats(&self, room: &mut GameServer, now: Timestamp) {
        let secret_for = |player: &str| {
            // A leading dash would make a flag of a ticket on a client's command line.
            let digest = short_digest(&format!("{}{player}", self.seed), 32);
            digest.chars().filter(char::is_ascii_alphanumeric).take(SECRET_LENGTH).collect()
        };
        if let Some(mut room) = room_of(room).filter(|_| self.fault.is_none()) {
            room.hold(&self.players, secret_for, now.as_millisecond());
        }
    }

    pub(super) fn seats_in<'a>(&self, room: &'a GameServer) -> impl Iterator<Item = Seat<'a>> {
        Seat::all_of(|player| self.members.contains(player), room.annotations()).take(self.players.len())
    }

    /// As the answer has them.
    pub(super) fn tickets_in(&self, room: &GameServer) -> String {
        json!(BTreeMap::from_iter(self.seats_in(room).map(|seat| (seat.player, seat.ticket())))).to_string()
    }

    fn list_on<'a>(&self, server: &'a GameServer) -> Option<&'a List> {
        server.status.as_ref()?.lists.get(&self.list)
    }
}

pub(super) fn room_of(server: &mut GameServer) -> Option<Room<'_>> {
    let status = server.status.as_mut()?;
    Room::new(server.metadata.annotations.as_mut()?, &mut status.lists, &mut status.counters)
}

/// The players who have seats in a server's match.
pub(super) fn seated_in(server: &GameServer) -> &[String] {
    let list = seats::list_name(server.annotations()).and_then(|name| server.status.as_ref()?.lists.get(name));
    list.filter(|_| server.state() == GameServerState::Allocated && !server.is_leaving())
        .map_or(&[], |list| &list.values)
}

fn check(list: &str, players: &[String]) -> Option<FieldError> {
    let field = || format!("spec.lists[{list}].addValues");
    if players.len() > List::MAX_CAPACITY as usize {
        let rule = format!("a party has at most {} players, not {}", List::MAX_CAPACITY, players.len());
        return Some(FieldError::forbidden(field(), rule));
    }
    let place = players.iter().position(|player| !seats::is_valid_name(player))?;
    let rule = format!("a player's name has 1 to {MAX_NAME_BYTES} bytes, and no control characters");
    Some(FieldError::forbidden(format!("{}[{place}]", field()), rule))
}
