use GameServerState::{Allocated, Ready};
use regatta_api::keys;
use regatta_runtime::Key;
use serde_json::{Value, json};

use super::*;
use crate::{
    allocation::pool::{Eligibility, Pool},
    fixtures::{at, changed, fleet, merged, metadata, request},
    fleet::sets::new_set,
};

/// A Fleet with the revisions 1 and 2, whose servers have that label `version` and eight `seats`.
struct Table {
    sets: Vec<Arc<GameServerSet>>,
    pool: Pool,
    routes: Routes,
    made: u64,
}

impl Table {
    fn new(changes: Value) -> Self {
        Self::with_sets(changes, json!({}))
    }

    fn with_sets(changes: Value, of_sets: Value) -> Self {
        let fleet: Fleet = merged(json!(fleet("game", 9)), changes);
        let set = |revision: i64| {
            let template = json!({"metadata": {"labels": {"version": revision.to_string()}}, "spec": {"lists": {"seats": {"capacity": 8}}}});
            let set = new_set(&fleet, &merged(json!(fleet.spec.template), template), revision, 0);
            merged(merged(json!(set), json!({"metadata": metadata(&revision.to_string())})), of_sets.clone())
        };
        let (sets, mut routes) = (vec![set(1), set(2)], Routes::default());
        routes.set("fleet", Routing::of(&fleet, &sets));
        Self { sets, pool: Pool::default(), routes, made: 0 }
    }

    fn add(&mut self, revision: usize, state: GameServerState, players: &[&str]) -> &mut Self {
        self.made += 1;
        let metadata = json!({"name": format!("s{}", self.made), "resourceVersion": self.made.to_string()});
        let status = json!({"state": state, "lists": {"seats": {"values": players}}});
        let mut server = set::ready_server(&self.sets[revision - 1]);
        server.spec = self.sets[0].spec.template.spec.clone();
        let server = changed(&server, json!({"metadata": metadata, "status": status}));
        self.pool.set(&Key::of(&*server), Some(server));
        self
    }

    /// The revision that serves a request. A Ready server is used up.
    fn take(&mut self, spec: Value) -> Option<usize> {
        let server = self.pool.choose(&request(spec), &self.routes, &|_| Eligibility::Eligible)?.clone();
        if server.state() == Ready {
            self.routes.count_match(&server);
            self.pool.set(&Key::of(&*server), None);
        }
        server.labels()["version"].parse().ok()
    }

    fn take_all(&mut self, spec: Value) -> Vec<usize> {
        std::iter::from_fn(|| self.take(spec.clone())).collect()
    }
}

fn version(revision: &str) -> Value {
    json!({"matchLabels": {"version": revision}})
}

fn fallback(last_resort: bool) -> Value {
    json!({"status": {"servingRevision": 1, "fallback": {"revision": 1, "failedRevision": 2, "lastResort": last_resort}}})
}

#[test]
fn new_matches_prefer_the_serving_build_after_their_own_priorities() {
    for (serving, expected) in [(1, [1, 1, 2, 2]), (2, [2, 2, 1, 1])] {
        let mut table = Table::new(json!({"status": {"servingRevision": serving}}));
        table.add(1, Ready, &[]).add(2, Ready, &[]).add(2, Ready, &[]).add(1, Ready, &[]);
        assert_eq!(table.take_all(json!({})), expected);
    }
    let mut table = Table::new(json!({"status": {"servingRevision": 2}}));
    table.add(1, Ready, &[]).add(2, Ready, &[]).add(1, Ready, &["bot"]);
    assert_eq!(table.take_all(json!({"priorities": [{"type": "List", "key": "seats"}]})), [1, 2, 1]);
}

#[test]
fn a_canary_gets_its_share_whichever_build_came_first_and_however_short_the_pool_runs() {
    for (share, first, is_drained) in [(10, 1, false), (10, 2, false), (10, 2, true), (75, 1, false)] {
        let mut table =
            Table::new(json!({"status": {"servingRevision": 1, "canary": {"revision": 2, "share": share}}}));
        for revision in [first, first, first, 3 - first, 3 - first, 3 - first] {
            table.add(revision, Ready, &[]);
        }
        let mut taken = Vec::new();
        while taken.len() < 1000 {
            let round = if is_drained { table.take_all(json!({})) } else { Vec::from_iter(table.take(json!({}))) };
            round.iter().for_each(|revision| _ = table.add(*revision, Ready, &[]));
            taken.extend(round);
        }
        let on_canary = taken[..1000].iter().filter(|revision| **revision == 2).count();
        assert!(on_canary.abs_diff(share * 10) <= 3, "{on_canary} at {share}%");
    }
}

#[test]
fn a_failed_build_serves_only_requests_that_the_good_one_never_could() {
    let mut table = Table::new(fallback(false));
    table.add(2, Ready, &[]).add(2, Ready, &[]).add(1, Ready, &[]);

    assert_eq!(table.take_all(json!({"selectors": [version("2"), {}]})), [1]);
    assert_eq!(table.take_all(json!({"selectors": [version("2")]})), [2, 2]);
}

#[test]
fn a_failed_build_is_the_last_resort_while_its_fleet_says_so() {
    let mut table = Table::new(fallback(true));
    table.add(2, Ready, &[]).add(1, Ready, &[]);
    assert_eq!(table.take_all(json!({})), [1, 2]);
}

#[test]
fn a_canary_goes_past_its_share_only_if_the_stable_build_cannot_start() {
    let stuck =
        json!({"type": "Degraded", "status": "True", "reason": "NoRoom", "message": "", "lastTransitionTime": at(0)});
    for (conditions, served) in [(json!([]), 3), (json!([stuck]), 9)] {
        let canary = json!({"status": {"servingRevision": 1, "canary": {"revision": 2, "share": 10}}});
        let mut table = Table::with_sets(canary, json!({"status": {"conditions": conditions}}));
        (0..9).for_each(|_| _ = table.add(2, Ready, &[]));
        assert_eq!(table.take_all(json!({})).len(), served);
    }
}

#[test]
fn joins_prefer_the_serving_build_to_a_fuller_room() {
    let mut table = Table::new(json!({"status": {"servingRevision": 2}}));
    table.add(1, Allocated, &["ann", "bob"]).add(2, Allocated, &["cy"]);
    let join = json!({"selectors": [{"gameServerState": Allocated}], "priorities": [{"type": "List", "key": "seats"}]});
    assert_eq!(table.take(join), Some(2));
}

#[test]
fn a_closed_room_takes_its_own_players_back_and_no_new_ones() {
    let by_seats = |bounds| json!({"gameServerState": Allocated, "lists": {"seats": bounds}});
    let join = |selector| json!({"selectors": [selector], "lists": {"seats": {"addValues": ["ann"]}}});
    for (closes, new_player) in [("true", None), ("false", Some(1))] {
        let mut table = Table::new(
            json!({"metadata": {"annotations": {keys::CLOSE_OLD_ROOMS: closes}}, "status": {"servingRevision": 2}}),
        );
        table.add(1, Allocated, &["ann"]);

        assert_eq!(table.take(join(json!({"gameServerState": Allocated}))), new_player);
        assert_eq!(table.take(json!({"selectors": [by_seats(json!({"minAvailable": 1}))]})), new_player);
        assert_eq!(table.take(join(by_seats(json!({"containsValue": "ann"})))), Some(1));
        assert_eq!(
            table.take(json!({"selectors": [{"gameServerState": Allocated, "matchLabels": {"version": "1"}}]})),
            Some(1)
        );
    }
}
