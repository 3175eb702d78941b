//! Every change to a room's seats. Times are Unix milliseconds.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use super::{Annotations, MAX_SEARCHED, Seat, SeatState, Timeouts, expired_count, list_name, listed_among, player_of};
use crate::{Counter, List, keys};

/// The parts of a server that hold its seats.
pub struct Room<'a> {
    annotations: &'a mut Annotations,
    list: &'a mut List,
    /// It follows the list, for Counter autoscalers.
    counter: Option<&'a mut Counter>,
    timeouts: Timeouts,
}

impl<'a> Room<'a> {
    /// `None` if the server is no room.
    pub fn new(
        annotations: &'a mut Annotations,
        lists: &'a mut BTreeMap<String, List>,
        counters: &'a mut BTreeMap<String, Counter>,
    ) -> Option<Self> {
        let name = list_name(annotations)?;
        let (list, counter) = (lists.get_mut(name)?, counters.get_mut(name));
        Some(Self { timeouts: Timeouts::of(annotations), annotations, list, counter })
    }

    /// Seats each of the players, who must differ, or starts the time of their seats again. The caller has checked that they fit.
    pub fn hold(&mut self, players: &[String], secret_for: impl Fn(&str) -> String, now: i64) {
        let timeouts = self.timeouts;
        let party: BTreeSet<_> = players.iter().map(String::as_str).collect();
        let seated = listed_among(&party, &self.list.values);
        let mut without_ticket = party.clone();
        self.rewrite(&party, |seat| {
            // Someone has taken that player off the list by hand.
            if !seated.contains(seat.player) {
                return None;
            }
            without_ticket.remove(seat.player);
            Some(match seat.state {
                SeatState::Held => entering(seat, SeatState::Held, timeouts, now),
                SeatState::Dropped => awaiting_return(seat, timeouts, now),
                SeatState::Admitted => Seat { is_returning: true, ..seat },
            })
        });

        let text = self.annotations.entry(keys::SEAT_HOLDERS.into()).or_default();
        for player in players.iter().filter(|player| without_ticket.contains(player.as_str())) {
            // A seat that the game has given stays the game's to free.
            let is_seated = seated.contains(player.as_str());
            let state = if is_seated { SeatState::Admitted } else { SeatState::Held };
            let secret = secret_for(player);
            let seat = Seat { player, secret: &secret, state, is_returning: false, deadline: 0 };
            append(text, entering(seat, state, timeouts, now));
            self.list.values.extend((!is_seated).then(|| player.clone()));
        }
        self.update_counter();
    }

    pub fn admit(&mut self, player: &str) {
        self.rewrite(&[player].into(), |seat| Some(Seat { state: SeatState::Admitted, is_returning: false, ..seat }));
    }

    /// Starts the grace period.
    pub fn disconnect(&mut self, player: &str, now: i64) {
        let timeouts = self.timeouts;
        self.rewrite(&[player].into(), |seat| match seat.is_returning {
            true => Some(awaiting_return(seat, timeouts, now)),
            false => Some(entering(seat, SeatState::Dropped, timeouts, now)),
        });
    }

    /// Frees a seat, unless its player has come or has asked again since it had this deadline.
    pub fn expire(&mut self, player: &str, deadline: i64) {
        if Seat::of(player, self.annotations).is_some_and(|seat| seat.is_due_at(deadline)) {
            self.list.values.retain(|value| value != player);
            self.rewrite(&[player].into(), |_| None);
            self.update_counter();
            let count = expired_count(self.annotations).saturating_add(1);
            self.annotations.insert(keys::EXPIRED_SEATS.into(), count.to_string());
        }
    }

    /// Follows any other change to the list: whoever has left it loses the ticket.
    pub fn follow_list(&mut self) {
        let seated: BTreeSet<_> = self.list.values.iter().map(String::as_str).collect();
        let gone = Seat::all(self.annotations).filter(|seat| !seated.contains(seat.player));
        let gone: Vec<_> = gone.map(|seat| seat.player.to_owned()).collect();
        self.rewrite(&gone.iter().map(String::as_str).collect(), |_| None);
        self.update_counter();
    }

    /// Changes or removes the seats of these players. The other lines are only copied, since a room may have a thousand.
    fn rewrite(&mut self, players: &BTreeSet<&str>, mut change: impl FnMut(Seat) -> Option<Seat>) {
        // Most joins bring a few new players, and a search for each is quicker than a pass over the lines.
        let may_name_any = |text: &String| players.len() > MAX_SEARCHED || players.iter().any(|it| text.contains(it));
        let Some(old) = self.annotations.get(keys::SEAT_HOLDERS).filter(|text| may_name_any(text)) else { return };
        let mut new = String::with_capacity(old.len());
        for record in old.lines() {
            let is_named = player_of(record).is_some_and(|player| players.contains(player));
            match is_named.then(|| Seat::parse(record)).flatten() {
                Some(seat) => change(seat).into_iter().for_each(|seat| append(&mut new, seat)),
                None => new.extend([record, "\n"]),
            }
        }
        match new.is_empty() {
            true => self.annotations.remove(keys::SEAT_HOLDERS),
            false => self.annotations.insert(keys::SEAT_HOLDERS.into(), new),
        };
    }

    fn update_counter(&mut self) {
        if let Some(counter) = &mut self.counter {
            counter.count = self.list.values.len().try_into().unwrap_or(i64::MAX);
            counter.capacity = self.list.capacity.max(counter.count);
        }
    }
}

/// A player who has dropped and has asked again gets the longer of the two times.
fn awaiting_return(seat: Seat, timeouts: Timeouts, now: i64) -> Seat {
    let state = if timeouts.grace > timeouts.hold { SeatState::Dropped } else { SeatState::Held };
    entering(seat, state, timeouts, now)
}

fn entering(seat: Seat, state: SeatState, timeouts: Timeouts, now: i64) -> Seat {
    let timeout = timeouts.in_state(state).unwrap_or_default();
    let deadline = now.saturating_add(timeout.as_millis().try_into().unwrap_or(i64::MAX));
    Seat { state, is_returning: false, deadline, ..seat }
}

fn append(text: &mut String, seat: Seat) {
    // Someone may have edited it by hand.
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    // Writing to a string cannot fail.
    _ = writeln!(text, "{seat}");
}
