//! Where a request goes if some of its players have seats already.
//!
//! Only stored seats are looked at. A request whose player is in an assumed one waits for that write, as one with the same id does.

use std::{cell::LazyCell, collections::BTreeMap, sync::Arc};

use kube::ResourceExt;
use regatta_api::{GameServer, keys};
use regatta_model::seats::SeatState;
use regatta_runtime::Key;

use super::Scheduler;
use crate::allocation::{party::Party, pool::Eligibility, request::AllocationRequest, routing::Access};

/// A refusal names no more players than this in each room, and no more rooms.
const MAX_NAMED: usize = 3;

pub(super) enum Seating<'a> {
    /// Nobody has a seat, so any server may do.
    Unseated,
    /// Only this room will do. It is as the assumed requests leave it.
    In(&'a Arc<GameServer>),
    /// Their room would do but for an assumed request, whose write may yet fail.
    Behind(Key),
    /// Their room's Pod has ended, or its node has no address. Soon it is known whether the seats are lost.
    Unreachable(Key),
    /// Why the party cannot sit together.
    Conflict(String),
}

/// Those of a party who sit in one room.
struct Seated<'a> {
    room: &'a GameServer,
    party: &'a Party,
    players: Vec<&'a str>,
}

impl Scheduler {
    /// The queue of an assumed request that seats one of the same players.
    pub(super) fn queue_with_same_player(&self, request: &AllocationRequest) -> Option<Key> {
        let mut numbers = request.players().filter_map(|player| self.numbers_by_player.get(player));
        numbers.find_map(|number| self.pending.get(number)?.assumed_on.clone())
    }

    pub(super) fn has_seat_in(&self, room: &GameServer, request: &AllocationRequest) -> bool {
        let sits_there =
            |player: &String| self.stored.rooms_of(request.namespace(), player).any(|key| *key == Key::of(room));
        request.party_on(room).is_some_and(|party| party.players.iter().any(sits_there))
    }

    pub(super) fn seating(&self, request: &AllocationRequest) -> Seating<'_> {
        let groups = self.seated_groups(request);
        // Two leaders may each have seated a player. The seat in use wins, or else the later, and the other expires.
        let Some(main) = groups.iter().max_by_key(|group| (group.players.len(), group.surest_seat())) else {
            return Seating::Unseated;
        };
        let is_elsewhere = |player| main.players.binary_search(player).is_err();
        if groups.iter().flat_map(|group| &group.players).any(is_elsewhere) {
            return Seating::Conflict(format!("the party has seats in different rooms: {}", describe(&groups)));
        }
        let key = Key::of(main.room);
        if (self.eligibility)(main.room) == Eligibility::Ineligible {
            return Seating::Unreachable(key);
        }
        match self.pool.get(&key).filter(|room| self.takes_all(room, main.party, request)) {
            Some(room) => Seating::In(room),
            None if self.queues.contains_key(&key) && self.takes_all(main.room, main.party, request) => {
                Seating::Behind(key)
            }
            None => Seating::Conflict(format!(
                "part of the party has seats in a room that is too full, closed or not selected for the rest: {}",
                describe(std::slice::from_ref(main))
            )),
        }
    }

    /// A seat in another game's Fleet is no answer to this request, and no obstacle.
    fn seated_groups<'a>(&'a self, request: &'a AllocationRequest) -> Vec<Seated<'a>> {
        let mut groups = BTreeMap::new();
        for (party, player) in request.parties.iter().flat_map(|party| party.players.iter().map(move |it| (party, it)))
        {
            for key in self.stored.rooms_of(request.namespace(), player) {
                let Some(room) = self.stored.get(key).filter(|room| party.applies_to(room)) else { continue };
                groups.entry(key).or_insert(Seated { room, party, players: Vec::new() }).players.push(player);
            }
        }
        // This may search the whole pool, and is seldom needed.
        let otherwise = LazyCell::new(|| self.choose(request, &self.eligibility));
        let holder_of_id = request.idempotency_key.as_ref().and_then(|key| self.stored.holder(key));
        let counts = |room: &GameServer| {
            request.selectors.iter().any(|selector| selector.aims_at(room))
                || holder_of_id.is_some_and(|(holder, _)| holder.metadata.name == room.metadata.name)
                || fleet_of(room).is_some_and(|fleet| otherwise.is_some_and(|other| fleet_of(other) == Some(fleet)))
        };
        let mut groups = Vec::from_iter(groups.into_values());
        groups.retain(|group| counts(group.room));
        groups.iter_mut().for_each(|group| group.players.sort_unstable());
        groups
    }

    /// Those who sit there may always return. The others join only if the request could have seated all of them there.
    fn takes_all(&self, room: &GameServer, party: &Party, request: &AllocationRequest) -> bool {
        if party.is_seated_in(room) {
            return true;
        }
        let without = party.removed_from(room);
        let is_selected = request.selectors.iter().any(|selector| {
            (selector.accepts(&without) || selector.accepts(room))
                && self.routes.access(room, request, selector) != Access::Closed
        });
        is_selected
            && party.has_seats_free_on(&without)
            && request.fits_on(room)
            && (self.eligibility)(room).takes_newcomers()
    }
}

impl Seated<'_> {
    fn surest_seat(&self) -> Option<(bool, i64)> {
        self.party.seats_in(self.room).map(|seat| (seat.state != SeatState::Held, seat.deadline)).max()
    }
}

fn fleet_of(server: &GameServer) -> Option<&String> {
    server.labels().get(keys::FLEET).filter(|fleet| !fleet.is_empty())
}

fn describe(groups: &[Seated]) -> String {
    let list = |items: Vec<String>, separator| match items.len().checked_sub(MAX_NAMED) {
        Some(more @ 1..) => format!("{}{separator}and {more} more", items[..MAX_NAMED].join(separator)),
        _ => items.join(separator),
    };
    let describe = |group: &Seated| {
        let players = group.players.iter().map(|player| format!("{player:?}")).collect();
        format!("{} on {}", list(players, ", "), group.room.name_any())
    };
    list(groups.iter().map(describe).collect(), "; ")
}
