//! What became of the Events that Regatta's controllers recorded, by their own count.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};

use crate::product::SYSTEM_NAMESPACE;

const METRICS_PORT: u16 = 8080;

/// By type, such as `Warning`, and then by outcome, such as `dropped`.
type Counts = BTreeMap<String, BTreeMap<String, u64>>;

/// Since the replicas started.
pub(crate) async fn so_far(client: &kube::Client) -> anyhow::Result<Counts> {
    let mut pages = String::new();
    for pod in Api::<Pod>::namespaced(client.clone(), SYSTEM_NAMESPACE).list_metadata(&Default::default()).await? {
        let path =
            format!("/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods/{}:{METRICS_PORT}/proxy/metrics", pod.name_any());
        pages += &client.request_text(http::Request::get(path).body(Vec::new())?).await?;
    }
    Ok(parse(&pages))
}

fn parse(metrics: &str) -> Counts {
    let mut counts = Counts::new();
    for (labels, count) in
        metrics.lines().filter_map(|line| line.strip_prefix("regatta_events_total{")?.split_once("} "))
    {
        let label = |name: &str| {
            let value = labels.split(',').find_map(|label| label.strip_prefix(name)?.strip_prefix('='));
            value.unwrap_or_default().trim_matches('"').to_owned()
        };
        *counts.entry(label("type")).or_default().entry(label("outcome")).or_default() += count.parse().unwrap_or(0);
    }
    counts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_counts_of_replicas_are_added_up_by_type_and_outcome() {
        let pages = [
            r#"regatta_events_total{type="Normal",outcome="sent"} 1"#,
            r#"regatta_events_total{type="Warning",outcome="dropped"} 2"#,
            r#"regatta_nodes{state="Idle"} 4"#,
            r#"regatta_events_total{outcome="sent",type="Normal"} 8"#,
        ];
        assert_eq!(json!(parse(&pages.join("\n"))), json!({"Normal": {"sent": 9}, "Warning": {"dropped": 2}}));
    }
}
