use std::{sync::Arc, time::Duration};

use GameServerState::{Allocated, Ready, Scheduled};
use prometheus_client::{encoding::text::encode, registry::Registry};
use regatta_api::{GameServer, GameServerState, Scheduling, allocation::AllocationState, keys};
use serde_json::json;

use super::{
    recorder::{AllocationSample, Recorder},
    *,
};
use crate::fixtures::{changed, fleet, merged, metadata, server_on};

struct Scraped(Snapshot, Recorder);

impl fmt::Debug for Scraped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Collector for Scraped {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut scrape = Scrape(encoder);
        self.0.write(&mut scrape).and(self.1.write(&mut scrape))
    }
}

fn scrape(snapshot: Snapshot, recorder: Recorder) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scraped(snapshot, recorder)));
    encode(&mut text, &registry).unwrap();
    text
}

#[track_caller]
fn assert_has(scrape: &str, lines: &[&str]) {
    for line in lines {
        assert!(scrape.lines().any(|found| found == *line), "{line} is not in\n{scrape}");
    }
}

fn member(fleet: &str, state: GameServerState) -> Arc<GameServer> {
    changed(&server_on("a", fleet, state), json!({"metadata": {"labels": {keys::FLEET: fleet}}}))
}

fn answer(fleet: &str) -> AllocationSample {
    AllocationSample {
        state: Some(AllocationState::Allocated),
        fleet: Some(Key::new("ns", fleet)),
        scheduling: Scheduling::Packed,
        is_multicluster: false,
        took: Duration::from_millis(20),
    }
}

#[test]
fn servers_are_counted_by_fleet_and_state_and_nodes_by_whether_they_have_any() {
    let node = |name, spec| merged(json!({"metadata": {"name": name}, "spec": spec}), json!({}));
    let set_aside = json!({"taints": [{"key": "agones.dev/agones-system", "effect": "NoExecute"}]});
    let snapshot = Snapshot {
        fleets: vec![fleet("game:1", 5).into()],
        servers: vec![member("fleet", Ready), member("fleet", Ready), server_on("a", "lone", Allocated)],
        nodes: vec![node("a", json!({})), node("b", json!({})), node("c", set_aside)],
        ..Default::default()
    };
    assert_has(
        &scrape(snapshot, Recorder::default()),
        &[
            r#"agones_gameservers_count{namespace="ns",fleet_name="fleet",type="Ready"} 2"#,
            r#"agones_gameservers_count{namespace="ns",fleet_name="fleet",type="Allocated"} 0"#,
            r#"agones_gameservers_count{namespace="ns",fleet_name="none",type="Allocated"} 1"#,
            r#"agones_fleets_replicas_count{namespace="ns",name="fleet",type="desired"} 5"#,
            r#"agones_nodes_count{empty="false"} 1"#,
            r#"agones_nodes_count{empty="true"} 1"#,
            r#"regatta_nodes{state="InUse"} 1"#,
            r#"regatta_nodes{state="Idle"} 0"#,
            r#"regatta_waiting_requests{namespace="ns"} 0"#,
        ],
    );
}

#[test]
fn a_rollout_counts_the_current_template_and_a_back_off_that_of_any_set() {
    let set = |image: &str, replicas| {
        let owner =
            json!({"apiVersion": "v1", "kind": "Fleet", "name": "fleet", "uid": "uid-fleet", "controller": true});
        let set = json!({"metadata": metadata(image), "spec": fleet(image, 4).spec, "status": {"replicas": replicas}});
        merged(set, json!({"metadata": {"ownerReferences": [owner]}}))
    };
    let snapshot = Snapshot {
        fleets: vec![fleet("new", 4).into()],
        sets: vec![set("old", 3), set("new", 1)],
        delays: [("uid-old".into(), Duration::from_secs(8))].into_iter().collect(),
        ..Default::default()
    };
    assert_has(
        &scrape(snapshot, Recorder::default()),
        &[
            r#"agones_fleet_rollout_percent{namespace="ns",name="fleet",type="current_replicas"} 1"#,
            r#"agones_fleet_rollout_percent{namespace="ns",name="fleet",type="desired_replicas"} 4"#,
            r#"regatta_fleet_backoff_seconds{namespace="ns",fleet_name="fleet"} 8"#,
        ],
    );
}

#[test]
fn matches_are_counted_by_build() {
    let builds = [(1, 40, 1), (2, 3, 3)]
        .map(|(revision, played, lost)| json!({"revision": revision, "total": {"played": played, "lost": lost}}));
    let with_status = |status| {
        let fleets = vec![merged(json!(fleet("game:2", 4)), json!({"status": status}))];
        scrape(Snapshot { fleets, ..Default::default() }, Recorder::default())
    };
    assert_has(
        &with_status(json!({"builds": builds, "fallback": {"revision": 1, "failedRevision": 2}})),
        &[
            r#"regatta_fleet_matches_played_total{namespace="ns",fleet_name="fleet",revision="1"} 40"#,
            r#"regatta_fleet_matches_lost_total{namespace="ns",fleet_name="fleet",revision="2"} 3"#,
            r#"regatta_fleet_fallback{namespace="ns",fleet_name="fleet"} 1"#,
        ],
    );
    assert_has(
        &with_status(json!({"canary": {"revision": 2, "share": 10}})),
        &[
            r#"regatta_fleet_canary_percent{namespace="ns",fleet_name="fleet"} 10"#,
            r#"regatta_fleet_fallback{namespace="ns",fleet_name="fleet"} 0"#,
        ],
    );
}

