//! Turns a running Agones into one that is tuned for latency, so that its servers need not start again.

use std::time::Duration;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::json;

use crate::product::SYSTEM_NAMESPACE;

/// The Deployment that answers allocations on the Kubernetes API, and its container.
const EXTENSIONS: &str = "agones-extensions";
const POLL: Duration = Duration::from_millis(500);

/// As the chart's value `agones.extensions.allocationBatchWaitTime=5ms` would.
pub(crate) async fn shorten_batches(client: &kube::Client) -> anyhow::Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let selection = ListParams::default().labels("agones.dev/role=extensions");
    let untuned: Vec<_> = pods.list(&selection).await?.iter().map(ResourceExt::uid).collect();

    let container = json!({"name": EXTENSIONS, "env": [{"name": "ALLOCATION_BATCH_WAIT_TIME", "value": "5ms"}]});
    let patch = Patch::Strategic(json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
    Api::<Deployment>::namespaced(client.clone(), SYSTEM_NAMESPACE)
        .patch(EXTENSIONS, &Default::default(), &patch)
        .await?;

    // A Pod that is being deleted still answers on the connections that it has.
    while pods.list(&selection).await?.iter().any(|pod| untuned.contains(&pod.uid()))
        || client.list_api_group_resources("allocation.agones.dev/v1").await.is_err()
    {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
