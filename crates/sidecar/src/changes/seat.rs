//! Changes to a room's named seats. Each finds its seat in the version to which it is applied, and does nothing without one.

use jiff::Timestamp;
use regatta_model::seats::{self, Seat, SeatState};
use subtle::ConstantTimeEq;

use crate::server::GameServer;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SeatEdit {
    Admit {
        ticket: String,
    },
    /// The game may give the player's name or the ticket.
    Drop {
        id: String,
        at: Timestamp,
    },
    Expire {
        player: String,
        deadline: i64,
    },
}

impl SeatEdit {
    /// The seat that it concerns.
    pub(crate) fn seat_in<'a>(&self, server: &'a GameServer) -> Option<Seat<'a>> {
        let annotations = &server.metadata.annotations;
        let is_listed = |seat: &Seat| server.seats().is_some_and(|list| list.values.iter().any(|it| it == seat.player));
        match self {
            Self::Admit { ticket } => with_ticket(ticket, server).filter(is_listed),
            Self::Drop { id, .. } => {
                let seat = Seat::of(id, annotations).or_else(|| with_ticket(id, server));
                seat.filter(|seat| seat.state == SeatState::Admitted)
            }
            Self::Expire { player, deadline } => Seat::of(player, annotations).filter(|seat| seat.is_due_at(*deadline)),
        }
    }

    pub(super) fn apply(&self, server: &mut GameServer) {
        let Some(player) = self.seat_in(server).map(|seat| seat.player.to_owned()) else { return };
        let Some(mut room) = server.room() else { return };
        match *self {
            Self::Admit { .. } => room.admit(&player),
            Self::Drop { at, .. } => room.disconnect(&player, at.as_millisecond()),
            Self::Expire { deadline, .. } => room.expire(&player, deadline),
        }
    }

    pub(super) fn text(&self) -> &String {
        match self {
            Self::Admit { ticket: text } | Self::Drop { id: text, .. } | Self::Expire { player: text, .. } => text,
        }
    }
}

fn with_ticket<'a>(ticket: &str, server: &'a GameServer) -> Option<Seat<'a>> {
    let (secret, player) = seats::split_ticket(ticket)?;
    Seat::of(player, &server.metadata.annotations).filter(|seat| seat.secret.as_bytes().ct_eq(secret.as_bytes()).into())
}
