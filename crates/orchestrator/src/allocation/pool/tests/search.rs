//! The index changes what a search costs, and never what it finds.

use fastrand::Rng;
use regatta_api::keys;

use super::*;
use crate::{
    allocation::pool::{
        index::{MAX_COLUMNS, MIN_IDLE_LOOKUPS},
        search::FIRST_LOOKUP,
    },
    fixtures::{merged, request},
};

fn server_with(number: usize, changes: Value) -> Arc<GameServer> {
    let metadata = json!({"name": number.to_string(), "namespace": "ns", "resourceVersion": "1"});
    let status = json!({"state": Allocated, "nodeName": (number / 100).to_string()});
    merged(json!({"metadata": metadata, "spec": {"template": {}}, "status": status}), changes)
}

fn pool_of(servers: impl IntoIterator<Item = Arc<GameServer>>) -> Pool {
    let mut pool = Pool::default();
    servers.into_iter().for_each(|server| pool.set(&Key::of(&*server), Some(server)));
    pool
}

/// A request with this selector for an Allocated server, and with these changes.
fn joining(selector: Value, changes: Value) -> Arc<AllocationRequest> {
    let selector: Value = merged(json!({"gameServerState": Allocated}), selector);
    request(merged(json!({"selectors": [selector]}), changes))
}

/// What the request gets, and how many servers were looked at besides.
fn search(pool: &Pool, request: &AllocationRequest) -> (Option<String>, usize) {
    let search = Search::new(pool, request, &request.selectors[0]);
    let found = search.first(&|_| true).map(|server| server.name_any());
    (found, search.misses.get())
}

#[test]
fn a_rare_selector_looks_at_as_few_servers_among_many_as_among_few() {
    for size in [200, 1000] {
        let rare = size - 1;
        let room = |number: usize| {
            // Half of the servers are in another Fleet, and all of those have room.
            let fleet = if number.is_multiple_of(2) { "other" } else { "arena" };
            let capacity = if number == rare || fleet == "other" { 2 } else { 1 };
            let mark = if number == rare { "rare" } else { "common" };
            let labels = json!({keys::FLEET: fleet, "id": number.to_string(), mark: ""});
            let lists = json!({"players": {"capacity": capacity, "values": [format!("p{number}")]}});
            let status = json!({"counters": {"seats": {"capacity": capacity, "count": 1}}, "lists": lists});
            let metadata = json!({"labels": labels, "annotations": {keys::SEATS: "players"}});
            server_with(number, json!({"metadata": metadata, "status": status}))
        };
        let pool = pool_of((0..size).map(room));
        let (id, arena) = (rare.to_string(), json!({keys::FLEET: "arena"}));
        let expression = |expression| json!({"matchExpressions": [expression]});
        for (selector, changes) in [
            (json!({"matchLabels": {"id": id}}), json!({})),
            (json!({"matchLabels": {"id": id}}), json!({"scheduling": "Distributed"})),
            (expression(json!({"key": "id", "operator": "In", "values": ["none", id]})), json!({})),
            (expression(json!({"key": "rare", "operator": "Exists"})), json!({})),
            (expression(json!({"key": "common", "operator": "DoesNotExist"})), json!({})),
            (json!({"lists": {"players": {"containsValue": format!("p{rare}")}}}), json!({})),
            (json!({"matchLabels": arena, "lists": {"players": {"minAvailable": 1}}}), json!({})),
            (json!({"matchLabels": arena, "counters": {"seats": {"minAvailable": 1}}}), json!({})),
            (json!({"matchLabels": arena}), json!({"lists": {"players": {"addValues": ["ann"]}}})),
        ] {
            let found = search(&pool, &joining(selector.clone(), changes));
            assert_eq!(found, (Some(id.clone()), FIRST_LOOKUP), "{selector} among {size}");
        }
        assert_eq!(
            search(&pool, &joining(json!({"matchLabels": {keys::FLEET: "none"}}), json!({}))),
            (None, FIRST_LOOKUP)
        );
    }
}

#[test]
fn a_common_selector_builds_no_index_and_endless_others_only_a_bounded_one() {
    let labelled =
        |number: usize| server_with(number, json!({"metadata": {"labels": {"id": number.to_string(), "all": ""}}}));
    let pool = pool_of((0..100).map(labelled));
    let misses = |key: &str, value: &str| search(&pool, &joining(json!({"matchLabels": {key: value}}), json!({}))).1;
    assert_eq!((misses("all", ""), pool.index.columns.borrow().len()), (0, 0));

    (0..2 * MAX_COLUMNS).for_each(|number| _ = misses(&format!("key-{number}"), ""));
    assert_eq!((misses("id", "none"), pool.index.columns.borrow().len()), (100, MAX_COLUMNS));

    let by_id = joining(json!({"matchLabels": {"id": "none"}}), json!({}));
    assert!((0..MIN_IDLE_LOOKUPS).any(|_| search(&pool, &by_id).1 == FIRST_LOOKUP));
    assert_eq!(pool.index.columns.borrow().len(), MAX_COLUMNS);
}

