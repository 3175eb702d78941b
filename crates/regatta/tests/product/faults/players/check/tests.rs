use super::{Reply::*, Violation::*, *};
use crate::faults::players::record::{FaultSpan, GRACE};

const STEP: Duration = Duration::from_millis(10);

/// Writes a record in which one act follows another. Each letter is a player, whose ticket's secret is the room's name.
#[derive(Default)]
struct Story {
    record: Record,
    now: Duration,
}

fn story() -> Story {
    Story::default()
}

fn names(players: &str) -> Vec<String> {
    players.chars().map(String::from).collect()
}

fn seated(room: &str, party: &str, list: &str) -> Answer {
    let tickets = party.chars().map(|player| (player.into(), format!("{room}:{player}"))).collect();
    Answer::Seated { room: room.into(), tickets, list: names(list) }
}

fn unknown() -> Answer {
    Answer::Unknown("no answer".into())
}

fn join(ticket: &str) -> Command {
    Command::Join(ticket.into())
}

impl Story {
    fn span(&mut self) -> Span {
        self.now += 2 * STEP;
        Span { began: self.now - STEP, ended: self.now }
    }

    fn waits(mut self, time: Duration) -> Self {
        self.now += time;
        self
    }

    /// The next act overlaps the last.
    fn meanwhile(mut self) -> Self {
        self.now -= 2 * STEP;
        self
    }

    fn asks(mut self, party: &str, answer: Answer) -> Self {
        let span = self.span();
        self.record.requests.push(Request { span, party: names(party), has_id: false, answer });
        self
    }

    fn gets(self, party: &str, room: &str) -> Self {
        self.asks(party, seated(room, party, party))
    }

    fn calls(mut self, room: &str, command: Command, reply: Reply) -> Self {
        let span = self.span();
        self.record.calls.push(Call { span, room: room.into(), command, reply });
        self
    }

    /// The player `a` is at the door of the room `x`.
    fn knocks(self, reply: Reply) -> Self {
        self.calls("x", join("x:a"), reply)
    }

    fn drops(self, reply: Reply) -> Self {
        self.calls("x", Command::Drop("a".into()), reply)
    }

    fn leaves(self, reply: Reply) -> Self {
        self.calls("x", Command::Leave("a".into()), reply)
    }

    fn sees(mut self, rooms: &[(&str, &str)]) -> Self {
        let room = |name: &str, list: &str| Room {
            is_allocated: true,
            list: names(list),
            count: list.len(),
            tickets: list.chars().map(|player| format!("{name}:{player}")).collect(),
        };
        let span = self.span();
        let rooms = rooms.iter().map(|(name, list)| (name.to_string(), room(name, list))).collect();
        self.record.looks.push(Look { span, rooms });
        self
    }

    /// It lasts for the next act.
    fn fault(mut self, leaders: Leaders, stops_writes: bool) -> Self {
        let span = Span { began: self.now + STEP, ended: self.now + 2 * STEP };
        self.record.faults.push(FaultSpan { span, name: String::new(), leaders, stops_writes });
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Record, Duration)) -> Self {
        change(&mut self.record, self.now);
        self
    }

    #[track_caller]
    fn has(&self, expected: &[Violation]) {
        let found = BTreeSet::from_iter(Verdict::of(&self.record).violations.into_iter().map(|(_, found)| found));
        assert_eq!(Vec::from_iter(found), expected);
    }
}

fn holding() -> Story {
    story().gets("a", "x")
}

fn playing() -> Story {
    holding().knocks(Yes).waits(10 * HOLD)
}

#[test]
fn a_lawful_day_has_no_violation_and_is_counted() {
    let day = story().gets("ab", "x").sees(&[("x", "ab")]).calls("x", join("guess:a"), No).calls("y", join("x:a"), No);
    let day = day.knocks(Yes).calls("x", Command::Shutdown, No).drops(Yes).gets("a", "x").knocks(Yes).waits(HOLD);
    let day = day.sees(&[("x", "a")]).calls("x", join("x:b"), No).leaves(Yes).calls("x", Command::Shutdown, Yes);
    let day = day.sees(&[]).with(|record, _| record.is_over = true);
    day.has(&[]);
    let tally = Verdict::of(&day.record).tally;
    assert!(COMMON_EVENTS.iter().all(|event| tally.contains_key(event)), "{tally:?}");
    assert_eq!(tally["holds that expired"], 1);
    assert_eq!(tally["players who dropped and got back in"], 1);
    assert!(!tally.contains_key("grace periods that expired"));
}

