use regatta_api::keys;
use serde_json::{Value, json};

use super::{findings::outside_fleets, *};
use crate::fixtures::{CREATED, failed_build, fleet, holds, merged, set, template};

fn server(state: &str, annotations: Value) -> GameServer {
    let metadata = json!({"name": "one", "creationTimestamp": CREATED, "annotations": annotations});
    merged(json!({"metadata": metadata, "spec": template("new")["spec"], "status": {"state": state}}), json!({}))
}

fn autoscaler(fleet: &str, status: Value) -> FleetAutoscaler {
    let spec = json!({"fleetName": fleet, "policy": {"type": "Buffer"}});
    merged(json!({"metadata": {"name": "buffer"}, "spec": spec, "status": status}), json!({}))
}

/// A minute after the Fleet got servers in these states.
fn facts(states: [&str; 3]) -> Facts {
    Facts {
        platform: Platform::Machine,
        fleet: fleet("Complete", json!({})),
        sets: Vec::new(),
        servers: states.map(|state| server(state, json!({}))).into(),
        pods: Vec::new(),
        endings: Vec::new(),
        crashes: Vec::new(),
        autoscalers: Vec::new(),
        demand: None,
        warning: None,
        dry_run: Ok(states.contains(&"Ready")),
        now: "2030-01-01T00:01:00Z".parse().unwrap(),
    }
}

#[track_caller]
fn assert_only(findings: Vec<Finding>, severity: Severity, parts: &[&str]) {
    let [finding] = findings.as_slice() else { panic!("{findings:#?}") };
    let text = format!("{} {}", finding.what, finding.advice.join(" "));
    assert_eq!(finding.severity, severity, "{text}");
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in {text:?}"));
}

#[test]
fn a_sound_fleet_has_no_findings() {
    assert_eq!(facts(["Ready", "Allocated", "Reserved"]).findings(), []);
}

#[test]
fn a_crashing_build_is_named_with_its_cause_and_an_undo_only_if_one_worked() {
    let crashing = json!({"conditions": [holds("Degraded", "CrashLoop", "exited with code 3")]});
    let mut facts = facts(["Ready"; 3]);
    (facts.fleet, facts.sets) = (fleet("", json!({"status": crashing})), vec![set("new", crashing.clone())]);
    assert!(!facts.findings()[0].advice.concat().contains("undo"));

    facts.fleet.status.as_mut().unwrap().undo_revision = Some(1);
    let parts = ["build new fails", "code 3", "revision 1: `regatta rollout undo arena`"];
    assert_only(facts.findings(), Severity::Problem, &parts);
}

fn crash(server: &str, revision: i64) -> GameServerRecordSpec {
    let ended_at = "2030-01-01T00:00:30.000000Z";
    merged(json!({"server": server, "revision": revision, "inMatch": true, "endedAt": ended_at}), json!({}))
}

#[test]
fn a_fallback_comes_with_its_evidence_its_first_crash_and_both_ways_out() {
    let status = json!({
        "conditions": [holds("Degraded", "LosingMatches", "lost 3 of 3")],
        "builds": [{"revision": 1}, failed_build(2, "LosingMatches", "")],
        "fallback": {"revision": 1, "failedRevision": 2}, "servingRevision": 1, "undoRevision": 1,
    });
    let mut failed = set("new", json!({}));
    failed.annotations_mut().insert(keys::REVISION.into(), "2".into());
    let crashes = vec![crash("old-a", 1), crash("new-a", 2), crash("new-b", 2)];
    let fleet = fleet("", json!({"status": status}));
    let facts = Facts { fleet, sets: vec![failed], crashes, ..facts(["Ready"; 3]) };
    assert_only(facts.findings(), Severity::Problem, &["3 of 3", "logs new-a", "undo arena", "restart arena"]);
}

#[test]
fn lost_matches_are_told_if_they_are_a_large_part_or_many_of_late() {
    let findings = |lost, played, lately| {
        let status =
            json!({"servingRevision": 1, "builds": [{"revision": 1, "total": {"played": played, "lost": lost}}]});
        let fleet = fleet("Complete", json!({"status": status}));
        Facts { fleet, crashes: vec![crash("one", 1); lately], ..facts(["Ready"; 3]) }.findings()
    };
    assert_only(findings(5, 5, 5), Severity::Problem, &["lost 5 of 5 matches", "regatta logs one"]);
    assert_only(findings(1, 1, 1), Severity::Note, &["lost 1 of 1"]);
    assert_only(findings(6, 9000, 5), Severity::Note, &["5 of them in the last hour"]);
    assert_eq!(findings(1, 1000, 1), []);
}

