//! Seats for named players: the options of a room, and how its seats are stored.
//!
//! A room's list says who has a seat, so selectors and autoscalers need know nothing more. An annotation has the rest of each
//! seat, since a typed client that updates a server drops the fields of its status that Agones lacks. The allocator and the SDK server
//! change both through a [`Room`].

mod room;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::RangeInclusive,
    time::Duration,
};

pub use self::room::Room;
use crate::keys;

/// With the longest names, a full room's annotation then takes 168 kB.
pub const MAX_NAME_BYTES: usize = 128;
pub const HOLD_SECONDS: RangeInclusive<u64> = 1..=86_400;
pub const GRACE_SECONDS: RangeInclusive<u64> = 0..=86_400;
/// The most bytes that a seat adds to the annotation, besides its player's name.
pub const RECORD_OVERHEAD: usize = 40;

const DEFAULT_HOLD: Duration = Duration::from_secs(60);
const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// For up to so many players, a search for each is quicker than looking up every seat among them.
const MAX_SEARCHED: usize = 8;

type Annotations = BTreeMap<String, String>;

/// The list that holds a server's seats, if it is a room.
pub fn list_name(annotations: &Annotations) -> Option<&str> {
    annotations.get(keys::SEATS).map(String::as_str)
}

pub fn is_valid_name(player: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&player.len()) && !player.contains(char::is_control)
}

/// Those of the players who are in a list.
pub fn listed_among<'a>(players: &BTreeSet<&'a str>, values: &[String]) -> BTreeSet<&'a str> {
    if players.len() <= MAX_SEARCHED {
        players.iter().copied().filter(|player| values.iter().any(|value| value == player)).collect()
    } else {
        values.iter().filter_map(|value| players.get(value.as_str()).copied()).collect()
    }
}

/// How many of a room's seats have expired, in all its time.
pub fn expired_count(annotations: &Annotations) -> u64 {
    annotations.get(keys::EXPIRED_SEATS).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// How long a seat waits for its player.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    pub hold: Duration,
    pub grace: Duration,
}

impl Timeouts {
    /// Admission refuses a bad value. One that got past it reads as unset.
    pub fn of(annotations: &Annotations) -> Self {
        let read = |key, range| annotations.get(key).and_then(|text| parse_seconds(text, range));
        Self {
            hold: read(keys::SEAT_HOLD_SECONDS, HOLD_SECONDS).unwrap_or(DEFAULT_HOLD),
            grace: read(keys::SEAT_GRACE_SECONDS, GRACE_SECONDS).unwrap_or(DEFAULT_GRACE),
        }
    }

    /// `None` for a seat that does not expire.
    pub fn in_state(self, state: SeatState) -> Option<Duration> {
        match state {
            SeatState::Held => Some(self.hold),
            SeatState::Admitted => None,
            SeatState::Dropped => Some(self.grace),
        }
    }
}

pub fn parse_seconds(text: &str, range: RangeInclusive<u64>) -> Option<Duration> {
    text.parse().ok().filter(|seconds| range.contains(seconds)).map(Duration::from_secs)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SeatState {
    /// Its player has yet to arrive.
    Held,
    /// Its player has lost the connection, and may come back.
    Dropped,
    Admitted,
}

impl SeatState {
    pub const ALL: [Self; 3] = [Self::Held, Self::Dropped, Self::Admitted];
}

/// For each state, and whether the player has asked again.
const LETTERS: [(&str, SeatState, bool); 4] = [
    ("h", SeatState::Held, false),
    ("d", SeatState::Dropped, false),
    ("a", SeatState::Admitted, false),
    ("r", SeatState::Admitted, true),
];

/// One line of the annotation: `STATE DEADLINE SECRET:PLAYER`. No change of state makes it longer, so none is refused for its size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seat<'a> {
    pub player: &'a str,
    pub secret: &'a str,
    pub state: SeatState,
    /// An admitted player has asked again, so the game may be about to notice a dead connection.
    is_returning: bool,
    /// In Unix milliseconds, by the writer's clock. It means nothing while the player is admitted.
    pub deadline: i64,
}

impl<'a> Seat<'a> {
    /// The seats that matchmakers have given, oldest first. A value that the game has added to the list has none.
    pub fn all(annotations: &'a Annotations) -> impl Iterator<Item = Self> {
        lines(annotations).filter_map(Self::parse)
    }

    /// The seats before a write and after it, without the oldest ones that it has left alone.
    pub fn all_from_first_change(before: &'a Annotations, after: &'a Annotations) -> [impl Iterator<Item = Self>; 2] {
        let [old, new] = [before, after].map(|it| it.get(keys::SEAT_HOLDERS).map_or("", String::as_str));
        // A join only appends, which one comparison shows.
        let unchanged = match old.ends_with('\n') && new.starts_with(old) {
            true => old.len(),
            false => {
                let pairs = old.split_inclusive('\n').zip(new.split_inclusive('\n'));
                pairs.take_while(|(old, new)| old == new).map(|(line, _)| line.len()).sum()
            }
        };
        [old, new].map(|text| text[unchanged..].lines().filter_map(Self::parse))
    }

    /// Newest first, since a join looks for the seats that it has just added.
    pub fn all_of(is_wanted: impl Fn(&str) -> bool, annotations: &'a Annotations) -> impl Iterator<Item = Self> {
        lines(annotations).rev().filter(move |line| player_of(line).is_some_and(&is_wanted)).filter_map(Self::parse)
    }

    pub fn of(player: &str, annotations: &'a Annotations) -> Option<Self> {
        Self::all_of(|other| other == player, annotations).next()
    }

    /// Whether it still waits for its player, with this deadline.
    pub fn is_due_at(&self, deadline: i64) -> bool {
        self.state != SeatState::Admitted && self.deadline == deadline
    }

    pub fn ticket(&self) -> String {
        format!("{}:{}", self.secret, self.player)
    }

    fn parse(line: &'a str) -> Option<Self> {
        let (letter, rest) = line.split_once(' ')?;
        let (deadline, ticket) = rest.split_once(' ')?;
        let (secret, player) = split_ticket(ticket)?;
        let (_, state, is_returning) = LETTERS.into_iter().find(|(other, ..)| *other == letter)?;
        Some(Self { player, secret, state, is_returning, deadline: deadline.parse().ok()? })
    }
}

impl fmt::Display for Seat<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_own = |(_, state, is_returning): &(_, _, _)| (*state, *is_returning) == (self.state, self.is_returning);
        let (letter, ..) = LETTERS.into_iter().find(is_own).ok_or(fmt::Error)?;
        write!(formatter, "{letter} {:013} {}:{}", self.deadline, self.secret, self.player)
    }
}

/// The secret and the player.
pub fn split_ticket(ticket: &str) -> Option<(&str, &str)> {
    ticket.split_once(':').filter(|(secret, player)| !secret.is_empty() && !player.is_empty())
}

fn player_of(line: &str) -> Option<&str> {
    line.split_once(':').map(|(_, player)| player)
}

fn lines(annotations: &Annotations) -> impl DoubleEndedIterator<Item = &str> {
    annotations.get(keys::SEAT_HOLDERS).into_iter().flat_map(|text| text.lines())
}
