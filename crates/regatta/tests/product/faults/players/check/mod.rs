//! Judges the players' record, with no I/O.
//!
//! It never asks how fast anything was. A deadline counts from before the request that set it was sent, and an act is
//! held against a [`seat`] only if all of its span lay in a time at which that seat must have existed.

mod seat;
mod tally;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::seat::{Acts, Seat, covers};
pub(super) use self::tally::RARE_EVENTS;
pub(in crate::faults) use self::tally::{COMMON_EVENTS, Tally};
use super::record::{Answer, Call, Command, HOLD, Look, Record, Reply, Request, Room, SIZE, holder};
use crate::faults::{history::Leaders, race::Span};

/// Regatta takes so long a silence for an outage, and on a busy machine there may be one that nobody injected.
const STALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Violation {
    OverSize,
    /// A room's list, counter and tickets disagree.
    Miscounted,
    /// An answer or a room has only part of a party.
    PartySplit,
    TwoSeats,
    /// A request was refused although its whole party sat in one room, or as a conflict although none of it had a seat.
    WronglyRefused,
    /// A player has a seat although every request was refused.
    SeatFromNowhere,
    RefusedWithSeat,
    WrongTicketAdmitted,
    /// A seat that had ended admitted its player, or was given again.
    SeatCameBack,
    ClosedUnderSeat,
    /// A seat went before its time, and its player had not given it up.
    SeatLost,
    LeftHeld,
    TimedOut,
}

pub(super) struct Verdict {
    /// Each after its player or room.
    pub(super) violations: BTreeSet<(String, Violation)>,
    pub(super) tally: Tally,
}

impl Verdict {
    pub(super) fn of(record: &Record) -> Self {
        let index = Index::of(record);
        let mut judge = Judge { record, index: &index, violations: BTreeSet::new(), excused: BTreeSet::new() };
        record.requests.iter().for_each(|request| judge.request(request));
        record.calls.iter().for_each(|call| judge.call(call));
        record.looks.iter().for_each(|look| judge.look(look));
        index.seats.values().flatten().for_each(|seat| judge.seat(seat));
        record.timeouts.iter().for_each(|what| judge.find(what, Violation::TimedOut, true));
        for (name, room) in record.looks.last().filter(|_| record.is_over).into_iter().flat_map(|look| &look.rooms) {
            judge.find(name, Violation::LeftHeld, *room != Room::default());
        }
        let mut tally = tally::of(record, &index);
        tally.extend((!judge.excused.is_empty()).then_some((tally::EXCUSED, judge.excused.len())));
        Self { violations: judge.violations, tally }
    }
}

struct Index<'a> {
    /// By player, as are the seats.
    acts: BTreeMap<&'a str, Acts<'a>>,
    seats: BTreeMap<&'a str, Vec<Seat<'a>>>,
    /// The tickets that each room has had.
    rooms: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> Index<'a> {
    fn of(record: &'a Record) -> Self {
        let mut acts = BTreeMap::<&str, Acts>::new();
        for request in &record.requests {
            request.party.iter().for_each(|player| acts.entry(player).or_default().requests.push(request));
        }
        for call in &record.calls {
            call.command.player().into_iter().for_each(|player| acts.entry(player).or_default().calls.push(call));
        }
        let seats = BTreeMap::from_iter(acts.iter().map(|(player, acts)| (*player, acts.seats(player, record))));
        let mut rooms = BTreeMap::<_, Vec<_>>::new();
        seats.values().flatten().for_each(|seat| rooms.entry(seat.room).or_default().push(seat.ticket));
        Self { acts, seats, rooms }
    }

    fn requests_of(&self, player: &str) -> impl Iterator<Item = &'a Request> {
        self.acts.get(player).into_iter().flat_map(|acts| acts.requests.iter().copied())
    }

    fn seats_of(&self, player: &str) -> impl Iterator<Item = &Seat<'a>> {
        self.seats.get(player).into_iter().flatten()
    }

    fn seats_with(&self, ticket: &str) -> impl Iterator<Item = &Seat<'a>> {
        self.seats_of(holder(ticket)).filter(move |seat| seat.ticket == ticket)
    }

    fn seat(&self, room: &str, ticket: &str) -> Option<&Seat<'a>> {
        self.seats_with(ticket).find(|seat| seat.room == room)
    }

    fn seats_in(&self, room: &str) -> impl Iterator<Item = &Seat<'a>> {
        self.rooms.get(room).into_iter().flatten().filter_map(move |ticket| self.seat(room, ticket))
    }
}

struct Judge<'a> {
    record: &'a Record,
    index: &'a Index<'a>,
    violations: BTreeSet<(String, Violation)>,
    excused: BTreeSet<String>,
}