#[test]
fn a_room_is_over_its_size_in_an_answer_in_the_api_or_by_the_sum_of_its_answers() {
    story().asks("a", seated("x", "a", "abcde")).has(&[OverSize]);
    story().asks("abcde", unknown()).sees(&[("x", "abcde")]).has(&[OverSize]);
    story().gets("abc", "x").gets("de", "x").has(&[OverSize]);
    story().gets("abc", "x").waits(HOLD).gets("de", "x").has(&[]);
}

#[test]
fn the_counter_and_the_tickets_follow_the_list() {
    let changed = |change: fn(&mut Room)| {
        holding().sees(&[("x", "a")]).with(|record, _| change(record.looks[0].rooms.get_mut("x").unwrap()))
    };
    changed(|room| room.count = 2).has(&[Miscounted]);
    changed(|room| room.list = names("b")).has(&[Miscounted, PartySplit]);
}

#[test]
fn a_party_is_split_in_its_answer_or_by_a_write_that_nobody_heard_of() {
    story().asks("ab", seated("x", "a", "ab")).has(&[PartySplit]);
    story().asks("ab", seated("x", "ab", "a")).has(&[PartySplit]);
    story().asks("a", seated("x", "ab", "ab")).has(&[PartySplit]);
    story().asks("ab", unknown()).sees(&[("x", "a"), ("y", "b")]).has(&[PartySplit]);
    story().asks("ab", unknown()).waits(HOLD).sees(&[("x", "a")]).has(&[]);
    story().gets("ab", "x").leaves(Yes).sees(&[("x", "b")]).has(&[]);
}

#[test]
fn a_second_seat_is_caught_in_an_answer_and_in_the_api() {
    holding().gets("a", "y").has(&[TwoSeats]);
    holding().meanwhile().gets("a", "y").has(&[TwoSeats]);
    playing().gets("ab", "y").has(&[TwoSeats]);
    story().asks("a", unknown()).gets("a", "y").sees(&[("x", "a"), ("y", "a")]).has(&[TwoSeats]);
    holding().waits(HOLD).gets("a", "y").has(&[]);
    playing().leaves(Yes).gets("a", "y").has(&[]);
}

#[test]
fn only_two_leaders_or_a_late_write_excuse_a_second_seat_and_it_must_still_expire() {
    let twice = |leaders| story().fault(leaders, true).gets("a", "x").meanwhile().gets("a", "y");
    twice(Leaders::Two).has(&[]);
    twice(Leaders::OneAndLateWrites).has(&[TwoSeats]);
    let late =
        |leaders| story().fault(leaders, true).asks("a", unknown()).gets("a", "y").sees(&[("x", "a"), ("y", "a")]);
    late(Leaders::OneAndLateWrites).has(&[]);
    late(Leaders::One).has(&[TwoSeats]);
    late(Leaders::OneAndLateWrites).with(|record, _| record.is_over = true).has(&[LeftHeld]);
    story().fault(Leaders::Two, false).gets("b", "x").gets("a", "x").gets("a", "y").has(&[TwoSeats]);
}

#[test]
fn a_refusal_needs_a_reason_and_takes_nothing() {
    holding().asks("a", Answer::NoRoom).has(&[WronglyRefused]);
    story().gets("ab", "x").asks("ab", Answer::Conflict).has(&[WronglyRefused]);
    story().asks("ab", Answer::Conflict).has(&[WronglyRefused]);
    holding().asks("ab", Answer::Conflict).has(&[]);
    story().asks("a", Answer::NoRoom).sees(&[("x", "a")]).has(&[SeatFromNowhere]);
    story().asks("a", Answer::NoRoom).meanwhile().sees(&[("x", "a")]).has(&[]);
    holding().asks("ab", Answer::Conflict).sees(&[("x", "ab")]).has(&[SeatFromNowhere]);
}

#[test]
fn a_player_with_a_seat_is_never_refused() {
    for reply in [No, Unavailable, Gone] {
        holding().knocks(reply).has(&[RefusedWithSeat]);
        playing().knocks(reply).has(&[RefusedWithSeat]);
        playing().drops(Yes).waits(GRACE / 2).knocks(reply).has(&[RefusedWithSeat]);
        holding().waits(HOLD / 2).gets("a", "x").waits(HOLD * 2 / 3).knocks(reply).has(&[RefusedWithSeat]);
        playing().drops(Yes).waits(GRACE).knocks(reply).has(&[]);
        playing().leaves(Yes).knocks(reply).has(&[]);
    }
}

