//! A room's calls, against joins that its SDK server has not heard of.

use super::*;
use crate::{
    changes::{ListEdit, SeatEdit},
    proto::alpha::Bool,
};

const SHUTDOWN: Call = Call::Enter(Transition::Shutdown);
/// Of every hold.
const DEADLINE: i64 = 60_000;

fn admit(ticket: &str) -> Call {
    Call::Seat(SeatEdit::Admit { ticket: ticket.into() })
}

fn disconnect(id: &str) -> Call {
    Call::Seat(SeatEdit::Drop { id: id.into(), at: Timestamp::UNIX_EPOCH })
}

fn expire(player: &str) -> Change {
    Change::Seat(SeatEdit::Expire { player: player.into(), deadline: DEADLINE })
}

fn free(player: &str) -> Call {
    Call::RemoveListValue { name: "guests".into(), value: player.into() }
}

impl Rig {
    fn room(state: GameServerState) -> Self {
        let mut rig = Self::new(state);
        rig.others_write(json!({"metadata": {"annotations": {keys::SEATS: "guests"}}}));
        rig.list();
        rig
    }

    /// The ticket's secret is `s`.
    fn matchmaker_holds(&mut self, player: &str, now: i64) {
        let mut server = GameServer::clone(&self.newest());
        server.room().unwrap().hold(&[player.into()], |_| "s".into(), now);
        server.metadata.annotations.insert(keys::LAST_ALLOCATED.into(), self.versions.len().to_string());
        let status = json!({"state": Allocated, "lists": server.status.lists});
        self.others_write(json!({"metadata": {"annotations": server.metadata.annotations}, "status": status}));
    }

    fn says_yes(&mut self, call: Call) -> bool {
        let mut caller = self.pending.call(call);
        self.flush();
        caller.try_recv().unwrap().unwrap() == SdkResponse::Bool(Bool { bool: true })
    }

    fn guests(&self) -> Vec<String> {
        self.newest().status.lists["guests"].values.clone()
    }
}

#[test]
fn a_player_who_outran_the_watch_is_admitted_and_only_by_the_right_ticket() {
    let mut rig = Rig::room(Ready);
    rig.matchmaker_holds("ann", 0);
    let answers =
        ["s:ann", "s:ann", "x:ann", "ss:ann", "s:bob", "ann", ":ann"].map(|ticket| rig.says_yes(admit(ticket)));
    assert_eq!(answers, [true, true, false, false, false, false, false]);
    assert_eq!(rig.newest().players().ids.unwrap(), ["ann"]);
}

#[test]
fn a_seat_that_has_gone_unseen_admits_nobody() {
    let mut rig = Rig::room(Ready);
    rig.matchmaker_holds("ann", 0);
    rig.list();
    rig.others_write(json!({"status": {"lists": {"guests": {"values": []}}}}));
    assert!(!rig.says_yes(admit("s:ann")));
}

#[test]
fn a_player_who_drops_comes_back_with_the_ticket_until_the_seat_is_freed() {
    let mut rig = Rig::room(Ready);
    rig.matchmaker_holds("ann", 0);
    let calls = [
        disconnect("ann"),
        admit("s:ann"),
        disconnect("x:ann"),
        disconnect("s:ann"),
        disconnect("ann"),
        admit("s:ann"),
    ];
    assert_eq!(calls.map(|call| rig.says_yes(call)), [false, true, false, true, false, true]);

    assert_eq!([free("ann"), add("ann")].map(|call| rig.answer(call)), [Code::Ok; 2]);
    assert!(!rig.says_yes(admit("s:ann")));
}

#[test]
fn of_an_admission_and_an_expiry_the_first_wins() {
    let mut rig = Rig::room(Ready);
    ["early", "late", "again"].into_iter().for_each(|player| rig.matchmaker_holds(player, 0));
    rig.list();
    rig.matchmaker_holds("again", 1);

    let mut early = rig.pending.call(admit("s:early"));
    ["early", "late", "again"].into_iter().for_each(|player| rig.pending.accept(expire(player)).unwrap());

    assert!(!rig.says_yes(admit("s:late")));
    assert_eq!(early.try_recv().unwrap().unwrap(), SdkResponse::Bool(Bool { bool: true }));
    assert_eq!(rig.guests(), ["early", "again"]);
}

#[test]
fn a_room_closes_only_while_it_is_empty() {
    for (close, closed) in [(SHUTDOWN, GameServerState::Shutdown), (READY, RequestReady)] {
        let mut rig = Rig::room(Allocated);
        rig.matchmaker_holds("ann", 0);
        // First the join is unseen, and then seen.
        assert_eq!([(); 2].map(|()| rig.answer(close.clone())), [Code::FailedPrecondition; 2]);
        assert_eq!(rig.state(), Allocated);

        assert_eq!([free("ann"), close].map(|call| rig.answer(call)), [Code::Ok; 2]);
        assert_eq!(rig.state(), closed);
    }
}

