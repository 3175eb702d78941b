use regatta_api::GameServerState::{self, Ready, Shutdown};

use super::{Leaders::*, Violation::*, *};
use crate::faults::observation::Server;

/// Writes a history. An id in capitals asks for a server, and any other for a seat.
#[derive(Default)]
struct Story(Vec<Entry>);

/// Each letter is an id.
fn seats(ids: &str) -> Seats {
    Seats { count: ids.len() as i64, ids: ids.chars().map(String::from).collect() }
}

fn granted(server: &str, ids: &str) -> MatchResponse {
    MatchResponse::Granted { server: server.into(), seats: seats(ids) }
}

fn unknown() -> MatchResponse {
    MatchResponse::Unknown("no answer".into())
}

/// A settled Fleet, if the states allow that.
fn fleet(servers: &[(&str, GameServerState, &str)]) -> Observation {
    let server = |state, ids| Server { state, is_leaving: false, build: String::new(), seats: seats(ids) };
    Observation {
        replicas: servers.len(),
        build: String::new(),
        has_fallen_back: false,
        reported: [Ready, Allocated].map(|state| servers.iter().filter(|server| server.1 == state).count()),
        servers: servers.iter().map(|(name, state, ids)| (name.to_string(), server(*state, *ids))).collect(),
        running: servers.iter().map(|server| server.0.into()).collect(),
        rooms: BTreeMap::new(),
    }
}

fn story() -> Story {
    Story::default()
}

impl Story {
    fn then(mut self, entry: Entry) -> Self {
        self.0.push(entry);
        self
    }

    fn asks(self, id: char) -> Self {
        let wants = if id.is_uppercase() { Wants::Server } else { Wants::Seat };
        self.then(Entry::Asked(MatchRequest { id: id.into(), wants, waits: false, build: None }))
    }

    fn gets(self, id: char, outcome: MatchResponse) -> Self {
        let asked = self.0.len();
        self.asks(id).then(Entry::Answered { asked, outcome })
    }

    fn sees(self, observation: Observation) -> Self {
        let began = self.0.len();
        self.then(Entry::Saw { began, observation })
    }

    fn fault(self, leaders: Leaders) -> Self {
        self.then(Entry::Injecting { fault: String::new(), leaders })
    }

    fn violations(&self) -> Vec<Violation> {
        Audit::of(&self.0).violations.into_iter().collect()
    }
}

fn a_match() -> Story {
    story().gets('A', granted("x", "A"))
}

fn x() -> String {
    "x".into()
}

#[test]
fn a_sound_history_passes() {
    let seen = fleet(&[("x", Allocated, "Abc"), ("y", Ready, "")]);
    let story = (a_match().gets('b', unknown()).gets('c', granted("x", "Abc")).gets('b', granted("x", "Abc")))
        .gets('D', MatchResponse::Refused)
        .gets('A', granted("x", "Abc"))
        .sees(seen.clone());
    assert_eq!(story.then(Entry::Ended(seen)).violations(), []);
}

#[test]
fn answers_that_contradict_each_other_are_caught() {
    let ahead = MatchResponse::Granted { server: x(), seats: Seats { count: 3, ..seats("Ab") } };
    for (id, outcome, expected) in [
        ('B', granted("x", "AB"), ServerGivenTwice { server: x() }),
        ('B', granted("x", "B"), SeatGivenTwice { server: x(), seat: 0 }),
        ('b', granted("x", "A"), GrantLost { id: "b".into(), server: x() }),
        ('b', ahead, SeatsMiscounted { server: x() }),
        ('g', granted("x", "Abcdefg"), SeatsMiscounted { server: x() }),
        ('A', granted("y", "A"), IdOnTwoServers { id: "A".into() }),
        ('A', MatchResponse::Refused, GrantLost { id: "A".into(), server: x() }),
    ] {
        assert_eq!(a_match().gets(id, outcome).violations(), [expected]);
    }
}

#[test]
fn a_match_must_stay_as_it_was_granted() {
    let lost = GrantLost { id: "A".into(), server: x() };
    let ended = MatchEnded { server: x() };
    let playing = fleet(&[("x", Allocated, "A")]);
    let mut leaving = playing.clone();
    leaving.servers.get_mut("x").unwrap().is_leaving = true;
    for (seen, expected) in [
        (fleet(&[("x", Ready, "")]), vec![lost.clone()]),
        (fleet(&[("x", Shutdown, "A")]), vec![lost.clone(), ended.clone()]),
        (fleet(&[]), vec![lost, ended.clone()]),
        (leaving, vec![ended.clone()]),
        (Observation { running: [].into(), ..playing }, vec![ended]),
    ] {
        assert_eq!(a_match().sees(seen.clone()).violations(), expected);
        for end in [Entry::Finishing(x()), Entry::Crashing(x()), Entry::Lost(x())] {
            assert_eq!(a_match().then(end).sees(seen.clone()).violations(), []);
        }
    }
}

#[test]
fn a_look_may_miss_what_was_granted_after_it_began() {
    assert_eq!(a_match().then(Entry::Saw { began: 1, observation: fleet(&[]) }).violations(), []);
}

#[test]
fn a_retry_may_take_another_server_only_once_the_first_match_is_over() {
    let landed = || story().gets('A', unknown()).sees(fleet(&[("x", Allocated, "A")]));
    assert_eq!(landed().gets('A', granted("y", "A")).violations(), [IdOnTwoServers { id: "A".into() }]);
    assert_eq!(landed().then(Entry::Lost(x())).gets('A', granted("y", "A")).violations(), []);
}