#[test]
fn a_slow_machine_breaks_nothing() {
    holding().knocks(No).with(|record, _| record.calls[0].span.ended += HOLD).has(&[]);
    let slow_answer = holding().with(|record, _| record.requests[0].span.ended += HOLD);
    slow_answer.waits(HOLD).knocks(No).has(&[]);
    holding().waits(10 * HOLD).knocks(Yes).has(&[]);
    let stalled = story().sees(&[]).with(|record, _| record.looks[0].span.ended += STALL);
    stalled.waits(STALL - 2 * STEP).gets("a", "x").knocks(Unavailable).has(&[]);
}

#[test]
fn a_fault_excuses_only_what_it_explains() {
    holding().fault(Leaders::One, true).knocks(Unavailable).has(&[]);
    holding().fault(Leaders::One, false).knocks(Unavailable).has(&[RefusedWithSeat]);
    holding().fault(Leaders::One, true).knocks(No).has(&[RefusedWithSeat]);
    holding().fault(Leaders::One, true).knocks(Gone).has(&[RefusedWithSeat]);
    playing().fault(Leaders::One, true).knocks(Unavailable).has(&[RefusedWithSeat]);
    story().fault(Leaders::One, true).sees(&[]).gets("a", "x").knocks(Unavailable).has(&[RefusedWithSeat]);

    let loses = |room: &str| holding().with(|record, now| _ = record.lost.insert(room.into(), now));
    loses("x").knocks(Gone).sees(&[]).has(&[]);
    loses("y").knocks(Gone).has(&[RefusedWithSeat]);
    let cuts_off = |room: &str| {
        holding().with(|record, began| record.cut_offs.push((room.into(), Span { began, ended: began + HOLD })))
    };
    cuts_off("x").knocks(Unavailable).has(&[]);
    cuts_off("y").knocks(Unavailable).has(&[RefusedWithSeat]);
}

#[test]
fn no_forged_foreign_or_stale_ticket_is_admitted() {
    holding().calls("x", join("guess:a"), Yes).has(&[WrongTicketAdmitted]);
    holding().calls("x", join("a"), Yes).has(&[WrongTicketAdmitted]);
    holding().calls("y", join("x:a"), Yes).has(&[WrongTicketAdmitted]);
    playing().leaves(Yes).knocks(Yes).has(&[SeatCameBack]);
    playing().leaves(Yes).gets("a", "x").has(&[SeatCameBack]);
    holding().waits(HOLD).knocks(No).knocks(Yes).has(&[SeatCameBack]);
    holding().waits(HOLD).sees(&[("x", "")]).knocks(Yes).has(&[SeatCameBack]);
}

#[test]
fn no_room_closes_under_a_seat() {
    holding().calls("x", Command::Shutdown, Yes).has(&[ClosedUnderSeat]);
    holding().meanwhile().calls("x", Command::Shutdown, Yes).has(&[ClosedUnderSeat]);
    story().calls("x", Command::Shutdown, Yes).gets("a", "x").has(&[ClosedUnderSeat]);
    playing().calls("x", Command::Ready, Yes).has(&[ClosedUnderSeat]);
    holding().sees(&[]).has(&[ClosedUnderSeat]);
    holding().meanwhile().calls("x", Command::Ready, Yes).has(&[]);
    holding().waits(HOLD).calls("x", Command::Shutdown, Yes).has(&[]);
}

#[test]
fn no_seat_goes_before_its_time() {
    holding().sees(&[("x", "")]).has(&[SeatLost]);
    playing().sees(&[("x", "")]).has(&[SeatLost]);
    playing().drops(Yes).sees(&[("x", "")]).has(&[SeatLost]);
    playing().drops(No).has(&[SeatLost]);
    playing().leaves(No).has(&[SeatLost]);
    playing().drops(Yes).waits(GRACE).sees(&[("x", "")]).has(&[]);
}

#[test]
fn nothing_is_left_at_the_end_and_no_wait_runs_out() {
    let ends = |list| holding().waits(HOLD).sees(&[("x", list)]).with(|record, _| record.is_over = true);
    ends("a").has(&[LeftHeld]);
    ends("").has(&[LeftHeld]);
    story().with(|record, _| record.timeouts.push("a seat expires".into())).has(&[TimedOut]);
}