impl Judge<'_> {
    fn find(&mut self, subject: &str, violation: Violation, is_so: bool) {
        if is_so {
            self.violations.insert((subject.into(), violation));
        }
    }

    fn request(&mut self, request: &Request) {
        let Request { span, party, answer, .. } = request;
        let index = self.index;
        match answer {
            Answer::Seated { room, tickets, list } => {
                self.find(room, Violation::OverSize, list.len() > SIZE);
                let has_seat = |player: &String| {
                    list.contains(player) && tickets.get(player).is_some_and(|ticket| holder(ticket) == player)
                };
                let is_whole = tickets.len() == party.len() && party.iter().all(has_seat);
                self.find(&party[0], Violation::PartySplit, !is_whole);
                for player in party {
                    let is_another = |seat: &&Seat| request.seat_of(player) != Some((seat.room, seat.ticket));
                    if index.seats_of(player).filter(is_another).any(|seat| seat.is_certain(*span)) {
                        self.second_seat(player, span.ended);
                    }
                }
            }
            Answer::NoRoom | Answer::Conflict => {
                let room_of =
                    |player: &String| index.seats_of(player).find(|it| it.is_certain(*span)).map(|it| it.room);
                let sits_together =
                    room_of(&party[0]).is_some_and(|room| party.iter().all(|it| room_of(it) == Some(room)));
                let may_sit = party.iter().any(|player| self.may_have_seat(player, *span));
                let is_wrong = sits_together || (*answer == Answer::Conflict && !may_sit);
                // With a second seat, the party does sit in two rooms.
                let may_sit_twice = party.iter().any(|player| self.met_another_leader(player, span.ended));
                self.find(
                    &party[0],
                    Violation::WronglyRefused,
                    is_wrong && !(may_sit_twice && *answer == Answer::Conflict),
                );
            }
            Answer::Unknown(_) => {}
        }
    }

    fn may_have_seat(&self, player: &str, span: Span) -> bool {
        let is_earlier = |request: &&Request| request.span.began < span.ended;
        self.index.requests_of(player).filter(is_earlier).any(|request| may_have_seated(&request.answer))
    }

    fn second_seat(&mut self, player: &str, seen: Duration) {
        if self.met_another_leader(player, seen) {
            self.excused.insert(player.into());
        } else {
            self.find(player, Violation::TwoSeats, true);
        }
    }

    /// The one exception: by then, a request had met two leaders, or may have been a former leader's late write.
    fn met_another_leader(&self, player: &str, time: Duration) -> bool {
        self.index.requests_of(player).filter(|request| request.span.began < time).any(|request| {
            let mut faults = self.record.faults.iter().filter(|fault| fault.span.overlaps(request.span));
            faults.any(|fault| match fault.leaders {
                Leaders::One => false,
                // A former leader never answers with a seat.
                Leaders::OneAndLateWrites => matches!(request.answer, Answer::Unknown(_)),
                Leaders::Two => may_have_seated(&request.answer),
            })
        })
    }

    fn call(&mut self, call: &Call) {
        let Call { span, room, command, reply } = call;
        let index = self.index;
        let in_room = |player| index.seats_of(player).filter(move |seat| seat.room == room);
        match (command, reply) {
            (Command::Join(ticket), Reply::Yes) => {
                self.find(holder(ticket), Violation::WrongTicketAdmitted, index.seat(room, ticket).is_none());
            }
            (Command::Join(ticket), _) => {
                let seat = index.seat(room, ticket).filter(|seat| seat.is_certain(*span));
                let is_refused = seat.is_some_and(|seat| *reply != Reply::Unavailable || !self.was_away(seat, *span));
                self.find(holder(ticket), Violation::RefusedWithSeat, is_refused);
            }
            (Command::Drop(player), Reply::No) => {
                self.find(player, Violation::SeatLost, in_room(player).any(|seat| covers(&seat.admitted, *span)));
            }
            (Command::Leave(player), Reply::No) => {
                self.find(player, Violation::SeatLost, in_room(player).any(|seat| seat.is_certain(*span)));
            }
            (Command::Ready, Reply::Yes) => {
                for seat in index.seats_in(room) {
                    self.find(holder(seat.ticket), Violation::ClosedUnderSeat, seat.is_certain(*span));
                }
            }
            // It is final, so a join that comes after it is as wrong as one that came before.
            (Command::Shutdown, Reply::Yes) => {
                for seat in index.seats_in(room) {
                    let outlasts_it = seat.certain.iter().any(|time| span.ended < time.end);
                    self.find(holder(seat.ticket), Violation::ClosedUnderSeat, outlasts_it);
                }
            }
            _ => {}
        }
    }

    /// Whether the room's SDK server may have been without the API ever since the seat was asked for.
    fn was_away(&self, seat: &Seat, attempt: Span) -> bool {
        let Record { faults, cut_offs, calls, looks, .. } = self.record;
        // It has seen a seat whose player it has admitted.
        if seat.had(|command| matches!(command, Command::Join(_)), attempt.began) {
            return false;
        }
        let began = seat.grants.iter().map(|grant| grant.span.began).fold(attempt.began, Duration::min);
        let faults = faults.iter().filter(|fault| fault.stops_writes).map(|fault| fault.span);
        let cut_offs = cut_offs.iter().filter(|(room, _)| room == seat.room).map(|(_, span)| *span);
        let waits = calls.iter().filter(|call| call.room == seat.room).map(|call| call.span);
        let stalls = waits.chain(looks.iter().map(|look| look.span)).filter(|span| span.ended - span.began >= STALL);
        faults.chain(cut_offs).chain(stalls).any(|span| span.overlaps(Span { began, ended: attempt.ended }))
    }

    fn look(&mut self, Look { span, rooms }: &Look) {
        let mut seated = BTreeSet::new();
        for (name, room) in rooms {
            self.find(name, Violation::OverSize, room.list.len() > SIZE);
            let holders = BTreeSet::from_iter(room.tickets.iter().map(|ticket| holder(ticket)));
            let agree = [room.count, room.tickets.len(), holders.len()] == [room.list.len(); 3]
                && room.list.iter().all(|player| holders.contains(player.as_str()));
            self.find(name, Violation::Miscounted, !agree);

            let is_lost = self.record.lost.get(name).is_some_and(|lost| *lost < span.ended);
            for ticket in &room.tickets {
                let player = holder(ticket);
                if !is_lost && !seated.insert(player) {
                    self.second_seat(player, span.ended);
                }
                // If its write's reply is lost, a request may hold a seat that has ended by the time it is answered.
                let is_unknown =
                    |request: &Request| matches!(request.answer, Answer::Unknown(_)) || request.span.overlaps(*span);
                let is_untold = self.index.seat(name, ticket).is_none();
                let has_no_cause = is_untold && !self.index.requests_of(player).any(is_unknown);
                self.find(player, Violation::SeatFromNowhere, has_no_cause);
                let is_split = self.unbroken_party(player, span.ended).iter().any(|other| !room.list.contains(other));
                self.find(player, Violation::PartySplit, is_split);
            }
        }
    }

    /// The player's party, if until then it has only asked as a whole, and no seat of it can have ended. Otherwise nobody.
    fn unbroken_party(&self, player: &str, time: Duration) -> &[String] {
        let Some(first) = self.index.requests_of(player).min_by_key(|request| request.span.began) else { return &[] };
        let has_kept_together = |member: &String| {
            let Acts { requests, calls } = &self.index.acts[member.as_str()];
            let mut requests = requests.iter().filter(|request| request.span.began < time);
            let mut calls = calls.iter().filter(|call| call.span.began < time);
            requests.all(|request| request.party == first.party)
                && calls.all(|call| matches!(call.command, Command::Join(_)))
        };
        if time < first.span.began + HOLD && first.party.iter().all(has_kept_together) { &first.party } else { &[] }
    }

    fn seat(&mut self, seat: &Seat) {
        let player = holder(seat.ticket);
        let last_certain = seat.certain.iter().map(|time| time.end).max().unwrap_or_default();
        let looks = seat.looks(self.record).iter().take_while(|look| look.span.ended < last_certain);
        for look in looks.filter(|look| seat.is_certain(look.span) && !look.shows(seat.room, seat.ticket)) {
            let is_open = look.rooms.get(seat.room).is_some_and(|room| room.is_allocated);
            self.find(player, if is_open { Violation::SeatLost } else { Violation::ClosedUnderSeat }, true);
        }

        let admissions = seat.calls.iter().filter(|call| matches!(call.command, Command::Join(_)));
        let admissions = admissions.filter(|call| call.reply == Reply::Yes).map(|call| call.span);
        let mut signs_of_life = admissions.chain(seat.grants.iter().map(|grant| grant.span));
        // The API may not yet know what a lost room's SDK server had queued.
        let ended = seat.ended.filter(|_| !self.record.lost.contains_key(seat.room));
        self.find(player, Violation::SeatCameBack, ended.is_some_and(|end| signs_of_life.any(|span| span.began > end)));

        // Between two looks, only the answers show who sat in a room at once.
        for time in seat.certain.iter().filter(|time| !time.is_empty()) {
            let instant = Span { began: time.start, ended: time.start };
            let present = self.index.seats_in(seat.room).filter(|other| other.is_certain(instant)).count();
            self.find(seat.room, Violation::OverSize, present > SIZE);
            // Neither of two requests at once need have begun after the other's seat was certain.
            let mut others = self.index.seats_of(player).filter(|it| (it.room, it.ticket) != (seat.room, seat.ticket));
            if others.any(|other| other.is_certain(instant)) {
                self.second_seat(player, time.start);
            }
        }
    }
}

fn may_have_seated(answer: &Answer) -> bool {
    matches!(answer, Answer::Seated { .. } | Answer::Unknown(_))
}
