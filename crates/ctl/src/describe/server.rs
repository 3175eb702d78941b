//! The sheet of a server, while it lives and after its end.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerRecord, GameServerTemplate, keys};
use regatta_model::seats;
use serde_json::json;

use super::parts::{self, moment};
use crate::{
    get::players::seats_table,
    output::Tone,
    platform::Platform,
    pods,
    sheet::Sheet,
    summary,
    table::{Cell, cell, with_header},
};

pub(super) struct Facts {
    pub(super) pod: Option<Pod>,
    pub(super) revision: Option<i64>,
    /// Its CPU and memory, under the titles of their columns.
    pub(super) usage: Vec<(&'static str, Cell)>,
}

pub(super) fn live(server: &GameServer, facts: Facts, platform: Platform, now: Timestamp) -> Sheet {
    let status = server.status.clone().unwrap_or_default();
    let time = |key| server.annotations().get(key).and_then(|text| text.parse().ok());
    let mut sheet = parts::begin("Server", &server.metadata, &summary::of_server(server), platform);
    let obstacles = Vec::from_iter(facts.pod.iter().flat_map(pods::obstacles).map(|text| platform.reword(&text)));
    match obstacles.is_empty() {
        true => sheet.list("Waits for", platform.awaited_by(server)),
        false => sheet.list("Held up by", obstacles),
    }
    sheet.field("Address", summary::endpoint(&status.address, &status.ports));
    sheet.field("Fleet", summary::fleet_of(server));
    sheet.list("Revision", facts.revision);
    let mut template = GameServerTemplate::default();
    template.spec = server.spec.clone();
    sheet.field("Build", summary::build(&template));
    sheet.field("Node", platform.pick("", &status.node_name));
    for (title, value) in facts.usage.into_iter().filter(|(_, value)| *value != cell("")) {
        sheet.toned(if title == "MEMORY" { "Memory" } else { title }, value);
    }
    sheet.field("Created", moment(parts::created(&server.metadata), now));
    sheet.field("Turned Ready", moment(time(keys::READY_AT), now));
    sheet.field("Allocated", moment(time(keys::LAST_ALLOCATED), now));
    sheet.list("Reserved until", status.reserved_until.as_ref().map(|time| time.0));
    parts::add_labels(&mut sheet, &server.metadata);

    let ports = status.ports.iter().map(|port| {
        let declared = server.spec.ports.iter().find(|it| it.name.as_deref().unwrap_or_default() == port.name);
        let protocol = json!(declared.and_then(|declared| declared.protocol));
        vec![cell(&port.name), cell(port.port), cell(protocol.as_str().unwrap_or_default())]
    });
    sheet.section("Ports", &with_header(&["NAME", "PORT", "PROTOCOL"], ports));
    add_contents(&mut sheet, server, now);
    sheet
}

fn add_contents(sheet: &mut Sheet, server: &GameServer, now: Timestamp) {
    let Some(status) = &server.status else { return };
    // A room's counter only repeats its list, whose values come with their seats.
    let is_shown = |name: &str| Some(name) != seats::list_name(server.annotations());
    let counters = status.counters.iter().filter(|(name, _)| is_shown(name));
    let counters = counters.map(|(name, counter)| vec![cell(name), cell(counter.count), cell(counter.capacity)]);
    sheet.section("Counters", &with_header(&["NAME", "COUNT", "CAPACITY"], counters));

    let players = status.players.iter().filter(|players| players.capacity > 0);
    let players = players.map(|it| ("(player tracking)", it.capacity, it.ids.as_deref().unwrap_or_default()));
    let lists = status.lists.iter().map(|(name, list)| (name.as_str(), list.capacity, list.values.as_slice()));
    let lists = lists.chain(players).map(|(name, capacity, values)| {
        let shown = if is_shown(name) { values.join(", ") } else { String::new() };
        vec![cell(name), cell(values.len()), cell(capacity), cell(shown)]
    });
    sheet.section("Lists", &with_header(&["NAME", "COUNT", "CAPACITY", "VALUES"], lists));
    sheet.section("Players", &seats_table(server, now));
}

pub(super) fn ended(record: &GameServerRecord, platform: Platform, now: Timestamp) -> Sheet {
    let spec = &record.spec;
    let mut sheet = Sheet::default();
    sheet.field("Server", &spec.server);
    sheet.list("Namespace", record.namespace());
    let tone = if spec.reason.is_normal() { Tone::Plain } else { Tone::Bad };
    sheet.toned("Status", Cell::toned(format!("Ended ({})", spec.reason), tone));
    sheet.field("Cause", platform.reword(&spec.cause));
    sheet.list("Exit code", spec.exit_code);
    sheet.list("Signal", &spec.signal);
    sheet.list("Match", spec.in_match.then_some(if spec.reason.is_normal() { "played" } else { "lost" }));
    sheet.list("Fleet", &spec.fleet);
    sheet.list("Revision", spec.revision);
    sheet.field("Build", &spec.build);
    sheet.list("Node", platform.pick(None, spec.node.as_ref()));
    for (title, time) in
        [("Created", &spec.created_at), ("Turned Ready", &spec.ready_at), ("Allocated", &spec.allocated_at)]
    {
        sheet.field(title, moment(time.as_ref().map(|time| time.0), now));
    }
    sheet.field("Ended", moment(spec.ended_at.as_ref().map(|time| time.0), now));
    // A cluster keeps only the logs of games that crashed.
    if platform == Platform::Machine || spec.reason.is_fault_of_build() {
        sheet.field("Log", format!("`regatta logs record/{}`", record.name_any()));
    }
    sheet
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{merged, template};

    #[test]
    fn no_ticket_credential_or_control_code_is_shown() {
        let annotations = json!({
            keys::SEATS: "players", keys::SEAT_HOLDERS: "h/ticket:ann", "db-password": "abc", "motd": "\u{202e}hi",
        });
        let status = json!({"state": "Allocated", "nodeName": "node-1", "lists": {
            "players": {"capacity": 4, "values": ["ann"]}, "maps": {"capacity": 2, "values": ["reef", "\x1b[2J"]},
        }});
        let metadata = json!({"name": "one", "annotations": annotations});
        let server = merged(json!({"metadata": metadata, "spec": template("new")["spec"]}), json!({"status": status}));
        let [on_machine, on_cluster] = [Platform::Machine, Platform::Cluster].map(|platform| {
            live(&server, Facts { pod: None, revision: None, usage: Vec::new() }, platform, Timestamp::UNIX_EPOCH)
                .render()
        });
        for part in ["db-password=(hidden)", r"motd=\u{202e}hi", r"reef, \u{1b}[2J", "Players:", "ann"] {
            assert!(on_machine.contains(part), "{part:?} is not in {on_machine}");
        }
        assert!(!on_machine.contains("ticket") && !on_machine.contains("node-1") && on_cluster.contains("node-1"));
    }
}
