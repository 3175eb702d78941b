//! Judges what racing games and the matchmaker were told.
//!
//! An act took effect at some moment of its span. A violation is one that no choice of those moments explains.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use regatta_api::GameServerState::Allocated;
use regatta_model::outage::{OUTAGE_THRESHOLD, SDK_TIMEOUT};

use super::Violation;
use crate::faults::{
    race::{Act, Action, Call, Look, ROOM_SEATS, Races, SdkResult, Span},
    request::Wants,
};

/// A write that was on its way when an outage began was sent within this time of the call that met the outage.
const ON_ITS_WAY: Duration = Duration::from_millis(500);

pub(super) fn violations(races: &Races, cut_offs: &[(String, Span)]) -> Vec<Violation> {
    let mut rooms = BTreeMap::<&str, Vec<&Act>>::new();
    for act in &races.acts {
        rooms.entry(&act.room).or_default().push(act);
    }
    let mut found = Vec::new();
    for (name, acts) in rooms {
        let cut_offs = cut_offs.iter().filter(|(room, _)| room == name).map(|(_, span)| *span).collect();
        let room = RoomHistory { name, acts, outages: &races.outages, cut_offs };
        found.extend(room.is_given_twice().then(|| Violation::ServerGivenTwice { server: name.into() }));
        found.extend(room.loses_a_match(&races.looks).then(|| Violation::MatchEnded { server: name.into() }));
        found.extend(room.is_overfilled().then(|| Violation::SeatGivenTwice { server: name.into(), seat: ROOM_SEATS }));
        found.extend(room.refuses_needlessly().then(|| Violation::NeedlesslyUnavailable { server: name.into() }));
    }
    found
}

#[derive(Clone, Copy, PartialEq)]
enum Seats {
    Counter,
    List,
    Players,
}

impl Act {
    /// Whether someone was told that the room is theirs until further notice.
    fn is_hold(&self) -> bool {
        matches!(
            self.action,
            Action::Grant(_) | Action::Call(Call::Allocate | Call::Reserve { seconds: 0 }, SdkResult::Yes)
        )
    }

    fn is_grant(&self) -> bool {
        matches!(self.action, Action::Grant(_))
    }

    fn needs_ready_room(&self) -> bool {
        self.action == Action::Grant(Wants::Server)
    }

    /// The call, unless it is sure to have done nothing.
    fn possible_call(&self) -> Option<&Call> {
        match &self.action {
            Action::Call(call, SdkResult::Yes | SdkResult::Nothing) => Some(call),
            _ => None,
        }
    }

    fn may_end(&self, hold: &Act) -> bool {
        let frees = match self.possible_call() {
            Some(Call::Ready | Call::Shutdown) => true,
            Some(Call::Reserve { seconds: 1.. }) => !hold.is_grant(),
            _ => false,
        };
        frees && self.span.ended > hold.span.began
    }

    fn takes(&self, seats: Seats) -> bool {
        match &self.action {
            Action::Grant(_) => seats != Seats::Players,
            Action::Call(Call::Count { diff: 1 }, SdkResult::Yes) => seats == Seats::Counter,
            Action::Call(Call::AddValue(_), SdkResult::Yes) => seats == Seats::List,
            Action::Call(Call::Connect(_), SdkResult::Yes) => seats == Seats::Players,
            Action::Call(..) => false,
        }
    }

    fn may_free(&self, seats: Seats) -> bool {
        matches!(
            (self.possible_call(), seats),
            (Some(Call::Count { diff: -1 }), Seats::Counter)
                | (Some(Call::RemoveValue), Seats::List)
                | (Some(Call::Disconnect(_)), Seats::Players)
        )
    }

    fn overlaps(&self, cut_off: &Span) -> bool {
        self.span.ended + ON_ITS_WAY > cut_off.began && self.span.began < cut_off.ended
    }

    fn met_outage(&self) -> bool {
        !self.is_grant() && self.span.ended - self.span.began >= SDK_TIMEOUT
    }
}

