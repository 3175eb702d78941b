//! What players and their games did and were told. Each act has the span of time in which it took effect.

use std::{collections::BTreeMap, fmt, time::Duration};

use crate::faults::{history::Leaders, race::Span};

/// So few that most parties fill a room or empty it.
pub(super) const SIZE: usize = 4;
pub(super) const HOLD: Duration = Duration::from_secs(2);
pub(super) const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(super) struct Record {
    pub(super) requests: Vec<Request>,
    pub(super) calls: Vec<Call>,
    /// One after another.
    pub(super) looks: Vec<Look>,
    pub(super) faults: Vec<FaultSpan>,
    /// When a fault was about to destroy each of these rooms.
    pub(super) lost: BTreeMap<String, Duration>,
    /// When a room's SDK server alone was cut off, while allocation went on.
    pub(super) cut_offs: Vec<(String, Span)>,
    /// The waits that ran out.
    pub(super) timeouts: Vec<String>,
    /// Whether all players have gone, and the last look came after their seats had the time to expire.
    pub(super) is_over: bool,
}

/// One attempt of a matchmaker's.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) span: Span,
    pub(super) party: Vec<String>,
    pub(super) has_id: bool,
    pub(super) answer: Answer,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Answer {
    Seated {
        room: String,
        /// By player.
        tickets: BTreeMap<String, String>,
        list: Vec<String>,
    },
    NoRoom,
    /// Some of the party have seats, and the rest cannot join them.
    Conflict,
    /// An error, or no answer.
    Unknown(String),
}

/// A packet to a game, with all of its copies.
#[derive(Clone, Debug)]
pub(super) struct Call {
    pub(super) span: Span,
    pub(super) room: String,
    pub(super) command: Command,
    pub(super) reply: Reply,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Command {
    /// With a ticket.
    Join(String),
    Drop(String),
    Leave(String),
    Shutdown,
    Ready,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reply {
    Yes,
    No,
    Unavailable,
    /// The port is dead or another server's, or it is silent and the room has ended.
    Gone,
}

/// The rooms that have not ended, as the API shows them.
#[derive(Clone, Debug)]
pub(super) struct Look {
    pub(super) span: Span,
    pub(super) rooms: BTreeMap<String, Room>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Room {
    pub(super) is_allocated: bool,
    pub(super) list: Vec<String>,
    /// Of the counter that follows the list.
    pub(super) count: usize,
    pub(super) tickets: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct FaultSpan {
    pub(super) span: Span,
    pub(super) name: String,
    pub(super) leaders: Leaders,
    /// Whether it keeps the writes of all SDK servers from the API.
    pub(super) stops_writes: bool,
}

/// The name that a ticket claims.
pub(super) fn holder(ticket: &str) -> &str {
    ticket.split_once(':').map_or(ticket, |(_, player)| player)
}

impl Command {
    pub(super) fn player(&self) -> Option<&str> {
        match self {
            Self::Join(ticket) => Some(holder(ticket)),
            Self::Drop(player) | Self::Leave(player) => Some(player),
            Self::Shutdown | Self::Ready => None,
        }
    }
}

impl Look {
    pub(super) fn shows(&self, room: &str, ticket: &str) -> bool {
        self.rooms.get(room).is_some_and(|room| room.is_allocated && room.tickets.iter().any(|shown| shown == ticket))
    }
}

impl Span {
    pub(super) fn overlaps(self, other: Self) -> bool {
        self.began <= other.ended && other.began <= self.ended
    }
}

impl Record {
    /// All that concerns one player or room, in order.
    pub(super) fn story_of(&self, subject: &str) -> String {
        let mut lines = Vec::new();
        let mut add = |span: Span, what: &dyn fmt::Debug| lines.push((span, format!("{what:?}")));
        let mut rooms = vec![subject];
        for Request { span, party, has_id, answer } in &self.requests {
            let room = if let Answer::Seated { room, .. } = answer { room } else { "" };
            if room == subject || party.iter().any(|player| player == subject) {
                add(*span, &(party, if *has_id { "id" } else { "no id" }, answer));
                rooms.push(room);
            }
        }
        for Call { span, room, command, reply } in &self.calls {
            let may_have_closed = command.player().is_none() && *reply != Reply::No && rooms.contains(&room.as_str());
            if room == subject || command.player() == Some(subject) || may_have_closed {
                add(*span, &(room, command, reply));
            }
        }
        let mut last_seen = Vec::new();
        for Look { span, rooms } in &self.looks {
            let is_about = |name: &str, room: &Room| name == subject || room.list.iter().any(|name| name == subject);
            let seen = Vec::from_iter(rooms.iter().filter(|(name, room)| is_about(name, room)));
            if seen != last_seen {
                add(*span, &("Saw", &seen));
                last_seen = seen;
            }
        }
        self.faults.iter().for_each(|fault| add(fault.span, &("Fault", &fault.name)));
        lines.sort_by_key(|(span, _)| span.began);
        let lines = lines.iter().map(|(Span { began, ended }, text)| {
            format!("{:9.3} to {:.3} s  {text}", began.as_secs_f64(), ended.as_secs_f64())
        });
        Vec::from_iter(lines).join("\n")
    }
}
