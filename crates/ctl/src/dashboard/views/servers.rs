//! Servers, as rows of a search and one by one. Annotations are never passed on, since they hold players' tickets.

use kube::ResourceExt;
use regatta_api::{GameServer, keys};
use serde_json::{Value, json};

use crate::{
    dashboard::{
        directory::{Entry, Id, endpoints},
        search::{Found, PAGE_SIZE},
    },
    get::{players::players_of, usage::cpu_and_memory},
    kinds::POD_METRICS,
    session::Session,
    summary,
};

/// The servers around the page let the keyboard move past its ends.
pub(in crate::dashboard) fn page(found: &Found, selected: Option<&Id>) -> Value {
    let start = found.page * PAGE_SIZE;
    let id_at = |place: Option<usize>| found.shown.get(place?).map(|(id, _)| *id);
    json!({
        "live": found.live,
        "ended": found.ended,
        "page": found.page + 1,
        "pages": found.shown.len().div_ceil(PAGE_SIZE),
        "rows": found.shown.iter().skip(start).take(PAGE_SIZE).map(|(id, entry)| row(id, entry)).collect::<Value>(),
        "selected": selected,
        "first": id_at(Some(0)),
        "before": id_at(start.checked_sub(1)),
        "after": id_at(Some(start + PAGE_SIZE)),
        "last": id_at(found.shown.len().checked_sub(1)),
    })
}

fn row(id: &Id, entry: &Entry) -> Value {
    let status = entry.live().and_then(|server| server.status.as_ref());
    json!({
        "namespace": id.namespace,
        "name": id.name,
        "uid": id.uid,
        "standing": entry.standing(),
        "node": entry.node(),
        "endpoint": status.map(|status| summary::endpoint(&status.address, &status.ports)).unwrap_or_default(),
        "otherPorts": Vec::from_iter(status.iter().flat_map(|status| &status.ports).skip(1).map(|port| port.port)),
        "seats": entry.live().map(summary::seats).unwrap_or_default(),
        "endedAt": entry.ended_at().map(|at| at.as_second()),
        "hasLostMatch": entry.has_lost_match(),
    })
}

/// Of a server that has ended, it is what was last seen.
pub(in crate::dashboard) fn details(id: &Id, entry: &Entry) -> Value {
    let (server, ending) = (entry.server.as_deref(), entry.ending());
    let created_at = server.and_then(ResourceExt::creation_timestamp).or_else(|| ending?.created_at.clone());
    json!({
        "row": row(id, entry),
        "fleet": entry.fleet(),
        "createdAt": created_at.map(|time| time.0.as_second()),
        "nodeLeaving": server.and_then(|server| server.annotations().get(keys::NODE_LEAVING)),
        "revision": ending.and_then(|ending| ending.revision),
        "labels": Vec::from_iter(entry.labels().into_iter().flatten()),
        "ports": server.map(ports).unwrap_or_default(),
        "seats": server.map(seats).unwrap_or_default(),
        "players": entry.live().map(players_of).unwrap_or_default(),
    })
}

fn ports(server: &GameServer) -> Vec<Value> {
    let ports = server.status.iter().flat_map(|status| &status.ports).zip(endpoints(server));
    ports.map(|(port, endpoint)| json!({"name": port.name, "endpoint": endpoint})).collect()
}

fn seats(server: &GameServer) -> Vec<Value> {
    let Some(status) = &server.status else { return Vec::new() };
    let view = |name: &str, used: i64, capacity: i64, values: &[String]| json!({"name": name, "used": used, "capacity": capacity, "values": values});
    let players = status.players.iter().filter(|players| players.capacity > 0);
    let players = players.map(|it| view("players", it.count, it.capacity, it.ids.as_deref().unwrap_or_default()));
    let counters = status.counters.iter().map(|(name, counter)| view(name, counter.count, counter.capacity, &[]));
    let lists =
        status.lists.iter().map(|(name, list)| view(name, list.values.len() as i64, list.capacity, &list.values));
    players.chain(counters).chain(lists).collect()
}

/// Null where nothing measures it.
pub(in crate::dashboard) async fn usage(session: &Session, name: &str) -> anyhow::Result<Value> {
    let metrics = session.find(&session.path(&POD_METRICS, name)?).await?;
    Ok(json!(metrics.as_ref().and_then(cpu_and_memory).map(|[cpu, memory]| json!({"cpu": cpu, "memory": memory}))))
}

#[cfg(test)]
mod tests {
    use regatta_runtime::Change;

    use super::*;
    use crate::dashboard::directory::{
        Directory,
        tests::{NOW, server},
    };

    #[test]
    fn a_room_shows_every_port_and_player_and_no_ticket() {
        let metadata = json!({"annotations": {keys::SEATS: "players", keys::SEAT_HOLDERS: "h 1 SECRET:ann\n"}});
        let status = json!({
            "address": "::1", "ports": [{"name": "game", "port": 7}, {"name": "voice", "port": 8}],
            "lists": {"players": {"capacity": 4, "values": ["ann"]}},
            "counters": {"players": {"capacity": 4, "count": 1}},
        });
        let mut directory = Directory::default();
        directory.follow_server(&Change::Created(server("one", json!({"metadata": metadata, "status": status}))), NOW);
        let (id, entry) = directory.entries().next().unwrap();
        let view = details(id, entry);

        assert_eq!(view["row"]["seats"], json!([["players", 1, 4]]));
        assert_eq!(view["ports"][1], json!({"name": "voice", "endpoint": "[::1]:8"}));
        assert_eq!([&view["players"][0]["name"], &view["players"][0]["state"]], ["ann", "Held"]);
        assert!(!format!("{view}{}", entry.text).to_lowercase().contains("secret"), "{view}");
    }
}
