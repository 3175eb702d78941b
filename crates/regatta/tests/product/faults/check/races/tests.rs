use regatta_api::GameServerState::{self, Ready, Reserved};

use super::*;
use crate::faults::observation::Server;

const SERVER: Action = Action::Grant(Wants::Server);
const SEAT: Action = Action::Grant(Wants::Seat);

fn yes(call: Call) -> Action {
    Action::Call(call, SdkResult::Yes)
}

fn span(began: u64, ended: u64) -> Span {
    Span { began: Duration::from_millis(began), ended: Duration::from_millis(ended) }
}

/// The kinds of violation in one room's acts, each with its milliseconds. The API is away from 50 to
/// 4,000, the room alone is cut off from 50,000 to 60,000, and a last look may find the room in a state.
fn found(acts: &[(u64, u64, Action)], state: Option<GameServerState>) -> String {
    let act = |(began, ended, action): &(u64, u64, Action)| Act {
        room: "r".into(),
        span: span(*began, *ended),
        action: action.clone(),
    };
    let room = |state| Server { state, is_leaving: false, build: String::new(), seats: Default::default() };
    let look = |state| Look { span: span(99_000, 99_001), rooms: [("r".into(), room(state))].into() };
    let races = Races {
        acts: acts.iter().map(act).collect(),
        looks: state.into_iter().map(look).collect(),
        outages: vec![span(50, 4000)],
    };
    let kind = |violation: Violation| format!("{violation:?}").split(' ').next().unwrap().to_owned();
    violations(&races, &[("r".into(), span(50_000, 60_000)), ("another".into(), span(0, 99_000))])
        .into_iter()
        .map(kind)
        .collect()
}

#[test]
fn a_room_is_granted_only_after_each_earlier_hold_may_have_ended() {
    for hold in [yes(Call::Allocate), yes(Call::Reserve { seconds: 0 }), SERVER, SEAT] {
        assert_eq!(found(&[(0, 1, hold.clone()), (4, 5, SERVER)], None), "ServerGivenTwice");
        assert_eq!(found(&[(0, 1, yes(Call::Ready)), (2, 3, hold.clone()), (4, 5, SERVER)], None), "ServerGivenTwice");
        assert_eq!(found(&[(0, 1, hold), (2, 3, yes(Call::Ready)), (4, 5, SERVER)], None), "");
    }
}

#[test]
fn overlapping_acts_may_have_come_in_either_order() {
    assert_eq!(found(&[(0, 5, yes(Call::Allocate)), (1, 2, SERVER)], None), "");
    assert_eq!(found(&[(0, 5, SERVER), (1, 2, SERVER)], None), "ServerGivenTwice");
}

#[test]
fn a_reservation_ends_the_games_own_hold_and_never_the_matchmakers() {
    let reserve = (2, 3, yes(Call::Reserve { seconds: 1 }));
    assert_eq!(found(&[(0, 1, yes(Call::Allocate)), reserve.clone()], Some(Ready)), "");
    assert_eq!(found(&[(0, 1, SERVER), reserve.clone()], Some(Reserved)), "MatchEnded");
    assert_eq!(found(&[(0, 1, SERVER), reserve], Some(Allocated)), "");
}

#[test]
fn a_ready_that_has_returned_ends_no_later_match() {
    assert_eq!(found(&[(0, 1, yes(Call::Ready)), (2, 3, SEAT)], Some(Ready)), "MatchEnded");
    assert_eq!(found(&[(0, 3, yes(Call::Ready)), (2, 4, SEAT)], Some(Ready)), "");
}

#[test]
fn the_game_and_the_matchmaker_share_the_seats() {
    let take = yes(Call::Count { diff: 1 });
    assert_eq!(found(&[(0, 1, SEAT), (2, 4, SEAT), (3, 5, take.clone())], None), "SeatGivenTwice");
    assert_eq!(found(&[(0, 1, SEAT), (2, 4, SEAT), (3, 5, take), (4, 6, yes(Call::Count { diff: -1 }))], None), "");
}

#[test]
fn an_outage_excuses_a_join_from_before_it_and_none_from_after() {
    let kept = |began| (began, began + 3000, yes(Call::Count { diff: 1 }));
    assert_eq!(found(&[(0, 9000, SEAT), kept(100), kept(100)], None), "");
    assert_eq!(found(&[kept(100), kept(100), (100, 9000, SEAT)], None), "SeatGivenTwice");
}

#[test]
fn a_room_that_is_cut_off_may_miss_a_join_but_is_not_given_twice() {
    let kept = || (51_000, 54_000, yes(Call::Count { diff: 1 }));
    assert_eq!(found(&[kept(), kept(), (58_000, 58_001, SEAT)], None), "");
    assert_eq!(found(&[kept(), kept(), (61_000, 61_001, SEAT)], None), "SeatGivenTwice");
    assert_eq!(found(&[(52_000, 52_001, SERVER), (58_000, 58_001, SERVER)], None), "ServerGivenTwice");
}

#[test]
fn a_room_that_is_cut_off_may_be_granted_after_its_shutdown_but_its_ready_undoes_nothing() {
    let after = |call, granted| found(&[(51_000, 54_000, yes(call)), (granted, granted + 1, SEAT)], Some(Ready));
    assert_eq!(after(Call::Shutdown, 58_000), "");
    assert_eq!(after(Call::Shutdown, 61_000), "MatchEnded");
    assert_eq!(after(Call::Ready, 58_000), "MatchEnded");
}

#[test]
fn an_outage_fails_no_call_of_a_running_match() {
    let unavailable = |call| (2, 3, Action::Call(call, SdkResult::Unavailable));
    assert_eq!(found(&[unavailable(Call::Allocate)], None), "");
    assert_eq!(found(&[(0, 1, yes(Call::Allocate)), unavailable(Call::Allocate)], None), "NeedlesslyUnavailable");
    assert_eq!(found(&[unavailable(Call::Ready)], None), "NeedlesslyUnavailable");
}