#[test]
fn a_refused_request_takes_nothing() {
    let story = story().gets('A', unknown()).gets('A', MatchResponse::Refused).sees(fleet(&[("x", Allocated, "A")]));
    assert_eq!(story.violations(), [RefusedButSeated { id: "A".into(), server: x() }]);
}

#[test]
fn an_id_is_excused_only_if_it_was_retried_after_an_attempt_that_may_have_landed_late() {
    let lost_answer = Entry::Answered { asked: 0, outcome: unknown() };
    for (before, is_excused) in [
        (story().asks('A').fault(OneAndLateWrites).then(lost_answer.clone()), true),
        (story().fault(OneAndLateWrites).gets('A', unknown()).then(Entry::Healed), true),
        (story().asks('A').fault(One).then(lost_answer), false),
        (story().gets('A', unknown()).fault(OneAndLateWrites).then(Entry::Healed), false),
        (story().gets('A', unknown()).fault(OneAndLateWrites), false),
        (story().fault(OneAndLateWrites).gets('A', MatchResponse::Refused), false),
        (story().fault(OneAndLateWrites).then(Entry::Healed).gets('A', unknown()), false),
        (story().fault(OneAndLateWrites).gets('A', granted("x", "A")), false),
        (story().fault(OneAndLateWrites), false),
        (story().fault(Two).gets('A', granted("x", "A")), true),
        (story().fault(Two), false),
    ] {
        let story = before.gets('A', granted("y", "A")).sees(fleet(&[("x", Allocated, "A"), ("y", Allocated, "A")]));
        let audit = Audit::of(&story.0);
        assert_eq!((audit.excused.len(), audit.is_broken()), (is_excused.into(), !is_excused), "{:#?}", story.0);
    }
}

#[test]
fn a_late_write_that_had_landed_before_the_retry_excuses_nothing() {
    let landed = story().fault(OneAndLateWrites).gets('A', unknown()).sees(fleet(&[("x", Allocated, "A")]));
    assert_eq!(landed.gets('A', granted("y", "A")).violations(), [IdOnTwoServers { id: "A".into() }]);
}

#[test]
fn two_leaders_excuse_no_server_that_is_given_twice() {
    let story = a_match().fault(Two).gets('B', granted("x", "AB"));
    assert_eq!(story.violations(), [ServerGivenTwice { server: x() }]);
}

#[test]
fn no_late_write_excuses_telling_one_id_of_two_servers() {
    let retried = story().fault(OneAndLateWrites).gets('A', unknown()).gets('A', granted("y", "A"));
    assert_eq!(retried.gets('A', granted("x", "A")).violations(), [IdOnTwoServers { id: "A".into() }]);
}

#[test]
fn a_lost_match_must_turn_unhealthy() {
    let lost = || a_match().then(Entry::Lost(x()));
    let end = |story: Story| story.then(Entry::Ended(fleet(&[("y", Ready, "")]))).violations();
    assert_eq!(end(lost()), [NeverUnhealthy { server: x() }]);
    assert_eq!(end(lost().then(Entry::TurnedUnhealthy(x()))), []);
    assert_eq!(end(lost().sees(fleet(&[("x", Unhealthy, "A")]))), []);
}

#[test]
fn the_fleet_must_end_as_its_spec_asks_and_leave_nothing() {
    let settled = || fleet(&[("x", Ready, "")]);
    for unsettled in [
        Observation { replicas: 2, ..settled() },
        Observation { build: "next".into(), ..settled() },
        Observation { reported: [0, 0], ..settled() },
        Observation { running: [].into(), ..settled() },
        Observation { running: [x(), "y".into()].into(), ..settled() },
        Observation { replicas: 1, ..fleet(&[("x", Ready, ""), ("y", Unhealthy, "")]) },
    ] {
        assert!(matches!(story().then(Entry::Ended(unsettled)).violations()[..], [Unsettled(_)]));
    }
    assert_eq!(story().then(Entry::Leaked(x())).violations(), [Leaked(x())]);
}

/// A Fleet of one, whose template is bad, with a Ready server of each of these builds.
fn fallen_back(builds: &[&str]) -> Observation {
    let mut seen = fleet(&[("x", Ready, ""), ("y", Ready, ""), ("z", Ready, "")][..builds.len()]);
    seen.servers.values_mut().zip(builds).for_each(|(server, build)| server.build = build.to_string());
    Observation { replicas: 1, build: "bad-2".into(), has_fallen_back: true, ..seen }
}

#[test]
fn a_fleet_with_a_bad_template_must_end_full_of_a_good_build() {
    assert_eq!(story().then(Entry::Ended(fallen_back(&["bad-2", "1"]))).violations(), []);
    for unsettled in [
        fallen_back(&["bad-2"]),
        fallen_back(&["bad-2", "bad-2", "1"]),
        Observation { has_fallen_back: false, ..fallen_back(&["1"]) },
        Observation { build: "1".into(), ..fallen_back(&["1"]) },
    ] {
        assert!(matches!(story().then(Entry::Ended(unsettled)).violations()[..], [Unsettled(_)]));
    }
}

#[test]
fn a_bad_build_gets_no_match_once_the_fleet_has_fallen_back() {
    let before = || story().sees(fallen_back(&["bad-2", "1"]));
    let after = || before().then(Entry::FellBack);
    assert_eq!(before().gets('A', granted("x", "A")).violations(), []);
    assert_eq!(after().gets('A', granted("y", "A")).violations(), []);
    assert_eq!(after().gets('A', granted("x", "A")).violations(), [MatchOnFailedBuild { server: x() }]);
}