struct RoomHistory<'a> {
    name: &'a str,
    acts: Vec<&'a Act>,
    outages: &'a [Span],
    /// When its SDK server alone was cut off.
    cut_offs: Vec<Span>,
}

impl RoomHistory<'_> {
    fn holds(&self) -> impl Iterator<Item = &Act> {
        self.acts.iter().copied().filter(|act| act.is_hold())
    }

    fn may_have_ended(&self, hold: &Act, by: Duration) -> bool {
        self.acts.iter().any(|act| act.may_end(hold) && act.span.began < by)
    }

    fn is_given_twice(&self) -> bool {
        let may_precede = |first: &Act, second: &Act| {
            first.span.began < second.span.ended
                && (!second.needs_ready_room() || self.may_have_ended(first, second.span.ended))
        };
        let mut pairs = self
            .holds()
            .enumerate()
            .flat_map(|(index, one)| self.holds().skip(index + 1).map(move |other| (one, other)));
        pairs.any(|(one, other)| !may_precede(one, other) && !may_precede(other, one))
    }

    fn loses_a_match(&self, looks: &[Look]) -> bool {
        self.holds().filter(|hold| !self.may_follow_queued_shutdown(hold)).any(|hold| {
            let later = looks.iter().filter(|look| look.span.began > hold.span.ended);
            later.take_while(|look| !self.may_have_ended(hold, look.span.ended)).any(|look| {
                let shown = look.rooms.get(self.name).filter(|room| !room.is_leaving);
                !shown
                    .is_some_and(|room| if hold.is_grant() { room.state == Allocated } else { room.state.is_in_use() })
            })
        })
    }

    fn is_overfilled(&self) -> bool {
        let certain = Vec::from_iter(self.acts.iter().filter(|act| !self.may_have_gone_unseen(act)));
        [Seats::Counter, Seats::List, Seats::Players].into_iter().any(|seats| {
            certain.iter().filter(|act| act.takes(seats)).any(|latest| {
                let now = latest.span.ended;
                let taken = certain.iter().filter(|act| act.takes(seats) && act.span.ended <= now).count();
                let freed = certain.iter().filter(|act| act.may_free(seats) && act.span.began <= now).count();
                taken > freed + ROOM_SEATS
            })
        })
    }

    /// Whether this is a join that an outage may have kept from the SDK server, which then gave its seat away.
    fn may_have_gone_unseen(&self, join: &Act) -> bool {
        let just_before = |call: &Act| {
            join.span.began < call.span.began + ON_ITS_WAY
                && call.span.began < join.span.ended + SDK_TIMEOUT + OUTAGE_THRESHOLD
        };
        let came_later = self.outages.iter().any(|outage| (outage.began..outage.ended).contains(&join.span.began));
        let met_outage = !came_later && self.acts.iter().any(|call| call.met_outage() && just_before(call));
        join.is_grant() && (met_outage || self.cut_offs.iter().any(|cut_off| join.overlaps(cut_off)))
    }

    /// A game that is cut off cannot take its server out of the pool.
    fn may_follow_queued_shutdown(&self, hold: &Act) -> bool {
        let shuts_down =
            |cut_off| self.acts.iter().any(|act| act.possible_call() == Some(&Call::Shutdown) && act.overlaps(cut_off));
        hold.is_grant() && self.cut_offs.iter().any(|cut_off| hold.overlaps(cut_off) && shuts_down(cut_off))
    }

    /// An outage may fail only the claim of a room that nobody holds.
    fn refuses_needlessly(&self) -> bool {
        self.acts.iter().any(|act| match &act.action {
            Action::Call(Call::Allocate | Call::Reserve { .. }, SdkResult::Unavailable) => {
                // The SDK server is sure to have seen only the game's own holds.
                let mut known = self.holds().filter(|hold| !hold.is_grant() && hold.span.ended < act.span.began);
                known.any(|hold| !self.may_have_ended(hold, act.span.ended))
            }
            Action::Call(_, told) => *told == SdkResult::Unavailable,
            Action::Grant(_) => false,
        })
    }
}