/// Mostly 0 or 1, and seldom up to 9.
fn skewed(rng: &mut Rng) -> u8 {
    if rng.u8(..12) == 0 { rng.u8(..10) } else { rng.u8(..2) }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_server(rng: &mut Rng, number: usize, version: u64) -> Arc<GameServer> {
    let labels =
        json!({keys::FLEET: skewed(rng).to_string(), "map": skewed(rng).to_string(), format!("l{}", skewed(rng)): ""});
    let values = Vec::from_iter((0..rng.u8(..4)).map(|_| skewed(rng).to_string()));
    let list = json!({"capacity": skewed(rng), "values": values});
    let counter = json!({"capacity": skewed(rng), "count": skewed(rng)});
    let metadata = json!({
        "namespace": if number.is_multiple_of(9) { "other" } else { "ns" },
        "resourceVersion": version.to_string(),
        "labels": labels,
        "annotations": {keys::SEATS: (rng.u8(..40) > 0).then_some("players")},
    });
    let status = json!({
        "state": pick(rng, &[Ready, Ready, Allocated, Allocated, Allocated, Reserved]),
        "nodeName": pick(rng, &["", "a", "b", "c", "d", "e"]),
        "counters": {"seats": (rng.u8(..9) > 0).then_some(counter)},
        "lists": {"players": (rng.u8(..40) > 0).then_some(list)},
    });
    server_with(number, json!({"metadata": metadata, "status": status}))
}

fn random_request(rng: &mut Rng) -> Arc<AllocationRequest> {
    let mut selector = json!({"gameServerState": pick(rng, &[Ready, Allocated])});
    let mut spec = json!({"scheduling": pick(rng, &["Packed", "Distributed"])});
    for _ in 0..rng.u8(1..3) {
        let (number, label) = (rng.u8(..8), format!("l{}", rng.u8(..8)));
        let (text, bounds) =
            (number.to_string(), json!({"minAvailable": number, "maxAvailable": pick(rng, &[0, number])}));
        let values = [&text, "9", &text];
        match rng.u8(..10) {
            0 => selector["matchLabels"][keys::FLEET] = json!(skewed(rng).to_string()),
            1 => selector["matchLabels"][pick(rng, &["map", keys::FLEET])] = json!(text),
            2 => {
                selector["matchExpressions"] =
                    json!([{"key": "map", "operator": pick(rng, &["In", "NotIn"]), "values": values}])
            }
            3 => {
                selector["matchExpressions"] =
                    json!([{"key": label, "operator": pick(rng, &["Exists", "DoesNotExist"])}])
            }
            4 => selector["counters"]["seats"] = bounds,
            5 => selector["counters"]["seats"] = json!({"minCount": number, "maxCount": pick(rng, &[0, number])}),
            6 => selector["lists"]["players"] = bounds,
            7 => selector["lists"]["players"]["containsValue"] = json!(text),
            8 => spec["lists"]["players"]["addValues"] = (0..=number).map(|it| it.to_string()).collect(),
            _ => spec["lists"]["players"] = json!({"addValues": ["7", "8"], "deleteValues": [text]}),
        }
    }
    let priority = json!({"type": "Counter", "key": "seats", "order": pick(rng, &["Ascending", "Descending"])});
    spec["priorities"] = rng.bool().then_some(priority).into_iter().collect();
    spec["selectors"] = json!([selector]);
    spec["metadata"]["labels"]["map"] = json!(rng.u8(..10).to_string());
    request(spec)
}

/// The rules of the manual, applied to every server.
fn naive_choice(pool: &Pool, request: &AllocationRequest, is_fit: &dyn Fn(&GameServer) -> bool) -> Option<String> {
    let mut counts = BTreeMap::<_, i64>::new();
    for Member { server, .. } in pool.members.values() {
        *counts.entry((server.node_name(), server.state() == Ready)).or_default() += 1;
    }
    let matches = pool.members.values().filter(|it| request.accepts(&it.server) && is_fit(&it.server));
    let best = matches.min_by_key(|Member { server, version, .. }| {
        let node = server.node_name();
        let [ready, allocated] = [true, false].map(|it| counts.get(&(node, it)).copied().unwrap_or(0));
        let priorities = rank(server, &request.spec().priorities);
        let order = match request.spec().scheduling {
            Scheduling::Packed => (Vec::new(), (node.is_none(), -allocated, -ready, node), priorities),
            Scheduling::Distributed => (priorities, (false, allocated, 0, node), Vec::new()),
        };
        (order, *version, server.name_any())
    });
    best.map(|member| member.server.name_any())
}

#[test]
fn a_search_finds_what_a_look_at_every_server_would_through_any_changes() {
    const SERVERS: usize = 400;
    let mut found_by_index = 0;
    for seed in 0..3 {
        let rng = &mut Rng::with_seed(seed);
        let mut pool = pool_of((0..SERVERS).map(|number| random_server(rng, number, 1)));
        let mut edited = Vec::new();
        for step in 0..250 {
            let request = random_request(rng);
            let unfit = rng.char('0'..='9');
            let is_fit = |server: &GameServer| !server.name_any().ends_with(unfit);
            let search = Search::new(&pool, &request, &request.selectors[0]);
            let found = search.first(&is_fit).cloned();
            let expected = naive_choice(&pool, &request, &is_fit);
            assert_eq!(
                found.as_ref().map(|it| it.name_any()),
                expected,
                "seed {seed}, step {step}: {:?}",
                request.spec()
            );
            found_by_index += usize::from(found.is_some() && search.shortlist.get().is_some());

            if let Some(key) = found.map(|server| Key::of(&*server)) {
                pool.edit(&key, |server| request.assume_on(server));
                edited.push(key);
            }
            if edited.len() > 5 {
                edited.drain(..).for_each(|key| pool.set(&key, pool.get(&key).cloned()));
            }
            for _ in 0..2 {
                let (number, version) = (rng.usize(..SERVERS), rng.u64(..9));
                let server = random_server(rng, number, version);
                pool.set(&Key::of(&*server), (rng.u8(..9) > 0).then_some(server));
            }
        }
    }
    assert!(found_by_index > 75, "only {found_by_index} searches tried the index");
}
