//! Counts what happened, since a run proves nothing about what it never saw.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Index, seat::Seat};
use crate::faults::players::record::{Answer, Call, Command, Record, Reply, Request};

pub(in crate::faults) type Tally = BTreeMap<&'static str, usize>;

const PLAYERS: &str = "players seated";
const PARTIES: &str = "parties of several players seated";
const JUDGED: &str = "players at the door whose seats were certain";
const SAME_SEAT: &str = "players who asked again and got the same seat";
const RETURNS: &str = "players who dropped and got back in";
const HOLDS_EXPIRED: &str = "holds that expired";
const GRACE_EXPIRED: &str = "grace periods that expired";
const WRONG_SECRETS: &str = "tickets refused as forged";
const WRONG_ROOMS: &str = "tickets refused as another room's";
const STALE_TICKETS: &str = "tickets refused as stale";
const CLOSES_REFUSED: &str = "closes refused";
const CLOSES_RACED: &str = "closes that overlapped a join to their room";
const SHUTDOWNS: &str = "closes by Shutdown";
const READIES: &str = "closes by Ready";
const PARTLY_SEATED: &str = "parties that joined their seated players";
const CONFLICTS: &str = "parties refused as seated apart";
const REPEATS_WITH_ID: &str = "requests repeated at once, with an id";
const REPEATS_WITHOUT_ID: &str = "requests repeated at once, with no id";
const UNKNOWN: &str = "requests for seats with an unknown outcome";
pub(super) const EXCUSED: &str = "players with a second seat while the leader changed";

/// A few dozen players are sure to bring these about.
pub(in crate::faults) const COMMON_EVENTS: &[&str] =
    &[PLAYERS, PARTIES, JUDGED, SAME_SEAT, HOLDS_EXPIRED, WRONG_SECRETS, STALE_TICKETS, CLOSES_REFUSED];
pub(in crate::faults::players) const RARE_EVENTS: &[&str] = &[
    RETURNS,
    GRACE_EXPIRED,
    WRONG_ROOMS,
    CLOSES_RACED,
    SHUTDOWNS,
    READIES,
    PARTLY_SEATED,
    CONFLICTS,
    REPEATS_WITH_ID,
    REPEATS_WITHOUT_ID,
];

pub(super) fn of(record: &Record, index: &Index) -> Tally {
    let mut events = Vec::new();
    events.extend(index.seats.values().filter(|seats| !seats.is_empty()).map(|_| PLAYERS));
    events.extend(record.requests.iter().flat_map(|request| of_request(request, index)));
    events.extend(record.calls.iter().flat_map(|call| of_call(call, index)));
    events.extend(index.seats.values().flatten().flat_map(|seat| of_seat(seat, record)));

    let closed_by_games = record.calls.iter().filter(|call| call.command == Command::Shutdown).map(|call| &*call.room);
    let struck = BTreeSet::from_iter(closed_by_games.chain(record.lost.keys().map(String::as_str)));
    let has_gone = |room: &str| record.looks.last().is_some_and(|look| !look.rooms.contains_key(room));
    let removed = index.rooms.keys().filter(|room| has_gone(room) && !struck.contains(**room));
    events.extend(removed.map(|_| "used rooms that their Fleet removed"));

    let mut tally = Tally::new();
    events.into_iter().for_each(|event| *tally.entry(event).or_default() += 1);
    tally
}

fn of_request(request: &Request, index: &Index) -> Vec<&'static str> {
    let Request { span, party, has_id, answer } = request;
    match answer {
        Answer::Seated { .. } => {}
        Answer::NoRoom => return vec!["parties that found no room"],
        Answer::Conflict => return vec![CONFLICTS],
        Answer::Unknown(_) => return vec![UNKNOWN],
    }
    let was_seated = |player: &&String| {
        let seat = request.seat_of(player).and_then(|(room, ticket)| index.seat(room, ticket));
        seat.is_some_and(|seat| seat.told() < span.began)
    };
    let seated = party.iter().filter(was_seated).count();
    let mut others = index.acts[party[0].as_str()].requests.iter();
    let is_repeat = others.any(|other| other.party == *party && (span.began..span.ended).contains(&other.span.ended));
    let mut events = vec![SAME_SEAT; seated];
    events.extend((seated == 0 && party.len() > 1 && !is_repeat).then_some(PARTIES));
    events.extend((1..party.len()).contains(&seated).then_some(PARTLY_SEATED));
    events.extend(is_repeat.then_some(if *has_id { REPEATS_WITH_ID } else { REPEATS_WITHOUT_ID }));
    events
}

fn of_call(Call { span, room, command, reply }: &Call, index: &Index) -> Vec<&'static str> {
    let mut events = Vec::new();
    match command {
        Command::Join(ticket) => {
            let seat = index.seat(room, ticket);
            events.extend(seat.is_some_and(|seat| seat.is_certain(*span)).then_some(JUDGED));
            events.push(match (reply, seat) {
                (Reply::Yes, Some(seat)) if seat.had(is_drop, span.began) => RETURNS,
                (Reply::Yes, _) => "players admitted",
                (Reply::No, Some(_)) => STALE_TICKETS,
                (Reply::No, None) if index.seats_with(ticket).next().is_some() => WRONG_ROOMS,
                (Reply::No, None) => WRONG_SECRETS,
                (Reply::Unavailable, _) => "players told to try again",
                (Reply::Gone, _) => "players who found the room gone",
            });
        }
        Command::Shutdown | Command::Ready => {
            let mut grants = index.seats_in(room).flat_map(|seat| &seat.grants);
            events.extend(grants.any(|grant| grant.span.overlaps(*span)).then_some(CLOSES_RACED));
            events.extend(match reply {
                Reply::Yes if *command == Command::Shutdown => Some(SHUTDOWNS),
                Reply::Yes => Some(READIES),
                Reply::No => Some(CLOSES_REFUSED),
                Reply::Unavailable | Reply::Gone => None,
            });
        }
        Command::Drop(_) | Command::Leave(_) => {}
    }
    events
}

fn of_seat(seat: &Seat, record: &Record) -> Option<&'static str> {
    let last = seat.calls.iter().rfind(|call| call.reply == Reply::Yes).map(|call| &call.command);
    match (seat.ended, last) {
        _ if record.lost.get(seat.room).is_some_and(|lost| *lost < seat.ended.unwrap_or(Duration::MAX)) => {
            Some("seats lost with their rooms")
        }
        (Some(_), None) => Some(HOLDS_EXPIRED),
        (Some(_), Some(Command::Drop(_))) => Some(GRACE_EXPIRED),
        _ => None,
    }
}

fn is_drop(command: &Command) -> bool {
    matches!(command, Command::Drop(_))
}
