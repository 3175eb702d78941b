//! The columns of each kind.

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerRecord, GameServerSet};
use serde_json::Value;

use super::ended::has_lost_match;
use crate::{
    kinds::{AUTOSCALER, FLEET, Kind, RECORD, SET},
    output::Tone,
    session::decode,
    summary::{self, StatusSummary},
    table::{Cell, age, cell, since},
};

const WIDE: [&str; 8] = ["BUILD", "CAUSE", "LIFETIME", "MESSAGE", "NODE", "RECORD", "RESERVED", "SCALED"];

/// Whether only `-o wide` shows this column.
pub(super) fn is_wide(kind: &Kind, title: &str) -> bool {
    WIDE.contains(&title) && !(*kind == RECORD && title == "CAUSE")
}

/// How wide a watch makes a column at least, for the values that its first rows may lack.
pub(super) fn watch_width(title: &str) -> usize {
    match title {
        "NAME" | "BUILD" | "RECORD" => 24,
        "ADDRESS" => "255.255.255.255:65535".len(),
        "STATUS" => "AwaitingFirstReady".len(),
        "STATE" | "REASON" => "PortAllocation".len(),
        "FLEET" | "NAMESPACE" | "NODE" | "SEATS" => 14,
        "MATCH" => "played".len(),
        _ => "119m".len(),
    }
}

