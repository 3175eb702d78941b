//! `regatta validate`: an empty API in memory, which checks manifests as a real one would.

use std::future::ready;

use kube::CustomResourceExt;
use regatta_api::GameServerAllocation;
use regatta_apiserver::Review;
use regatta_node::Machine;
use regatta_orchestrator::AllocationRequest;

pub(crate) async fn run(options: regatta_ctl::Validate) -> anyhow::Result<()> {
    let builder =
        crate::up::api::builder(Machine::ideal()).action(GameServerAllocation::crd(), |mut review: Review| {
            let parsed =
                AllocationRequest::parse(review.namespace.as_deref().unwrap_or_default(), review.object.clone());
            ready(parsed.map(|parsed| {
                review.warnings.extend(parsed.warnings);
                review
            }))
        });
    let server = builder.start().await?;
    options.run(server.client()).await
}
