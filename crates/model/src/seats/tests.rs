use SeatState::{Admitted, Dropped, Held};

use super::*;
use crate::{Counter, List};

struct Server {
    annotations: Annotations,
    lists: BTreeMap<String, List>,
    counters: BTreeMap<String, Counter>,
}

impl Server {
    fn new(options: &[(&str, &str)]) -> Self {
        let options = options.iter().chain(&[(keys::SEATS, "players")]);
        Self {
            annotations: options.map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            lists: [("players".into(), List { capacity: 4, values: Vec::new() })].into(),
            counters: [("players".into(), Counter::default())].into(),
        }
    }

    fn room(&mut self) -> Room<'_> {
        Room::new(&mut self.annotations, &mut self.lists, &mut self.counters).unwrap()
    }

    /// Each secret is the time of its hold.
    fn hold(&mut self, players: &[&str], now: i64) {
        let players: Vec<_> = players.iter().map(|player| player.to_string()).collect();
        self.room().hold(&players, |_| format!("s{now}"), now);
    }

    fn values(&mut self) -> &mut Vec<String> {
        &mut self.lists.get_mut("players").unwrap().values
    }

    fn seats(&self) -> Vec<(String, SeatState, i64)> {
        Seat::all(&self.annotations).map(|seat| (seat.ticket(), seat.state, seat.deadline)).collect()
    }
}

/// A room may run through an upgrade.
#[test]
fn the_stored_form_never_changes() {
    let mut server = Server::new(&[]);
    server.hold(&["ann", "b: ö b", "cy", "dee"], 1);
    server.room().admit("ann");
    server.room().disconnect("cy", 3);
    server.room().admit("dee");
    server.hold(&["dee"], 4);
    let stored = "a 0000000060001 s1:ann\nh 0000000060001 s1:b: ö b\nd 0000000030003 s1:cy\nr 0000000060001 s1:dee\n";
    assert_eq!(server.annotations[keys::SEAT_HOLDERS], stored);
    assert_eq!(Seat::of("b: ö b", &server.annotations).unwrap().ticket(), "s1:b: ö b");
    assert_eq!(Seat::of("b", &server.annotations), None);
}

#[test]
fn asking_again_keeps_the_ticket_and_starts_the_time_again() {
    let mut server = Server::new(&[]);
    server.hold(&["held", "in", "out"], 0);
    server.room().admit("in");
    server.room().disconnect("out", 2);

    server.hold(&["new", "out", "in", "held"], 9);

    let expected =
        [("s0:held", Held, 60_009), ("s0:in", Admitted, 60_000), ("s0:out", Held, 60_009), ("s9:new", Held, 60_009)];
    assert_eq!(server.seats(), expected.map(|(ticket, state, deadline)| (ticket.to_owned(), state, deadline)));
    assert_eq!(*server.values(), ["held", "in", "out", "new"]);
    assert_eq!(server.counters["players"], Counter { count: 4, capacity: 4 });
}

#[test]
fn asking_again_does_not_shorten_a_long_grace_period() {
    let mut server = Server::new(&[(keys::SEAT_GRACE_SECONDS, "600")]);
    server.hold(&["ann"], 0);
    server.room().disconnect("ann", 1);
    server.hold(&["ann"], 2);
    assert_eq!(server.seats(), [("s0:ann".into(), Dropped, 600_002)]);
}

#[test]
fn a_player_who_asks_again_before_the_game_notices_the_drop_has_the_whole_time_to_arrive() {
    let mut server = Server::new(&[(keys::SEAT_GRACE_SECONDS, "0")]);
    server.hold(&["away", "back"], 0);
    ["away", "back"].into_iter().for_each(|player| server.room().admit(player));
    server.hold(&["away", "back"], 1);
    server.room().admit("back");

    ["away", "back"].into_iter().for_each(|player| server.room().disconnect(player, 2));

    assert_eq!(server.seats(), [("s0:away".into(), Held, 60_002), ("s0:back".into(), Dropped, 2)]);
}

#[test]
fn a_seat_expires_only_with_the_deadline_that_was_seen_and_never_once_admitted() {
    let mut server = Server::new(&[]);
    server.hold(&["late", "again", "in"], 0);
    server.hold(&["again"], 1);
    server.room().admit("in");

    for player in ["late", "late", "again", "in", "nobody"] {
        server.room().expire(player, 60_000);
    }

    assert_eq!(*server.values(), ["again", "in"]);
    assert_eq!((server.seats().len(), expired_count(&server.annotations), server.counters["players"].count), (2, 1, 2));
}

#[test]
fn a_ticket_ends_with_its_seat_however_that_is_freed() {
    let mut server = Server::new(&[]);
    server.hold(&["ann", "bob"], 0);
    server.values().clear();
    server.hold(&["ann"], 1);
    server.room().follow_list();
    assert_eq!(server.seats(), [("s1:ann".into(), Held, 60_001)]);

    server.values().clear();
    server.room().follow_list();
    assert_eq!((server.annotations.get(keys::SEAT_HOLDERS), server.counters["players"].count), (None, 0));
}

#[test]
fn a_seat_that_the_game_gave_gets_a_ticket_but_no_deadline() {
    let mut server = Server::new(&[]);
    server.values().push("host".into());
    server.hold(&["host"], 5);
    assert_eq!((server.seats(), server.values().len()), (vec![("s5:host".into(), Admitted, 5)], 1));
}

#[test]
fn a_line_that_cannot_be_read_harms_no_other_seat() {
    let mut server = Server::new(&[(keys::SEAT_HOLDERS, "é\nx 1 s:ann\nh 1 :ann\nh 1 s:bob")]);
    server.values().push("bob".into());
    server.hold(&["ann"], 0);
    assert_eq!(server.seats(), [("s:bob".into(), Held, 1), ("s0:ann".into(), Held, 60_000)]);
}

#[test]
fn a_name_is_short_text_on_one_line() {
    let longest = "é".repeat(MAX_NAME_BYTES / 2);
    assert!([&*longest, " a:b ", "<script>"].into_iter().all(is_valid_name));
    assert!(!["", "a\nb", "a\r", "\u{1b}[2J", &format!("{longest}x")].into_iter().any(is_valid_name));
}