#[test]
fn a_game_that_never_turns_ready_is_told_what_it_lacks() {
    let mut facts = facts(["Scheduled"; 3]);
    assert_only(facts.findings(), Severity::Problem, &["3 servers", "60s", "SDK's Ready", "--no-sdk"]);

    facts.servers = vec![server("Scheduled", json!({keys::READY_WHEN_BOUND: "true"}))];
    assert_only(facts.findings(), Severity::Problem, &["bind its port", "PORT"]);

    let hung = json!({"status": {"conditions": [holds("Degraded", "NeverReady", "10 minutes")]}});
    let sound = std::mem::replace(&mut facts.fleet, fleet("", hung));
    assert_only(facts.findings(), Severity::Problem, &["10 minutes", "PORT"]);

    (facts.fleet, facts.now) = (sound, CREATED.parse().unwrap());
    assert_only(facts.findings(), Severity::Note, &["starting", "--wait"]);
}

#[test]
fn a_first_game_that_may_still_be_loading_is_only_noted() {
    let facts = Facts { now: "2030-01-01T00:00:20Z".parse().unwrap(), ..facts(["Scheduled"; 3]) };
    assert_only(facts.findings(), Severity::Note, &["20s", "SDK's Ready"]);
}

/// One server of three took `load` to turn Ready, and has a match. The others are as old as `now`.
fn surge(load: &str, now: &str) -> Facts {
    let time = |clock| format!("2030-01-01T00:{clock}Z");
    let mut facts = Facts { now: time(now).parse().unwrap(), ..facts(["Scheduled"; 3]) };
    facts.servers[0] = server("Allocated", json!({keys::READY_AT: time(load)}));
    facts.servers[0].labels_mut().insert(keys::GAME_SERVER_SET.into(), "new".into());
    facts.sets = vec![set("new", json!({"conditions": [holds("Proven", "", "")]}))];
    facts
}

#[test]
fn a_surge_is_told_by_its_queue_and_its_buffer_and_the_usual_load_is_no_problem() {
    for (load, now, seconds) in [("00:10", "00:15", "10 s"), ("01:30", "02:00", "90 s")] {
        let mut facts = surge(load, now);
        facts.fleet.status.as_mut().unwrap().waiting_requests = 12;
        let queue = ["12 requests", "2 servers on the way", seconds];
        assert_only(facts.findings(), Severity::Note, &[&queue[..], &["No autoscaler"]].concat());

        let policy = json!({"spec": {"policy": {"buffer": {"bufferSize": 2, "maxReplicas": 50}}}});
        facts.autoscalers = vec![merged(json!(autoscaler("arena", json!({}))), policy)];
        assert_only(facts.findings(), Severity::Note, &[&queue[..], &["a buffer of 2", "bufferSize"]].concat());
    }
}

#[test]
fn a_game_that_has_called_the_sdk_is_never_told_to_go_without() {
    let mut hung = surge("00:10", "05:00");
    assert_only(hung.findings(), Severity::Problem, &["has waited 5m", "regatta logs"]);
    assert!(!format!("{:?}", hung.findings()).contains("--no-sdk"));

    hung.fleet = degraded("CrashLoop", "The game failed its health check").fleet;
    assert!(!format!("{:?}", hung.findings()).contains("--no-sdk"));
    hung.sets.clear();
    assert_only(hung.findings(), Severity::Problem, &["SDK's Health", "--no-sdk"]);
}

#[test]
fn one_machine_hears_of_no_pod_and_no_node_and_a_cluster_of_no_daemon() {
    let unplaced = |reason, why| degraded(reason, &format!("A Pod fits no node: {why}"));
    let cases = [
        facts(["PortAllocation"; 3]),
        facts(["Starting"; 3]),
        facts(["Creating"; 3]),
        Facts { dry_run: Ok(false), ..facts(["Ready"; 3]) },
        unplaced("NoRoom", "Port 7000 belongs to Pod b"),
        unplaced("NoRoom", "Insufficient cpu: the Pod requests 1, and other Pods leave 0 of 2"),
        unplaced("Unschedulable", "The Pod can never fit: its memory request is 1024Gi"),
        degraded("CannotStart", "Container game cannot start: ErrImagePull"),
    ];
    for mut facts in cases {
        for (platform, words) in [(Platform::Machine, ["Pod", "node"]), (Platform::Cluster, ["regatta up", "machine"])]
        {
            facts.platform = platform;
            let text = platform.reword(&format!("{:?}", facts.findings()));
            assert!(text.contains("Problem") && !words.iter().any(|word| text.contains(word)), "{text}");
        }
    }
}

#[test]
fn a_wait_for_the_room_of_the_old_build_is_no_problem() {
    let mut facts = Facts { fleet: fleet("AwaitingFirstReady", json!({})), ..facts(["Starting"; 3]) };
    assert_only(facts.findings(), Severity::Problem, &["room on this machine", "--port-range"]);

    facts.sets = ["old", "new"].map(|image| set(image, json!({}))).into();
    assert_only(facts.findings(), Severity::Note, &["makes room", "rollout status arena"]);
}

