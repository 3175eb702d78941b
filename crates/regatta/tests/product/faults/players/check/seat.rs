//! What a record proves about one seat: when it must have existed, and from when it cannot have.

use std::{ops::Range, time::Duration};

use crate::faults::{
    players::record::{Answer, Call, Command, GRACE, HOLD, Look, Record, Reply, Request, holder},
    race::Span,
};

/// All that was done in one player's name.
#[derive(Default)]
pub(super) struct Acts<'a> {
    pub(super) requests: Vec<&'a Request>,
    pub(super) calls: Vec<&'a Call>,
}

/// One that an answer told of.
pub(super) struct Seat<'a> {
    pub(super) room: &'a str,
    pub(super) ticket: &'a str,
    /// The requests that told of it.
    pub(super) grants: Vec<&'a Request>,
    /// The calls about its player in its room, with no other ticket, that were not over before it was asked for.
    pub(super) calls: Vec<&'a Call>,
    /// When it must have existed, however slow the machine was.
    pub(super) certain: Vec<Range<Duration>>,
    /// The same, with its player admitted.
    pub(super) admitted: Vec<Range<Duration>>,
    /// When it was first known to have ended.
    pub(super) ended: Option<Duration>,
}

impl Request {
    /// The room and the ticket that it gave a player.
    pub(super) fn seat_of(&self, player: &str) -> Option<(&str, &str)> {
        let Answer::Seated { room, tickets, .. } = &self.answer else { return None };
        Some((room, tickets.get(player)?))
    }
}

impl<'a> Acts<'a> {
    pub(super) fn seats(&self, player: &str, record: &'a Record) -> Vec<Seat<'a>> {
        let mut seats = Vec::from_iter(self.requests.iter().filter_map(|&request| request.seat_of(player)));
        seats.sort_unstable();
        seats.dedup();
        seats.into_iter().map(|(room, ticket)| Seat::new(room, ticket, self, record)).collect()
    }
}

impl<'a> Seat<'a> {
    fn new(room: &'a str, ticket: &'a str, acts: &Acts<'a>, record: &'a Record) -> Self {
        let is_grant = |request: &&Request| request.seat_of(holder(ticket)) == Some((room, ticket));
        let grants = Vec::from_iter(acts.requests.iter().copied().filter(is_grant));
        let asked = grants.iter().map(|grant| grant.span.began).min().unwrap_or_default();
        let is_about_it = |call: &&Call| {
            let has_other_ticket = matches!(&call.command, Command::Join(other) if other != ticket);
            call.room == room && !has_other_ticket && stored_by(call, record) >= asked
        };
        let calls = acts.calls.iter().copied().filter(is_about_it).collect();
        let mut seat = Self { room, ticket, grants, calls, certain: Vec::new(), admitted: Vec::new(), ended: None };

        for grant in &seat.grants {
            // Requests that overlap may share a write.
            let sharers = seat.grants.iter().filter(|other| other.span.overlaps(grant.span));
            let sent = sharers.map(|other| other.span.began).fold(grant.span.began, Duration::min);
            seat.certain.push(grant.span.ended..seat.kept_until(sent, GRACE, record).min(sent + HOLD));
        }
        for call in seat.calls.iter().filter(|call| call.reply == Reply::Yes) {
            let Span { began, ended } = call.span;
            if matches!(call.command, Command::Join(_)) {
                seat.certain.push(ended..seat.kept_until(began, GRACE, record));
                seat.admitted.push(ended..seat.kept_until(began, Duration::ZERO, record));
            }
        }
        seat.ended = seat.first_sign_of_its_end(record);
        seat
    }

    pub(super) fn is_certain(&self, span: Span) -> bool {
        covers(&self.certain, span)
    }

    pub(super) fn told(&self) -> Duration {
        self.grants.iter().map(|grant| grant.span.ended).min().unwrap_or_default()
    }

    /// Whether such a call had succeeded by then.
    pub(super) fn had(&self, kind: fn(&Command) -> bool, time: Duration) -> bool {
        self.calls.iter().any(|call| kind(&call.command) && call.reply == Reply::Yes && call.span.ended < time)
    }

    /// The looks that began after it was told of.
    pub(super) fn looks(&self, record: &'a Record) -> &'a [Look] {
        let told = self.told();
        &record.looks[record.looks.partition_point(|look| look.span.began <= told)..]
    }

    /// The earliest time after `since` at which its player may have given it up, or a fault have taken its room.
    fn kept_until(&self, since: Duration, after_a_drop: Duration, record: &Record) -> Duration {
        let later = self.calls.iter().filter(|call| call.reply != Reply::No && stored_by(call, record) > since);
        let ends = later.filter_map(|call| match call.command {
            Command::Leave(_) => Some(call.span.began),
            Command::Drop(_) => Some(call.span.began + after_a_drop),
            _ => None,
        });
        ends.chain(record.lost.get(self.room).copied()).min().unwrap_or(Duration::MAX)
    }

    fn first_sign_of_its_end(&self, record: &'a Record) -> Option<Duration> {
        let calls = self.calls.iter().filter(|call| call.span.began > self.told());
        let calls = calls.filter(|call| {
            matches!((&call.command, call.reply), (Command::Leave(_), Reply::Yes) | (Command::Join(_), Reply::No))
        });
        let look = self.looks(record).iter().find(|look| !look.shows(self.room, self.ticket));
        calls.map(|call| stored_by(call, record)).chain(look.map(|look| look.span.ended)).min()
    }
}

pub(super) fn covers(times: &[Range<Duration>], span: Span) -> bool {
    times.iter().any(|time| time.start <= span.began && span.ended < time.end)
}

/// An SDK server that is cut off alone queues its writes, and no request waits for them.
fn stored_by(call: &Call, record: &Record) -> Duration {
    let cut_offs = record.cut_offs.iter().filter(|(room, span)| *room == call.room && span.overlaps(call.span));
    cut_offs.map(|(_, span)| span.ended).fold(call.span.ended, Duration::max)
}