/// An object's cells, each with its column's title.
pub(crate) type Row = Vec<(&'static str, Cell)>;

pub(super) fn row(kind: &Kind, object: Value, now: Timestamp) -> anyhow::Result<Row> {
    Ok(match kind {
        kind if *kind == FLEET => fleet(&decode(object)?, now),
        kind if *kind == SET => set(&decode(object)?, now),
        kind if *kind == AUTOSCALER => autoscaler(&decode(object)?, now),
        kind if *kind == RECORD => record(&decode(object)?, now),
        _ => server(&decode(object)?, now),
    })
}

fn word(status_summary: &StatusSummary) -> Cell {
    Cell::toned(&status_summary.word, status_summary.tone)
}

fn fleet(fleet: &Fleet, now: Timestamp) -> Row {
    let status = fleet.status.clone().unwrap_or_default();
    vec![
        ("NAME", cell(fleet.name_any())),
        ("DESIRED", cell(fleet.spec.replicas.unwrap_or(0))),
        ("CURRENT", cell(status.replicas)),
        ("READY", cell(status.ready_replicas)),
        ("ALLOCATED", cell(status.allocated_replicas)),
        ("STATUS", word(&summary::of_fleet(fleet))),
        ("AGE", cell(age(&fleet.metadata, now))),
        ("RESERVED", cell(status.reserved_replicas)),
        ("BUILD", cell(summary::build(&fleet.spec.template))),
    ]
}

fn set(set: &GameServerSet, now: Timestamp) -> Row {
    let status = set.status.clone().unwrap_or_default();
    vec![
        ("NAME", cell(set.name_any())),
        ("REVISION", cell(summary::revision(set).map(|number| number.to_string()).unwrap_or_default())),
        ("DESIRED", cell(set.spec.replicas)),
        ("CURRENT", cell(status.replicas)),
        ("READY", cell(status.ready_replicas)),
        ("ALLOCATED", cell(status.allocated_replicas)),
        ("STATUS", word(&summary::of_set(set))),
        ("AGE", cell(age(&set.metadata, now))),
        ("BUILD", cell(summary::build(&set.spec.template))),
    ]
}

fn autoscaler(autoscaler: &FleetAutoscaler, now: Timestamp) -> Row {
    let status = autoscaler.status.clone().unwrap_or_default();
    let status_summary = summary::of_autoscaler(autoscaler);
    vec![
        ("NAME", cell(autoscaler.name_any())),
        ("FLEET", cell(&autoscaler.spec.fleet_name)),
        ("POLICY", cell(format!("{:?}", autoscaler.spec.policy.kind))),
        ("CURRENT", cell(status.current_replicas)),
        ("DESIRED", cell(status.desired_replicas)),
        ("STATUS", word(&status_summary)),
        ("AGE", cell(age(&autoscaler.metadata, now))),
        ("SCALED", cell(status.last_scale_time.map(|time| since(time.0, now)).unwrap_or_default())),
        ("MESSAGE", cell(status_summary.message)),
    ]
}

fn server(server: &GameServer, now: Timestamp) -> Row {
    let status = server.status.clone().unwrap_or_default();
    let status_summary = summary::of_server(server);
    let seats = summary::seats(server).into_iter().map(|(name, used, capacity)| format!("{name}={used}/{capacity}"));
    vec![
        ("NAME", cell(server.name_any())),
        ("STATE", word(&status_summary)),
        ("ADDRESS", cell(summary::endpoint(&status.address, &status.ports))),
        ("SEATS", cell(seats.collect::<Vec<_>>().join(","))),
        ("FLEET", cell(summary::fleet_of(server))),
        ("AGE", cell(age(&server.metadata, now))),
        ("NODE", cell(status.node_name)),
        ("CAUSE", cell(status_summary.message)),
    ]
}

fn record(record: &GameServerRecord, now: Timestamp) -> Row {
    let spec = &record.spec;
    let ended_at = spec.ended_at.as_ref().map(|time| time.0);
    let lifetime = spec.created_at.as_ref().zip(ended_at).map(|(created, ended)| since(created.0, ended));
    let outcome = match (spec.in_match, has_lost_match(spec)) {
        (_, true) => Cell::toned("lost", Tone::Bad),
        (true, false) => cell("played"),
        (false, false) => cell(""),
    };
    vec![
        ("NAME", cell(&spec.server)),
        ("FLEET", cell(spec.fleet.as_deref().unwrap_or_default())),
        ("REVISION", cell(spec.revision.map(|number| number.to_string()).unwrap_or_default())),
        ("MATCH", outcome),
        ("REASON", Cell::toned(spec.reason, if spec.reason.is_fault_of_build() { Tone::Bad } else { Tone::Plain })),
        ("ENDED", cell(ended_at.map(|time| since(time, now)).unwrap_or_default())),
        ("LIFETIME", cell(lifetime.unwrap_or_default())),
        ("NODE", cell(spec.node.as_deref().unwrap_or_default())),
        ("BUILD", cell(&spec.build)),
        ("RECORD", cell(record.name_any())),
        ("CAUSE", cell(&spec.cause)),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kinds::SERVER;

    #[test]
    fn each_kind_has_its_columns_with_the_wide_ones_last() {
        let pod = json!({"spec": {"containers": []}});
        let of_servers = json!({"replicas": 1, "template": {"spec": {"template": pod}}});
        let of_autoscaler = json!({"fleetName": "arena", "policy": {"type": "Buffer"}});
        let cases = [
            (FLEET, &of_servers, "NAME DESIRED CURRENT READY ALLOCATED STATUS AGE +RESERVED +BUILD"),
            (SET, &of_servers, "NAME REVISION DESIRED CURRENT READY ALLOCATED STATUS AGE +BUILD"),
            (AUTOSCALER, &of_autoscaler, "NAME FLEET POLICY CURRENT DESIRED STATUS AGE +SCALED +MESSAGE"),
            (SERVER, &json!({"template": pod}), "NAME STATE ADDRESS SEATS FLEET AGE +NODE +CAUSE"),
            (RECORD, &json!({}), "NAME FLEET REVISION MATCH REASON ENDED +LIFETIME +NODE +BUILD +RECORD CAUSE"),
        ];
        for (kind, spec, expected) in cases {
            let marked = |title| if is_wide(&kind, title) { format!("+{title}") } else { title.to_owned() };
            let row = row(&kind, json!({"metadata": {"name": "arena"}, "spec": spec}), Timestamp::UNIX_EPOCH).unwrap();
            assert_eq!(Vec::from_iter(row.iter().map(|(title, _)| marked(*title))).join(" "), expected);
        }
    }
}
