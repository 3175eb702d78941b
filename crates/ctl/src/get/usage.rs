//! The CPU and memory of servers, from `regatta up` or a cluster's metrics-server.

use std::{collections::HashMap, time::Duration};

use regatta_conventions::quantity;
use regatta_model::keys;
use serde_json::Value;
use tokio::time::timeout;

use super::columns::Row;
use crate::{kinds::POD_METRICS, session::Session, table::cell};

/// A metrics-server that is down must not hold up the table.
const TIMEOUT: Duration = Duration::from_secs(3);
const NANOS_PER_MILLI: u128 = 1_000_000;
const NANOS_PER_MEBI: u128 = 1_000_000_000 << 20;

/// Each Pod's `PodMetrics`. A server and its Pod share a namespace and a name.
pub(crate) struct Usage(HashMap<[String; 2], Value>);

impl Usage {
    /// `None` if nothing measures it, or the user may not see it.
    pub(crate) async fn read(session: &Session, namespace: Option<&str>) -> Option<Self> {
        let of_servers = [("labelSelector", keys::GAME_SERVER)];
        let listing = timeout(TIMEOUT, session.list(&POD_METRICS, namespace, &of_servers)).await.ok()?.ok()?;
        Some(Self(listing.items.into_iter().map(|pod| (key(&pod), pod)).collect()))
    }

    pub(crate) fn columns(&self, server: &Value) -> Row {
        let [cpu, memory] = self.0.get(&key(server)).and_then(cpu_and_memory).unwrap_or_default();
        vec![("CPU", cell(cpu)), ("MEMORY", cell(memory))]
    }
}

/// Of one `PodMetrics`, in the units of `kubectl top`.
pub(crate) fn cpu_and_memory(pod: &Value) -> Option<[String; 2]> {
    let containers = pod["containers"].as_array()?;
    let total = |resource: &str, unit, suffix: &str| {
        let nanos = |container: &Value| quantity::nanos(container["usage"][resource].as_str()?);
        let total = containers.iter().filter_map(nanos).map(i128::unsigned_abs).fold(0, u128::saturating_add);
        format!("{}{suffix}", total.div_ceil(unit))
    };
    Some([total("cpu", NANOS_PER_MILLI, "m"), total("memory", NANOS_PER_MEBI, "Mi")])
}

fn key(object: &Value) -> [String; 2] {
    ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default().to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_servers_containers_are_added_up_in_metrics_servers_units() {
        let containers = [("249000001n", "100Mi"), ("1m", "2048Ki")];
        let containers = containers.map(|(cpu, memory)| json!({"usage": {"cpu": cpu, "memory": memory}}));
        let pod = json!({"metadata": {"namespace": "eu", "name": "arena"}, "containers": containers});
        let usage = Usage([(key(&pod), pod.clone())].into());

        assert_eq!(usage.columns(&pod), [("CPU", cell("251m")), ("MEMORY", cell("102Mi"))]);
        let namesake = json!({"metadata": {"namespace": "us", "name": "arena"}});
        assert_eq!(usage.columns(&namesake), [("CPU", cell("-")), ("MEMORY", cell("-"))]);
    }
}
