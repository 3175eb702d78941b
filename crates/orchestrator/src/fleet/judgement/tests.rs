use std::sync::Arc;

use GameServerState::{Allocated, Ready};
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::{at, changed, fleet, merged, metadata, server_on},
    fleet::{outcomes::Uncounted, sets::new_set},
};

/// A Fleet whose passes the test runs. A build is named by its image, and has a set of that name.
struct Script {
    fleet: Fleet,
    /// Oldest first, with the current one last.
    history: Vec<(i64, &'static str)>,
    sets: Vec<Arc<GameServerSet>>,
    servers: Vec<(&'static str, Arc<GameServer>)>,
    second: i64,
}

impl Script {
    /// With a first build that has been promoted.
    fn after(build: &'static str) -> Self {
        let mut script = Self { fleet: fleet(build, 4), history: vec![], sets: vec![], servers: vec![], second: 0 };
        script.roll_out(build);
        script
    }

    fn edit(&mut self, changes: Value) {
        self.fleet = merged(json!(self.fleet), changes);
    }

    fn roll(&mut self, build: &'static str) -> Judgement {
        let revision = self.history.last().map_or(1, |(last, _)| last + 1);
        self.history.retain(|(_, kept)| *kept != build);
        self.history.push((revision, build));
        self.fleet.spec.template = fleet(build, 4).spec.template;
        self.sets.retain(|set| set.name_any() != build);
        let set = new_set(&self.fleet, &self.fleet.spec.template, revision, 1);
        self.sets.push(merged(json!(set), json!({"metadata": metadata(build)})));
        self.pass()
    }

    /// Rolls, waits for trust, and drops the other sets.
    fn roll_out(&mut self, build: &'static str) -> Judgement {
        self.roll(build);
        self.start(build, Ready);
        self.second += 10;
        self.sets.retain(|set| set.name_any() == build);
        self.pass()
    }

    fn start(&mut self, build: &'static str, state: GameServerState) {
        let times = json!({keys::READY_AT: at(self.second), keys::LAST_ALLOCATED: at(self.second)});
        self.servers.push((build, changed(&server_on("n", "a", state), json!({"metadata": {"annotations": times}}))));
        self.set_status(build, json!({"readyReplicas": 1}));
    }

    fn set_status(&mut self, build: &str, status: Value) {
        if !self.sets.iter().any(|set| set.name_any() == build) {
            let set = new_set(&self.fleet, &fleet(build, 4).spec.template, 0, 1);
            self.sets.push(merged(json!(set), json!({"metadata": metadata(build)})));
        }
        let set = self.sets.iter_mut().find(|set| set.name_any() == build).unwrap();
        *set = merged(json!(set), json!({"status": status}));
    }

    fn never_starts(&mut self, build: &'static str) -> Judgement {
        self.roll(build);
        let degraded = json!({"type": "Degraded", "status": "True", "reason": "CrashLoop", "message": "", "lastTransitionTime": at(0)});
        self.set_status(build, json!({"conditions": [degraded]}));
        self.pass()
    }

    /// One pass for each letter: a match that is new, finished or lost after 20 s, an early crash, or an early exit.
    fn play(&mut self, build: &str, events: &str) -> Judgement {
        self.set_status(build, json!({}));
        let passes = events.chars().map(|event| {
            let outcomes = match event {
                'f' => json!({"played": 1}),
                'L' => json!({"played": 1, "lost": 1, "lostAfterMillis": 20_000}),
                'C' => json!({"earlyCrashes": 1}),
                _ => json!({}),
            };
            let uncounted = Uncounted {
                new_matches: (event == 'n').into(),
                outcomes: serde_json::from_value(outcomes).unwrap(),
                early_exits: (event == 'E').into(),
                latest_fault: event.is_uppercase().then(|| "a: code 1".into()),
            };
            self.pass_with(Some((format!("uid-{build}"), uncounted)))
        });
        Vec::from_iter(passes).pop().unwrap()
    }

    fn pass(&mut self) -> Judgement {
        self.pass_with(None)
    }

    fn pass_with(&mut self, uncounted: Option<(String, Uncounted)>) -> Judgement {
        let of_set = |set: &GameServerSet| {
            self.servers
                .iter()
                .filter(|(build, _)| *build == set.name_any())
                .map(|(_, server)| server.clone())
                .collect()
        };
        let judgement = judge(&Observed {
            fleet: &self.fleet,
            revision: self.history.last().unwrap().0,
            history: &Vec::from_iter(self.history.iter().map(|(revision, _)| *revision)),
            sets: &self.sets,
            servers: &of_set,
            uncounted: &uncounted.into_iter().collect(),
            min_ready: Duration::from_secs(10),
            now: at(self.second),
        });
        self.edit(json!({"status": {"builds": judgement.builds, "fallback": judgement.fallback}}));
        judgement
    }
}

fn falls_back_to(judgement: &Judgement) -> Option<i64> {
    judgement.fallback.map(|fallback| fallback.revision)
}

#[test]
fn a_build_is_trusted_after_ten_seconds_of_ready_or_with_its_first_match() {
    let mut script = Script::after("old");
    script.roll("new");
    script.start("new", Ready);
    script.second += 9;
    let waiting = script.pass();
    assert_eq!((waiting.is_trusted, waiting.recheck_in), (false, Some(Duration::from_secs(1))));
    script.second += 1;
    assert!(script.pass().is_trusted);

    script.roll("newer");
    assert!(script.play("newer", "n").is_trusted);
}

#[test]
fn the_third_lost_match_brings_back_the_last_good_build_with_the_evidence() {
    let mut script = Script::after("good");
    script.play("good", "ffff");
    script.roll_out("bad");

    assert_eq!(falls_back_to(&script.play("bad", "LL")), None);
    let judgement = script.play("bad", "L");

    assert_eq!((falls_back_to(&judgement), judgement.undo_revision), (Some(1), Some(1)));
    let evidence =
        "New matches go to revision 1. Revision 2 lost 3 of 3 matches, against 0 of 4 on revision 1. a: code 1";
    assert_eq!(judgement.failure, Some(Cause::new(Reason::LosingMatches, evidence)));
}

#[test]
fn three_losses_among_many_matches_that_have_run_for_longer_fail_nothing() {
    let mut script = Script::after("good");
    script.roll_out("new");
    (0..100).for_each(|_| script.start("new", Allocated));
    script.second += 60;
    assert_eq!(script.play("new", "LLL").failure, None);
}

#[test]
fn a_build_that_ends_just_after_ready_fails_whatever_its_exit_code() {
    for events in ["CCC", "EEE"] {
        let mut script = Script::after("good");
        script.roll("bad");
        let judgement = script.play("bad", events);
        assert_eq!((falls_back_to(&judgement), judgement.failure.unwrap().reason), (Some(1), Reason::CrashLoop));
    }
}

#[test]
fn without_a_fallback_a_failed_build_is_only_degraded_and_only_until_it_does_well() {
    let recreate = json!({"spec": {"strategy": {"type": "Recreate"}}});
    let turned_off = json!({"metadata": {"annotations": {keys::FALLBACK: "false"}}});
    for changes in [Some(recreate), Some(turned_off), None] {
        let mut script = Script::after("first");
        let build = changes.map_or("first", |changes| {
            script.edit(changes);
            script.roll_out("second");
            "second"
        });
        let judgement = script.play(build, "LLL");
        assert_eq!((judgement.fallback, judgement.failure.is_some()), (None, true));
        assert!(script.play(build, &"f".repeat(20)).failure.is_some());
        assert_eq!(script.play(build, &"f".repeat(10)).failure, None);
    }
}

#[test]
fn a_game_that_has_always_exited_with_1_rolls_out_like_any_other() {
    let mut script = Script::after("first");
    script.play("first", "LLLL");
    for build in ["second", "third"] {
        script.roll_out(build);
        assert_eq!(script.play(build, &"L".repeat(50)).failure, None);
    }
}

#[test]
fn a_second_bad_build_is_judged_by_the_good_one() {
    let mut script = Script::after("good");
    for build in ["bad", "worse"] {
        script.roll_out(build);
        assert_eq!(falls_back_to(&script.play(build, "LLL")), Some(1));
    }
}

#[test]
fn if_the_older_build_does_no_better_the_fleet_goes_forward_and_stays_there() {
    for crashes in ["LLL", "CCCCC"] {
        let mut script = Script::after("old");
        script.play("old", &"f".repeat(200));
        script.roll_out("new");
        assert_eq!(falls_back_to(&script.play("new", crashes)), Some(1));

        assert_eq!(script.play("old", &crashes[..3]).failure, None);
        assert_eq!(script.play("new", &crashes.repeat(5)).failure, None, "{crashes}");
    }
}

#[test]
fn an_older_build_that_does_better_stays_despite_a_few_losses() {
    let mut script = Script::after("old");
    script.roll_out("new");
    script.play("new", "LLL");
    assert_eq!(falls_back_to(&script.play("old", &format!("{}L", "f".repeat(40)).repeat(10))), Some(1));
}

#[test]
fn a_build_that_has_passed_its_trial_does_not_fall_back() {
    let mut script = Script::after("old");
    script.roll_out("new");
    script.second += 3600;
    script.play("new", &"f".repeat(100));
    assert_eq!(script.play("new", &"L".repeat(100)).failure, None);
}

#[test]
fn a_build_that_finishes_most_matches_is_the_last_resort_until_the_pool_has_refilled() {
    let mut script = Script::after("old");
    script.roll_out("new");
    assert!(script.play("new", "fffffLLL").fallback.unwrap().last_resort);
    assert_eq!(script.play("new", "n").fallback.unwrap().matches, 0);

    script.start("old", Ready);
    assert!(!script.pass().fallback.unwrap().last_resort);

    script.play("old", "n");
    let fallback = script.play("new", "nnn").fallback.unwrap();
    assert_eq!((fallback.matches_on_failed, fallback.matches), (3, 4));
}

#[test]
fn a_canary_holds_the_next_rollout_and_never_brings_back_a_finished_one() {
    let mut script = Script::after("first");
    script.roll_out("second");
    script.edit(json!({"metadata": {"annotations": {keys::CANARY: "10"}}}));
    assert_eq!(script.pass().canary, None);

    for (build, revision) in [("third", 3), ("fourth", 4)] {
        let judgement = script.roll_out(build);
        assert_eq!((judgement.canary, judgement.stable_revision), (Some(Canary::new(revision, 10)), Some(2)));
    }
    assert_eq!(script.roll_out("second").canary, None);
}

#[test]
fn undo_passes_over_failed_builds_and_never_returns_to_one() {
    let mut script = Script::after("good1");
    script.roll_out("good2");
    script.never_starts("bad1");
    assert_eq!(script.never_starts("bad2").undo_revision, Some(2));
    assert_eq!(script.roll_out("good2").undo_revision, Some(1));

    let mut script = Script::after("good");
    script.never_starts("bad");
    assert_eq!(script.roll_out("good").undo_revision, None);
}

#[test]
fn a_restored_build_keeps_its_counts_and_never_falls_back_to_the_one_that_was_left() {
    let mut script = Script::after("first");
    script.play("first", "ff");
    script.roll_out("second");
    script.roll_out("first");

    let judgement = script.play("first", "LLLLLL");

    let restored = judgement.builds.last().unwrap();
    assert_eq!((restored.revision, restored.total.played, judgement.fallback), (3, 8, None));
}

#[test]
fn a_build_that_was_undone_before_it_failed_is_new_when_it_is_applied_again() {
    let mut script = Script::after("good");
    script.roll_out("bad");
    script.play("bad", "L");
    assert_eq!(script.roll_out("good").undo_revision, Some(2));
    script.edit(json!({"metadata": {"annotations": {keys::CANARY: "10"}}}));

    assert_eq!(script.roll_out("bad").canary, Some(Canary::new(4, 10)));
    assert_eq!(falls_back_to(&script.play("bad", "LLL")), Some(3));
}

#[test]
fn a_bad_build_that_was_replaced_before_it_failed_is_no_baseline_and_no_way_back() {
    for lost_before in ["", "LL"] {
        let mut script = Script::after("good");
        script.play("good", "ffffff");
        script.roll_out("bad");
        script.play("bad", &format!("n{lost_before}"));
        script.roll_out("worse");
        script.play("worse", "LLL");

        let judgement = script.play("bad", "L");

        assert_eq!((falls_back_to(&judgement), judgement.undo_revision), (Some(1), Some(1)), "{lost_before}");
    }
}

#[test]
fn a_first_build_that_loses_some_matches_is_still_better_than_one_that_loses_all() {
    let mut script = Script::after("lossy");
    assert!(script.play("lossy", "fffffffLLL").failure.is_some());
    script.roll_out("bad");
    assert_eq!(falls_back_to(&script.play("bad", &"L".repeat(10))), Some(1));
}

#[test]
fn short_matches_do_not_hide_that_unused_servers_die_but_stray_crashes_do_not_add_up() {
    let mut script = Script::after("good");
    script.roll_out("new");
    assert_eq!(script.play("new", &"Cfffff".repeat(20)).failure, None);
    assert_eq!(falls_back_to(&script.play("new", "CCC")), Some(1));
}

#[test]
fn a_failed_build_helps_out_once_the_stable_one_has_waited_too_long_for_room() {
    let mut script = Script::after("good");
    script.roll_out("bad");
    script.play("bad", "LLL");
    let no_room = json!({"type": "Degraded", "status": "True", "reason": "NoRoom", "message": "", "lastTransitionTime": at(script.second)});
    script.set_status("good", json!({"conditions": [no_room]}));

    let is_last_resort = [29, 1].map(|seconds| {
        script.second += seconds;
        script.pass().fallback.unwrap().last_resort
    });

    assert_eq!(is_last_resort, [false, true]);
}

#[test]
fn the_good_build_is_needed_when_the_current_one_never_starts_and_no_other_is_left() {
    let mut script = Script::after("good");
    script.roll_out("bad");
    assert!(!script.roll("slow").needs_stable);
    let judgement = script.play("bad", "LLL");
    assert_eq!((judgement.needs_stable, judgement.stable_revision), (true, Some(1)));

    let mut script = Script::after("good");
    script.sets.clear();
    assert!(script.never_starts("broken").needs_stable);
    script.edit(json!({"spec": {"replicas": 0}}));
    assert!(script.pass().failure.is_some());
}

#[test]
fn a_failed_build_that_is_named_gets_a_new_trial() {
    let mut script = Script::after("good");
    script.roll_out("bad");
    script.play("bad", "LLL");
    script.roll_out("good");

    assert_eq!(script.roll_out("bad").failure, None);
    assert_eq!(falls_back_to(&script.play("bad", "LLL")), Some(3));
}

#[test]
fn a_build_that_ran_before_anybody_counted_is_trusted_and_not_on_trial() {
    let mut script = Script::after("running");
    script.fleet.status = None;
    let judgement = script.play("running", "LLLLL");
    assert_eq!((judgement.is_trusted, judgement.failure), (true, None));
}
