use GameServerState::{Allocated, Ready, Reserved, Shutdown};
use kube::ResourceExt;
use regatta_api::{GameServerState, keys};
use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::{CREATED, changed, fleet, merged, server_on},
    fleet::sets::new_set,
};

/// A server's name begins with that of its set. The servers of the set `x` may not move.
struct World {
    consolidation: Consolidation,
    servers: Vec<Arc<GameServer>>,
    start: Instant,
}

fn member(node: &str, name: &str, state: GameServerState) -> Arc<GameServer> {
    let owner = json!({"apiVersion": "", "kind": "", "name": "", "uid": name[..1], "controller": true});
    changed(&server_on(node, name, state), json!({"metadata": {"ownerReferences": [owner]}}))
}

impl World {
    fn of(servers: &[(&str, &str, GameServerState)]) -> Self {
        let mut world = Self { consolidation: Consolidation::default(), servers: Vec::new(), start: Instant::now() };
        servers.iter().for_each(|(node, name, state)| world.set(0, node, name, *state));
        world
    }

    fn at(&self, minute: u64) -> Instant {
        self.start + Duration::from_secs(60 * minute)
    }

    fn set(&mut self, minute: u64, node: &str, name: &str, state: GameServerState) {
        let new = member(node, name, state);
        let old = self.servers.extract_if(.., |server| server.name_any() == name).next();
        let change = old.map_or(Change::Created(new.clone()), |old| Change::Updated { old, new: new.clone() });
        self.consolidation.observe(&change, self.at(minute));
        self.servers.push(new);
    }

    fn emptied_at(&mut self, minute: u64) -> String {
        let servers_on = &|node: &str| self.servers.iter().filter(|it| it.node_name() == Some(node)).cloned().collect();
        let delay_of = &|server: &GameServer| (!server.name_any().starts_with('x')).then_some(Duration::from_secs(600));
        let now = self.at(minute);
        self.consolidation.step(&Observed { servers_on, delay_of }, now);
        self.consolidation.being_emptied().unwrap_or_default().into()
    }
}

#[test]
fn the_emptiest_idle_node_goes_first_after_ten_minutes_and_the_next_when_its_pods_are_gone() {
    let mut world =
        World::of(&[("busy", "a1", Allocated), ("big", "a2", Ready), ("big", "a3", Ready), ("small", "a4", Ready)]);
    assert_eq!([9, 10].map(|minute| world.emptied_at(minute)), ["", "small"]);
    world.set(11, "small", "a4", Shutdown);
    assert_eq!(world.emptied_at(11), "small");
    world.servers.pop();
    assert_eq!([12, 13].map(|minute| world.emptied_at(minute)), ["", "big"]);
}

#[test]
fn a_match_however_short_starts_the_wait_again_and_stops_a_move() {
    let mut world = World::of(&[("busy", "a1", Allocated), ("idle", "a2", Ready)]);
    world.set(5, "idle", "a2", Allocated);
    world.set(6, "idle", "a2", Ready);
    assert_eq!([15, 16].map(|minute| world.emptied_at(minute)), ["", "idle"]);
    world.set(17, "idle", "a2", Reserved);
    assert_eq!([17, 99].map(|minute| world.emptied_at(minute)), ["", ""]);
}

#[test]
fn the_only_node_stays_and_so_does_one_with_a_server_that_cannot_move() {
    assert_eq!(World::of(&[("only", "a1", Ready)]).emptied_at(99), "");
    let mixed = [("busy", "a1", Allocated), ("idle", "a2", Ready), ("idle", "x1", Ready)];
    assert_eq!(World::of(&mixed).emptied_at(99), "");
}

#[test]
fn a_lack_of_room_makes_all_nodes_of_that_set_wait_and_no_others() {
    let mut world = World::of(&[("n1", "a1", Ready), ("n2", "a2", Ready), ("n3", "b1", Ready), ("n3", "b2", Ready)]);
    assert_eq!(world.emptied_at(10), "n1");
    world.consolidation.call_off("n1", &member("", "a3", Ready), world.at(10));
    assert_eq!(world.emptied_at(11), "n3");
    world.consolidation.call_off("n3", &member("", "b3", Ready), world.at(11));
    assert_eq!([19, 20].map(|minute| world.emptied_at(minute)), ["", "n1"]);
}

#[test]
fn a_move_that_never_ends_gives_way() {
    let mut world = World::of(&[("n1", "a1", Ready), ("n2", "a2", Ready)]);
    assert_eq!([10, 39, 40, 41].map(|minute| world.emptied_at(minute)), ["n1", "n1", "", "n2"]);
}

#[test]
fn only_a_packed_and_settled_fleet_that_has_not_opted_out_moves() {
    let in_stage = |stage| {
        let progressing =
            json!({"type": "Progressing", "status": "", "reason": stage, "message": "", "lastTransitionTime": CREATED});
        json!({"status": {"conditions": [progressing]}})
    };
    let minutes = |changes: Value| {
        let packed: Value = merged(json!(fleet("game:1", 3)), json!({"spec": {"scheduling": "Packed"}}));
        let fleet: Fleet = merged(merged(packed, in_stage("Complete")), changes);
        delay_of(&new_set(&fleet, &fleet.spec.template, 1, 3), &fleet).map(|delay| delay.as_secs() / 60)
    };
    let after = |value| json!({"metadata": {"annotations": {keys::CONSOLIDATE_AFTER: value}}});

    assert_eq!([json!({}), in_stage("Scaling"), after("1h")].map(minutes), [Some(10), Some(10), Some(60)]);
    for changes in [
        after("never"),
        after("Never"),
        in_stage("AwaitingFirstReady"),
        in_stage("RollingOut"),
        in_stage("Canary"),
        json!({"spec": {"scheduling": "Distributed"}}),
        json!({"spec": {"strategy": {"type": "Recreate"}}}),
        json!({"spec": {"template": {"spec": {"template": {"spec": {"nodeName": "n"}}}}}}),
    ] {
        assert_eq!(minutes(changes.clone()), None, "{changes}");
    }
}
