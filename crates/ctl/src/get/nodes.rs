//! What the servers make of each node.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, keys};

use super::columns::Row;
use crate::{
    kinds::SERVER,
    output::Tone,
    session::{Session, decode},
    table::{Cell, age, cell},
};

/// The servers of all namespaces, by node.
#[derive(Default)]
pub(super) struct Occupancy(HashMap<String, Vec<GameServer>>);

impl Occupancy {
    pub(super) async fn read(session: &Session) -> anyhow::Result<Self> {
        let servers = session.list(&SERVER, None, &[]).await?.items.into_iter().map(decode);
        Ok(Self::of(servers.collect::<anyhow::Result<Vec<_>>>()?))
    }

    fn of(servers: impl IntoIterator<Item = GameServer>) -> Self {
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for server in servers {
            by_node.entry(server.node_name().unwrap_or_default().to_owned()).or_default().push(server);
        }
        Self(by_node)
    }

    pub(super) fn row(&self, node: &Node, now: Timestamp) -> Row {
        let servers = self.0.get(&node.name_any()).map(Vec::as_slice).unwrap_or_default();
        let count =
            |wanted: fn(GameServerState) -> bool| servers.iter().filter(|server| wanted(server.state())).count();
        let state = match count(GameServerState::is_in_use) {
            0 if servers.is_empty() => "Empty",
            0 => "Idle",
            _ => "InUse",
        };
        let (status, tone) = status(node, servers);
        vec![
            ("NAME", cell(node.name_any())),
            ("STATUS", Cell::toned(status, tone)),
            ("STATE", cell(state)),
            ("SERVERS", cell(servers.len())),
            ("READY", cell(count(|state| state == GameServerState::Ready))),
            ("ALLOCATED", cell(count(|state| state == GameServerState::Allocated))),
            ("AGE", cell(age(&node.metadata, now))),
            ("RESERVED", cell(count(|state| state == GameServerState::Reserved))),
        ]
    }
}

/// Whether a taint counts depends on each Pod, so the servers say it.
pub(crate) fn status<'a>(node: &Node, servers: impl IntoIterator<Item = &'a GameServer>) -> (&'static str, Tone) {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    if !conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        ("NotReady", Tone::Bad)
    } else if is_cordoned || servers.into_iter().any(|server| server.annotations().contains_key(keys::NODE_LEAVING)) {
        ("Leaving", Tone::Busy)
    } else {
        ("Ready", Tone::Good)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::table::Table;

    #[test]
    fn a_node_is_in_use_idle_or_empty_and_its_servers_tell_that_it_is_leaving() {
        let server = |node, state, annotations| {
            let status = json!({"nodeName": node, "state": state});
            from_value(json!({"metadata": {"annotations": annotations}, "spec": {"template": {}}, "status": status}))
                .unwrap()
        };
        let occupancy = Occupancy::of([
            server("a", "Allocated", json!({keys::NODE_LEAVING: "karpenter.sh/disrupted"})),
            server("a", "Ready", json!({})),
            server("b", "Ready", json!({})),
            server("b", "Scheduled", json!({})),
        ]);
        let rows = [("a", "True"), ("b", "True"), ("c", "Unknown")].map(|(name, ready)| {
            let node =
                json!({"metadata": {"name": name}, "status": {"conditions": [{"type": "Ready", "status": ready}]}});
            let row = occupancy.row(&from_value(node).unwrap(), Timestamp::UNIX_EPOCH);
            Vec::from_iter(row.into_iter().map(|(_, cell)| cell).take(6))
        });
        let text = Table::default().render(&rows);
        let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
        assert_eq!(lines, ["a Leaving InUse 2 1 1", "b Ready Idle 2 1 0", "c NotReady Empty 0 0 0"]);
    }
}
