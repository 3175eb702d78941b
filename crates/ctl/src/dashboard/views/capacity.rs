//! The nodes, and the demand that the installation has recorded.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, keys};
use serde_json::{Value, json};

use crate::{demand::Slot, get::nodes, output::Tone, summary::StatusSummary};

/// Those in trouble come first. For a user who may not list nodes, the servers tell which there are.
pub(in crate::dashboard) fn nodes(nodes: &[Arc<Node>], servers: &[Arc<GameServer>]) -> Value {
    let mut by_name = BTreeMap::<&str, (Option<&Node>, Vec<&GameServer>)>::new();
    for node in nodes {
        by_name.entry(node.metadata.name.as_deref().unwrap_or_default()).or_default().0 = Some(node);
    }
    for server in servers {
        if let Some(name) = server.node_name() {
            by_name.entry(name).or_default().1.push(server);
        }
    }
    let row = |(name, (node, servers)): (&str, (Option<&Node>, Vec<&GameServer>))| {
        let leaving = servers.iter().find_map(|server| server.annotations().get(keys::NODE_LEAVING));
        let (word, tone) = match (node, leaving) {
            (Some(node), _) => nodes::status(node, servers.iter().copied()),
            (None, Some(_)) => ("Leaving", Tone::Busy),
            (None, None) => ("Unknown", Tone::Plain),
        };
        let count = |state| servers.iter().filter(|server| server.state() == state).count();
        let row = json!({
            "name": name,
            "standing": StatusSummary::new(word, tone, leaving.map_or("", String::as_str)),
            "servers": servers.len(),
            "ready": count(GameServerState::Ready),
            "reserved": count(GameServerState::Reserved),
            "allocated": count(GameServerState::Allocated),
        });
        (!matches!(tone, Tone::Bad | Tone::Busy), row)
    };
    let mut rows = Vec::from_iter(by_name.into_iter().map(row));
    rows.sort_by_key(|(is_calm, _)| *is_calm);
    rows.into_iter().map(|(_, row)| row).collect()
}

/// When each `step` since `start` began, and its requests. Steps with none are left out.
pub(in crate::dashboard) fn requests(slots: &[Slot], start: i64, step: i64) -> Vec<(i64, u64)> {
    let mut steps = BTreeMap::new();
    for slot in slots.iter().filter(|slot| slot.second >= start) {
        *steps.entry(slot.second / step * step).or_default() += u64::from(slot.requests);
    }
    steps.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dashboard::directory::tests::server;

    #[test]
    fn a_leaving_node_comes_first_even_for_a_user_who_may_not_list_nodes() {
        let leaving =
            json!({"metadata": {"annotations": {keys::NODE_LEAVING: "shutdown"}}, "status": {"nodeName": "b"}});
        let servers = [server("1", json!({"status": {"nodeName": "a"}})), server("2", leaving), server("3", json!({}))];
        let rows = nodes(&[], &servers);
        let row = |row: &Value| json!([row["name"], row["standing"]["word"], row["ready"]]);
        let rows = Value::from_iter(rows.as_array().unwrap().iter().map(row));
        assert_eq!(rows, json!([["b", "Leaving", 1], ["a", "Unknown", 1]]));
    }

    #[test]
    fn requests_are_summed_in_the_charts_steps() {
        let slots = [(30, 9), (40, 1), (70, 2), (160, 4)].map(|(second, requests)| Slot { second, requests });
        assert_eq!(requests(&slots, 35, 40), [(40, 3), (160, 4)]);
    }
}