#[test]
fn an_unused_room_does_not_shut_down_under_an_allocation_that_names_nobody() {
    let mut rig = Rig::room(Ready);
    rig.matchmaker_takes(0);
    assert_eq!((rig.answer(SHUTDOWN), rig.state()), (Code::FailedPrecondition, Allocated));
}

#[test]
fn locking_a_room_takes_no_seat_away() {
    let mut rig = Rig::room(Allocated);
    let edit = ListEdit::setting(Some(0), None, &rig.newest().status.lists["guests"]).unwrap();
    rig.matchmaker_holds("ann", 0);
    assert_eq!(rig.answer(Call::UpdateList { name: "guests".into(), edit }), Code::Ok);
    assert!(rig.says_yes(admit("s:ann")));
    assert_eq!(rig.newest().players().capacity, 0);
}

#[test]
fn an_outage_admits_those_who_are_known_and_refuses_nobody() {
    let mut rig = Rig::room(Ready);
    rig.matchmaker_holds("ann", 0);
    rig.list();
    rig.matchmaker_holds("bob", 0);

    assert_eq!([admit("s:ann"), admit("s:bob")].map(|call| rig.answer_offline(call)), [Code::Ok, Code::Unavailable]);
    rig.pending.accept(expire("ann")).unwrap();
    rig.flush();

    assert_eq!((rig.guests().len(), rig.newest().players().ids.unwrap()), (2, vec!["ann".into()]));
}

#[test]
fn a_room_that_cannot_tell_whether_it_is_empty_stays_open() {
    for (state, close) in [(Allocated, SHUTDOWN), (Allocated, READY), (Ready, SHUTDOWN)] {
        let mut rig = Rig::room(state);
        rig.matchmaker_holds("ann", 0);
        assert_eq!(rig.answer_offline(close), Code::Unavailable);
        rig.flush();
        assert_eq!(rig.state(), Allocated);
    }
    assert_eq!(Rig::room(Scheduled).answer_offline(READY), Code::Ok);
}

#[test]
fn tickets_that_match_no_known_seat_wait_their_turn_with_the_api() {
    let mut rig = Rig::room(Ready);
    let _caller = rig.pending.call(admit("s:ann"));
    assert!(!rig.pending.is_urgent());
    rig.matchmaker_holds("ann", 0);
    rig.list();
    assert!(rig.pending.is_urgent());
}

#[test]
fn the_game_sees_no_tickets() {
    let mut rig = Rig::room(Ready);
    rig.matchmaker_holds("ann", 0);
    assert!(!json!(rig.newest().to_message()).to_string().contains("s:ann"));
}

#[test]
fn in_an_outage_a_seat_that_an_expiry_frees_stays_with_whom_the_game_gave_it() {
    let mut rig = Rig::room(Ready);
    ["ann", "bob", "cy"].into_iter().for_each(|player| rig.matchmaker_holds(player, 0));
    rig.list();
    rig.pending.go_offline();

    assert_eq!(code(&mut rig.pending.call(add("bot1"))), Some(Code::Ok));
    rig.pending.accept(expire("ann")).unwrap();
    assert_eq!(code(&mut rig.pending.call(add("bot2"))), Some(Code::Ok));
    rig.flush();

    assert_eq!(rig.guests(), ["bob", "cy", "bot1", "bot2"]);
}

#[test]
fn in_an_outage_too_a_ticket_ends_with_its_seat() {
    let mut rig = Rig::room(Ready);
    rig.matchmaker_holds("ann", 0);
    rig.list();
    rig.pending.go_offline();
    assert_eq!([free("ann"), add("ann")].map(|call| code(&mut rig.pending.call(call))), [Some(Code::Ok); 2]);
    rig.flush();
    assert!(!rig.says_yes(admit("s:ann")));
}

#[test]
fn a_shutdown_in_an_outage_waits_for_the_first_version_to_tell_whether_it_closes_a_room() {
    for (mut rig, answer) in [(Rig::room(Allocated), Code::FailedPrecondition), (Rig::new(Allocated), Code::Ok)] {
        rig.others_write(json!({"status": {"lists": {"guests": {"values": ["ann"]}}}}));
        rig.pending = PendingWrites::default();
        let mut caller = rig.pending.call(SHUTDOWN);
        rig.pending.go_offline();
        assert_eq!(code(&mut caller), None);

        rig.pending.observe(rig.newest());
        rig.flush();

        assert_eq!(code(&mut caller), Some(answer));
    }
}

#[test]
fn setting_a_rooms_list_to_what_it_is_takes_no_more_room_in_an_outage() {
    let mut rig = Rig::room(Allocated);
    rig.pending.go_offline();
    (0..10).for_each(|_| _ = rig.pending.call(Call::UpdateList { name: "guests".into(), edit: ListEdit::default() }));
    assert_eq!(rig.pending.queue.len(), 1);
}
