//! What a request changes on the server that it gets.

use std::collections::BTreeSet;

use kube::ResourceExt;
use regatta_api::{
    Counter, GameServer, GameServerState, List,
    allocation::{CounterAction, CounterDirection, GameServerAllocationSpec, ListAction},
    keys,
};
use regatta_model::seats;

use super::party::room_of;

/// Gives the actions that had to be left out or cut short. As in Agones, they do not fail the allocation.
///
/// It adds nobody to a room's seats, which is for the request's party to do.
pub(super) fn apply(spec: &GameServerAllocationSpec, server: &mut GameServer) -> Vec<String> {
    server.labels_mut().extend(spec.metadata.labels.clone());
    // SDK servers tell one allocation from the next by that time, so no request may set it.
    let annotations = spec.metadata.annotations.iter().filter(|(key, _)| *key != keys::LAST_ALLOCATED);
    server.annotations_mut().extend(annotations.map(|(key, value)| (key.clone(), value.clone())));
    let seats = server.metadata.annotations.as_ref().and_then(seats::list_name);
    let status = server.status.get_or_insert_default();
    status.state = Some(GameServerState::Allocated);

    let mut skipped = Vec::new();
    for (key, action) in &spec.counters {
        match status.counters.get_mut(key) {
            Some(counter) => {
                let is_whole = change_counter(counter, action);
                skipped.extend((!is_whole).then(|| format!("the counter {key:?} stopped at its bound")));
            }
            None => skipped.push(format!("the server has no counter {key:?}")),
        }
    }
    for (key, action) in &spec.lists {
        let capacity = action.capacity.filter(|capacity| *capacity <= List::MAX_CAPACITY);
        if capacity != action.capacity {
            skipped.push(format!("the capacity of the list {key:?} cannot exceed {}", List::MAX_CAPACITY));
        }
        match status.lists.get_mut(key) {
            // A lower capacity takes nobody's seat.
            Some(list) if seats == Some(key) => {
                list.capacity = capacity.unwrap_or(list.capacity);
                delete_values(list, action);
            }
            Some(list) => {
                let is_whole = change_list(list, capacity, action);
                skipped.extend((!is_whole).then(|| format!("the list {key:?} had no room for all values")));
            }
            None => skipped.push(format!("the server has no list {key:?}")),
        }
    }
    let changes_seats = |name: &str| {
        let shrinks = |action: &ListAction| action.capacity.is_some() || !action.delete_values.is_empty();
        spec.counters.contains_key(name) || spec.lists.get(name).is_some_and(shrinks)
    };
    if seats.is_some_and(changes_seats) {
        room_of(server).into_iter().for_each(|mut room| room.follow_list());
    }
    skipped
}

/// False if the action was cut short.
fn change_counter(counter: &mut Counter, action: &CounterAction) -> bool {
    counter.capacity = action.capacity.unwrap_or(counter.capacity);
    let count = counter.count.min(counter.capacity);
    let amount = action.amount.unwrap_or(0);
    let moved = match action.action {
        Some(CounterDirection::Decrement) => count.saturating_sub(amount),
        _ => count.saturating_add(amount),
    };
    counter.count = moved.min(counter.capacity).max(0);
    counter.count == moved
}

/// False if the action was cut short.
fn change_list(list: &mut List, capacity: Option<i64>, action: &ListAction) -> bool {
    list.capacity = capacity.unwrap_or(list.capacity);
    let room = usize::try_from(list.capacity).unwrap_or(0);
    list.values.truncate(room);

    let added = action.add_values.iter().map(String::as_str).collect();
    let mut present = seats::listed_among(&added, &list.values);
    let new: Vec<_> = action.add_values.iter().filter(|value| present.insert(value.as_str())).cloned().collect();
    list.values.extend(new);
    let is_whole = list.values.len() <= room;
    list.values.truncate(room);
    delete_values(list, action);
    is_whole
}

fn delete_values(list: &mut List, action: &ListAction) {
    if !action.delete_values.is_empty() {
        let deleted: BTreeSet<_> = action.delete_values.iter().collect();
        list.values.retain(|value| !deleted.contains(value));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::server;

    /// The status after, on a server with 3 of 10 `rooms` and the `players` a and b of 4.
    fn after(spec: Value) -> (Value, Vec<String>) {
        let (rooms, players) = (json!({"count": 3, "capacity": 10}), json!({"values": ["a", "b"], "capacity": 4}));
        let mut server = server(json!({"spec": {"counters": {"rooms": rooms}, "lists": {"players": players}}}));
        let skipped = apply(&serde_json::from_value(spec).unwrap(), &mut server);
        (json!(server.status), skipped)
    }

    #[test]
    fn a_counter_takes_its_capacity_first_and_stays_within_it() {
        for (action, count, capacity) in [
            (json!({"action": "Increment", "amount": 2}), 5, 10),
            (json!({"action": "Increment", "amount": i64::MAX}), 10, 10),
            (json!({"action": "Decrement", "amount": 4}), 0, 10),
            (json!({"action": "Increment", "amount": 9, "capacity": 20}), 12, 20),
            (json!({"action": "Decrement", "amount": 1, "capacity": 2}), 1, 2),
            (json!({"capacity": 0}), 0, 0),
        ] {
            let (status, _) = after(json!({"counters": {"rooms": action}}));
            assert_eq!(status["counters"]["rooms"], json!({"count": count, "capacity": capacity}), "{action}");
        }
    }

    #[test]
    fn a_list_takes_its_capacity_then_adds_what_fits_and_then_deletes() {
        for (action, values) in [
            (json!({"addValues": ["b", "c", "c", "d", "e"]}), json!(["a", "b", "c", "d"])),
            (json!({"addValues": ["c", "d", "e"], "deleteValues": ["a", "d", "z"]}), json!(["b", "c"])),
            (json!({"capacity": 1, "addValues": ["c"]}), json!(["a"])),
        ] {
            assert_eq!(after(json!({"lists": {"players": action}})).0["lists"]["players"]["values"], values);
        }
    }

    #[test]
    fn an_action_that_cannot_apply_is_named_and_the_rest_does() {
        let lists = json!({"players": {"capacity": 1001, "addValues": ["c"]}, "rooms": {}});
        let (status, skipped) = after(json!({"counters": {"players": {"capacity": 1}}, "lists": lists}));
        assert_eq!(status["lists"], json!({"players": {"capacity": 4, "values": ["a", "b", "c"]}}));
        assert_eq!(skipped.len(), 3, "{skipped:?}");

        let (rooms, players) = (json!({"action": "Increment", "amount": 8}), json!({"addValues": ["c", "d", "e"]}));
        assert_eq!(after(json!({"counters": {"rooms": rooms}, "lists": {"players": players}})).1.len(), 2);
    }
}
