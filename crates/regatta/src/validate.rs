//! `regatta validate`: an empty API in memory, which checks manifests as a real one would.

use std::future::ready;

use kube::CustomResourceExt;
use regatta_api::GameServerAllocation;
use regatta_apiserver::{ActionReply, Review};
use regatta_node::Machine;
use regatta_orchestrator::AllocationRequest;
use serde_json::Value;

pub(crate) async fn run(options: regatta_ctl::Validate) -> anyhow::Result<()> {
    let builder = crate::up::api::builder(Machine::ideal()).action(GameServerAllocation::crd(), |review: Review| {
        let parsed =
            AllocationRequest::parse(review.namespace.as_deref().unwrap_or_default(), Value::clone(&review.object));
        ready(parsed.and_then(|parsed| ActionReply::new(&review.object, parsed.warnings)))
    });
    let server = builder.start().await?;
    options.run(server.client()).await
}
