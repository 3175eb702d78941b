//! What a change to a room did to its named seats.

use std::ops::AddAssign;

use kube::ResourceExt;
use regatta_api::{GameServer, keys};
use regatta_model::seats::{self, Seat, SeatState};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct SeatCounts {
    /// Seats that turned Held.
    pub(super) held: u64,
    /// Seats that turned from Held to Admitted.
    pub(super) admitted: u64,
    pub(super) expired: u64,
}

impl SeatCounts {
    /// `None` if there is nothing to count. One write may hold several steps of a seat, and a new list may skip writes.
    pub(super) fn between(old: &GameServer, new: &GameServer) -> Option<Self> {
        let (before, after) = (old.annotations(), new.annotations());
        let list = seats::list_name(after)?;
        let expired = seats::expired_count(after).saturating_sub(seats::expired_count(before));
        let mut counts = Self { expired, ..Self::default() };
        if before.get(keys::SEAT_HOLDERS) != after.get(keys::SEAT_HOLDERS) {
            // Seats keep their order and new ones come last, so one pass over both finds each seat's past.
            let [mut earlier, later] = Seat::all_from_first_change(before, after);
            for seat in later {
                let was = earlier.find(|it| (it.secret, it.player) == (seat.secret, seat.player)).map(|it| it.state);
                let is_held = seat.state == SeatState::Held;
                match was {
                    Some(SeatState::Held) => counts.admitted += u64::from(!is_held),
                    Some(SeatState::Admitted | SeatState::Dropped) => counts.held += u64::from(is_held),
                    None if is_held => counts.held += 1,
                    // A value that the game added gets its ticket without a hold.
                    None if has_value(old, list, seat.player) => {}
                    None => counts += Self { held: 1, admitted: 1, expired: 0 },
                }
            }
        }
        (counts != Self::default()).then_some(counts)
    }
}

impl AddAssign for SeatCounts {
    fn add_assign(&mut self, other: Self) {
        self.held += other.held;
        self.admitted += other.admitted;
        // Whoever may edit a server can write any count.
        self.expired = self.expired.saturating_add(other.expired);
    }
}

fn has_value(server: &GameServer, list: &str, player: &str) -> bool {
    let list = server.status.as_ref().and_then(|status| status.lists.get(list));
    list.is_some_and(|list| list.values.iter().any(|value| value == player))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::server;

    /// Each word is a seat, as in `h/SECRET:PLAYER`. The game has added `bot`.
    fn room(seats: &str, expired: u64) -> GameServer {
        let holders: String = seats.split_whitespace().map(|seat| seat.replace('/', " 1 ") + "\n").collect();
        let annotations =
            json!({keys::SEATS: "players", keys::SEAT_HOLDERS: holders, keys::EXPIRED_SEATS: expired.to_string()});
        let lists = json!({"players": {"capacity": 9, "values": ["bot"]}});
        server(json!({"metadata": {"annotations": annotations}, "status": {"lists": lists}}))
    }

    #[test]
    fn each_hold_and_each_admission_from_a_hold_counts_once() {
        for (what, old, new, expected) in [
            ("a party", "", "h/1:ann h/2:bob", Some((2, 0))),
            ("a join", "a/1:ann h/2:bob", "a/1:ann h/2:bob h/3:cy", Some((1, 0))),
            ("an arrival", "h/1:ann h/2:bob", "h/1:ann a/2:bob", Some((0, 1))),
            ("an arrival and a drop in one write", "h/1:ann", "d/1:ann", Some((0, 1))),
            ("a drop and a return", "a/1:ann d/2:bob", "d/1:ann a/2:bob", None),
            ("asking again after a drop", "d/1:ann", "h/1:ann", Some((1, 0))),
            ("one leaves as others come", "a/1:ann h/2:bob a/3:cy", "a/2:bob a/3:cy h/4:dev", Some((1, 1))),
            ("a new seat for the same name", "h/1:ann a/2:bob", "a/2:bob h/3:ann", Some((1, 0))),
            ("a hold that was never seen", "", "a/1:ann", Some((1, 1))),
            ("a ticket for the game's own value", "", "a/1:bot", None),
            ("no change", "h/1:ann", "h/1:ann", None),
        ] {
            let counts = SeatCounts::between(&room(old, 0), &room(new, 0));
            assert_eq!(counts, expected.map(|(held, admitted)| SeatCounts { held, admitted, expired: 0 }), "{what}");
        }
    }

    #[test]
    fn only_the_rooms_own_count_tells_an_expiry_from_a_departure() {
        let expired =
            |old, new| SeatCounts::between(&room("h/1:ann d/2:bob", old), &room("", new)).map(|it| it.expired);
        assert_eq!([expired(3, 5), expired(3, 3), expired(3, 0)], [Some(2), None, None]);
    }
}