#[test]
fn a_full_fleet_is_told_to_grow_by_whatever_sizes_it() {
    let mut facts = facts(["Allocated"; 3]);
    assert_only(facts.findings(), Severity::Problem, &["all are in use", "regatta scale arena --replicas 5"]);

    facts.autoscalers = vec![autoscaler("arena", json!({"scalingLimited": true}))];
    assert_only(facts.findings(), Severity::Problem, &["Raise the maximum"]);

    let conditions = [
        holds("AbleToScale", "PolicyApplied", ""),
        holds("ScalingLimited", "TooFewReplicas", "minCapacity 10 keeps the Fleet from shrinking"),
    ];
    facts.autoscalers =
        vec![autoscaler("arena", json!({"ableToScale": true, "scalingLimited": true, "conditions": conditions}))];
    assert_only(facts.findings(), Severity::Note, &["decides that"]);
}

#[test]
fn ready_servers_that_cannot_be_had_are_a_problem() {
    for (dry_run, part) in [(Err("no endpoints".into()), "no endpoints"), (Ok(false), "would get none")] {
        assert_only(Facts { dry_run, ..facts(["Ready"; 3]) }.findings(), Severity::Problem, &[part]);
    }
}

#[test]
fn a_fleet_that_no_controller_has_seen_points_to_the_installation() {
    let facts = Facts { fleet: fleet("", json!({"status": null})), ..facts(["Ready"; 3]) };
    assert_only(facts.findings(), Severity::Problem, &["has not acted", "Check that Regatta runs"]);
}

fn degraded(reason: &str, message: &str) -> Facts {
    let fleet = fleet("", json!({"status": {"conditions": [holds("Degraded", reason, message)]}}));
    Facts { fleet, ..facts(["Scheduled"; 3]) }
}

#[test]
fn each_obstacle_on_a_machine_has_its_own_advice() {
    for (reason, message, advice) in [
        ("CannotStart", "Container game cannot start: Unsupported. nfs", "regatta.dev/ignored-fields"),
        ("CannotStart", "Container game cannot start: ErrImagePull. no such tag", "image: local"),
        ("CrashLoop", "The game exited with code 137; OOMKilled", "limits.memory"),
        ("NoRoom", "A Pod fits no node: Insufficient memory", "A limit with no request"),
    ] {
        assert_only(degraded(reason, message).findings(), Severity::Problem, &[message, advice]);
    }
}

#[test]
fn a_pull_is_no_problem_however_long_it_takes() {
    let waiting = json!({"state": {"waiting": {"reason": "ContainerCreating", "message": "Pulling: 40%"}}});
    let pod = merged(json!({"status": {"containerStatuses": [waiting]}}), json!({}));
    let facts = Facts { pods: vec![pod], ..degraded("NeverReady", "10 minutes") };
    assert_only(facts.findings(), Severity::Note, &["Pulling: 40%"]);
}

#[test]
fn games_of_the_current_build_that_ran_out_of_memory_are_counted() {
    let ending = |(name, message)| {
        merged(json!({"metadata": {}, "involvedObject": {"name": name}, "message": message}), json!({}))
    };
    let endings = [("new-a", "code 137; OOMKilled"), ("new-b", "code 1"), ("old-a", "code 137; OOMKilled")].map(ending);
    let facts = Facts { sets: vec![set("new", json!({}))], endings: endings.into(), ..facts(["Ready"; 3]) };
    assert_only(facts.findings(), Severity::Problem, &["1 server of", "new-a", "limits.memory"]);
}

#[test]
fn a_kernel_without_isolation_is_noted() {
    let [with, without] = ["True", "False"].map(|status| {
        let condition = json!({"type": "regatta.dev/Isolation", "status": status, "message": "no Landlock"});
        machine::missing_isolation(&merged(json!({"status": {"conditions": [condition]}}), json!({})))
    });
    assert_eq!(with, None);
    assert_only(Vec::from_iter(without), Severity::Note, &["no Landlock"]);
}

#[test]
fn strays_are_found() {
    let fleets = [fleet("Complete", json!({}))];
    assert_only(
        outside_fleets(&fleets, &[autoscaler("arnea", json!({}))], &[]),
        Severity::Problem,
        &[r#"mean "arena""#],
    );
    let servers = [server("Unhealthy", json!({keys::CAUSE: "code 9"})), server("Ready", json!({}))];
    assert_only(outside_fleets(&fleets, &[], &servers), Severity::Problem, &["Unhealthy", "code 9"]);
}