#[test]
fn seats_are_counted_by_fleet_and_state_in_rooms_that_have_not_ended() {
    let room = |state| {
        let annotations = json!({keys::SEATS: "players", keys::SEAT_HOLDERS: "h 1 s:ann\na 1 s:bob\na 1 s:cy\n"});
        changed(&member("chat", state), json!({"metadata": {"annotations": annotations}}))
    };
    let template = json!({"metadata": {"annotations": {keys::SEATS: "players"}}});
    let empty =
        merged(json!(fleet("game:1", 0)), json!({"metadata": {"name": "empty"}, "spec": {"template": template}}));
    let snapshot = Snapshot {
        fleets: vec![fleet("game:1", 1).into(), empty],
        servers: vec![room(Allocated), room(Allocated), room(GameServerState::Unhealthy), member("fleet", Allocated)],
        ..Default::default()
    };
    let mut recorder = Recorder::default();
    recorder.count_leak(Key::new("ns", "fleet"), "max-idle-time");
    for _ in 0..2 {
        recorder.count_seats(&room(Allocated), SeatCounts { held: 3, admitted: 2, expired: 0 });
    }

    let scrape = scrape(snapshot, recorder);

    let expected = [
        r#"regatta_seats{namespace="ns",fleet_name="chat",state="Admitted"} 4"#,
        r#"regatta_seats{namespace="ns",fleet_name="chat",state="Dropped"} 0"#,
        r#"regatta_seats{namespace="ns",fleet_name="chat",state="Held"} 2"#,
        r#"regatta_seats{namespace="ns",fleet_name="empty",state="Admitted"} 0"#,
        r#"regatta_seats{namespace="ns",fleet_name="empty",state="Dropped"} 0"#,
        r#"regatta_seats{namespace="ns",fleet_name="empty",state="Held"} 0"#,
        r#"regatta_seats_held_total{namespace="ns",fleet_name="chat"} 6"#,
        r#"regatta_seats_admitted_total{namespace="ns",fleet_name="chat"} 4"#,
        r#"regatta_seats_expired_total{namespace="ns",fleet_name="chat"} 0"#,
    ];
    assert_eq!(Vec::from_iter(scrape.lines().filter(|line| line.starts_with("regatta_seats"))), expected);
}

#[test]
fn a_stay_is_timed_only_if_its_start_was_seen() {
    let (mut recorder, start) = (Recorder::default(), Instant::now());
    for (first, second) in [(Scheduled, Ready), (Ready, Allocated)] {
        let [old, new] = [first, second].map(|state| member(&first.to_string(), state));
        assert!(recorder.follow(&Change::Created(old.clone()), start).is_none());
        let change = Change::Updated { old, new };
        let transition = recorder.follow(&change, start + Duration::from_secs(3)).unwrap();
        recorder.count(&transition);
    }
    let scrape = scrape(Snapshot::default(), recorder);
    assert_has(
        &scrape,
        &[
            r#"agones_gameserver_state_duration_sum{namespace="ns",fleet_name="Scheduled",type="Scheduled"} 3.0"#,
            r#"agones_gameservers_total{namespace="ns",fleet_name="Ready",type="Allocated"} 1"#,
            r#"agones_gameservers_allocations_total{namespace="ns",fleet_name="Ready"} 1"#,
        ],
    );
    assert!(!scrape.contains(r#"duration_sum{namespace="ns",fleet_name="Ready""#), "{scrape}");
}

#[test]
fn a_deleted_fleet_takes_only_its_own_series() {
    let mut recorder = Recorder::default();
    for name in ["lost", "kept", "twin"] {
        recorder.count_leak(Key::new("ns", name), "max-idle-time");
        recorder.count_allocation(&answer(name));
    }

    recorder.forget(&Key::new("ns", "lost"), false);
    recorder.forget(&Key::new("ns", "twin"), true);

    let scrape = scrape(Snapshot::default(), recorder);
    let has = |metric: &str, fleet: &str| scrape.lines().any(|line| line.starts_with(metric) && line.contains(fleet));
    assert_eq!(["lost", "kept", "twin"].map(|fleet| has("regatta_leak", fleet)), [false, true, false]);
    assert_eq!(["lost", "kept", "twin"].map(|fleet| has("agones_gameserver_alloc", fleet)), [false, true, true]);
}
